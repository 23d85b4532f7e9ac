"""The one place where epochs become steps."""

from dataclasses import dataclass

from dml.config import Config

LOG_EVERY = 50
MAX_STEPS_UNSAVED = 1000


@dataclass(frozen=True)
class StepSchedule:
    """`done` is always a count of finished steps."""

    steps: int
    steps_per_epoch: int
    validate_every: int
    checkpoint_every: int

    @classmethod
    def of(cls, config: Config, steps_per_epoch: int) -> "StepSchedule":
        return cls(
            steps=config.steps or (config.epochs or 0) * steps_per_epoch,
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

    def logs(self, done: int) -> bool:
        """Windows never straddle a validation, and the last one before it is never a stub."""
        since = done % self.validate_every
        fits = self.validate_every - since >= LOG_EVERY // 2
        return self.validates(done) or (since % LOG_EVERY == 0 and fits)

    def saves(self, done: int) -> bool:
        return done % self.checkpoint_every == 0 or done == self.steps
