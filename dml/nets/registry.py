"""Every net by name.

A name may end in a width multiplier, written in percent with three digits, as timm writes it:
`resnet10_050` is `resnet10` with half the channels in every layer.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dml.config import plugins
from dml.errors import InputError, unknown
from dml.nets import applications, hub
from dml.nets.base import Net
from dml.nets.families import FAMILIES
from dml.nets.inception import inception_v1, inception_v1_lite, inception_v1_small
from dml.nets.mobilenet import mobilenet_v1, mobilenet_v1_small
from dml.nets.own import own
from dml.nets.resnet import cifar_resnet, imagenet_resnet, wide_resnet
from dml.nets.sphereface import sphereface20

MIN_WIDTH, MAX_WIDTH = 10, 400  # in percent

# The nets that take a width multiplier, each as a function of it.
SCALABLE: dict[str, Callable[[float], Net]] = {
    describe(1.0).name: describe
    for describe in (
        partial(imagenet_resnet, 10),
        partial(imagenet_resnet, 18),
        inception_v1_lite,
        inception_v1,
        mobilenet_v1_small,
        mobilenet_v1,
        applications.mobilenet_v2,
        partial(applications.mobilenet_v3, "Small"),
        partial(applications.mobilenet_v3, "Large"),
        partial(applications.timm_mobilenet_v3, "Small"),
        partial(applications.timm_mobilenet_v3, "Large"),
    )
}

NETS: dict[str, Net] = {
    net.name: net
    for net in (
        *(cifar_resnet(depth) for depth in (8, 20, 32, 56, 110)),
        cifar_resnet(8, widen=4),
        cifar_resnet(32, widen=4),
        wide_resnet(16, 2),
        wide_resnet(40, 1),
        wide_resnet(40, 2),
        wide_resnet(28, 10),
        sphereface20(),
        inception_v1_small(),
        *(describe(1.0) for describe in SCALABLE.values()),
        applications.resnet50(),
        applications.inception_v3(),
        *(applications.efficientnet(variant) for variant in range(4)),
    )
}


def find(name: str, size: tuple[int, int], train_images: int | None = None) -> Net:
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
    if base in SCALABLE and re.fullmatch(r"[0-9.]+", width):
        return _at_width(base, width)
    if (base in NETS or base in FAMILIES) and width.startswith("0"):
        raise InputError(f"{base} takes no width. These nets do: {', '.join(SCALABLE)}.")
    raise unknown("net", name, [*FAMILIES, *NETS])


def _at_width(base: str, width: str) -> Net:
    if not re.fullmatch(r"[0-9]{3}", width) or not MIN_WIDTH <= int(width) <= MAX_WIDTH:
        raise InputError(
            f"'{width}' is no width for {base}. Write it in percent with three digits, from "
            f"{MIN_WIDTH:03} to {MAX_WIDTH}, as in {base}_050."
        )
    if width == "100":
        return NETS[base]
    return replace(SCALABLE[base](int(width) / 100), name=f"{base}_{width}")
