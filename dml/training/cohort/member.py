"""A trainable member of a cohort: a peer, or a peer's baseline twin."""

import contextlib
import functools
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dml import optim
from dml.errors import InputError
from dml.losses import Outputs
from dml.models.card import Card
from dml.models.formats import keras_file
from dml.models.network import for_serving, stage_ends
from dml.models.weights import rate_factors
from dml.plan.plan import MemberPlan, Plan
from dml.runs.folder import RunFolder
from dml.system.backend import Model, Tensor, Variable, keras, tf
from dml.training.cohort.objective import Objective, Records, TowerBatch
from dml.training.cohort.trainable_net import TrainableNet
from dml.training.cohort.trunk import SharedTrunk


class Member:
    """One trainable net of a cohort, with its losses, optimizer, pruning and weight average.

    Args:
        net: Its net, with its initial weights.
        shapes: Sample or symbolic outputs of every model of the cohort, by name.
        trunk: The stages that it shares with the other peers, if any.

    Attributes:
        card: The description that is saved with its model. Calibration completes it at the end.
        parameters: The number of parameters of its saved model.
        optimizer: Trains the net and the losses' trainable variables.
        pruning: The masks that keep pruned weights at zero, if it has a `sparsity`.
        average: The moving average of its weights, if it keeps one.
        unpruned_bytes: What `compressed_bytes` gave before it was pruned.
        every: It steps on one batch in so many.
        best: The weights that did best on validation data so far, as from `read_weights`.
    """

    def __init__(
        self,
        member: MemberPlan,
        plan: Plan,
        net: TrainableNet,
        shapes: Mapping[str, Outputs],
        trunk: SharedTrunk | None = None,
    ) -> None:
        self.name, self.seed, self.net, self._trunk = member.name, member.seed, net, trunk
        self.card, self.every = card_of(member, plan), 1
        self.parameters = for_serving(net.networks[0]).count_params()
        self._weights = {name: weight.value for name, weight in net.weights.items()}
        self.objective = Objective(member, plan, net.networks[0].get_layer("logits"), shapes)
        self.unpruned_bytes = self.compressed_bytes() if member.sparsity else None
        self.pruning = self._prune(member.sparsity) if member.sparsity else None
        decay = plan.recipe.average
        self.average = optim.MovingAverage(decay, self._weights) if decay else None
        self.best = self.read_weights()
        self._keep_start = plan.recipe.keep_start
        self._start = self.best if self._keep_start else []
        self._start_is_fitted = bool(self._start) and plan.recipe.init == "pretrained"
        self.optimizer = self._build_optimizer(member.optimizer)
        net.prepare_for_training(member.optimizer.multipliers, plan.recipe.deterministic)

    @property
    def networks(self) -> list[Model]:
        """The Keras networks that it trains: one, or with siblings two."""
        return self.net.networks

    def losses(self, outputs: Mapping[str, Outputs], batch: TowerBatch) -> dict[str, Tensor]:
        """Computes the member's loss on one tower, from the outputs of every model by name.

        Returns:
            Scalars by their names in the curves. `loss` is what is minimised, and is the sum of the
            terms `loss_NAME`. `task_loss` is the sum of only the task losses' terms.
        """
        labelled = batch.labelled_part(outputs[self.name])
        task_terms = self.objective.task_terms(labelled, batch.labelled)
        terms = task_terms | self.objective.other_terms(outputs, batch)
        terms["l2"] = self.optimizer.penalty()
        if layer_losses := self.net.layer_losses():
            terms["layers"] = tf.add_n(layer_losses)
        return {
            "loss": tf.add_n(list(terms.values())),
            "task_loss": tf.add_n(list(task_terms.values())),
            **{f"loss_{name}": term for name, term in terms.items()},
        }

    def apply_gradients(
        self, gradients: Sequence[Tensor], records: Records, rate: Tensor, step: Tensor
    ) -> None:
        """Finishes a step on one tower, given the gradients and records of the whole batch."""
        own_step = step // self.every
        self.optimizer.apply(gradients, rate, own_step)
        self.objective.after_step(records, step)
        if self.pruning:
            self.pruning.apply()
        if self._trunk:
            self._trunk.copy_to(self.name)
        if self.average:
            self.average.update(own_step)

    def batch_norm_variables(self) -> list[Variable]:
        """Returns what each tower updates from its own rows alone: the batch-norm statistics."""
        trained = {id(variable) for variable in self.optimizer.variables}
        variables = []
        for name, weight in self._weights.items():
            if id(weight) not in trained and weight.dtype.is_floating:
                variables.append(weight)
                if self.average:
                    variables.append(self.average.averages[name])
        return variables

    def read_weights(self) -> list[np.ndarray]:
        """Returns a copy of the net's weights, in the order of `net.weights`."""
        return [weight.numpy() for weight in self._weights.values()]

    def write_weights(self, arrays: Sequence[np.ndarray]) -> None:
        """Sets the net's weights to arrays as from `read_weights`."""
        for weight, array in zip(self._weights.values(), arrays, strict=True):
            weight.assign(array)

    def start_with(self, additions: Mapping[str, np.ndarray]) -> None:
        """Adds to some of its initial weights, by name."""
        for name, values in additions.items():
            self._weights[name].assign_add(values)
            if self.average:
                self.average.averages[name].assign(self._weights[name].numpy())
        self.best = self.read_weights()
        self._start = self.best if self._keep_start else []

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        """Puts the weights that are validated and saved into the net for a while.

        They are the moving average, if there is one. `keep_start` takes them part of the way back
        to the initial weights, which a fine-tune on few images gains from (Wortsman et al. 2022,
        "Robust fine-tuning of zero-shot models").
        """
        if not (self.average or self._start):
            yield
            return
        live = saved = self.read_weights()
        if self.average:
            saved = [average.numpy() for average in self.average.averages.values()]
        if self._start:
            saved = [
                now + self._keep_start * (start - now) if now.dtype.kind == "f" else now
                for now, start in zip(saved, self._start, strict=True)
            ]
        self.write_weights(saved)
        try:
            yield
        finally:
            self.write_weights(live)

    def state(self) -> dict[str, np.ndarray]:
        """Returns all that a checkpoint holds of this member, by key. See `checkpoints.py`."""
        arrays = {key: variable.numpy() for key, variable in self._variables().items()}
        if self._start_is_fitted:
            arrays |= _prefixed("start", dict(zip(self._weights, self._start, strict=True)))
        return arrays | _prefixed("best", dict(zip(self._weights, self.best, strict=True)))

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Takes on a state that has the shapes of `state()`, and at least its `best` weights."""
        for key, variable in self._variables().items():
            if key in arrays:
                variable.assign(arrays[key])
        self.best = [arrays[f"best/{name}"] for name in self._weights]
        if self._start_is_fitted:
            pairs = zip(self._weights, self._start, strict=True)
            self._start = [arrays.get(f"start/{name}", own) for name, own in pairs]

    def model_bytes(self, index: int = 0) -> bytes:
        """Returns the `.keras` file of one of its networks, with the present weights."""
        return keras_file.calibrated_bytes(*self._served(index))

    @functools.cached_property
    def model_descriptions(self) -> dict[str, Any]:
        """The card, the layers and the weights' names of each model file, by its suffix."""
        descriptions = {}
        for index, suffix in enumerate(self.net.file_suffixes):
            model, card = self._served(index)
            with warnings.catch_warnings(action="ignore"):  # of Lambda layers
                config = keras.saving.serialize_keras_object(model)
            descriptions[suffix] = {
                "card": card.model_dump(mode="json"),
                "config": config,
                "weights": self.net.names_of(model.weights),
            }
        return descriptions

    def save(self, run: RunFolder) -> None:
        """Writes the model file of each of its networks."""
        for index, suffix in enumerate(self.net.file_suffixes):
            run.model_file(self.name + suffix).write(self.model_bytes(index))

    def compressed_bytes(self) -> int:
        """Returns the size of its model file under zlib, which is what pruning lowers."""
        return len(zlib.compress(self.model_bytes()))

    def _served(self, index: int) -> tuple[Model, Card]:
        network = self.net.for_saving()[index]
        has_sibling = index == 0 and len(self.networks) > 1
        update = {"stages": stage_ends(network), "has_sibling": has_sibling}
        return for_serving(network, self.card.task), self.card.model_copy(update=update)

    def _prune(self, sparsity: float) -> optim.Pruning:
        kernels = {
            name: weight.value
            for name, weight in self.net.served_weights.items()
            if weight.trainable and optim.is_kernel(name, weight)
        }
        return optim.Pruning(sparsity, kernels)

    def _build_optimizer(self, rule: optim.Rule) -> optim.Optimizer:
        weights = self.net.weights.items()
        trainable = {name: weight.value for name, weight in weights if weight.trainable}
        trainable |= {name: v for name, v in self.objective.variables.items() if v.trainable}

        # To `multipliers`, the variables of transfer losses are `transfer/0`, `transfer/1` and on.
        transfers = [name for name in self.objective.variables if name.startswith("transfer/")]
        numbered = {name: f"transfer/{index}" for index, name in enumerate(transfers)}
        names = {numbered.get(name, name): name for name in trainable}
        matched = rate_factors(names, rule.multipliers)
        factors = {names[name]: factor for name, factor in matched.items()}
        if self._trunk:
            factors |= dict.fromkeys(self._trunk.copied_weights(self.name), 0.0)

        optimizer = optim.Optimizer(rule, trainable, factors)
        if not optimizer.variables:
            raise InputError(f"Every weight of {self.name} is frozen. Make it a teacher instead.")
        return optimizer

    def _variables(self) -> dict[str, Variable]:
        variables = _prefixed("weights", self._weights) | self.objective.variables
        variables |= _prefixed("optimizer", self.optimizer.slots)
        if self.pruning:
            variables |= _prefixed("masks", self.pruning.masks)
        if self.average:
            variables |= _prefixed("average", self.average.averages)
        return variables


def _prefixed(group: str, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{group}/{name}": value for name, value in values.items()}


def card_of(member: MemberPlan, plan: Plan) -> Card:
    """Returns the card of a member, before anything is fitted for it."""
    dataset = plan.dataset
    return Card(
        name=member.name,
        net=member.net,
        task=plan.task,
        classes=dataset.classes,
        shape=dataset.shape,
        resize=dataset.preprocessing.resize,
        pixel_range=dataset.preprocessing.pixel_range,
        background=dataset.preprocessing.background,
        image_size=member.image_size,
        seed=plan.recipe.split_seed,
        fingerprint=dataset.fingerprint,
        training_sample=dataset.training_sample,
        head=member.head,
        licences=list(member.licences),
        embedding_views=min(plan.recipe.embedding_views, dataset.spec.orientations),
        hold_out=dataset.spec.hold_out,
    )
