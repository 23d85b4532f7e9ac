"""A trainable net in a cohort, with its optimizer and all else that a checkpoint must hold."""

import contextlib
import functools
import zlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dml import optim
from dml.backend import Tensor, Variable, keras, tf
from dml.config import Config, Peer
from dml.data import Dataset
from dml.events import Say
from dml.losses import Outputs
from dml.models import formats
from dml.models.card import Card
from dml.models.formats import keras_file
from dml.models.kernels import speed_up
from dml.models.locate import locate
from dml.models.network import (
    all_layers,
    as_outputs,
    build_network,
    for_serving,
    read_outputs,
    stage_ends,
)
from dml.models.weights import copy_weights


class Member:
    def __init__(
        self, name: str, peer: Peer, config: Config, dataset: Dataset, allow_code: bool, say: Say
    ) -> None:
        """It cannot train until `ready` is called."""
        self.name = name
        seed = int(np.random.SeedSequence([config.seed, peer.seed or 0]).generate_state(1)[0] >> 2)
        build = functools.partial(build_network, peer, dataset.shape, len(dataset.classes), seed)
        self.network = self._plain = build()
        if config.precision == "bfloat16":  # what is saved stays float32, which runs anywhere
            with _policy("mixed_bfloat16"):
                self.network = build()
        speed_up(self.network)
        self.served = for_serving(self._plain)
        self.card = Card(
            name=name,
            net=peer.net,
            classes=dataset.classes,
            shape=dataset.shape,
            image_size=peer.image_size or dataset.shape[:2],
            seed=config.seed,
            fingerprint=dataset.fingerprint,
            stages=stage_ends(self._plain),
        )
        if peer.init and peer.init != "imagenet":
            self._start_from(peer, allow_code, say)
        self.weights = _values(self.network.weights)
        self._rule = optim.rule(config.optimizer, peer.optimizer, "optimizer")
        self.unpruned_bytes = self.compressed_bytes() if peer.sparsity else None
        trained = _values(for_serving(self.network).trainable_weights)
        self.pruning = optim.Pruning(peer.sparsity, trained) if peer.sparsity else None
        self.average = optim.MovingAverage(config.average, self.weights) if config.average else None
        self.best = self.read_weights()
        self._seed, self.random = seed, np.random.default_rng(seed)
        self._generators = [
            value.state.value
            for layer in all_layers(self.network)
            for value in vars(layer).values()
            if isinstance(value, keras.random.SeedGenerator)
        ]

    def ready(self, learned: Sequence[Variable]) -> None:
        """`learned` are the variables of its losses, which its optimizer trains with its net."""
        self._learned = list(learned)
        self.optimizer = optim.Optimizer(
            self._rule, [*_values(self.network.trainable_weights), *learned]
        )

    def shapes(self) -> Outputs:
        return as_outputs(self.network.output)

    def update(self, gradients: Sequence[Tensor], rate: Tensor, step: Tensor) -> None:
        self.optimizer.apply(gradients, rate, step)
        if self.pruning:
            self.pruning.apply()
        if self.average:
            self.average.update(step)

    def forward(self, images: Tensor, step: Tensor) -> Outputs:
        """On a tower, for training. Dropout is a function of the seed, the step and the tower."""
        tower = tf.distribute.get_replica_context().replica_id_in_sync_group
        for index, state in enumerate(self._generators):
            stream = self._seed + index + len(self._generators) * tf.cast(tower, tf.int64)
            draws = step * 256  # room for a layer that is called many times in a step
            state.assign(tf.cast(tf.stack([stream, draws % 2**31]), state.dtype))
        return read_outputs(self.network(images, training=True))

    def infer(self, images: Tensor) -> Outputs:
        return read_outputs(self.network(images, training=False))

    def drifting(self) -> list[Variable]:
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

    def model_bytes(self) -> bytes:
        if self._plain is not self.network:
            self._plain.set_weights(self.read_weights())
        return keras_file.to_bytes(self.served, self.card)

    def compressed_bytes(self) -> int:
        return len(zlib.compress(self.model_bytes()))

    def _start_from(self, peer: Peer, allow_code: bool, say: Say) -> None:
        with locate(str(peer.init))[0].local() as path:
            card = formats.card_of(path)
            source = keras_file.load(path, card, allow_code)
        same_classes, where = card.classes == self.card.classes, f"The init of {self.name}"
        loaded, total = copy_weights(source, self.network, peer.init_only, same_classes, where)
        say(f"{self.name} starts with {loaded} of its {total} weight tensors from {peer.init}.")

    def _variables(self) -> dict[str, Variable]:
        groups = {
            "weights": self.weights,
            "optimizer": self.optimizer.state,
            "learned": self._learned,
            "masks": self.pruning.state if self.pruning else [],
            "average": self.average.state if self.average else [],
        }
        return {f"{name}/{i}": v for name, group in groups.items() for i, v in enumerate(group)}


@contextlib.contextmanager
def _policy(name: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def _values(weights: Sequence[Variable]) -> list[Variable]:
    """The TensorFlow variables inside Keras's."""
    return [weight.value for weight in weights]
