"""The registry entry of a net: how it is built, its widths, its weights and its fine-tuning."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from dml.errors import InputError
from dml.system.backend import Model, Tensor, keras

IMAGENET = "imagenet"  # the `init` that asks for a net's own pretrained weights
FEW_CLASSES, MANY_CLASSES = 10, 50
SHORT_RUN_OPTIMIZER = {
    "name": "adamw",
    "weight_decay": 0.05,
    "schedule": {"name": "one_cycle", "peak_at": 0.1},
}
# On fewer images than this, a fine-tune can fall behind the frozen net. One that starts from that
# net, and ends half way back to it, was 4 points ahead of it with 50 flowers, and under 1 behind it
# with 15 grey ones.
FEW_IMAGES, KEPT_START = 100, 0.5


@dataclass(frozen=True)
class Features:
    """The symbolic Keras tensors that a net computes from images.

    Attributes:
        embedding: The features that the classifier reads, [b, d].
        stages: The feature map [b, h, w, c] at the end of each stage, from large to small.
        auxiliary: The input [b, d] of each auxiliary classifier.
        logits: The class scores [b, classes]. Only a user's own classifier has them.
    """

    embedding: Tensor
    stages: tuple[Tensor, ...] = ()
    auxiliary: tuple[Tensor, ...] = ()
    logits: Tensor | None = None


class Variant(NamedTuple):
    """What a builder is asked for: a width multiplier, the classes, and whether with weights."""

    width: float
    classes: int
    pretrained: bool


class Normalisation(NamedTuple):
    """The input `pixels * scale + offset`, for pixels in 0..255. Each may be given by channel."""

    scale: tuple[float, ...] | float = 1 / 127.5
    offset: tuple[float, ...] | float = -1.0

    @classmethod
    def standardising(cls, mean: ArrayLike, deviation: ArrayLike) -> Self:
        """Returns the one that gives `(pixels / 255 - mean) / deviation` in three channels."""
        mean, deviation = np.broadcast_to(mean, 3), np.broadcast_to(deviation, 3)
        return cls(tuple((1 / 255 / deviation).tolist()), tuple((-mean / deviation).tolist()))


RAW_PIXELS = Normalisation(1.0, 0.0)  # for a model that rescales them itself


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    """A set of published weights.

    This class is for those that the net's builder loads itself. A library whose weights are copied
    into the net afterwards has a subclass, as `hub/timm.py` shows.

    Attributes:
        source: The `init` that names them: `imagenet`, or a model on the hub.
        normalisation: The input that they were trained on.
        image_size: The side of the images that they were trained on, if it is known.
        licence: Its SPDX name, if it is known.
        is_whole: Whether the net starts as the pretrained one, or inherits only some channels.
    """

    source: str
    normalisation: Normalisation
    image_size: int | None = 224
    licence: str | None = None
    is_whole: bool = True

    def from_source(self, source: str) -> Self | None:
        """Returns the weights of a hub model in place of these, or None if they would not fit."""
        return self if source == self.source else None

    def download(self, net: "Net") -> None:
        """Brings the weights onto this machine, or raises an `InputError` that says how to."""
        net.build(keras.Input((96, 96, 3)), 2, pretrained=True)

    def load_into(self, network: Model) -> None:
        """Gives a network that was just built whichever weights its builder has not."""


@dataclass(frozen=True)
class FineTuning:
    """How a net trains from its pretrained weights.

    Attributes:
        learning_rate: The default rate.
        short_run_rate: The rate in a run of minutes, as in `dml distil`, if that is another.
        fine_grained_factor: How much higher that rate is with many classes.
        frozen_stages: The parts that such a run leaves as they are. Each has a name, and patterns
            over the names of its weights.
        enough_images: How many images it must see to converge on a small data set.
    """

    learning_rate: float = 3e-4
    short_run_rate: float | None = None
    fine_grained_factor: float = 1
    frozen_stages: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    enough_images: int = 30_000

    def rate_for(self, classes: int) -> float:
        """Returns the rate of a short run with so many classes."""
        factor = np.interp(classes, (FEW_CLASSES, MANY_CLASSES), (1, self.fine_grained_factor))
        return round((self.short_run_rate or self.learning_rate) * float(factor), 6)

    def frozen(self) -> dict[str, float]:
        """Returns the `multipliers` of an optimizer that leaves the frozen stages as they are."""
        return {pattern: 0 for patterns in self.frozen_stages.values() for pattern in patterns}


# For weights that have much to relearn: an earlier run's, or some channels of a wider net's.
RETRAINING = FineTuning(learning_rate=3e-3, short_run_rate=8e-3, enough_images=150_000)


@dataclass(frozen=True)
class Net:
    """A backbone at one width. Widths are in percent.

    Attributes:
        base_name: What `--nets` calls it at full width.
        summary: Its line in `dml nets`.
        builder: Applies new layers to normalised images [b, h, w, c].
        min_size: The shortest image side that it takes, in pixels.
        normalisation: The input that it takes.
        rgb: Whether it needs three channels.
        parameter_counts: Its trainable weights by width, on RGB images and without a classifier.
            They are written down so that choosing a net builds none. A net that has them at several
            widths takes any width.
        weights: Its pretrained weights, by width.
        fine_tuning: How it trains from them.
        int8: What one fixed range for each activation does to it, where that is known. One that
            is `ruined` needs a hybrid file, which only the target `phone` allows.
        student_for: The data on which `dml distil` tries it unasked. A student for `photos` is
            tried only at the widths that have weights, and only with them.
        student_widths: The widths at which it is tried, if it takes any.
        width: Its width.
    """

    base_name: str
    summary: str
    builder: Callable[[Tensor, Variant], Features]
    min_size: int = 8
    normalisation: Normalisation = Normalisation()  # noqa: RUF009  it is immutable
    rgb: bool = False
    parameter_counts: Mapping[int, int] = field(default_factory=dict)
    weights: Mapping[int, Pretrained] = field(default_factory=dict)
    fine_tuning: FineTuning = FineTuning()
    int8: Literal["harmless", "ruined"] | None = None
    student_for: Literal["photos", "small images", "any images"] | None = None
    student_widths: tuple[int, ...] = (100, 75, 60, 50, 40, 35, 30, 25, 20, 15, 10)
    width: int = 100

    @property
    def name(self) -> str:
        """Its name, which ends in its width as timm writes it: `resnet10_050`."""
        return self.base_name if self.width == 100 else f"{self.base_name}_{self.width:03}"

    @property
    def takes_width(self) -> bool:
        return len(self.parameter_counts) > 1

    @property
    def pretrained(self) -> Pretrained | None:
        """Its weights at this width, if it has any."""
        return self.weights.get(self.width)

    @property
    def training(self) -> FineTuning:
        """How it trains from its weights. One that inherits some channels has much to relearn."""
        return self.fine_tuning if self.pretrained and self.pretrained.is_whole else RETRAINING

    @property
    def is_always_pretrained(self) -> bool:
        """Whether it is named after its weights, and so has them without any `init`."""
        return self.pretrained is not None and self.pretrained.source == self.name

    def at_width(self, width: int) -> Self:
        return replace(self, width=width)

    def build(self, images: Tensor, classes: int, pretrained: bool = False) -> Features:
        """Applies new layers to normalised images [b, h, w, c], and returns their features."""
        return self.builder(images, Variant(self.width / 100, classes, pretrained))

    def weights_from(self, init: str) -> Pretrained:
        """Returns the weights that `imagenet` or a hub model's name stands for, if they fit."""
        if not (own := self.pretrained):
            problem = "has no ImageNet weights" if init == IMAGENET else f"cannot start from {init}"
            raise InputError(f"{self.name} {problem}. `dml nets` shows which nets have weights.")
        if not (weights := own.from_source(own.source if init == IMAGENET else init)):
            raise InputError(f"{self.name} cannot start from {init}. Name {own.source}.")
        return weights
