"""Keras Applications as backbones, each with the preprocessing that its ImageNet weights expect."""

import contextlib
import sys
import warnings
from typing import Any

from dml.backend import Model, Tensor, keras
from dml.errors import InputError
from dml.nets.base import Features, Net
from dml.nets.layers import MOMENTUM, pool

IMAGENET_MEAN = (123.68, 116.779, 103.939)  # red, green, blue


def resnet50() -> Net:
    ends = ("conv2_block3_out", "conv3_block4_out", "conv4_block6_out")
    offset = tuple(-mean for mean in IMAGENET_MEAN)
    return _net("resnet50", "ResNet-50", "ResNet50", ends, scale=1.0, offset=offset, bgr=True)


def inception_v3() -> Net:
    return _net("inception_v3", "Inception v3", "InceptionV3", ("mixed2", "mixed7"), min_size=75)


def mobilenet_v2() -> Net:
    ends = ("block_2_add", "block_5_add", "block_12_add")
    return _net("mobilenet_v2", "MobileNet v2", "MobileNetV2", ends)


def mobilenet_v3(size: str) -> Net:
    blocks = {"Small": ("project_bn", "2_add", "7_add"), "Large": ("2_add", "5_add", "11_add")}
    ends = tuple(f"expanded_conv_{block}" for block in blocks[size])
    name, title = f"mobilenet_v3_{size.lower()}", f"MobileNet v3 {size}"
    return _net(name, title, f"MobileNetV3{size}", ends, scale=1.0, offset=0.0)  # rescales inside


def efficientnet(b: int) -> Net:
    blocks = (("2b", "3b", "5c"), ("2c", "3c", "5d"), ("2c", "3c", "5d"), ("2c", "3c", "5e"))
    ends = tuple(f"block{block}_add" for block in blocks[b])
    name, title = f"efficientnet_b{b}", f"EfficientNet B{b}"
    return _net(name, title, f"EfficientNetB{b}", ends, scale=1.0, offset=0.0)  # rescales inside


def _net(
    name: str,
    title: str,
    application: str,
    ends: tuple[str, ...],
    *,
    min_size: int = 32,
    bgr: bool = False,
    **normalisation: Any,
) -> Net:
    """`ends` names the last layer of each stage but the final one, which is the model's output."""

    def build(images: Tensor, classes: int, pretrained: bool) -> Features:
        model = _create(name, application, images.shape[1:], pretrained)
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = MOMENTUM
        outputs = [*(model.get_layer(end).output for end in ends), model.output]
        backbone = keras.Model(model.input, outputs, name="backbone")
        stages = backbone(keras.ops.flip(images, axis=3) if bgr else images)
        return Features(pool(stages[-1]), tuple(stages))

    summary = f"{title}, from Keras Applications"
    return Net(name, summary, build, min_size, pretrained=True, rgb=True, **normalisation)


def _create(name: str, application: str, shape: tuple[int, ...], pretrained: bool) -> Model:
    create = getattr(keras.applications, application)
    if not pretrained:
        return create(include_top=False, weights=None, input_shape=shape)
    # Keras prints its download progress to stdout, which is for results.
    with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
        # The MobileNets warn that their weights were trained at 224 pixels, as most are.
        warnings.filterwarnings("ignore", message="`input_shape` is undefined or non-square")
        try:
            return create(include_top=False, weights="imagenet", input_shape=shape)
        except Exception as error:  # a failed download is a bare Exception
            raise InputError(
                f"Cannot get the ImageNet weights of {name}: {' '.join(str(error).split())}. Put "
                "the file in ~/.keras/models (or $KERAS_HOME/models), or remove 'init: imagenet'."
            ) from error
