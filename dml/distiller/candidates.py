"""The nets that a student may be, from large to small, and how each of them starts and trains."""

from typing import Any

import numpy as np

from dml import nets
from dml.data import Dataset
from dml.errors import InputError
from dml.export.limits import PHONE, Limits
from dml.nets import Net
from dml.nets.base import RETRAINING, FineTuning

MANY_LABELS = 1000
SAMPLED_IMAGES, INK_CONTRAST, LINE_ART_SHARE = 32, 100, 0.85
SMALL_SIDE = 64  # images up to this size get nets that do not shrink them at once


def candidates(
    asked: str | None, dataset: Dataset, limits: Limits, pretrained: bool
) -> list[tuple[str, str | None]]:
    """Returns each net's name with its `init`, but for those that are plainly too large.

    They are the widths of the net or family `asked`, if the user named one. No net is built.
    """
    found = _widths_of(asked, dataset, pretrained) if asked else _all(dataset, pretrained)
    if limits.device != PHONE:
        found = [net for net in found if net.int8 != "ruined"]
    if not found:
        raise InputError(
            f"Integer-only quantisation ruins {asked}. Use mobilenetv3_minimal, or --target phone."
        )
    kept = (net for net in found if net is found[-1] or limits.allows_size(_parameters(net)))
    return [(net.name, _init_of(net) if pretrained else None) for net in kept]


def _all(dataset: Dataset, pretrained: bool) -> list[Net]:
    if pretrained and not _suits_a_new_net(dataset):
        return _students("photos")
    small = _students("small images") if dataset.stored_side() <= SMALL_SIDE else []
    return [*small, *_students("any images")]


def _suits_a_new_net(dataset: Dataset) -> bool:
    """ImageNet's features lose their lead on many grey thumbnails, characters or drawings.

    They keep it on any other grey images, such as X-rays and textures, and wherever labels are few.
    """
    if dataset.shape[2] > 1 or dataset.has_photos or len(dataset.train) < MANY_LABELS:
        return False
    sample = dataset.train.sample(SAMPLED_IMAGES)
    pixels = sample.read(np.arange(len(sample)))
    is_ink_or_paper = np.abs(pixels - 127.5) > INK_CONTRAST
    return dataset.stored_side() <= SMALL_SIDE or is_ink_or_paper.mean() > LINE_ART_SHARE


def _widths_of(asked: str, dataset: Dataset, pretrained: bool) -> list[Net]:
    """Returns the widths of a net or a family. One without weights comes after all with."""
    family = nets.FAMILIES.get(asked.lower())
    if family and (own := [net for net in _students("photos") if net.base_name in family.members]):
        return own
    side = round(dataset.stored_side())
    net = nets.find(asked, (side, side), len(dataset.train))
    widths = _at_widths(net) if family or net.width == 100 else [net]
    if pretrained and (with_weights := [each for each in widths if _init_of(each)]):
        return with_weights + widths[widths.index(with_weights[-1]) + 1 :]
    return widths


def _init_of(net: Net) -> str | None:
    return net.pretrained.source if net.pretrained and not net.is_always_pretrained else None


def download_problem(net: str, init: str | None) -> str | None:
    """Downloads the weights that a net starts from if need be, or else says why it cannot."""
    try:
        if init:
            entry = nets.find(net)
            entry.weights_from(init).download(entry)
    except InputError as error:
        return str(error)
    return None


def is_pretrained(net: str, init: str | None) -> bool:
    """Returns whether a net starts whole. One that inherits some channels has much to relearn."""
    entry = nets.find(net)
    starts_whole = init and entry.pretrained and entry.pretrained.is_whole
    return bool(starts_whole) or entry.is_always_pretrained


def fine_tuning_of(net: str, init: str | None) -> FineTuning:
    """Returns how a student trains from the weights that it starts with."""
    return nets.find(net).fine_tuning if is_pretrained(net, init) else RETRAINING


def optimizer_of(net: str, init: str | None, may_freeze: bool, classes: int) -> dict[str, Any]:
    """Returns a student's own `optimizer` block, with its rate and its frozen stages."""
    fine_tuning = fine_tuning_of(net, init)
    block: dict[str, Any] = {}
    if fine_tuning.short_run_rate:
        block["learning_rate"] = fine_tuning.rate_for(classes)
    if may_freeze and fine_tuning.frozen_stages:
        block["multipliers"] = fine_tuning.frozen()
    return block


def _students(data: str) -> list[Net]:
    """Returns the nets that offer themselves for a kind of data, at their widths, largest first."""
    found = [
        each for net in nets.NETS.values() if net.student_for == data for each in _at_widths(net)
    ]
    if data == "photos":
        found = [net for net in found if net.pretrained]
    return sorted(found, key=_parameters, reverse=True)


def _at_widths(net: Net) -> list[Net]:
    return [net.at_width(width) for width in net.student_widths] if net.takes_width else [net]


def _parameters(net: Net) -> float:
    """Returns about how many weights a net has, or 0 if it must be built to know that."""
    if not (counts := net.parameter_counts):
        return 0
    widths = sorted(counts)
    if not widths[0] <= net.width <= widths[-1]:
        nearest = min(widths, key=lambda width: abs(width - net.width))
        return counts[nearest] * (net.width / nearest) ** 2
    return float(np.interp(net.width, widths, [counts[width] ** 0.5 for width in widths])) ** 2
