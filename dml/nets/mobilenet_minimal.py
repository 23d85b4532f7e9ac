"""The minimalistic MobileNetV3-Small of Howard et al. 2019, and its shallower and narrower forms.

It has only ReLUs and 3×3 kernels, and no squeeze-and-excitation. So it survives integer-only
quantisation, which ruins the standard MobileNetV3, and every small device has its operators.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dml.nets.base import Features, FineTuning, Net, Normalisation, Variant
from dml.nets.hub.files import Tensors
from dml.nets.hub.timm import Layers, TimmWeights, kernel_of, norm_of
from dml.nets.layers import conv, norm, norm_relu, pool, scaled
from dml.system.backend import Tensor, keras

EPSILON = 1e-3  # of the batch norms, as in TensorFlow, where the weights were trained
STEM_CHANNELS, FINAL_CHANNELS = 16, 576
FIRST_NARROWED = 4  # the blocks before this one have only 4% of the weights


class Block(NamedTuple):
    """An inverted residual block: it expands, convolves each channel, and projects."""

    name: str
    timm_name: str
    expanded: int
    channels: int
    stride: int = 1


BLOCKS = (
    Block("stage1_block1", "blocks.0.0", STEM_CHANNELS, 16, stride=2),  # it does not expand
    Block("stage2_block1", "blocks.1.0", 72, 24, stride=2),
    Block("stage2_block2", "blocks.1.1", 88, 24),
    Block("stage3_block1", "blocks.2.0", 96, 40, stride=2),
    Block("stage3_block2", "blocks.2.1", 240, 40),
    Block("stage3_block3", "blocks.2.2", 240, 40),
    Block("stage3_block4", "blocks.3.0", 120, 48),
    Block("stage3_block5", "blocks.3.1", 144, 48),
    Block("stage4_block1", "blocks.4.0", 288, 96, stride=2),
    Block("stage4_block2", "blocks.4.1", 576, 96),
    Block("stage4_block3", "blocks.4.2", 576, 96),
)


# In runs of a minute, five flowers did about as well at any rate from 0.001 to 0.002, and 81
# groceries from 0.002 to 0.004.
FINE_TUNING = FineTuning(
    learning_rate=3e-3,
    short_run_rate=2e-3,
    fine_grained_factor=1.5,
    frozen_stages={
        "stem": ("stem_*",),
        "first three blocks": ("stage[12]_*",),
        "depthwise kernels": ("stage[34]_*_depthwise/*",),
    },
)


def _expanded(index: int, width: float) -> int:
    """Returns the channels that a block expands to, which are all that the width narrows."""
    return scaled(BLOCKS[index].expanded, width if index >= FIRST_NARROWED else 1)


def _build(depth: int, images: Tensor, variant: Variant) -> Features:
    """Applies the first `depth` blocks.

    A net that is cut short ends with the next block but for its projection, since the expanded
    channels make a better embedding than the few between two blocks.
    """
    x, stages = _norm_relu(conv(images, STEM_CHANNELS, 3, "stem_conv", stride=2), "stem_conv"), []
    for index, (name, _, _, channels, stride) in enumerate(BLOCKS[:depth]):
        if index and stride > 1:
            stages.append(x)
        y = _expand(x, _expanded(index, variant.width), name) if index else x
        y = conv(_depthwise(y, stride, name), channels, 1, f"{name}_project")
        y = norm(y, f"{name}_project_bn", EPSILON)
        is_residual = stride == 1 and x.shape[-1] == channels
        x = keras.layers.Add(name=f"{name}_add")([x, y]) if is_residual else y
    if depth == len(BLOCKS):
        x = _expand(x, scaled(FINAL_CHANNELS, variant.width), "final")
    else:
        x = _depthwise(_expand(x, _expanded(depth, variant.width), "final"), 1, "final")
    return Features(pool(x), (*stages, x))


def _expand(x: Tensor, channels: int, block: str) -> Tensor:
    return _norm_relu(conv(x, channels, 1, f"{block}_expand"), f"{block}_expand")


def _depthwise(x: Tensor, stride: int, block: str) -> Tensor:
    name = f"{block}_depthwise"
    layer = keras.layers.DepthwiseConv2D(3, stride, "same", use_bias=False, name=name)
    return _norm_relu(layer(x), name)


def _norm_relu(x: Tensor, name: str) -> Tensor:
    return norm_relu(x, name, epsilon=EPSILON)


def _copy(layers: Layers, tensors: Tensors) -> None:
    """Copies timm's weights. A narrower block gets the channels that add most to its output."""

    def copy(name: str, source: str, source_norm: str, kept: np.ndarray | None = None) -> None:
        kernel, statistics = kernel_of(tensors, source), norm_of(tensors, source_norm)
        if kept is not None and name.endswith("project"):
            kernel = kernel[:, :, kept]
        elif kept is not None:
            kernel, statistics = kernel[..., kept], [values[kept] for values in statistics]
        if name.endswith("depthwise"):
            kernel = kernel.swapaxes(2, 3)
        elif layers[name].kernel.shape[2] == 1:  # the stem, on grey images
            kernel = kernel.sum(axis=2, keepdims=True)
        layers[name].set_weights([kernel])
        layers[f"{name}_bn"].set_weights(statistics)

    def strongest(strength: np.ndarray, name: str) -> np.ndarray:
        return np.sort(np.argsort(-strength, kind="stable")[: layers[f"{name}_expand"].filters])

    name, source, *_ = BLOCKS[0]
    copy("stem_conv", "conv_stem", "bn1")
    copy(f"{name}_depthwise", f"{source}.conv_dw", f"{source}.bn1")
    copy(f"{name}_project", f"{source}.conv_pw", f"{source}.bn2")
    for name, source, *_ in BLOCKS[1:]:
        name = name if f"{name}_expand" in layers else "final"
        kept = strongest(_contributions(tensors, source), name)
        copy(f"{name}_expand", f"{source}.conv_pw", f"{source}.bn1", kept)
        copy(f"{name}_depthwise", f"{source}.conv_dw", f"{source}.bn2", kept)
        if name == "final":
            return
        copy(f"{name}_project", f"{source}.conv_pwl", f"{source}.bn3", kept)
    kept = strongest(_spreads(tensors, "blocks.5.0.bn1"), "final")
    copy("final_expand", "blocks.5.0.conv", "blocks.5.0.bn1", kept)


def _contributions(tensors: Tensors, block: str) -> np.ndarray:
    """Returns how much each expanded channel moves the output of a block, [channels]."""
    scale, _, _, variance = norm_of(tensors, f"{block}.bn3")
    projection = kernel_of(tensors, f"{block}.conv_pwl")[0, 0] * scale / np.sqrt(variance + EPSILON)
    return _spreads(tensors, f"{block}.bn2") * np.linalg.norm(projection, axis=1)


def _spreads(tensors: Tensors, source_norm: str) -> np.ndarray:
    """Returns how far each channel varies after a batch norm and its ReLU, [channels]."""
    scale, offset, _, variance = norm_of(tensors, source_norm)
    deviation = scale * np.sqrt(variance / (variance + EPSILON))
    return np.maximum(offset + deviation * np.linspace(-2, 2, 9)[:, None], 0).std(axis=0)


def _parameters(depth: int, width: float) -> int:
    """Returns the trainable weights on RGB images. A batch norm has two for each channel."""
    total, before = (27 + 2) * STEM_CHANNELS, STEM_CHANNELS
    for index, block in enumerate(BLOCKS[: depth + 1]):
        expanded = _expanded(index, width)
        total += ((before + 2 if index else 0) + 9 + 2) * expanded
        if index == depth:
            return total
        total, before = total + (expanded + 2) * block.channels, block.channels
    return total + (before + 2) * scaled(FINAL_CHANNELS, width)


def _net(depth: int, student_widths: tuple[int, ...]) -> Net:
    is_whole = depth == len(BLOCKS)
    weights = TimmWeights(
        source="hf://timm/tf_mobilenetv3_small_minimal_100.in1k",
        normalisation=Normalisation.standardising(0.5, 0.5),
        architectures=("tf_mobilenetv3_small_minimal_100",),
        stem="conv_stem",
        copy=_copy,
    )
    return Net(
        "mobilenetv3_minimal" + ("" if is_whole else str(depth)),
        "Minimalistic MobileNetV3-Small, for integer-only files"
        if is_whole
        else f"Its first {depth} of {len(BLOCKS)} blocks",
        functools.partial(_build, depth),
        min_size=32,
        parameter_counts={width: _parameters(depth, width / 100) for width in (25, 50, 75, 100)},
        weights=dict.fromkeys(range(1, 101), weights),
        fine_tuning=FINE_TUNING if is_whole else replace(FINE_TUNING, enough_images=80_000),
        int8="harmless",
        student_for="photos",
        student_widths=student_widths,
    )


# On flowers, dropping the last blocks cost less than narrowing them, down to about seven blocks.
NETS = (
    _net(11, (100,)),
    _net(9, (100, 75)),
    _net(8, (100,)),
    _net(7, (100, 60, 35)),
    _net(4, (75, 25)),
)
