"""MobileNet v1: Howard et al. 2017, "MobileNets: Efficient Convolutional Neural Networks"."""

import math

from dml.backend import Tensor, keras
from dml.nets.base import Features, Net
from dml.nets.layers import conv, norm_relu, pool

STAGES = ((64, 1), (128, 2), (256, 2), (512, 6), (1024, 2))  # width, blocks
CEILING = 6.0  # bounded activations lose less when quantised


def mobilenet_v1() -> Net:
    return _mobilenet("mobilenet_v1", "MobileNet v1", stem_stride=2, min_size=32)


def mobilenet_v1_small() -> Net:
    summary = "MobileNet v1 with a stride-1 stem, for small images"
    return _mobilenet("mobilenet_v1_small", summary, stem_stride=1, min_size=8)


def _mobilenet(name: str, summary: str, stem_stride: int, min_size: int) -> Net:
    def build(images: Tensor, classes: int, pretrained: bool) -> Features:
        x = norm_relu(conv(images, 32, 3, "stem_conv", stem_stride), "stem_conv", CEILING)
        stages = []
        for stage, (width, blocks) in enumerate(STAGES, 1):
            for index in range(1, blocks + 1):
                stride = 2 if stage > 1 and index == 1 else 1
                x = _separable(x, width, stride, f"stage{stage}_block{index}")
            stages.append(x)
        return Features(pool(x), tuple(stages))

    return Net(name, summary, build, min_size)


def _separable(x: Tensor, width: int, stride: int, name: str) -> Tensor:
    # Keras's "he_normal" counts every channel in the fan-in, but each filter sees only 9 inputs.
    he = keras.initializers.RandomNormal(stddev=math.sqrt(2 / 9))
    x = keras.layers.DepthwiseConv2D(
        3, stride, "same", use_bias=False, depthwise_initializer=he, name=f"{name}_depthwise"
    )(x)
    x = norm_relu(x, f"{name}_depthwise", CEILING)
    return norm_relu(conv(x, width, 1, f"{name}_pointwise"), f"{name}_pointwise", CEILING)
