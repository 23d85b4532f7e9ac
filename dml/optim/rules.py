"""Update rules, with the maths and constant names of Keras's optimizers.

They call TensorFlow's fused kernels: one op a variable, where Keras traces and runs about twenty.
"""

from collections.abc import Sequence
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, SerializeAsAny

from dml.backend import Tensor, Variable, tf
from dml.optim.schedules import OneCycle, Schedule, parse_schedule
from dml.options import Options

Decay = Annotated[float, Field(ge=0, lt=1)]


class Rule(Options):
    """An `optimizer` block of a recipe."""

    slots: ClassVar[tuple[str, ...]]  # the state kept for each variable, which starts at zero

    name: str
    learning_rate: PositiveFloat = 0.01
    schedule: Annotated[SerializeAsAny[Schedule], BeforeValidator(parse_schedule)] = OneCycle(
        name="one_cycle"
    )
    weight_decay: NonNegativeFloat = 4e-5  # adds weight_decay·½‖W‖² to the loss

    def update(
        self, variable: Variable, slots: Sequence[Variable], grad: Tensor, rate: Tensor, t: Tensor
    ) -> None:
        """Apply update number `t`, counted from 1, to this tower's copy of `variable`."""
        raise NotImplementedError


class Adam(Rule):
    slots = ("mean", "square")

    beta_1: Decay = 0.9
    beta_2: Decay = 0.999
    epsilon: PositiveFloat = 1e-7

    def update(
        self, variable: Variable, slots: Sequence[Variable], grad: Tensor, rate: Tensor, t: Tensor
    ) -> None:
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=slots[0].handle,
            v=slots[1].handle,
            beta1_power=tf.pow(self.beta_1, t),
            beta2_power=tf.pow(self.beta_2, t),
            lr=rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=grad,
        )


class SGD(Rule):
    slots = ("velocity",)

    momentum: Decay = 0.0
    nesterov: bool = False

    def update(
        self, variable: Variable, slots: Sequence[Variable], grad: Tensor, rate: Tensor, t: Tensor
    ) -> None:
        tf.raw_ops.ResourceApplyKerasMomentum(
            var=variable.handle,
            accum=slots[0].handle,
            lr=rate,
            grad=grad,
            momentum=self.momentum,
            use_nesterov=self.nesterov,
        )
