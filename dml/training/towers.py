"""The devices that share a batch. Every tower runs all members on its slice of it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dml.backend import Tensor, tf
from dml.config import Config
from dml.errors import InputError


def check_split(config: Config, towers: int) -> None:
    paired = config.sampler.get("name") == "pairs"
    size, unit = config.batch_size, towers * config.accumulate * (2 if paired else 1)
    if size % unit:
        parts = f"{towers} towers" + f" and {config.accumulate} micro-batches" * (
            config.accumulate > 1
        )
        raise InputError(
            f"A batch of {size} cannot be split evenly{' in pairs' * paired} over {parts}. "
            f"Use --batch-size {max(size // unit, 1) * unit}."
        )


class Towers:
    """A `tf.distribute` strategy, as worker `rank` of `workers` sees it."""

    def __init__(self, strategy: Any = None, rank: int = 0, workers: int = 1) -> None:
        self.strategy = strategy or tf.distribute.get_strategy()
        self.count = self.strategy.num_replicas_in_sync
        self.is_chief = rank == 0
        self._rank, self._workers = rank, workers

    def rows(self, batch_size: int, parts: int = 1) -> np.ndarray:
        """This worker's share of each of the `parts` of a global batch, one after the other."""
        return np.arange(batch_size).reshape(parts, self._workers, -1)[:, self._rank].ravel()

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Make one graph that runs `function(*slices, *shared)` on every tower.

        The result is called with a list of this worker's arrays, which are split by rows, and the
        shared values. It returns the first local tower's result.
        """
        local = self.count // self._workers

        def split(array: Tensor) -> Any:
            parts = tf.split(array, local)
            return self.strategy.experimental_distribute_values_from_function(
                lambda tower: parts[tower.replica_id_in_sync_group % local]
            )

        @tf.function(autograph=False)
        def graph(arrays: Sequence[Tensor], shared: Sequence[Tensor]) -> Any:
            result = self.strategy.run(
                tf.autograph.experimental.do_not_convert(lambda *args: function(*args)),
                args=(*map(split, arrays), *shared),
            )
            return self.strategy.experimental_local_results(result)[0]

        return lambda arrays, *shared: graph(list(arrays), list(shared))


def to_numpy(tensors: Any) -> Any:
    return tf.nest.map_structure(lambda tensor: tensor.numpy(), tensors)


def mean_over_towers(tensors: Any) -> Any:
    """On a tower: average a nest of float32 tensors over all towers, in one message."""
    context = tf.distribute.get_replica_context()
    parts = tf.nest.flatten(tensors)
    if context.num_replicas_in_sync == 1 or not parts:
        return tensors
    joined = tf.concat([tf.reshape(part, [-1]) for part in parts], axis=0)
    joined = context.all_reduce("sum", joined) / context.num_replicas_in_sync
    pieces = tf.split(joined, [part.shape.num_elements() for part in parts])
    pieces = [tf.reshape(piece, part.shape) for piece, part in zip(pieces, parts, strict=True)]
    return tf.nest.pack_sequence_as(tensors, pieces)
