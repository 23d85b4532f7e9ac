"""Regression of a target's embedding, which needs neither classes nor feature maps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dml.losses.base import LossBatch, LossContext, Outputs
from dml.losses.ops import from_all_towers
from dml.losses.transfer import TransferLoss
from dml.system.backend import Tensor, tf


class EmbeddingRegression(TransferLoss):
    """The mean squared error between the target's embedding and a projection of the student's.

    Each side is first centred over the batch, and scaled to a mean square of 1. So the loss starts
    at 1 for any pair of models, and is the part of the target's variance that is left unexplained.

    Variables:
        kernel: The learned projection, [the student's width, the target's width].
    """

    @classmethod
    def distill_defaults(cls, raw: Mapping[str, Any]) -> dict[str, Any]:
        return {"weight": 4}

    def set_up(self, context: LossContext, target: Outputs) -> None:
        shape = context.embedding_size, target.embedding.shape[-1]
        self.add_variable("kernel", np.zeros(shape))

    def pair_loss(self, student: Outputs, target: Outputs, batch: LossBatch) -> Tensor:
        projected = standardised(student.embedding) @ self.variables["kernel"]
        return tf.reduce_mean(tf.square(projected - standardised(target.embedding)))


def standardised(rows: Tensor) -> Tensor:
    """Centres and scales this tower's rows [b, d] by the statistics of all towers' rows."""
    all_rows = from_all_towers(rows)
    mean = tf.reduce_mean(all_rows, axis=0)
    return (rows - mean) * tf.math.rsqrt(tf.reduce_mean(tf.square(all_rows - mean)) + 1e-8)
