"""Variational SGD (Mandt, Hoffman and Blei 2017): a rate for each coordinate, from its noise."""

from collections.abc import Sequence
from typing import Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from dml.backend import Tensor, Variable, tf
from dml.optim.rules import AnySchedule, Decay, Rule, ema_update
from dml.optim.schedules import parse_schedule


class Variational(Rule):
    """The rate is min(2/(N·variance), `max_rate`), times `learning_rate` and its schedule."""

    slots = ("mean", "variance")

    learning_rate: PositiveFloat = 1.0
    schedule: AnySchedule = parse_schedule("constant")
    rho: Decay = 0.95
    max_rate: PositiveFloat = 1.0
    burn_in: NonNegativeInt = 25
    burn_in_rate: PositiveFloat = 1e-6
    examples: PositiveInt | None = None  # N, if not the number of training images

    def for_examples(self, count: int) -> Self:
        return self.model_copy(update={"examples": self.examples or count})

    def update(
        self, variable: Variable, slots: Sequence[Variable], grad: Tensor, rate: Tensor, t: Tensor
    ) -> None:
        variance = ema_update(slots[1], self.rho * (grad - slots[0]) ** 2, self.rho)
        ema_update(slots[0], grad, self.rho)
        cap = tf.where(t <= self.burn_in, self.burn_in_rate, self.max_rate)
        variable.assign_sub(rate * tf.minimum(2 / (self.examples * variance), cap) * grad)
