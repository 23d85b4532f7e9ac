"""Update rules, with the maths and constant names of Keras's optimizers.

Adam and SGD call TensorFlow's fused kernels: one op a variable, where Keras runs about twenty.
"""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, SerializeAsAny

from dml.backend import Tensor, Variable, tf
from dml.config.options import Options
from dml.optim.schedules import OneCycle, Schedule, parse_schedule

AnySchedule = Annotated[SerializeAsAny[Schedule], BeforeValidator(parse_schedule)]
Decay = Annotated[float, Field(ge=0, lt=1)]


class Rule(Options):
    """An `optimizer` block of a recipe."""

    slots: ClassVar[tuple[str, ...]]  # the state kept for each variable, which starts at zero
    decoupled: ClassVar[bool] = False  # whether decay shrinks the weights, and is not in the loss

    name: str
    learning_rate: PositiveFloat = 0.01
    schedule: AnySchedule = OneCycle(name="one_cycle")
    weight_decay: NonNegativeFloat = 4e-5  # adds weight_decay·½‖W‖² to the loss
    multipliers: dict[str, NonNegativeFloat] = {}  # of the rate, by pattern over weight names
    clip_norm: PositiveFloat | None = None  # of all the member's gradients together
    clip_value: PositiveFloat | None = None

    def for_examples(self, count: int) -> Self:
        """The rule for a training set of this size."""
        return self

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


class AdamW(Adam):
    decoupled = True

    weight_decay: NonNegativeFloat = 0.004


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


class Adagrad(Rule):
    slots = ("squares",)

    initial_accumulator_value: NonNegativeFloat = 0.1
    epsilon: PositiveFloat = 1e-7

    def update(
        self, variable: Variable, slots: Sequence[Variable], grad: Tensor, rate: Tensor, t: Tensor
    ) -> None:
        total = slots[0].assign_add(grad**2) + self.initial_accumulator_value
        variable.assign_sub(rate * grad * tf.math.rsqrt(total + self.epsilon))


class Adadelta(Rule):
    slots = ("square", "step_square")

    learning_rate: PositiveFloat = 1.0
    rho: Decay = 0.95
    epsilon: PositiveFloat = 1e-7

    def update(
        self, variable: Variable, slots: Sequence[Variable], grad: Tensor, rate: Tensor, t: Tensor
    ) -> None:
        square = ema_update(slots[0], grad**2, self.rho)
        change = grad * tf.sqrt((slots[1] + self.epsilon) / (square + self.epsilon))
        ema_update(slots[1], change**2, self.rho)
        variable.assign_sub(rate * change)


class RMSProp(Rule):
    slots = ("square", "mean", "velocity")

    rho: Decay = 0.9
    momentum: Decay = 0.0
    epsilon: PositiveFloat = 1e-7
    centered: bool = False

    def update(
        self, variable: Variable, slots: Sequence[Variable], grad: Tensor, rate: Tensor, t: Tensor
    ) -> None:
        square = ema_update(slots[0], grad**2, self.rho)
        if self.centered:
            square = tf.nn.relu(square - ema_update(slots[1], grad, self.rho) ** 2)
        change = rate * grad * tf.math.rsqrt(square + self.epsilon)
        variable.assign_sub(slots[2].assign(self.momentum * slots[2] + change))


class Nadam(Adam):
    def update(
        self, variable: Variable, slots: Sequence[Variable], grad: Tensor, rate: Tensor, t: Tensor
    ) -> None:
        def momentum(t: Tensor) -> Tensor:
            return self.beta_1 * (1 - 0.5 * 0.96**t)

        # Each factor after the first 1,000 is `beta_1` to the last bit.
        early = tf.range(1.0, 1001.0)
        product = tf.reduce_prod(tf.where(early <= t, momentum(early), 1.0))
        product *= tf.pow(self.beta_1, tf.nn.relu(t - 1000))
        mean, square = (
            ema_update(slots[0], grad, self.beta_1),
            ema_update(slots[1], grad**2, self.beta_2),
        )
        ahead = momentum(t + 1) * mean / (1 - product * momentum(t + 1))
        ahead += (1 - momentum(t)) * grad / (1 - product)
        spread = tf.sqrt(square / (1 - tf.pow(self.beta_2, t)))
        variable.assign_sub(rate * ahead / (spread + self.epsilon))


def ema_update(average: Variable, value: Tensor, decay: float) -> Tensor:
    """Update a running mean, and return it."""
    return average.assign_add((1 - decay) * (value - average))
