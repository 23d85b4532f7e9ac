"""The weights of one of timm's models, as the start of a built-in net: `init: hf://timm/MODEL`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dml.nets.base import Net, Normalisation, Pretrained
from dml.nets.hub import files
from dml.system.backend import Model
from dml.system.private_api import all_layers

Layers = dict[str, Model]  # a network's layers, by name


@dataclass(frozen=True, kw_only=True)
class TimmWeights(Pretrained):
    """Weights that are copied into a net which takes pixels from −1 to 1.

    Attributes:
        architectures: The models whose weights fit the net, by their names in timm.
        stem: The name of their first convolution.
        copy: Sets the net's layers from their tensors.
    """

    normalisation: Normalisation = Normalisation.standardising(  # noqa: RUF009  it is immutable
        (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    )
    licence: str | None = "Apache-2.0"
    architectures: tuple[str, ...]
    stem: str
    copy: Callable[[Layers, files.Tensors], None]

    def from_source(self, source: str) -> Self | None:
        if source == self.source:
            return self
        config = files.read_json(source)
        if config.get("architecture") not in self.architectures:
            return None
        settings = config["pretrained_cfg"]
        return replace(
            self,
            source=source,
            normalisation=Normalisation.standardising(settings["mean"], settings["std"]),
            image_size=settings.get("input_size", [None])[-1],
            licence=settings.get("license"),
        )

    def download(self, net: Net) -> None:
        files.fetch(self.source, files.WEIGHTS)

    def load_into(self, network: Model) -> None:
        tensors = files.read_weights(self.source)
        # The input that the weights expect is `x * gain + bias`, for the net's input x.
        gain = 127.5 * np.array(self.normalisation.scale)
        bias = gain + self.normalisation.offset
        stem = tensors[f"{self.stem}.weight"]
        tensors[f"{self.stem}.weight"] = stem * gain[:, None, None]
        tensors["bn1.running_mean"] = tensors["bn1.running_mean"] - np.einsum(
            "oihw,i->o", stem, bias
        )
        self.copy({layer.name: layer for layer in all_layers(network)}, tensors)


def kernel_of(tensors: files.Tensors, conv: str) -> np.ndarray:
    """Returns a convolution's kernel in Keras's layout, [height, width, inputs, outputs]."""
    return tensors[f"{conv}.weight"].transpose(2, 3, 1, 0)


def norm_of(tensors: files.Tensors, norm: str) -> list[np.ndarray]:
    """Returns a batch norm's scale, offset, mean and variance."""
    return [tensors[f"{norm}.{key}"] for key in ("weight", "bias", "running_mean", "running_var")]
