"""Keeps a whole pipeline to one time limit, by sharing out again what is left before each stage."""

from collections.abc import Sequence
from dataclasses import dataclass

from dml.plan import Pace
from dml.system import clock


@dataclass(frozen=True)
class Budget:
    """A deadline, and what the work was measured to take, in seconds.

    Attributes:
        deadline: A reading of `clock.now`.
        delivery: The time of the stage that delivers.
        stage: The time to start and to finish a stage that trains.
        image_seconds: The time to train on one image.
    """

    deadline: float
    delivery: float
    stage: float
    image_seconds: float

    def pace(self, planned: Sequence[float]) -> tuple[float, Pace]:
        """Returns a stage's deadline and its pace, from its planned time and those of later stages.

        All stages give up equal shares of any time that was lost. The last gets all that was won.
        """
        if len(planned) == 1:
            return self.deadline, Pace(self.delivery, self.image_seconds)
        seconds = planned[0] * min(self._left() / sum(planned), 1)
        return clock.now() + seconds, Pace(0, self.image_seconds, stops_when_flat=True)

    def has_time_to_train(self) -> bool:
        """Returns whether a stage that started now would have any time for its steps."""
        return self._left() > self.stage

    def _left(self) -> float:
        return self.deadline - self.delivery - clock.now()
