"""One member's optimizer: a rule with its state."""

from collections.abc import Mapping, Sequence

import numpy as np

from dml.backend import Tensor, Variable, tf
from dml.optim.rules import Rule


def is_kernel(name: str, variable: Variable) -> bool:
    """Whether it is decayed and pruned. Biases, scales, slopes and the alignment go free."""
    aligns = name.removeprefix("template/").startswith("align_")
    return len(variable.shape) > 1 and not aligns and not name.endswith("/alpha")


class Optimizer:
    """The rate and the step number are inputs, so the slots are all of its state."""

    def __init__(
        self, rule: Rule, named: Mapping[str, Variable], factors: Mapping[str, float]
    ) -> None:
        """`factors` multiply the rate of some of the `named` variables. 0 leaves one out."""
        self.rule = rule
        self.names = [name for name in named if factors.get(name, 1)]
        self.variables = variables = [named[name] for name in self.names]
        self._factors = [factors.get(name, 1) for name in self.names]
        self._decays = [is_kernel(name, named[name]) for name in self.names]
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
        pairs = zip(self.variables, self._decays, strict=True)
        kernels = [tf.nn.l2_loss(v) for v, decays in pairs if decays and not self.rule.decoupled]
        return self.rule.weight_decay * tf.add_n([0.0, *kernels])

    def apply(self, gradients: Sequence[Tensor], rate: Tensor, step: Tensor) -> None:
        """On one tower, apply gradients that are already averaged over all of them."""
        rule, t = self.rule, tf.cast(step + 1, tf.float32)
        if limit := rule.clip_value:
            gradients = [tf.clip_by_value(gradient, -limit, limit) for gradient in gradients]
        if rule.clip_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, rule.clip_norm)
        rates = {factor: rate * factor for factor in self._factors}
        for variable, slots, gradient, factor, decays in zip(
            self.variables, self._slots, gradients, self._factors, self._decays, strict=True
        ):
            if decays and rule.decoupled:
                variable.assign_sub(rates[factor] * rule.weight_decay * variable)
            rule.update(variable, slots, gradient, rates[factor], t)
