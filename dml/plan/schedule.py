"""The steps of a run, and after which of them it logs, validates and saves."""

from dataclasses import dataclass

from dml.config import Config

LOG_EVERY = 50
MAX_STEPS_UNSAVED = 1000
PROVISIONAL_EPOCHS = 30


@dataclass(frozen=True)
class StepSchedule:
    """The length of a run and its intervals, all in steps. It is where epochs become steps.

    The argument `done` of each method is a count of finished steps.
    """

    steps: int
    steps_per_epoch: int
    validate_every: int
    checkpoint_every: int

    @classmethod
    def of(cls, config: Config, steps_per_epoch: int) -> "StepSchedule":
        """Returns the schedule of a config. It is provisional if that gives only a `time`."""
        return cls(
            steps=config.steps or (config.epochs or PROVISIONAL_EPOCHS) * steps_per_epoch,
            steps_per_epoch=steps_per_epoch,
            validate_every=config.validate_every or steps_per_epoch,
            checkpoint_every=config.checkpoint_every or min(steps_per_epoch, MAX_STEPS_UNSAVED),
        )

    @property
    def epochs(self) -> float:
        return self.epoch(self.steps)

    def epoch(self, done: int) -> float:
        return done / self.steps_per_epoch

    def validates(self, done: int) -> bool:
        return done % self.validate_every == 0 or done == self.steps

    def validations_after(self, done: int) -> int:
        """Returns how many validations come after later steps than this one."""
        if done >= self.steps:
            return 0
        return -(-self.steps // self.validate_every) - done // self.validate_every

    def logs(self, done: int) -> bool:
        """Returns whether the training curves get a point.

        A point is the mean of the steps since the last one. Those steps never straddle a
        validation, and the last stretch before a validation is never very short.
        """
        since_validation = done % self.validate_every
        has_room = self.validate_every - since_validation >= LOG_EVERY // 2
        return self.validates(done) or (since_validation % LOG_EVERY == 0 and has_room)

    def saves(self, done: int) -> bool:
        return done % self.checkpoint_every == 0 or done == self.steps
