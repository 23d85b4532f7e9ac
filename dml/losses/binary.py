"""Each class learns a binary code, and the signs of an embedding learn to spell it."""

import numpy as np
from scipy.special import ndtr, ndtri

from dml.backend import Tensor, tf
from dml.losses.base import Outputs, State, TaskLoss, new_variable


class Binary(TaskLoss):
    def start(self, classes: int, size: int, random: np.random.Generator) -> State:
        """Normal, truncated at ±2."""
        return {"codes": new_variable(ndtri(random.uniform(ndtr(-2), ndtr(2), (classes, size))))}

    def terms(
        self, outputs: Outputs, labels: Tensor, state: State, step: Tensor
    ) -> dict[str, Tensor]:
        codes, x = tf.sigmoid(state["codes"]), outputs.embedding
        bits = tf.nn.softplus(x) - x * (labels @ codes)
        # Without this, every class could take the same code.
        q = tf.clip_by_value(tf.reduce_mean(codes, axis=0), 1e-6, 1 - 1e-6)
        balance = tf.reduce_sum(q * tf.math.log(q) + (1 - q) * tf.math.log(1 - q))
        return {"binary": tf.reduce_mean(tf.reduce_sum(bits, axis=1)) + balance}
