"""Metric mutual learning: nets match the distances among the images of a batch.

Zhang et al. 2017, "AlignedReID: Surpassing Human-Level Performance in Person Re-Identification",
match the distances themselves. Here each image's distances become a distribution over its
neighbours, which weighs the near ones most.
"""

from pydantic import NonNegativeFloat, PositiveFloat

from dml.losses.base import LossBatch, Outputs
from dml.losses.kl import kl_divergence
from dml.losses.ops import from_all_towers, unit
from dml.losses.transfer import TransferLoss
from dml.system.backend import Tensor, tf

FAR = 1e4  # takes an image out of its own neighbours


class Distances(TransferLoss):
    """The KL divergence between two softmaxes over an image's cosines to all towers' others.

    Attributes:
        scale: The factor of the cosines.
    """

    weight: NonNegativeFloat = 12.0
    scale: PositiveFloat = 8.0

    def pair_loss(self, student: Outputs, target: Outputs, batch: LossBatch) -> Tensor:
        return kl_divergence(self._logits(target), self._logits(student))

    def _logits(self, outputs: Outputs) -> Tensor:
        units = unit(from_all_towers(outputs.embedding))
        return self.scale * tf.matmul(units, units, transpose_b=True) - FAR * tf.eye(units.shape[0])
