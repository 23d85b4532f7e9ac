"""Residual nets for small images: three stages, each at half the size of the one before."""

from collections.abc import Callable

from dml.backend import Tensor, keras
from dml.nets.base import Features, Net
from dml.nets.layers import conv, conv_norm_relu, norm, norm_relu, pool

Block = Callable[[Tensor, int, int, str], Tensor]


def resnet(depth: int, widen: int = 1) -> Net:
    """The CIFAR ResNet of He et al. 2016, "Deep Residual Learning for Image Recognition".

    It has projection shortcuts, and a stem of 32 when widened, as in the distillation benchmark of
    Tian et al. 2020, "Contrastive Representation Distillation".
    """

    def build(images: Tensor, classes: int, pretrained: bool) -> Features:
        x = conv_norm_relu(images, 16 if widen == 1 else 32, 3, "stem_conv")
        stages = _stages(x, _basic_block, (depth - 2) // 6, widen)
        return Features(pool(stages[-1]), stages)

    summary = f"CIFAR ResNet, {depth} layers"
    if widen == 1:
        return Net(f"resnet{depth}", summary, build)
    return Net(f"resnet{depth}x{widen}", f"{summary}, {widen} times as wide", build)


def wide_resnet(depth: int, widen: int) -> Net:
    """Zagoruyko and Komodakis 2016, "Wide Residual Networks", without dropout."""

    def build(images: Tensor, classes: int, pretrained: bool) -> Features:
        x = conv(images, 16, 3, "stem_conv")
        stages = _stages(x, _preactivated_block, (depth - 4) // 6, widen)
        return Features(pool(norm_relu(stages[-1], "final")), stages)

    return Net(f"wrn_{depth}_{widen}", f"Wide ResNet, depth {depth}, width {widen}", build)


def _stages(x: Tensor, block: Block, blocks: int, widen: int) -> tuple[Tensor, ...]:
    stages = []
    for stage, width in enumerate((16, 32, 64), 1):
        for index in range(1, blocks + 1):
            stride = 2 if stage > 1 and index == 1 else 1
            x = block(x, width * widen, stride, f"stage{stage}_block{index}")
        stages.append(x)
    return tuple(stages)


def _basic_block(x: Tensor, width: int, stride: int, name: str) -> Tensor:
    y = conv_norm_relu(x, width, 3, f"{name}_conv1", stride)
    y = norm(conv(y, width, 3, f"{name}_conv2"), f"{name}_conv2_bn")
    if stride > 1 or x.shape[-1] != width:
        x = norm(conv(x, width, 1, f"{name}_shortcut", stride), f"{name}_shortcut_bn")
    return keras.layers.ReLU(name=f"{name}_relu")(keras.layers.Add(name=f"{name}_add")([x, y]))


def _preactivated_block(x: Tensor, width: int, stride: int, name: str) -> Tensor:
    y = norm_relu(x, f"{name}_pre")
    if stride > 1 or x.shape[-1] != width:
        x = conv(y, width, 1, f"{name}_shortcut", stride)
    y = conv_norm_relu(y, width, 3, f"{name}_conv1", stride)
    y = conv(y, width, 3, f"{name}_conv2")
    return keras.layers.Add(name=f"{name}_add")([x, y])
