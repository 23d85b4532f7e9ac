"""A penalty on the embedding's length."""

from pydantic import NonNegativeFloat

from dml.backend import Tensor, tf
from dml.losses.base import Outputs, State, TaskLoss


class Norm(TaskLoss):
    takes_mixup = True

    alpha: NonNegativeFloat = 1e-5

    def terms(
        self, outputs: Outputs, labels: Tensor, state: State, step: Tensor
    ) -> dict[str, Tensor]:
        return {"norm": self.alpha * tf.reduce_mean(tf.reduce_sum(outputs.embedding**2, axis=1))}
