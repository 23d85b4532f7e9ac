"""A moving average of a net's weights, batch-norm statistics included."""

from collections.abc import Sequence

from dml.backend import Tensor, Variable, tf


class MovingAverage:
    def __init__(self, decay: float, weights: Sequence[Variable]) -> None:
        self._decay = decay
        self._weights = list(weights)
        self.state = [tf.Variable(weight.numpy(), trainable=False) for weight in weights]

    def update(self, step: Tensor) -> None:
        """On one tower. Early on the decay is lower, so that the initial weights fade fast."""
        t = tf.cast(step + 1, tf.float32)
        decay = tf.minimum(self._decay, (1 + t) / (10 + t))
        for average, weight in zip(self.state, self._weights, strict=True):
            if weight.dtype.is_floating:
                average.assign_add((1 - decay) * (weight - average))
            else:
                average.assign(weight)
