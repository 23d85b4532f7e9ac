"""Residual nets: He et al. 2016, "Deep Residual Learning for Image Recognition".

The CIFAR nets keep the image's size in their stem and have three stages. The ImageNet nets shrink
it four times in their stem and have four stages, which makes them the ones for photos.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dml.nets.base import RETRAINING, Features, FineTuning, Net, Variant
from dml.nets.hub.files import Tensors
from dml.nets.hub.timm import Layers, TimmWeights, kernel_of, norm_of
from dml.nets.layers import conv, conv_norm_relu, norm, norm_relu, pool, scaled
from dml.system.backend import Tensor, keras

Block = Callable[[Tensor, int, int, str], Tensor]  # (input, filters, stride, name) -> output

CIFAR_FILTERS = (16, 32, 64)
IMAGENET_FILTERS = (64, 128, 256, 512)
FINE_TUNING = FineTuning(
    learning_rate=RETRAINING.learning_rate,
    short_run_rate=1e-3,
    frozen_stages={"stem": ("stem_*",), "first two stages": ("stage[12]_*",)},
    enough_images=15_000,
)


def imagenet_resnet(depth: int, parameter_counts: dict[int, int]) -> Net:
    """Describes ResNet-18, or ResNet-10, which has one block in each stage where that has two.

    The layers and their padding are those of timm and torchvision, so weights can be copied over.
    """

    def build(images: Tensor, variant: Variant) -> Features:
        filters = [scaled(count, variant.width) for count in IMAGENET_FILTERS]
        x = conv_norm_relu(images, filters[0], 7, "stem_conv", stride=2, centred=True)
        x = keras.layers.ZeroPadding2D(1, name="stem_pool_pad")(x)  # harmless after a ReLU
        x = keras.layers.MaxPooling2D(3, 2, name="stem_pool")(x)
        block = functools.partial(_basic_block, centred=True)
        stages = _stages(x, block, (depth - 2) // 8, filters)
        return Features(pool(stages[-1]), stages)

    weights = TimmWeights(
        source="hf://timm/resnet18.a1_in1k",
        is_whole=False,
        architectures=("resnet18", "resnet34"),
        stem="conv1",
        copy=_select_channels,
    )
    return Net(
        f"resnet{depth}",
        f"ResNet for photos, {depth} layers",
        build,
        min_size=32,
        parameter_counts=parameter_counts,
        weights=dict.fromkeys(range(1, 101), weights)
        | {100: replace(weights, is_whole=depth == 18)},
        fine_tuning=FINE_TUNING,
        int8="harmless",
    )


def cifar_resnet(depth: int, widen: int = 1) -> Net:
    """Describes the paper's CIFAR ResNet.

    It has projection shortcuts, and a stem of 32 when widened, as in the distillation benchmark of
    Tian et al. 2020, "Contrastive Representation Distillation".
    """

    def build(images: Tensor, variant: Variant) -> Features:
        x = conv_norm_relu(images, 16 if widen == 1 else 32, 3, "stem_conv")
        filters = [count * widen for count in CIFAR_FILTERS]
        stages = _stages(x, _basic_block, (depth - 2) // 6, filters)
        return Features(pool(stages[-1]), stages)

    summary = f"CIFAR ResNet, {depth} layers"
    if widen == 1:
        return Net(f"resnet{depth}", summary, build, int8="harmless")
    return Net(
        f"resnet{depth}x{widen}", f"{summary}, {widen} times as wide", build, int8="harmless"
    )


def wide_resnet(depth: int, widen: int) -> Net:
    """Describes the Wide ResNet of Zagoruyko and Komodakis 2016, without dropout."""

    def build(images: Tensor, variant: Variant) -> Features:
        x = conv(images, 16, 3, "stem_conv")
        filters = [count * widen for count in CIFAR_FILTERS]
        stages = _stages(x, _preactivated_block, (depth - 4) // 6, filters)
        return Features(pool(norm_relu(stages[-1], "final")), stages)

    return Net(f"wrn_{depth}_{widen}", f"Wide ResNet, depth {depth}, width {widen}", build)


def _stages(x: Tensor, block: Block, blocks: int, filters: Sequence[int]) -> tuple[Tensor, ...]:
    """Applies a stage of `blocks` blocks for each entry of `filters`, and returns their outputs."""
    stages = []
    for stage, stage_filters in enumerate(filters, 1):
        for index in range(1, blocks + 1):
            stride = 2 if stage > 1 and index == 1 else 1
            x = block(x, stage_filters, stride, f"stage{stage}_block{index}")
        stages.append(x)
    return tuple(stages)


def _basic_block(x: Tensor, filters: int, stride: int, name: str, centred: bool = False) -> Tensor:
    y = conv_norm_relu(x, filters, 3, f"{name}_conv1", stride, centred)
    y = norm(conv(y, filters, 3, f"{name}_conv2"), f"{name}_conv2_bn")
    if stride > 1 or x.shape[-1] != filters:
        x = norm(conv(x, filters, 1, f"{name}_shortcut", stride), f"{name}_shortcut_bn")
    return keras.layers.ReLU(name=f"{name}_relu")(keras.layers.Add(name=f"{name}_add")([x, y]))


def _preactivated_block(x: Tensor, filters: int, stride: int, name: str) -> Tensor:
    y = norm_relu(x, f"{name}_pre")
    if stride > 1 or x.shape[-1] != filters:
        x = conv(y, filters, 1, f"{name}_shortcut", stride)
    y = conv_norm_relu(y, filters, 3, f"{name}_conv1", stride)
    y = conv(y, filters, 3, f"{name}_conv2")
    return keras.layers.Add(name=f"{name}_add")([x, y])


def _select_channels(layers: Layers, tensors: Tensors) -> None:
    """Gives an ImageNet ResNet the strongest channels of one that is at least as wide and deep.

    That is weight selection: Xu et al. 2024, "Initializing Models with Larger Ones". All layers
    that add into one residual path keep the same channels.
    """

    def strongest(name: str, norms: list[str]) -> np.ndarray:
        """Returns as many channels as the layer has, of those that the batch norms scale most."""
        strength = sum(tensors[f"{norm}.weight"] ** 2 for norm in norms)
        return np.sort(np.argsort(-strength, kind="stable")[: layers[name].filters])

    def copy(name: str, conv: str, norm: str, inputs: np.ndarray | None, kept: np.ndarray) -> None:
        kernel = kernel_of(tensors, conv)[..., kept]
        if inputs is not None:
            kernel = kernel[:, :, inputs]
        elif layers[name].kernel.shape[2] == 1:  # the stem, on grey images
            kernel = kernel.sum(axis=2, keepdims=True)
        # Batch norm undoes a kernel's scale. A fresh net's makes the usual learning rates fit.
        factor = (2 / kernel[..., 0].size) ** 0.5 / kernel.std()
        gamma, beta, mean, variance = (values[kept] for values in norm_of(tensors, norm))
        layers[name].set_weights([factor * kernel])
        layers[f"{name}_bn"].set_weights([gamma, beta, factor * mean, factor**2 * variance])

    path, depth = None, 2 if "stage1_block2_conv1" in layers else 1
    for stage in range(1, 5):
        blocks = [(f"stage{stage}_block{i + 1}", f"layer{stage}.{i}") for i in range(depth)]
        entry = "bn1" if stage == 1 else f"layer{stage}.0.downsample.1"
        kept = strongest(f"stage{stage}_block1_conv2", [entry, *(f"{b}.bn2" for _, b in blocks)])
        if stage == 1:
            copy("stem_conv", "conv1", entry, None, path := kept)
        else:
            copy(f"stage{stage}_block1_shortcut", f"layer{stage}.0.downsample.0", entry, path, kept)
        for name, block in blocks:
            inner = strongest(f"{name}_conv1", [f"{block}.bn1"])
            copy(f"{name}_conv1", f"{block}.conv1", f"{block}.bn1", path, inner)
            copy(f"{name}_conv2", f"{block}.conv2", f"{block}.bn2", inner, path := kept)


RESNET10 = imagenet_resnet(10, {25: 309_456, 50: 1_230_240, 75: 2_762_352, 100: 4_905_792})
RESNET18 = imagenet_resnet(18, {25: 702_096, 50: 2_798_880, 75: 6_290_352, 100: 11_176_512})

NETS = (
    replace(cifar_resnet(8), student_for="small images", parameter_counts={100: 77_392}),
    replace(cifar_resnet(20), student_for="small images", parameter_counts={100: 271_824}),
    *(cifar_resnet(depth) for depth in (32, 56, 110)),
    *(cifar_resnet(depth, widen=4) for depth in (8, 32)),
    *(wide_resnet(depth, widen) for depth, widen in ((16, 2), (40, 1), (40, 2), (28, 10))),
    replace(RESNET10, student_for="any images"),
    RESNET18,
)
