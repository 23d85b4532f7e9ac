"""The KL divergence between softened predictions.

From a teacher it is knowledge distillation (Hinton et al. 2015). Between peers it is deep mutual
learning (Zhang et al. 2018).
"""

from collections.abc import Mapping
from typing import Any

from dml.losses.base import LossBatch
from dml.losses.transfer import SoftenedLoss
from dml.system.backend import Tensor, tf


def kl_divergence(target: Tensor, student: Tensor, weights: Tensor = 1.0) -> Tensor:
    """Returns the mean over weighted rows of KL(target ‖ student), from logits [b, classes]."""
    return tf.reduce_mean(weights * kl_by_row(target, student))


def kl_by_row(target: Tensor, student: Tensor) -> Tensor:
    """Returns KL(target ‖ student) for each row [b], from logits [b, classes]."""
    log_target, log_student = tf.nn.log_softmax(target), tf.nn.log_softmax(student)
    return tf.reduce_sum(tf.exp(log_target) * (log_target - log_student), axis=-1)


class KL(SoftenedLoss):
    """The loss T²·KL(target ‖ student), at temperature T."""

    @classmethod
    def distill_defaults(cls, raw: Mapping[str, Any]) -> dict[str, Any]:
        # The papers use 0.1·CE + 0.9·KD, or 0.1·CE + 9·KD when standardised. Here CE has weight 1.
        if cls.parse(raw, "distill.kl").standardise:
            return {"temperature": 2, "weight": 90}
        return {"temperature": 4, "weight": 9}

    def compare(self, student: Tensor, target: Tensor, batch: LossBatch) -> Tensor:
        divergence = self._context.divergence or kl_divergence
        return divergence(target, student)
