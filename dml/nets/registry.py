"""Every net by name, and the families: names such as `resnet` that pick a net to suit the data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from dml.config import plugins
from dml.errors import InputError, unknown
from dml.nets import (
    applications,
    hub,
    inception,
    mobilenet_minimal,
    mobilenet_v1,
    mobilenet_v3,
    resnet,
    sphereface,
)
from dml.nets.base import Net
from dml.nets.own import own

MIN_WIDTH, MAX_WIDTH = 10, 400  # in percent

NETS: dict[str, Net] = {
    net.name: net
    for net in (
        *resnet.NETS,
        *sphereface.NETS,
        *inception.NETS,
        *mobilenet_v1.NETS,
        *mobilenet_v3.NETS,
        *mobilenet_minimal.NETS,
        *applications.NETS,
    )
}


@dataclass(frozen=True)
class Family:
    """Nets of one kind. Small images choose by their size, and larger ones by their number.

    Attributes:
        by_side: The net for images whose longer side is up to so many pixels, in rising order.
        by_count: For larger images, the net for up to so many training images, in rising order.
        largest: The net for more images than that.
        also: Nets that only a size limit or an earlier release picks. A stored run keeps its net.
        pretrained: As `by_count`, for a net that starts from its weights by default.
    """

    by_side: Mapping[int, str]
    by_count: Mapping[int, str]
    largest: str
    also: tuple[str, ...] = ()
    pretrained: Mapping[int, str] = field(default_factory=dict)

    @property
    def members(self) -> tuple[str, ...]:
        return (*self.by_side.values(), *self.by_count.values(), self.largest, *self.also)

    def with_weights(self, train_images: int | None) -> str:
        """Returns the net to fine-tune on so many images. It has no weights if none of them has."""
        fitting = (net for count, net in self.pretrained.items() if (train_images or 0) <= count)
        return next(fitting, self.largest)

    def pick(self, size: tuple[int, int], train_images: int | None) -> str:
        """Returns the name of the net for the data. `find` describes the arguments."""
        for side, net in self.by_side.items():
            if max(size) <= side:
                return net
        for count, net in self.by_count.items():
            if train_images is not None and train_images <= count:
                return net
        return self.largest


FAMILIES: dict[str, Family] = {
    "resnet": Family(
        by_side={16: "resnet8", 64: "resnet20"},
        by_count={10_000: "resnet10_050", 50_000: "resnet10", 250_000: "resnet18"},
        largest="resnet50",
        pretrained={250_000: "resnet18"},
    ),
    "inception": Family(
        by_side={64: "inception_v1_small"},
        by_count={10_000: "inception_v1_lite_050", 50_000: "inception_v1_lite"},
        largest="inception_v1",
    ),
    "mobilenet": Family(
        by_side={64: "mobilenetv3_small"},
        by_count={10_000: "mobilenetv3_small"},
        largest="mobilenetv3_large",
        pretrained={10_000: "mobilenetv3_small"},
        also=(
            *(net.name for net in mobilenet_minimal.NETS),
            *("mobilenetv3_small_075", "mobilenetv3_small_050"),
            *("mobilenet_v1_small", "mobilenet_v1_050", "mobilenet_v1"),
        ),
    ),
}


def find(name: str, size: tuple[int, int] = (224, 224), train_images: int | None = None) -> Net:
    """Returns the net that a name stands for.

    Args:
        name: A net with an optional width, a family, `hf://OWNER/MODEL` or `module:function`.
        size: The height and width of the images, by which a family chooses.
        train_images: The number of training images, by which a family chooses too. None sets no
            limit, which suits a net that starts from ImageNet weights.

    Raises:
        InputError: The name is unknown, or the net does not take that width.
    """
    if plugins.is_reference(name):
        return own(name)
    if hub.is_hub_name(name):
        return hub.describe(name)
    key = name.lower()
    if key in FAMILIES:
        key = FAMILIES[key].pick(size, train_images)
    if key in NETS:
        return NETS[key]
    base, _, width = key.rpartition("_")
    scalable = [net.name for net in NETS.values() if net.takes_width]
    if base in scalable and re.fullmatch(r"[0-9.]+", width):
        if not re.fullmatch(r"[0-9]{3}", width) or not MIN_WIDTH <= int(width) <= MAX_WIDTH:
            raise InputError(
                f"'{width}' is no width for {base}. Write it in percent with three digits, from "
                f"{MIN_WIDTH:03} to {MAX_WIDTH}, as in {base}_050."
            )
        return NETS[base].at_width(int(width))
    if (base in NETS or base in FAMILIES) and width.startswith("0"):
        raise InputError(f"{base} takes no width. These nets do: {', '.join(scalable)}.")
    raise unknown("net", name, [*FAMILIES, *NETS])
