"""FitNets hints (Romero et al. 2015): MSE on features, after a learned projection."""

import numpy as np

from dml.backend import Tensor, Variable, tf
from dml.losses.base import Outputs, Transfer, nearest_stage, resized_like


def _features(student: Outputs, target: Outputs) -> tuple[Tensor, Tensor]:
    """The student's last stage and the target's of nearest size, or else their embeddings."""
    if student.stages and target.stages:
        return student.stages[-1], nearest_stage(student.stages[-1], target)
    return student.embedding, target.embedding


class Hint(Transfer):
    def variables(
        self, student: Outputs, target: Outputs, random: np.random.Generator
    ) -> list[Variable]:
        ours, theirs = (features.shape[-1] for features in _features(student, target))
        kernel = random.normal(0, ours**-0.5, (ours, theirs))
        return [tf.Variable(np.float32(kernel)), tf.Variable(np.zeros(theirs, np.float32))]

    def between(self, student: Outputs, target: Outputs, labels: Tensor, *own: Variable) -> Tensor:
        (ours, theirs), (kernel, bias) = _features(student, target), own
        if ours.shape.rank == 4:
            theirs = resized_like(theirs, ours)
        return tf.reduce_mean(tf.square(tf.tensordot(ours, kernel, 1) + bias - theirs))
