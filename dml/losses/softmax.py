"""Cross-entropy with label smoothing, on the logits and on any auxiliary logits."""

from pydantic import Field, NonNegativeFloat

from dml.backend import Tensor, tf
from dml.losses.base import Outputs, State, TaskLoss


def cross_entropy(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """The mean over rows. `logits` and `labels` are [b, classes]."""
    targets = labels * (1 - smoothing) + smoothing / logits.shape[-1]
    return -tf.reduce_mean(tf.reduce_sum(targets * tf.nn.log_softmax(logits), axis=-1))


class Softmax(TaskLoss):
    classifier = "plain"
    takes_mixup = True

    label_smoothing: float = Field(0.1, ge=0, lt=1)
    auxiliary_weight: NonNegativeFloat = 0.4  # for each auxiliary head

    def terms(
        self, outputs: Outputs, labels: Tensor, state: State, step: Tensor
    ) -> dict[str, Tensor]:
        terms = {"softmax": cross_entropy(outputs.logits, labels, self.label_smoothing)}
        if outputs.auxiliary:
            heads = [cross_entropy(z, labels, self.label_smoothing) for z in outputs.auxiliary]
            terms["auxiliary"] = self.auxiliary_weight * tf.add_n(heads)
        return terms
