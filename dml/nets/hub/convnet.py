"""Pretrained backbones that keras-hub builds: timm's ResNets and others, and Keras's presets."""

import contextlib
import functools
import sys

from dml.errors import InputError, cause_text
from dml.nets.base import RAW_PIXELS, Features, Net, Pretrained, Variant
from dml.nets.hub import files
from dml.nets.layers import MOMENTUM, pool
from dml.system import clock
from dml.system.backend import Tensor, keras
from dml.system.private_api import all_layers

# The models of timm whose features keras-hub was found to reproduce, by benchmarks/timm_parity.py.
# It also loads DenseNets and other EfficientNets, but as different nets.
ARCHITECTURES = (
    *(f"resnet{depth}" for depth in (18, 26, 34, 50, 101, 152)),
    *(f"resnetv2_{depth}" for depth in (50, 101, 152)),
    *(f"vgg{depth}" for depth in (11, 13, 16, 19)),
    *(f"efficientnet_{size}" for size in ("b0", "b1", "b2", "b3", "b4", "b5", "lite0")),
    *(f"mobilenetv3_{size}" for size in ("small_050", "small_100", "large_100")),
    *("cspdarknet53", "cspresnet50", "cspresnext50", "darknet53"),
)


def describe(name: str) -> Net:
    """Describes a backbone whose embedding is its pooled last feature map."""
    if files.parts_of(name)[1] and "architecture" not in files.read_json(name):
        raise InputError(f"keras-hub cannot load a revision of its own preset {name}.")
    summary = "A pretrained backbone from the hub"
    build = functools.partial(_build, name)
    weights = Pretrained(source=name, normalisation=RAW_PIXELS, image_size=None)
    return Net(name, summary, build, 32, RAW_PIXELS, rgb=True, weights={100: weights})


def _build(name: str, images: Tensor, variant: Variant) -> Features:
    import keras_hub

    is_timm = "architecture" in files.read_json(name)
    preset = str(files.fetch(name, files.WEIGHTS).parent) if is_timm else name
    downloading = contextlib.nullcontext() if is_timm else clock.paused()
    try:
        with contextlib.redirect_stdout(sys.stderr), downloading:
            shape = tuple(images.shape[1:])
            backbone = keras_hub.models.Backbone.from_preset(preset, image_shape=shape)
            converter = keras_hub.layers.ImageConverter.from_preset(preset)
        if converter is None or not hasattr(backbone.input, "shape"):
            raise ValueError("it does not take plain images")
    except Exception as error:
        cause = cause_text(error).replace(preset, name)
        raise InputError(f"Cannot load {name} as an image backbone: {cause}.") from error
    for layer in all_layers(backbone):
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = MOMENTUM
    rescale = keras.layers.Rescaling(converter.scale or 1.0, converter.offset or 0.0)
    pyramid = list(getattr(backbone, "pyramid_outputs", {}).values())
    stages = [stage for stage in pyramid if stage is not backbone.output]
    # Rebuilt as a plain model, so that a saved ResNet does not need keras-hub.
    plain = keras.Model(backbone.input, [*stages, backbone.output], name="backbone")
    outputs = keras.tree.flatten(plain(rescale(images)))
    if len(outputs[-1].shape) == 3:  # a transformer's tokens
        return Features(keras.layers.GlobalAveragePooling1D()(outputs[-1]))
    return Features(pool(outputs[-1]), tuple(outputs))
