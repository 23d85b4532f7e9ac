"""A trainable net in a cohort, with its optimizer and all else that a checkpoint must hold."""

import contextlib
import logging
import zlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dml import losses, optim
from dml.backend import Tensor, Variable, keras, tf
from dml.config import Config, Peer
from dml.data import Dataset
from dml.errors import InputError
from dml.losses import Outputs
from dml.models.card import Card, HeadSpec
from dml.models.locate import locate
from dml.models.network import as_outputs, build_network, for_serving, stage_ends
from dml.models.weights import copy_weights, rate_factors
from dml.runs.folder import RunFolder
from dml.runs.storage import storage_path
from dml.serving import formats
from dml.serving.formats import keras_file
from dml.training.heads import Heads, Sums
from dml.training.trunks import Trunks

logger = logging.getLogger(__name__)

SIDES = ("", ".template")  # what each trunk adds to the name of the model file


class Member:
    def __init__(
        self, name: str, peer: Peer, config: Config, dataset: Dataset, allow_code: bool
    ) -> None:
        """It cannot train until `build_optimizer` is called."""
        self.name = name
        seed = int(np.random.SeedSequence([config.seed, peer.seed or 0]).generate_state(1)[0] >> 2)
        heads = losses.task_losses(config.loss)
        leader = losses.leader(heads)
        frame = HeadSpec(
            align=config.align,
            embedding=config.embedding or 0,
            classifier=(heads[leader].classifier if leader else None) or "fitted",
        )
        classes = len(dataset.classes)
        self.trunks = Trunks(
            lambda: build_network(
                peer.net,
                dataset.shape,
                classes,
                frame,
                image_size=peer.image_size,
                pretrained=peer.init == "imagenet",
                seed=seed,
            ),
            config,
        )
        self.network, self.weights = self.trunks.networks[0], self.trunks.weights
        self.card = Card(
            name=name,
            net=peer.net,
            classes=dataset.classes,
            shape=dataset.shape,
            resize=dataset.preprocessing.resize,
            image_size=peer.image_size or dataset.shape[:2],
            seed=config.split_seed,
            fingerprint=dataset.fingerprint,
            frame=frame,
            hold_out=config.data.hold_out,
        )
        served = [for_serving(network) for network in self.trunks.networks]
        self.parameters = served[0].count_params()
        if peer.init and peer.init != "imagenet":
            self._start_from(peer, allow_code)
        self._seed, self.random = seed, np.random.default_rng(seed)
        self.heads = Heads(config.loss, self.network, self.random)
        rule = optim.rule(config.optimizer, peer.optimizer, "optimizer")
        self._rule = rule.for_examples(len(dataset.train))
        self.unpruned_bytes = self.compressed_bytes() if peer.sparsity else None
        shipped = {id(weight) for model in served for weight in model.trainable_weights}
        named = self.trunks.named.items()
        kernels = [w.value for key, w in named if id(w) in shipped and optim.is_kernel(key, w)]
        self.pruning = optim.Pruning(peer.sparsity, kernels) if peer.sparsity else None
        self.average = optim.MovingAverage(config.average, self.weights) if config.average else None
        self.best = self.read_weights()
        self._generators = [
            value.state.value
            for layer in self.trunks.layers()
            for value in vars(layer).values()
            if isinstance(value, keras.random.SeedGenerator)
        ]

    def build_optimizer(self, learned: Sequence[Variable]) -> None:
        """`learned` are the variables of its transfer losses, which train with its net."""
        self._of_losses = self.heads.variables()
        self._of_losses |= {f"transfer/{index}": v for index, v in enumerate(learned)}
        named = {name: w.value for name, w in self.trunks.named.items() if w.trainable}
        named |= {name: v for name, v in self._of_losses.items() if v.trainable}
        factors = rate_factors(named, self._rule.multipliers)
        self.trunks.ready(factors)
        self.optimizer = optim.Optimizer(self._rule, named, factors)
        if not self.optimizer.variables:
            raise InputError(f"Every weight of {self.name} is frozen. Make it a teacher instead.")

    def shapes(self) -> Outputs:
        return as_outputs(self.network.output)

    def update(self, gradients: Sequence[Tensor], sums: Sums, rate: Tensor, step: Tensor) -> None:
        self.optimizer.apply(gradients, rate, step)
        self.heads.update(sums, step)
        if self.pruning:
            self.pruning.apply()
        if self.average:
            self.average.update(step)

    def forward(self, images: Tensor, step: Tensor, share: Tensor) -> Outputs:
        """For training. Dropout is a function of the seed, the step and the share of the batch."""
        for index, state in enumerate(self._generators):
            stream = self._seed + index + len(self._generators) * share
            draws = step * 256  # room for a layer that is called many times in a step
            state.assign(tf.cast(tf.stack([stream, draws % 2**31]), state.dtype))
        return self.heads.with_logits(self.trunks.train(images), step)

    def batch_norm_variables(self) -> list[Variable]:
        """What each tower updates from its own rows alone: batch-norm statistics."""
        trained = {id(variable) for variable in self.optimizer.variables}
        copies = [self.weights, self.average.state] if self.average else [self.weights]
        return [
            copy[index]
            for index, weight in enumerate(self.weights)
            if id(weight) not in trained and weight.dtype.is_floating
            for copy in copies
        ]

    def read_weights(self) -> list[np.ndarray]:
        return [weight.numpy() for weight in self.weights]

    def write_weights(self, arrays: Sequence[np.ndarray]) -> None:
        for weight, array in zip(self.weights, arrays, strict=True):
            weight.assign(array)

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        """Put the averaged weights, if there are any, into the net for a while."""
        if not self.average:
            yield
            return
        live = self.read_weights()
        self.write_weights([variable.numpy() for variable in self.average.state])
        try:
            yield
        finally:
            self.write_weights(live)

    def state(self) -> dict[str, np.ndarray]:
        arrays = {key: variable.numpy() for key, variable in self._variables().items()}
        return arrays | {f"best/{index}": array for index, array in enumerate(self.best)}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for key, variable in self._variables().items():
            variable.assign(arrays[key])
        self.best = [arrays[f"best/{index}"] for index in range(len(self.best))]

    def model_bytes(self, side: int = 0) -> bytes:
        network = self.trunks.for_saving()[side]
        probes = side == 0 and len(self.trunks.networks) > 1
        card = self.card.model_copy(update={"stages": stage_ends(network), "has_sibling": probes})
        return keras_file.to_bytes(for_serving(network), card)

    def save(self, run: RunFolder) -> None:
        for side, suffix in enumerate(SIDES[: len(self.trunks.networks)]):
            run.model_file(self.name + suffix).write(self.model_bytes(side))

    def compressed_bytes(self) -> int:
        return len(zlib.compress(self.model_bytes()))

    def _start_from(self, peer: Peer, allow_code: bool) -> None:
        first = locate(str(peer.init))[0]
        for network, suffix in zip(self.trunks.networks, SIDES, strict=False):
            own = storage_path(f"{str(first).removesuffix('.keras')}{suffix}.keras")
            with (own if own.exists() else first).local() as path:
                card = formats.card_of(path)
                source = keras_file.load(path, card, allow_code)
            same, where = card.classes == self.card.classes, f"The init of {self.name}"
            total = len(network.weights)
            loaded = copy_weights(source, network, peer.init_only, same, where)
        logger.info(
            f"{self.name} starts with {loaded} of its {total} weight tensors from {peer.init}."
        )

    def _variables(self) -> dict[str, Variable]:
        groups = {
            "weights": self.weights,
            "optimizer": self.optimizer.state,
            "losses": list(self._of_losses.values()),
            "masks": self.pruning.state if self.pruning else [],
            "average": self.average.state if self.average else [],
        }
        return {f"{name}/{i}": v for name, group in groups.items() for i, v in enumerate(group)}
