"""Chooses each student's net, width and first weights, and the image size, from the limits."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dml import nets
from dml.data import Dataset
from dml.distiller.candidates import SMALL_SIDE, candidates, download_problem, is_pretrained
from dml.distiller.trial_export import TrialFile, plainly_fitting, trial_export
from dml.errors import InputError
from dml.export.limits import Limits

logger = logging.getLogger(__name__)

SIDES = (224, 192, 176, 160, 144, 128, 112, 96, 80, 64, 48, 32)
GOOD_SIDE = 96  # below this, a pretrained net loses more than a smaller net would
# Up to this size, finer images gave more than more steps did, even in a run of 20 seconds.
# A net gains from the scale of its pretraining even with no more detail: on CIFAR-10, 160 pixels
# beat 128 by a point in the same time.
USUAL_SIDE, THUMBNAIL_SIDE = 192, 160
USUAL_ENLARGEMENT, MOST_ENLARGEMENT = 2.5, 3
FIRST_SIDE = 128  # at which nets are tried, before their speed is known
LATENCY_MARGIN = 0.85  # of the limit, since the trained file is timed again
SIZE_JITTER = 200  # bytes by which two trial files of one net may differ
RETIMING_MARGIN = 1.3  # of a latency limit that is suggested, since the next timing will differ


@dataclass(frozen=True)
class Student:
    """A net that keeps to the limits.

    Attributes:
        net: Its name, with its width.
        init: The hub model whose weights it starts from, if any.
        side: The side of the square with the area of its images.
        file: Its trial file, for images of that size.
    """

    net: str
    init: str | None
    side: int
    file: TrialFile

    @property
    def is_pretrained(self) -> bool:
        """Whether it starts as a whole pretrained net. Inherited channels have much to relearn."""
        return is_pretrained(self.net, self.init)

    @property
    def good_side(self) -> int:
        """The size below which it should go only for the sake of a limit."""
        return GOOD_SIDE if self.is_pretrained else SMALL_SIDE

    def usual_side(self, stored_side: float) -> int:
        """Returns the size that it should have however short the time, for such stored images."""
        detail = min(round(USUAL_ENLARGEMENT * stored_side), USUAL_SIDE)
        return max(detail, THUMBNAIL_SIDE) if self.is_pretrained else SMALL_SIDE

    def latency_ms(self, side: int) -> float:
        """Returns an estimate of its file's latency for images of another size."""
        return self.file.latency_ms * (side / self.side) ** 2

    def arena_bytes(self, side: int) -> float:
        """Returns an estimate of its file's RAM for images of another size."""
        return self.file.arena.persistent + self.file.arena.activations * (side / self.side) ** 2


class StudentSearch:
    """Tries nets against the limits, by the size, latency and RAM of their real int8 files.

    Args:
        dataset: The data, at its default image size.
        pretrained: Whether nets start from published weights, where there are any.
        keeps_size: Whether the user has set the data's image size, so that no other is tried.
    """

    def __init__(
        self, dataset: Dataset, limits: Limits, pretrained: bool = True, keeps_size: bool = False
    ) -> None:
        self._dataset, self._limits, self._keeps_size = dataset, limits, keeps_size
        self._pretrained, self._stored_side = pretrained, round(dataset.stored_side())
        self._trials: dict[tuple[str, int], TrialFile | None] = {}

    def best_fitting(self, asked: str | None) -> Student:
        """Returns the largest net that fits: of all, or else of the widths of the net `asked`.

        Raises:
            InputError: No net fits, or the weights of the best one cannot be downloaded. A smaller
                net takes its place only if that one starts whole from weights that are at hand.
        """
        listed = candidates(asked, self._dataset, self._limits, self._pretrained)
        best = self._search(listed, asked)
        if not (problem := download_problem(best.net, best.init)):
            return best
        smaller = listed[listed.index((best.net, best.init)) + 1 :]
        at_hand = (each for each in smaller if is_pretrained(*each) and not download_problem(*each))
        if not (substitute := next(at_hand, None)):
            raise InputError(
                f"The student, {best.net}, needs pretrained weights. {problem} Or give "
                "--no-pretrained to start from random ones, which is far less accurate on photos."
            )
        student = self._search([substitute], asked)
        logger.warning(f"{best.net} fits too, but the student is {student.net}. {problem}")
        return student

    def _search(self, listed: Sequence[tuple[str, str | None]], asked: str | None) -> Student:
        """Returns the first net that fits at a good size, or else the last that gained size."""
        fallback, fallback_side = None, 0
        for net, init in listed:
            if not (student := self._small_enough(net, init)):
                continue
            if not (side := self.largest_side(student)):
                self._require_possible(*listed[-1], asked)  # before every other net is tried
                continue
            if side >= min(student.good_side, student.side):
                return student
            if side <= fallback_side:
                break
            fallback, fallback_side = student, side
        return fallback or self._require_possible(*listed[-1], asked)

    def _small_enough(self, net: str, init: str | None) -> Student | None:
        """Returns a net as it is at the first size that is tried, unless its file is too large."""
        sides = self.sides(net, init)
        student = self._measured(net, init, next((s for s in sides if s <= FIRST_SIDE), sides[-1]))
        return student if student and self._limits.allows_size(student.file.size_bytes) else None

    def _require_possible(self, net: str, init: str | None, asked: str | None) -> Student:
        """Returns the smallest net at its smallest size, or names the limits that it needs."""
        limits, side = self._limits, self.sides(net, init)[-1]
        unlimited = limits.model_copy(update={"max_size": None})
        file = self._trials.get((net, side)) or self._trial(net, side, unlimited)
        assert file
        self._trials[net, side] = file
        unmet = []
        if not limits.allows_size(file.size_bytes):
            unmet.append(f"--max-size {math.ceil((file.size_bytes + SIZE_JITTER) / 1000)}kB")
        if not limits.allows_ram(file.arena.total):
            unmet.append(f"--max-ram {math.ceil(file.arena.total / 1000)}kB")
        if not limits.allows_latency(latency_ms := file.latency_ms / LATENCY_MARGIN):
            unmet.append(f"--max-latency {RETIMING_MARGIN * latency_ms:.2g}ms")
        if not unmet:
            return Student(net, init, side, file)
        raise InputError(
            f"No net keeps to {limits.describe()} with {len(self._dataset.classes):,} classes. The "
            f"least that would do is {' '.join(unmet)}, for {net} at {side} pixels. Raise the limit"
            + (", or lower data.image_size" if self._keeps_size else "")
            + (", or leave out --nets." if asked else ".")
        )

    def sides(self, net: str, init: str | None) -> list[int]:
        """Returns the sizes that a net may see, largest first. Only pretrained nets scale up."""
        if self._keeps_size:
            return [round(math.sqrt(math.prod(self._dataset.shape[:2])))]
        scales_up = is_pretrained(net, init)
        enlarged = np.clip(MOST_ENLARGEMENT * self._stored_side, THUMBNAIL_SIDE, SIDES[0])
        largest = max(self._stored_side, int(enlarged) if scales_up else 0)
        shortness = min(self._dataset.size_for(1000)) / 1000
        least = math.ceil(nets.find(net, (largest, largest)).min_size / shortness)
        if not scales_up and largest <= SMALL_SIDE:
            return [max(largest, least)]
        return [side for side in SIDES if least <= side <= largest] or [least]

    def shared_sides(self, students: Sequence[Student]) -> list[int]:
        """Returns the sizes at which all fit, largest first. The first is measured."""
        by_student = [self.sides(student.net, student.init) for student in students]
        least = max(sides[-1] for sides in by_student)
        sides = sorted({side for sides in by_student for side in sides if side >= least})[::-1]
        sides = [s for s in sides if all(self._fits(e, s) for e in students)] or [least]
        for index, side in enumerate(sides):
            if not (unfit := [s.net for s in students if self._proves_unfit(s, side)]):
                return sides[index:]
        raise InputError(
            f"{unfit[0]} does not keep to {self._limits.describe()} at any image size. "
            "Raise the limit, or name a smaller net with --nets."
        )

    def largest_side(self, student: Student) -> int | None:
        """Returns the largest size at which a student is expected to keep to the limits."""
        sides = self.sides(student.net, student.init)
        return next((side for side in sides if self._fits(student, side)), None)

    def _proves_unfit(self, student: Student, side: int) -> bool:
        """Returns whether its file for images of this size takes too much time or RAM."""
        if not (self._limits.max_latency or self._limits.max_ram):
            return False
        measured = self._measured(student.net, student.init, side)
        return not (measured and self._fits(measured, side))

    def _fits(self, student: Student, side: int) -> bool:
        is_fast = self._limits.allows_latency(student.latency_ms(side) / LATENCY_MARGIN)
        return is_fast and self._limits.allows_ram(student.arena_bytes(side))

    def _measured(self, net: str, init: str | None, side: int) -> Student | None:
        if (net, side) not in self._trials:
            estimate = plainly_fitting(net, self._dataset, self._limits)
            self._trials[net, side] = estimate or self._trial(net, side, self._limits)
        return Student(net, init, side, file) if (file := self._trials[net, side]) else None

    def _trial(self, net: str, side: int, limits: Limits) -> TrialFile | None:
        size = self._dataset.shape[:2] if self._keeps_size else self._dataset.size_for(side)
        return trial_export(net, size, self._dataset, limits)
