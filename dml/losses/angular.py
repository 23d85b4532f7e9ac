"""SphereFace's multiplicative angular margin (Liu et al. 2017)."""

import math

from pydantic import Field, NonNegativeFloat

from dml.backend import Tensor, tf
from dml.losses.base import Outputs, State
from dml.losses.cosine import ClassWeights
from dml.losses.softmax import cross_entropy


def psi(cosine: Tensor, margin: int) -> Tensor:
    """(−1)^k·cos(mθ) − 2k. Chebyshev's polynomial keeps the gradient away from acos(±1)."""
    before, multiple = tf.ones_like(cosine), cosine
    for _ in range(margin - 1):
        before, multiple = multiple, 2 * cosine * multiple - before
    angle = tf.acos(tf.clip_by_value(tf.stop_gradient(cosine), -1, 1))
    k = tf.minimum(tf.floor(margin * angle / math.pi), margin - 1)
    return (1 - 2 * (k % 2)) * multiple - 2 * k


class Angular(ClassWeights):
    """The target's logit blends cos θ and ψ(θ), λ to 1. λ falls with the step."""

    classifier = "angular"

    margin: int = Field(4, ge=1, le=5)
    lambda_max: NonNegativeFloat = 1500.0
    lambda_min: NonNegativeFloat = 5.0
    decay: NonNegativeFloat = 0.1

    def terms(
        self, outputs: Outputs, labels: Tensor, state: State, step: Tensor
    ) -> dict[str, Tensor]:
        x, blend = outputs.embedding, self._lambda(step)
        logits = self.logits(x, state, step)
        length = tf.sqrt(tf.reduce_sum(x**2, axis=1, keepdims=True) + 1e-12)
        own = tf.reduce_sum(labels * logits, axis=1, keepdims=True)
        target = (blend * own + length * psi(own / length, self.margin)) / (1 + blend)
        return {"angular": cross_entropy(tf.where(labels > 0, target, logits), labels, 0)}

    def watch(self, x: Tensor, labels: Tensor, state: State, step: Tensor) -> dict[str, Tensor]:
        return super().watch(x, labels, state, step) | {"lambda": self._lambda(step)}

    def _lambda(self, step: Tensor) -> Tensor:
        falling = self.lambda_max / (1 + self.decay * tf.cast(step, tf.float32))
        return tf.maximum(self.lambda_min, falling)
