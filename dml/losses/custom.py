"""The user's own task loss: `function(labels, logits)`, both [b, classes], as in Keras."""

from pydantic import Field

from dml.backend import Tensor, tf
from dml.config import plugins
from dml.errors import InputError
from dml.losses.base import Outputs, State, TaskLoss


class Custom(TaskLoss):
    classifier = "plain"
    takes_mixup = True

    function: str = Field(exclude=True)  # the recipe gives it as the loss's name

    def terms(
        self, outputs: Outputs, labels: Tensor, state: State, step: Tensor
    ) -> dict[str, Tensor]:
        function = plugins.resolve(self.function)
        try:
            loss = tf.reduce_mean(tf.cast(function(labels, outputs.logits), tf.float32))
        except Exception as error:
            raise InputError(
                f"The loss {self.function} failed on (labels, logits): "
                f"{type(error).__name__}: {error}"
            ) from error
        return {self.function.replace(":", "."): loss}
