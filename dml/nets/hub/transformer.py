"""Vision transformers with the hub's weights, at any image size.

These are ViT (Dosovitskiy et al. 2021, "An Image is Worth 16x16 Words") and DINOv2 (Oquab et al.
2024, "DINOv2: Learning Robust Visual Features without Supervision"). They are made of stock Keras
layers, so a saved one loads anywhere and converts to ONNX and TensorFlow Lite. Dropout and
stochastic depth are left out, and DINOv2's layer scales are constants.
"""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dml.errors import InputError
from dml.nets.base import Features, FineTuning, Net, Pretrained, Variant
from dml.nets.hub import files
from dml.nets.resize import resize
from dml.system.backend import Tensor, keras

MODEL_TYPES = ("vit", "dinov2")


@dataclass(frozen=True)
class Architecture:
    """A transformer's patch side, token width, blocks, attention heads and layer-norm constant."""

    patch: int
    width: int
    depth: int
    heads: int
    epsilon: float

    @classmethod
    def of(cls, name: str) -> Self:
        """Reads a model's configuration, and refuses a variant that is not built here."""
        config = files.read_json(name)
        if config.get("use_swiglu_ffn") or config.get("hidden_act", "gelu") != "gelu":
            raise InputError(f"{name} cannot be used, since its blocks do not use GELU.")
        try:
            keys = ("patch_size", "hidden_size", "num_hidden_layers", "num_attention_heads")
            patch, width, depth, heads = (int(config[key]) for key in keys)
        except KeyError as error:
            raise InputError(f"{name} cannot be used, since its config has no {error}.") from error
        return cls(patch, width, depth, heads, config.get("layer_norm_eps", 1e-12))

    def nearest_side(self, side: int) -> int:
        """Returns the multiple of the patch's side that is nearest to `side`."""
        return max(1, int(side / self.patch + 0.5)) * self.patch


def describe(name: str) -> Net:
    """Describes a transformer, whose embedding is its class token and then its mean patch token."""
    architecture = Architecture.of(name)
    normalisation = files.normalisation(name)
    side = files.read_json(name).get("image_size")
    return Net(
        name,
        "A pretrained vision transformer from the hub",
        functools.partial(_build, name),
        2 * architecture.patch,
        normalisation,
        rgb=True,
        weights={100: Pretrained(source=name, normalisation=normalisation, image_size=side)},
        fine_tuning=FineTuning(learning_rate=2e-5),
    )


def _build(name: str, images: Tensor, variant: Variant) -> Features:
    with naming_a_missing_weight(name):
        return _Builder(Weights.of(name)).features(images)


@contextlib.contextmanager
def naming_a_missing_weight(name: str) -> Iterator[None]:
    """Turns the failure to find one of a model's `Weights` into a message."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{name} cannot be used, since it has no weight {error}.") from error


class Block(NamedTuple):
    """The names of a block's layers among the weights, and its layer scales if it has any."""

    norm1: str
    query: str
    key: str
    value: str
    mix: str
    norm2: str
    expand: str
    project: str
    scale1: np.ndarray | None
    scale2: np.ndarray | None


@dataclass(frozen=True)
class Weights:
    """A transformer's tensors, which its methods give in Keras's layouts."""

    architecture: Architecture
    tensors: files.Tensors

    @classmethod
    def of(cls, name: str) -> Self:
        stored = files.read_weights(name).items()
        tensors = {key.removeprefix("vit.").removeprefix("dinov2."): x for key, x in stored}
        return cls(Architecture.of(name), tensors)

    def patch_projection(self, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the kernel from a patch to a token, and a bias for each token.

        The class token comes first, and is the projection of a patch of zeros.
        """
        source = "embeddings.patch_embeddings.projection"
        positions = self.tensors["embeddings.position_embeddings"][0]
        class_bias = self.tensors["embeddings.cls_token"][0] + positions[:1]
        patch_biases = _interpolate(positions[1:], rows, columns) + self.tensors[f"{source}.bias"]
        kernel = self.tensors[f"{source}.weight"].transpose(2, 3, 1, 0)
        return kernel.reshape(-1, kernel.shape[3]), np.concatenate([class_bias, patch_biases])

    def blocks(self) -> Iterator[Block]:
        for source in (f"encoder.layer.{index}" for index in range(self.architecture.depth)):
            norm1, *rest = (
                ("norm1", "norm2", "mlp.fc1", "mlp.fc2")
                if f"{source}.norm1.weight" in self.tensors  # DINOv2
                else ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense")
            )
            roles = (f"attention.attention.{role}" for role in ("query", "key", "value"))
            names = [f"{source}.{x}" for x in (norm1, *roles, "attention.output.dense", *rest)]
            scales = [self.tensors.get(f"{source}.layer_scale{n}.lambda1") for n in (1, 2)]
            yield Block._make([*names, *scales])

    def dense(self, source: str) -> tuple[np.ndarray, np.ndarray]:
        kernel = self.tensors[f"{source}.weight"].T
        return kernel, self.tensors.get(f"{source}.bias", np.zeros(kernel.shape[1]))

    def norm(self, source: str) -> tuple[np.ndarray, np.ndarray]:
        return self.tensors[f"{source}.weight"], self.tensors[f"{source}.bias"]


@dataclass(frozen=True)
class _Builder:
    """Makes each layer of a transformer, and gives it its weights.

    Between blocks, the tokens of all images are the rows of one matrix, [b·tokens, width]. Each
    dense layer is then one matrix product, which oneDNN merges with its bias.
    """

    weights: Weights

    @property
    def architecture(self) -> Architecture:
        return self.weights.architecture

    def features(self, images: Tensor) -> Features:
        ops, width = keras.ops, self.architecture.width
        x = self._embed(images)
        tokens = x.shape[1]
        x = ops.reshape(x, (-1, width))
        for number, block in enumerate(self.weights.blocks(), 1):
            x = self._block(x, tokens, block, f"block{number}")
        x = ops.reshape(self._norm(x, "layernorm", "final_norm"), (-1, tokens, width))
        return Features(ops.concatenate([x[:, 0], ops.mean(x[:, 1:], axis=1)], axis=1))

    def _embed(self, images: Tensor) -> Tensor:
        """Returns the class token and the patch tokens with their positions, [b, tokens, width]."""
        ops, patch, width = keras.ops, self.architecture.patch, self.architecture.width
        height, breadth = map(self.architecture.nearest_side, images.shape[1:3])
        if (height, breadth) != tuple(images.shape[1:3]):
            images = resize(images, (height, breadth), "patch_resize")
        rows, columns = height // patch, breadth // patch
        patches = ops.transpose(ops.reshape(images, (-1, patch, columns, patch * 3)), (0, 2, 1, 3))
        patches = ops.reshape(patches, (-1, rows * columns, patch * patch * 3))
        layer = keras.layers.EinsumDense(
            "btp,pd->btd", (1 + rows * columns, width), bias_axes="td", name="patch_embedding"
        )
        tokens = layer(keras.layers.ZeroPadding1D((1, 0), name="class_token")(patches))
        layer.set_weights(self.weights.patch_projection(rows, columns))
        return tokens

    def _block(self, x: Tensor, tokens: int, block: Block, name: str) -> Tensor:
        y = self._attention(self._norm(x, block.norm1, f"{name}_norm1"), tokens, block, name)
        x = x + self._scaled(y, block.scale1, f"{name}_scale1")
        y = self._norm(x, block.norm2, f"{name}_norm2")
        y = self._dense(y, block.expand, f"{name}_expand", "gelu")
        y = self._dense(y, block.project, f"{name}_project")
        return x + self._scaled(y, block.scale2, f"{name}_scale2")

    def _attention(self, x: Tensor, tokens: int, block: Block, name: str) -> Tensor:
        ops, width, heads = keras.ops, self.architecture.width, self.architecture.heads

        def by_head(role: str, axes: tuple[int, ...]) -> Tensor:
            projected = self._dense(x, getattr(block, role), f"{name}_{role}")
            return ops.transpose(ops.reshape(projected, (-1, tokens, heads, width // heads)), axes)

        query, value = by_head("query", (0, 2, 1, 3)), by_head("value", (0, 2, 1, 3))
        scores = ops.matmul(query, by_head("key", (0, 2, 3, 1))) * (width // heads) ** -0.5
        mixed = ops.transpose(ops.matmul(ops.softmax(scores), value), (0, 2, 1, 3))
        return self._dense(ops.reshape(mixed, (-1, width)), block.mix, f"{name}_mix")

    def _dense(self, x: Tensor, source: str, name: str, activation: str | None = None) -> Tensor:
        kernel, bias = self.weights.dense(source)
        layer = keras.layers.Dense(len(bias), activation, kernel_initializer="zeros", name=name)
        outputs = layer(x)
        layer.set_weights([kernel, bias])
        return outputs

    def _norm(self, x: Tensor, source: str, name: str) -> Tensor:
        layer = keras.layers.LayerNormalization(epsilon=self.architecture.epsilon, name=name)
        outputs = layer(x)
        layer.set_weights(self.weights.norm(source))
        return outputs

    def _scaled(self, x: Tensor, scale: np.ndarray | None, name: str) -> Tensor:
        return x if scale is None else keras.layers.Rescaling(scale.tolist(), name=name)(x)


def _interpolate(positions: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Resizes the embeddings [side², width] of a square grid to [rows·columns, width]."""
    side = round(len(positions) ** 0.5)
    down, across = (_bicubic_weights(side, length) for length in (rows, columns))
    grid = np.einsum(
        "ry,cx,yxd->rcd", down, across, positions.reshape(side, side, -1), optimize=True
    )
    return grid.reshape(rows * columns, -1)


def _bicubic_weights(before: int, after: int) -> np.ndarray:
    """Returns the matrix [after, before] of PyTorch's bicubic resizing. TensorFlow's is softer."""
    centres = (np.arange(after)[:, None] + 0.5) * before / after - 0.5
    taps = np.floor(centres) + np.arange(-1, 3)
    d, a = np.abs(taps - centres), -0.75
    kernel = np.where(
        d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d**3 - 5 * d**2 + 8 * d - 4)
    )
    return np.einsum("ot,oti->oi", kernel, np.eye(before)[taps.clip(0, before - 1).astype(int)])
