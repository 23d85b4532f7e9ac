"""Pretrained backbones from the Hugging Face hub, or a copy of one, through keras-hub."""

import contextlib
import sys

from dml import extras
from dml.backend import Tensor, keras
from dml.errors import InputError
from dml.nets.base import Features, Net
from dml.nets.layers import MOMENTUM, pool
from dml.private_api import all_layers

PREFIX = "hf://"


def hub(name: str) -> Net:
    """Describes the backbone `hf://OWNER/MODEL`, which always starts from the hub's weights."""
    extras.require("keras_hub", "hub", name)

    def build(images: Tensor, classes: int, pretrained: bool) -> Features:
        import keras_hub

        try:
            with contextlib.redirect_stdout(sys.stderr):
                shape = tuple(images.shape[1:])
                backbone = keras_hub.models.Backbone.from_preset(name, image_shape=shape)
                converter = keras_hub.layers.ImageConverter.from_preset(name)
        except Exception as error:
            cause = " ".join(str(error).split())
            raise InputError(f"Cannot load {name} as an image backbone: {cause:.300}") from error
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

    summary = "A pretrained backbone from the hub"
    return Net(name, summary, build, 32, scale=1.0, offset=0.0, pretrained=True, rgb=True)
