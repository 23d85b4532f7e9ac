"""One member's optimizer: a rule with its state."""

from collections.abc import Sequence

import numpy as np

from dml.backend import Tensor, Variable, tf
from dml.optim.rules import Rule


class Optimizer:
    """The rate and the step number are inputs, so the slots are all of its state."""

    def __init__(self, rule: Rule, variables: Sequence[Variable]) -> None:
        self.rule = rule
        self.variables = list(variables)
        self._slots = [
            [tf.Variable(np.zeros(variable.shape, np.float32), trainable=False) for _ in rule.slots]
            for variable in variables
        ]

    @property
    def state(self) -> list[Variable]:
        return [slot for slots in self._slots for slot in slots]

    def rate(self, epoch: float, epochs: float) -> float:
        return self.rule.learning_rate * self.rule.schedule.share(epoch, epochs)

    def penalty(self) -> Tensor:
        """L2 on kernels. Biases and batch-norm scales go free."""
        kernels = [tf.nn.l2_loss(v) for v in self.variables if len(v.shape) > 1]
        return self.rule.weight_decay * tf.add_n([0.0, *kernels])

    def apply(self, gradients: Sequence[Tensor], rate: Tensor, step: Tensor) -> None:
        """On one tower, apply gradients that are already averaged over all of them."""
        t = tf.cast(step + 1, tf.float32)
        for variable, slots, gradient in zip(self.variables, self._slots, gradients, strict=True):
            self.rule.update(variable, slots, gradient, rate, t)
