"""Inception v1: Szegedy et al. 2015, "Going Deeper with Convolutions".

This is the batch-norm form of TF-Slim and torchvision, with 3×3 kernels where the paper has 5×5.
The embedding has no dropout, because transfer and metric losses read it too.
"""

from typing import NamedTuple

from dml.backend import Tensor, keras
from dml.nets.base import Features, Net
from dml.nets.layers import conv_norm_relu, pool


class Module(NamedTuple):
    """The widths of a module's four branches, in the order of the paper's table 1."""

    branch1: int
    branch2_reduce: int
    branch2: int
    branch3_reduce: int
    branch3: int
    branch4: int
    auxiliary: bool = False  # an auxiliary head reads the module's output


class Head(NamedTuple):
    """An auxiliary head: pool to `grid` × `grid`, a 1×1 convolution, a dense layer, dropout."""

    grid: int
    width: int
    units: int
    dropout: float


Plan = dict[int, tuple[Module, ...]]  # the modules of each stage

# Stages keep the paper's numbers: its inception (4a) is stage4_block1.
FULL: Plan = {
    3: (Module(64, 96, 128, 16, 32, 32), Module(128, 128, 192, 32, 96, 64)),
    4: (
        Module(192, 96, 208, 16, 48, 64, auxiliary=True),
        Module(160, 112, 224, 24, 64, 64),
        Module(128, 128, 256, 24, 64, 64),
        Module(112, 144, 288, 32, 64, 64, auxiliary=True),
        Module(256, 160, 320, 32, 128, 128),
    ),
    5: (Module(256, 160, 320, 32, 128, 128), Module(384, 192, 384, 48, 128, 128)),
}
# Only the stem runs at full size: a module's stride-1 pooling is slow on large maps.
SMALL: Plan = {
    2: (Module(16, 24, 32, 4, 8, 8), Module(32, 32, 48, 8, 16, 16, auxiliary=True)),
    3: (Module(48, 48, 64, 12, 24, 24), Module(64, 64, 96, 16, 32, 32)),
}


def inception_v1() -> Net:
    def build(images: Tensor, classes: int, pretrained: bool) -> Features:
        x = _max_pool(conv_norm_relu(images, 64, 7, "stem_conv1", stride=2), 2, "stem_pool")
        x = conv_norm_relu(conv_norm_relu(x, 64, 1, "stem_conv2"), 192, 3, "stem_conv3")
        return _body(x, FULL, Head(grid=4, width=128, units=1024, dropout=0.7))

    return Net("inception_v1", "Inception v1 (GoogLeNet), two auxiliary heads", build, min_size=32)


def inception_v1_small() -> Net:
    def build(images: Tensor, classes: int, pretrained: bool) -> Features:
        x = conv_norm_relu(images, 32, 3, "stem_conv")
        return _body(x, SMALL, Head(grid=2, width=32, units=128, dropout=0.3))

    summary = "Four narrow Inception modules and one auxiliary head, for small images"
    return Net("inception_v1_small", summary, build)


def _body(x: Tensor, plan: Plan, head: Head) -> Features:
    stages = [x]
    auxiliary: list[Tensor] = []
    for stage, modules in plan.items():
        x = _max_pool(x, 2, f"stage{stage}_pool")
        for index, module in enumerate(modules, 1):
            x = _module(x, module, f"stage{stage}_block{index}")
            if module.auxiliary:
                auxiliary.append(_head(x, head, f"auxiliary{len(auxiliary) + 1}"))
        stages.append(x)
    return Features(pool(x), tuple(stages), tuple(auxiliary))


def _module(x: Tensor, widths: Module, name: str) -> Tensor:
    second = conv_norm_relu(x, widths.branch2_reduce, 1, f"{name}_branch2_reduce")
    third = conv_norm_relu(x, widths.branch3_reduce, 1, f"{name}_branch3_reduce")
    fourth = _max_pool(x, 1, f"{name}_branch4_pool")
    branches = [
        conv_norm_relu(x, widths.branch1, 1, f"{name}_branch1"),
        conv_norm_relu(second, widths.branch2, 3, f"{name}_branch2"),
        conv_norm_relu(third, widths.branch3, 3, f"{name}_branch3"),
        conv_norm_relu(fourth, widths.branch4, 1, f"{name}_branch4"),
    ]
    return keras.layers.Concatenate(name=f"{name}_concat")(branches)


def _head(x: Tensor, head: Head, name: str) -> Tensor:
    """[b, h, w, c] -> [b, units]."""
    windows, strides = zip(*(_window(side, head.grid) for side in x.shape[1:3]), strict=True)
    x = keras.layers.AveragePooling2D(windows, strides, name=f"{name}_pool")(x)
    x = keras.layers.Flatten(name=f"{name}_flat")(conv_norm_relu(x, head.width, 1, f"{name}_conv"))
    x = keras.layers.Dense(
        head.units, "relu", kernel_initializer="he_normal", name=f"{name}_dense"
    )(x)
    return keras.layers.Dropout(head.dropout, name=f"{name}_dropout")(x)


def _window(side: int, grid: int) -> tuple[int, int]:
    """The window and stride that cover `side` in up to `grid` steps: the paper's 5 and 3 at 14."""
    steps = min(grid, side)
    stride = side // steps
    return side - (steps - 1) * stride, stride


def _max_pool(x: Tensor, stride: int, name: str) -> Tensor:
    return keras.layers.MaxPooling2D(3, stride, "same", name=name)(x)
