"""Families: names such as `resnet` that stand for the net of that kind which suits the data."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    """Nets of one kind. Small images choose by their size, and larger ones by their number.

    Attributes:
        by_side: The net for images whose longer side is up to so many pixels, in rising order.
        by_count: For larger images, the net for up to so many training images, in rising order.
        largest: The net for more images than that.
    """

    by_side: Mapping[int, str]
    by_count: Mapping[int, str]
    largest: str

    @property
    def members(self) -> tuple[str, ...]:
        """Every net that the family picks. Stored runs need those of each release to stay here."""
        return (*self.by_side.values(), *self.by_count.values(), self.largest)

    def pick(self, size: tuple[int, int], train_images: int | None) -> str:
        """Returns the name of the net for the data. `registry.find` describes the arguments."""
        for side, net in self.by_side.items():
            if max(size) <= side:
                return net
        for count, net in self.by_count.items():
            if train_images is not None and train_images <= count:
                return net
        return self.largest

    def describe(self) -> list[str]:
        """Returns the rule as two lines, one for small images and one for larger ones."""
        by_side = [f"{net} up to {side} pixels" for side, net in self.by_side.items()]
        by_count = [f"{net} up to {count:,} images" for count, net in self.by_count.items()]
        return [", ".join(by_side), f"larger: {', '.join(by_count)}, then {self.largest}"]


FAMILIES: dict[str, Family] = {
    "resnet": Family(
        by_side={16: "resnet8", 64: "resnet20"},
        by_count={10_000: "resnet10_050", 50_000: "resnet10", 250_000: "resnet18"},
        largest="resnet50",
    ),
    "inception": Family(
        by_side={64: "inception_v1_small"},
        by_count={10_000: "inception_v1_lite_050", 50_000: "inception_v1_lite"},
        largest="inception_v1",
    ),
    "mobilenet": Family(
        by_side={64: "mobilenet_v1_small"},
        by_count={10_000: "mobilenet_v1_050"},
        largest="mobilenet_v1",
    ),
}
