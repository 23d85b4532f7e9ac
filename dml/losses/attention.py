"""Attention transfer (Zagoruyko and Komodakis 2017): look where the target looks."""

import numpy as np
from pydantic import NonNegativeFloat

from dml.backend import Tensor, Variable, tf
from dml.errors import InputError
from dml.losses.base import Outputs, Transfer, nearest_stage, resized_like


def _energy(stage: Tensor) -> Tensor:
    return tf.reduce_mean(tf.square(stage), axis=3, keepdims=True)


class Attention(Transfer):
    weight: NonNegativeFloat = 1000.0

    def variables(
        self, student: Outputs, target: Outputs, random: np.random.Generator
    ) -> list[Variable]:
        if not (student.stages and target.stages):
            raise InputError("attention needs feature maps from both. Choose another --transfer.")
        return []

    def between(self, student: Outputs, target: Outputs, labels: Tensor, *own: Variable) -> Tensor:
        """The sum over the student's stages, each against the target's of nearest size."""
        losses = []
        for stage in student.stages:
            maps = _energy(stage), resized_like(_energy(nearest_stage(stage, target)), stage)
            ours, theirs = (tf.nn.l2_normalize(energy, axis=(1, 2)) for energy in maps)
            losses.append(tf.reduce_mean(tf.square(ours - theirs)))
        return tf.add_n(losses)
