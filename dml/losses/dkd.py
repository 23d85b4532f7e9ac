"""Decoupled knowledge distillation (Zhao et al. 2022)."""

from collections.abc import Mapping
from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat

from dml.backend import Tensor, tf
from dml.losses.base import MASKED_LOGIT, OnLogits, RampUp
from dml.losses.kl import kl_by_row


def dkd(student: Tensor, target: Tensor, chosen: Tensor, alpha: float, beta: float) -> Tensor:
    """Per row: α·KL on {chosen class, the rest} + β·KL among the rest. `chosen` is one-hot."""

    def others(logits: Tensor) -> Tensor:
        return tf.where(chosen > 0, MASKED_LOGIT, logits)

    def two_way(logits: Tensor) -> Tensor:
        own = tf.reduce_sum(chosen * logits, axis=1)
        return tf.stack([own, tf.reduce_logsumexp(others(logits), axis=1)], axis=1)

    binary = kl_by_row(two_way(target), two_way(student))
    return alpha * binary + beta * kl_by_row(others(target), others(student))


class DKD(OnLogits):
    """A mixup row counts for both its classes, and an unlabelled one for the target's choice."""

    weight: NonNegativeFloat = 0.1  # at the published weight, peers do each other harm
    ramp_up: RampUp = "all"
    temperature: PositiveFloat = 4.0
    alpha: NonNegativeFloat = 1.0
    beta: NonNegativeFloat = 8.0

    @classmethod
    def from_teachers(cls, raw: Mapping[str, Any]) -> dict[str, Any]:
        return {"weight": 1, "ramp_up": 3}

    def compare(self, student: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        classes = labels.shape[1]
        guessed = tf.one_hot(tf.argmax(target, axis=1), classes)
        labelled = tf.reduce_sum(labels, axis=1, keepdims=True) > 0
        shares, chosen = tf.math.top_k(tf.where(labelled, labels, guessed), 2)
        first, second = (
            shares[:, i]
            * dkd(student, target, tf.one_hot(chosen[:, i], classes), self.alpha, self.beta)
            for i in range(2)
        )
        return tf.reduce_mean(first + second)
