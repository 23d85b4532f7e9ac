"""KL between softened predictions (Hinton et al. 2015; Zhang et al. 2018 between peers)."""

from pydantic import PositiveFloat

from dml.backend import Tensor, tf
from dml.losses.base import Outputs, Transfer


def kl_divergence(target: Tensor, student: Tensor) -> Tensor:
    """KL(target ‖ student) from logits [b, classes]: summed over classes, averaged over rows."""
    log_target, log_student = tf.nn.log_softmax(target), tf.nn.log_softmax(student)
    return tf.reduce_mean(tf.reduce_sum(tf.exp(log_target) * (log_target - log_student), axis=-1))


class KL(Transfer):
    temperature: PositiveFloat = 1.0

    def between(self, student: Outputs, target: Outputs, labels: Tensor) -> Tensor:
        t = self.temperature
        return t**2 * kl_divergence(target.logits / t, student.logits / t)
