"""Keras Applications as backbones, each with the preprocessing that its ImageNet weights expect."""

import contextlib
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dml.errors import InputError
from dml.nets.base import IMAGENET, RAW_PIXELS, Features, Net, Normalisation, Pretrained, Variant
from dml.nets.layers import EPSILON, MOMENTUM, pool
from dml.system import clock
from dml.system.backend import Model, Tensor, keras


@dataclass(frozen=True)
class Application:
    """Builds one of Keras's models, as a net's builder.

    Attributes:
        function: The model's function in `keras.applications`.
        stage_ends: The last layer of each stage but the final one, which is the model's output.
        bgr: Whether the model takes its channels as blue, green, red.
        as_pytorch: Whether it is laid out for PyTorch's weights, and so never loads Keras's. Keras
            pads a strided layer more at the bottom and right, and has another batch-norm constant.
    """

    function: str
    stage_ends: tuple[str, ...]
    bgr: bool = False
    as_pytorch: bool = False

    def __call__(self, images: Tensor, variant: Variant) -> Features:
        options: dict[str, Any] = {"include_top": False, "input_shape": images.shape[1:]}
        if variant.width != 1:
            options["alpha"] = variant.width
        if variant.pretrained and not self.as_pytorch:
            model = self._with_weights(options)
        else:
            model = getattr(keras.applications, self.function)(weights=None, **options)
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = MOMENTUM
                layer.epsilon = EPSILON if self.as_pytorch else layer.epsilon
            elif isinstance(layer, keras.layers.ZeroPadding2D) and self.as_pytorch:
                layer.padding = tuple((max(sides), max(sides)) for sides in layer.padding)
        outputs = [*(model.get_layer(end).output for end in self.stage_ends), model.output]
        backbone = keras.Model(model.input, outputs, name="backbone")
        stages = backbone(keras.ops.flip(images, axis=3) if self.bgr else images)
        return Features(pool(stages[-1]), tuple(stages))

    def _with_weights(self, options: dict[str, Any]) -> Model:
        # Keras prints its download progress to stdout, which is for results.
        with contextlib.redirect_stdout(sys.stderr), clock.paused(), warnings.catch_warnings():
            # The MobileNets warn that their weights were trained at 224 pixels, as most are.
            warnings.filterwarnings("ignore", message="`input_shape` is undefined or non-square")
            try:
                return getattr(keras.applications, self.function)(weights="imagenet", **options)
            except Exception as error:  # a failed download is a bare Exception
                cause = " ".join(str(error).split())
                raise InputError(
                    f"Cannot get the ImageNet weights of {self.function}: {cause}. Put the file in "
                    "~/.keras/models (or $KERAS_HOME/models). Or start from random weights, with "
                    "--init random and without 'init: imagenet'."
                ) from error


def _net(
    name: str,
    builder: Application,
    normalisation: Normalisation = RAW_PIXELS,
    *,
    min_size: int = 32,
    trained_at: int = 224,
    widths_with_weights: tuple[int, ...] = (100,),
    parameter_counts: Mapping[int, int] | None = None,
) -> Net:
    weights = Pretrained(source=IMAGENET, normalisation=normalisation, image_size=trained_at)
    return Net(
        name,
        f"{builder.function}, from Keras Applications",
        builder,
        min_size,
        normalisation,
        rgb=True,
        parameter_counts=parameter_counts or {},
        weights=dict.fromkeys(widths_with_weights, weights),
    )


def _efficientnet(variant: int, stage_ends: tuple[str, ...], trained_at: int) -> Net:
    """Describes a net of Tan and Le 2019."""
    ends = tuple(f"block{block}_add" for block in stage_ends)
    builder = Application(f"EfficientNetB{variant}", ends)
    return _net(f"efficientnet_b{variant}", builder, trained_at=trained_at)


# He et al. 2016
RESNET50 = _net(
    "resnet50",
    Application("ResNet50", ("conv2_block3_out", "conv3_block4_out", "conv4_block6_out"), bgr=True),
    Normalisation(1.0, (-123.68, -116.779, -103.939)),
)
# Szegedy et al. 2016, without the auxiliary classifier
INCEPTION_V3 = _net(
    "inception_v3",
    Application("InceptionV3", ("mixed2", "mixed7")),
    Normalisation(),
    min_size=75,
    trained_at=299,
)
# Sandler et al. 2018
MOBILENET_V2 = _net(
    "mobilenet_v2",
    Application("MobileNetV2", ("block_2_add", "block_5_add", "block_12_add")),
    Normalisation(),
    widths_with_weights=(35, 50, 75, 100, 130, 140),
    parameter_counts={25: 238_112, 50: 687_680, 75: 1_355_424, 100: 2_223_872},
)
# Howard et al. 2019
MOBILENET_V3_SMALL = _net(
    "mobilenet_v3_small",
    Application(
        "MobileNetV3Small",
        ("expanded_conv_project_bn", "expanded_conv_2_add", "expanded_conv_7_add"),
    ),
    widths_with_weights=(75, 100),
    parameter_counts={25: 96_640, 50: 272_288, 75: 573_480, 100: 927_008},
)
MOBILENET_V3_LARGE = _net(
    "mobilenet_v3_large",
    Application(
        "MobileNetV3Large", ("expanded_conv_2_add", "expanded_conv_5_add", "expanded_conv_11_add")
    ),
    widths_with_weights=(75, 100),
    parameter_counts={25: 247_272, 50: 793_224, 75: 1_789_648, 100: 2_971_952},
)

NETS = (
    MOBILENET_V2,
    MOBILENET_V3_SMALL,
    MOBILENET_V3_LARGE,
    RESNET50,
    INCEPTION_V3,
    _efficientnet(0, ("2b", "3b", "5c"), trained_at=224),
    _efficientnet(1, ("2c", "3c", "5d"), trained_at=240),
    _efficientnet(2, ("2c", "3c", "5d"), trained_at=260),
    _efficientnet(3, ("2c", "3c", "5e"), trained_at=300),
)
