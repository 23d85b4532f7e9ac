"""Pseudo-labels between peers, on unlabelled images.

The peers' answer on a weak view of an image is each one's label for a strong view of it. The two
views and the confidence threshold are from FixMatch (Sohn et al. 2020), the sharpened target is
from UDA (Xie et al. 2020), and taking it from other nets is cross pseudo-supervision (Chen et al.
2021). The weak view here is the image as validation sees it.
"""

from typing import Any, Literal

from pydantic import Field, PositiveFloat

from dml.backend import Tensor, tf
from dml.losses.base import LossBatch, LossContext, Outputs
from dml.losses.transfer import LogitOptions, TransferLoss


class PseudoLabelOptions(LogitOptions):
    """The options of `pseudo_label`.

    Attributes:
        threshold: An image counts only if the target gives its best class this probability.
        temperature: Divides the target's logits. Below 1, it sharpens the pseudo-label.
        augment: The operations that the strong view has, beyond those of `data.augment`.
    """

    combine: Literal["mean", "sum", "logits", "ensemble"] = "ensemble"  # type: ignore[assignment]
    threshold: float = Field(0.7, ge=0, lt=1)
    temperature: PositiveFloat = 0.5
    augment: dict[str, Any] = {"trivial_augment": 1.0, "erase": 0.5}

    def build(self, context: LossContext, target: Outputs) -> TransferLoss:
        return PseudoLabel(self, context, target)


class PseudoLabel(TransferLoss):
    """The cross-entropy on unlabelled images against the target's confident, sharpened answers.

    It is a mean over all unlabelled rows, in which those below the threshold count as 0.
    """

    options: PseudoLabelOptions

    def pair_loss(self, student: Outputs, target: Outputs, batch: LossBatch) -> Tensor:
        weak = tf.stop_gradient(target.weak_logits)
        is_confident = tf.reduce_max(tf.nn.softmax(weak), axis=1) >= self.options.threshold
        pseudo_labels = tf.nn.softmax(weak / self.options.temperature)
        log_probabilities = tf.nn.log_softmax(student.logits[-weak.shape[0] :])
        by_row = -tf.reduce_sum(pseudo_labels * log_probabilities, axis=1)
        return tf.reduce_mean(tf.where(is_confident, by_row, 0.0))
