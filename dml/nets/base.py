"""What a net is, and what it hands to the heads that are put on it."""

from collections.abc import Callable
from dataclasses import dataclass

from dml.backend import Tensor


@dataclass(frozen=True)
class Features:
    """The symbolic Keras tensors that a net computes from images."""

    embedding: Tensor  # [b, d]
    stages: tuple[Tensor, ...] = ()  # [b, h, w, c] at the end of each stage, large to small
    auxiliary: tuple[Tensor, ...] = ()  # [b, d] for each auxiliary head, before its classifier
    logits: Tensor | None = None  # [b, classes], only from a user's own classifier


@dataclass(frozen=True)
class Net:
    """A backbone and the input that it needs.

    `build(images, classes, pretrained)` applies new layers to `images` [b, h, w, c], which hold
    `pixels * scale + offset` for pixels in 0..255.
    """

    name: str
    summary: str
    build: Callable[[Tensor, int, bool], Features]
    min_size: int = 8  # the shortest side that it takes
    scale: tuple[float, ...] | float = 1 / 127.5
    offset: tuple[float, ...] | float = -1.0
    pretrained: bool = False  # has ImageNet weights
    rgb: bool = False  # needs three channels
