"""KL between softened predictions (Hinton et al. 2015; Zhang et al. 2018 between peers)."""

from collections.abc import Mapping
from typing import Any

from dml.backend import Tensor, tf
from dml.losses.base import OnLogits


def kl_divergence(target: Tensor, student: Tensor) -> Tensor:
    """KL(target ‖ student) from logits [b, classes]: summed over classes, averaged over rows."""
    return tf.reduce_mean(kl_by_row(target, student))


def kl_by_row(target: Tensor, student: Tensor) -> Tensor:
    log_target, log_student = tf.nn.log_softmax(target), tf.nn.log_softmax(student)
    return tf.reduce_sum(tf.exp(log_target) * (log_target - log_student), axis=-1)


class KL(OnLogits):
    @classmethod
    def from_teachers(cls, raw: Mapping[str, Any]) -> dict[str, Any]:
        """The published 0.1·CE + 0.9·KD, or 0.1·CE + 9·KD when standardised, with CE at 1."""
        if cls.parse(raw, "distill.kl").standardise:
            return {"temperature": 2, "weight": 90}
        return {"temperature": 4, "weight": 9}

    def compare(self, student: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        return kl_divergence(target, student)
