"""DIST (Huang et al. 2022): match how probabilities correlate, not their values."""

from collections.abc import Mapping
from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat

from dml.backend import Tensor, tf
from dml.losses.base import OnLogits, RampUp, from_all_towers


def pearson_distance(a: Tensor, b: Tensor, axis: int) -> Tensor:
    """The mean of 1 − Pearson's r, taken along `axis`."""
    a, b = (tf.nn.l2_normalize(x - tf.reduce_mean(x, axis, keepdims=True), axis) for x in (a, b))
    return 1 - tf.reduce_mean(tf.reduce_sum(a * b, axis))


class DIST(OnLogits):
    weight: NonNegativeFloat = 0.1  # at the published weight, peers can do each other harm
    ramp_up: RampUp = "all"
    temperature: PositiveFloat = 4.0

    @classmethod
    def from_teachers(cls, raw: Mapping[str, Any]) -> dict[str, Any]:
        return {"weight": 2, "ramp_up": 0}

    def least_classes(self) -> int:
        return 3  # two probabilities always correlate at ±1

    def compare(self, student: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        ours, theirs = (from_all_towers(tf.nn.softmax(z)) for z in (student, target))
        return pearson_distance(ours, theirs, axis=1) + pearson_distance(ours, theirs, axis=0)
