"""SigLIP, which embeds images and sentences in one space, in ONNX Runtime.

Zhai et al. 2023, "Sigmoid Loss for Language Image Pre-Training". Each tower is a transformer. That
for images ends in an attention of one learned query, and that for text reads its last token.
Images go through int8 products. Texts stay in float, since int8 cost them 6 points on groceries.
"""

import string
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from dml.nets.hub import files, int8_transformer, transformer
from dml.system import hardware

MODEL_TYPE = "siglip"
# What a config leaves out.
DEFAULTS = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12}
DEFAULTS |= {"patch_size": 16, "image_size": 224}

Embed = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class _Tower(transformer.Weights):
    """The weights of one of the two transformers."""

    @classmethod
    def read(cls, name: str, kind: str) -> "_Tower":
        config = _config(name, kind)
        keys = ("patch_size", "hidden_size", "num_hidden_layers", "num_attention_heads")
        patch, width, depth, heads = (int(config[key]) for key in keys)
        epsilon = config.get("layer_norm_eps", 1e-6)
        architecture = transformer.Architecture(patch, width, depth, heads, epsilon)
        return cls(architecture, files.read_weights(name, f"{kind}_model."))

    def blocks(self) -> Iterator[transformer.Block]:
        attention = (f"self_attn.{role}_proj" for role in ("q", "k", "v", "out"))
        parts = ("layer_norm1", *attention, "layer_norm2", "mlp.fc1", "mlp.fc2")
        for index in range(self.architecture.depth):
            names = [f"encoder.layers.{index}.{part}" for part in parts]
            yield transformer.Block._make([*names, None, None])


def is_siglip(name: str) -> bool:
    """Returns whether a model on the hub is one. Its config is downloaded if need be."""
    return files.read_json(name).get("model_type") == MODEL_TYPE


def side(name: str) -> int:
    """Returns the side of the square images that a model takes."""
    return int(_config(name, "vision")["image_size"])


def image_embedder(name: str) -> tuple[Embed, int]:
    """Returns a function from images [b, side, side, 3] in 0..255 to unit embeddings [b, d].

    The number of its parameters comes with it. It uses one core, and several threads may call it.
    """
    tower = _Tower.read(name, "vision")
    scale, offset = files.normalisation(name)
    with transformer.naming_a_missing_weight(name):
        kernel = tower.tensors["embeddings.patch_embedding.weight"].transpose(2, 3, 1, 0)
        biases = tower.tensors["embeddings.position_embedding.weight"]
        biases = biases + tower.tensors["embeddings.patch_embedding.bias"]
        projection = kernel.reshape(-1, kernel.shape[3]), biases
        encode, _ = int8_transformer.encoder(tower, projection, "post_layernorm", "FastGelu")
        pool = _pooling(tower)
    patch, parameters = tower.architecture.patch, sum(x.size for x in tower.tensors.values())

    def embed(image: np.ndarray) -> np.ndarray:
        return _unit(pool(encode(int8_transformer.patches(image * scale + offset, patch))))

    return lambda images: np.stack(list(map(embed, images))), parameters


def embed_texts(name: str, texts: Sequence[str]) -> np.ndarray:
    """Returns unit embeddings [n, d]. A text is cut off at the model's length, some 50 words."""
    from sentencepiece import SentencePieceProcessor

    tokenizer = SentencePieceProcessor(model_proto=files.fetch(name, "spiece.model").read_bytes())
    tower = _Tower.read(name, "text")
    with transformer.naming_a_missing_weight(name):
        words = tower.tensors["embeddings.token_embedding.weight"]
        positions = tower.tensors["embeddings.position_embedding.weight"]
        projection = None, positions
        encode, _ = int8_transformer.encoder(
            tower, projection, "final_layer_norm", "FastGelu", in_float=True
        )
        kernel, bias = tower.dense("head")

    def embed(text: str) -> np.ndarray:
        plain = text.lower().translate(dict.fromkeys(map(ord, string.punctuation)))
        ids = tokenizer.encode(plain)[: len(positions) - 1]
        ids += [tokenizer.eos_id()] * (len(positions) - len(ids))
        return _unit(np.einsum("i,io->o", encode(words[ids])[-1], kernel) + bias)

    with ThreadPoolExecutor(hardware.cores()) as pool:
        return np.stack(list(pool.map(embed, texts)))


def logit_scale(name: str) -> float:
    """Returns the factor from the cosine of an image and a text to a logit."""
    return float(np.exp(files.read_weights(name, "logit_")["scale"]).item())


def _config(name: str, kind: str) -> dict[str, int]:
    return DEFAULTS | files.read_json(name).get(f"{kind}_config", {})


def _pooling(tower: _Tower) -> Embed:
    """Returns the head of the image tower, from its tokens [t, width] to one vector."""
    tensors, heads, width = tower.tensors, tower.architecture.heads, tower.architecture.width
    query, key, value = tensors["head.attention.in_proj_weight"].reshape(3, heads, -1, width)
    query_bias, _, value_bias = tensors["head.attention.in_proj_bias"].reshape(3, heads, -1)
    # With one query, the keys need no projection, and their bias drops out of the softmax.
    probes = np.einsum("hd,hdw->hw", query @ tensors["head.probe"].ravel() + query_bias, key)
    probes /= (width // heads) ** 0.5
    names = ("head.attention.out_proj", "head.mlp.fc1", "head.mlp.fc2")
    (mix, expand, project), (gamma, beta) = map(tower.dense, names), tower.norm("head.layernorm")
    epsilon = tower.architecture.epsilon

    def dense(x: np.ndarray, layer: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return np.einsum("i,io->o", x, layer[0]) + layer[1]  # BLAS would start threads of its own

    def pool(tokens: np.ndarray) -> np.ndarray:
        attention = softmax(np.einsum("hw,tw->ht", probes, tokens), axis=1)
        means = np.einsum("ht,tw->hw", attention, tokens)
        x = dense((np.einsum("hdw,hw->hd", value, means) + value_bias).ravel(), mix)
        y = dense((x - x.mean()) / np.sqrt(x.var() + epsilon) * gamma + beta, expand)
        y = y / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (y + 0.044715 * y**3)))
        return x + dense(y, project)

    return pool


def _unit(vector: np.ndarray) -> np.ndarray:
    return (vector / np.linalg.norm(vector)).astype(np.float32)
