"""A trainable net in a cohort, with its optimizer and all else that a checkpoint must hold."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dml import optim
from dml.backend import Tensor, Variable, keras, tf
from dml.config import Config, Peer
from dml.data import Dataset
from dml.losses import Outputs
from dml.models.model_file import Card, model_bytes
from dml.models.network import all_layers, build_network, for_serving, read_outputs
from dml.training.kernels import speed_up


class Member:
    def __init__(self, name: str, peer: Peer, config: Config, dataset: Dataset) -> None:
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
        )
        self.weights = _values(self.network.weights)
        rule = optim.rule(config.optimizer, peer.optimizer, "optimizer")
        self.optimizer = optim.Optimizer(rule, _values(self.network.trainable_weights))
        self.average = optim.MovingAverage(config.average, self.weights) if config.average else None
        self.best = self.read_weights()
        self._seed = seed
        self._generators = [
            value.state.value
            for layer in all_layers(self.network)
            for value in vars(layer).values()
            if isinstance(value, keras.random.SeedGenerator)
        ]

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
        return model_bytes(self.served, self.card)

    def _variables(self) -> dict[str, Variable]:
        groups = {
            "weights": self.weights,
            "optimizer": self.optimizer.state,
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
