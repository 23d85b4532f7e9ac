"""Chooses each student's net, width and first weights, and the image size, from the limits."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from dml import nets
from dml.config.quantities import size_text
from dml.data import Dataset
from dml.errors import InputError
from dml.nets import hub
from dml.nets.hub import inherit
from dml.nets.parameter_counts import PARAMETER_COUNTS, WIDTHS
from dml.pipeline.distil.trial_export import TrialFile, trial_export
from dml.serving.limits import Limits

logger = logging.getLogger(__name__)

# From the best for its size to the smallest. The MobileNets are used only with pretrained weights.
MOBILENETS = (
    "mobilenetv3_large",
    "mobilenetv3_small",
    "mobilenetv3_small_075",
    "mobilenetv3_small_050",
)
TRIED_WIDTHS = (100, 75, 60, 50, 40, 35, 30, 25, 20, 15, 10)
SIDES = (224, 192, 160, 128, 96, 64, 48, 32)
GOOD_SIDE = 96  # below this, a pretrained net loses more than a smaller net would
FIRST_SIDE = 128  # at which nets are tried, before their speed is known
SMALL_SIDE = 64  # the same for other nets, which see smaller images as they are
LATENCY_MARGIN = 0.85  # of the limit, since the trained file is timed again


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
        return _is_pretrained(self.net, self.init)

    @property
    def good_side(self) -> int:
        """The size below which it should go only for the sake of a latency limit."""
        return GOOD_SIDE if self.is_pretrained else SMALL_SIDE

    def at(self, side: int) -> "Student":
        """Returns the student for images of another size, with latencies that are estimates."""
        factor = (side / self.side) ** 2
        latencies = {key: factor * getattr(self.file, key) for key in _LATENCIES}
        return replace(self, side=side, file=replace(self.file, **latencies))


_LATENCIES = ("latency_ms", "least_latency_ms")


class StudentSearch:
    """Tries nets against the limits, by the size and latency of their real int8 files.

    Args:
        dataset: The data, at its default image size.
        limits: What the file must keep to.
    """

    def __init__(self, dataset: Dataset, limits: Limits) -> None:
        self._dataset, self._limits = dataset, limits
        self._stored_side = round(dataset.stored_side())
        self._unavailable: set[str] = set()  # the kinds of net whose weights cannot be had

    def best_fitting(self, asked: str | None) -> Student:
        """Returns the largest net that fits: of all, or else of the widths of the net `asked`."""
        fallback, smallest = None, ""
        for net, init in self._candidates(asked):
            first_side = next(side for side in self.sides(net, init) if side <= FIRST_SIDE)
            student = self._measured(net, init, first_side)
            smallest = net
            if not student or not self._limits.allows_size(student.file.size_bytes):
                continue
            smallest = f"{net}, has {size_text(student.file.size_bytes)} and is too slow"
            if not (side := self.largest_side(student)):
                continue
            if side >= min(student.good_side, first_side):
                return student
            if fallback:  # a smaller net has not helped
                return student if side > (self.largest_side(fallback) or 0) else fallback
            fallback = student
        if fallback:
            return fallback
        problem = smallest if "," in smallest else f"{smallest}, is too large"
        raise InputError(
            f"No net keeps to {self._limits.describe()} with {len(self._dataset.classes):,} "
            f"classes. The smallest that was tried, {problem}. Raise the limit"
            + (", or leave out --nets." if asked else ".")
        )

    def sides(self, net: str, init: str | None) -> list[int]:
        """Returns the sizes that a net may see, largest first. Only pretrained nets scale up."""
        is_pretrained = _is_pretrained(net, init)
        largest = max(self._stored_side, GOOD_SIDE) if is_pretrained else self._stored_side
        least = nets.find(net, (largest, largest)).min_size
        if not is_pretrained and largest <= SMALL_SIDE:
            return [max(largest, least)]
        return [side for side in SIDES if least <= side <= largest] or [least]

    def largest_side(self, student: Student) -> int | None:
        """Returns the largest size at which a student is expected to keep to the latency limit."""
        sides = self.sides(student.net, student.init)
        return next((side for side in sides if self._is_fast_enough(student.at(side))), None)

    def confirmed(self, student: Student, side: int) -> Student:
        """Returns the student at `side` or, if its file is too slow there, at a smaller one."""
        if not self._limits.max_latency or side == student.side:
            return student.at(side)
        for smaller in (s for s in self.sides(student.net, student.init) if s <= side):
            measured = self._measured(student.net, student.init, smaller)
            if measured and self._is_fast_enough(measured):
                return measured
        raise InputError(
            f"{student.net} does not keep to {self._limits.describe()} at any image size. "
            "Raise the limit, or name a smaller net with --nets."
        )

    def _is_fast_enough(self, student: Student) -> bool:
        return self._limits.allows_latency(student.file.latency_ms / LATENCY_MARGIN)

    def _measured(self, net: str, init: str | None, side: int) -> Student | None:
        size = self._dataset.size_for(side)
        file = trial_export(net, size, self._dataset, self._limits.max_size)
        return Student(net, init, side, file) if file else None

    def _candidates(self, asked: str | None) -> Iterator[tuple[str, str | None]]:
        """Yields nets with their inits, from large to small, without those that are too large."""
        names = self._names(asked)
        for index, net in enumerate(names):
            is_last = index == len(names) - 1
            if not is_last and not self._limits.allows_size(self._least_parameters(net)):
                continue
            init = self._available_init(net)
            if init or asked or net not in MOBILENETS:
                yield net, init

    def _names(self, asked: str | None) -> Sequence[str]:
        if not asked:
            # ImageNet's features are of little use on characters and drawings.
            is_line_art = self._dataset.shape[2] == 1 and not self._dataset.has_photos
            small = ["resnet20", "resnet8"] if self._stored_side <= SMALL_SIDE else []
            return [*([] if is_line_art else MOBILENETS), *small, *_at_widths("resnet10")]
        if asked.lower() == "mobilenet":
            return MOBILENETS
        size = (self._stored_side, self._stored_side)
        net = nets.find(asked, size, len(self._dataset.train)).name
        if asked.lower() in nets.FAMILIES:  # the width is for the limits to choose
            net = next((base for base in nets.SCALABLE if net.rpartition("_")[0] == base), net)
        return _at_widths(net) if net in nets.SCALABLE else [net]

    def _least_parameters(self, net: str) -> float:
        """Returns a lower bound that needs no net to be built, or 0 if none is known."""
        base, _, width = (net, "", "100") if net in nets.SCALABLE else net.rpartition("_")
        if base not in PARAMETER_COUNTS:
            return 0
        counts = zip(map(int, WIDTHS), PARAMETER_COUNTS[base], strict=True)
        known_width, count = min(counts, key=lambda known: abs(known[0] - int(width)))
        return (
            count * (int(width) / known_width) ** 2 * (1.05 if known_width == int(width) else 0.8)
        )

    def _available_init(self, net: str) -> str | None:
        source, kind = inherit.source_for(net), net.partition("_")[0]
        if not source or kind in self._unavailable:
            return None
        try:
            inherit.check(net, source)
            hub.digest(source)
        except hub.Unavailable as error:
            self._unavailable.add(kind)
            logger.warning(f"The student does without some pretrained weights. {error}")
            return None
        return source


def _is_pretrained(net: str, init: str | None) -> bool:
    return hub.is_hub_name(net) or (net in MOBILENETS and init is not None)


def _at_widths(net: str) -> list[str]:
    return [net if width == 100 else f"{net}_{width:03}" for width in TRIED_WIDTHS]
