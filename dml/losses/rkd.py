"""Relational knowledge distillation (Park et al. 2019), on embeddings of any two sizes."""

from collections.abc import Mapping
from typing import Any

from pydantic import NonNegativeFloat

from dml.backend import Tensor, Variable, tf
from dml.losses.base import Outputs, Transfer, from_all_towers

_TINY = 1e-12
_SAME_POINT = 1e-5  # of the mean squared distance: below it, a direction is rounding error


def relations(x: Tensor) -> tuple[Tensor, Tensor]:
    """From [n, d]: distances over their mean [n, n], and the cosine at i of j and k [n, n, n]."""
    n = x.shape[0]
    x = x - tf.reduce_mean(x, axis=0)
    products = tf.matmul(x, x, transpose_b=True)
    own = tf.linalg.diag_part(products)
    squares = own[:, None] + own[None] - 2 * products
    apart = squares > _SAME_POINT * tf.reduce_mean(squares) + _TINY
    inverse = tf.where(apart, tf.math.rsqrt(tf.where(apart, squares, 1.0)), 0.0)
    distances = squares * inverse
    # The law of cosines spares us the [n, n, d] differences.
    inner = (squares[:, :, None] + squares[:, None, :] - squares[None]) / 2
    mean = tf.reduce_sum(distances) / max(n * (n - 1), 1)
    return distances / (mean + _TINY), inner * inverse[:, :, None] * inverse[:, None, :]


def huber(error: Tensor) -> Tensor:
    size = tf.abs(error)
    return tf.reduce_mean(tf.where(size < 1, error**2 / 2, size - 0.5))


class RKD(Transfer):
    # At full weight, peers that start at random agree with each other and learn little else.
    weight: NonNegativeFloat = 0.01
    distance: NonNegativeFloat = 25.0
    angle: NonNegativeFloat = 50.0

    @classmethod
    def from_teachers(cls, raw: Mapping[str, Any]) -> dict[str, Any]:
        return {"weight": 1}

    def between(self, student: Outputs, target: Outputs, labels: Tensor, *own: Variable) -> Tensor:
        ours, theirs = (relations(from_all_towers(x.embedding)) for x in (student, target))
        return self.distance * huber(ours[0] - theirs[0]) + self.angle * huber(ours[1] - theirs[1])
