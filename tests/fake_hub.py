"""Tiny random transformers, put into the hub's cache as if they had been downloaded."""

import functools
import io
import json
import os
from pathlib import Path

import filelock
import numpy as np
import sentencepiece
from safetensors.numpy import save_file

PATCH, WIDTH, HEADS, DEPTH, GRID = 4, 16, 2, 2, 3
MEAN, DEVIATION = [0.5, 0.4, 0.3], [0.2, 0.3, 0.25]
LAYER_NAMES = {
    "dinov2": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
    "vit": ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"),
}


def publish(name, config, weights=None, others=None):
    """Returns the `hf://` name of a model with these files."""
    root = Path(os.environ["HF_HUB_CACHE"], f"models--tests--{name}")
    snapshot, revision = root / "snapshots" / ("0" * 40), "0" * 40
    with filelock.FileLock(root / "lock"):
        if not snapshot.exists():
            snapshot.mkdir(parents=True)
            (root / "refs").mkdir()
            (root / "refs/main").write_text(revision)
            (snapshot / "config.json").write_text(json.dumps(config))
            preprocessor = {"image_mean": MEAN, "image_std": DEVIATION}
            (snapshot / "preprocessor_config.json").write_text(json.dumps(preprocessor))
            for file, content in (others or {}).items():
                (snapshot / file).write_bytes(content)
            save_file(weights or {}, snapshot / "model.safetensors")
    return f"hf://tests/{name}"


def transformer(kind="dinov2"):
    sizes = {"patch_size": PATCH, "hidden_size": WIDTH, "num_attention_heads": HEADS}
    config = {"model_type": kind, "num_hidden_layers": DEPTH, "layer_norm_eps": 1e-6} | sizes
    prefix = "vit." if kind == "vit" else ""
    return publish(kind, config, {prefix + key: x for key, x in weights_of(kind).items()})


def weights_of(kind):
    """The weights of a transformer, by their names in the `transformers` library."""
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.position_embeddings": (1, 1 + GRID**2, WIDTH),
    }
    layers = {"embeddings.patch_embeddings.projection": (WIDTH, 3, PATCH, PATCH)}
    layers["layernorm"] = (WIDTH,)
    norm1, norm2, expand, project = LAYER_NAMES[kind]
    for block in (f"encoder.layer.{index}" for index in range(DEPTH)):
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{block}.attention.{part}"] = (WIDTH, WIDTH)
        layers |= {f"{block}.{norm}": (WIDTH,) for norm in (norm1, norm2)}
        layers[f"{block}.{expand}"] = (4 * WIDTH, WIDTH)
        layers[f"{block}.{project}"] = (WIDTH, 4 * WIDTH)
        if kind == "dinov2":
            shapes |= {f"{block}.layer_scale{n}.lambda1": (WIDTH,) for n in (1, 2)}
    return drawn(shapes, layers)


def drawn(shapes, layers):
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.3, shape) for name, shape in shapes.items()}
    for name, values in weights.items():
        values += values.ndim == 1 and not name.endswith("bias")
    return {name: values.astype(np.float32) for name, values in weights.items()}


WORDS, TOKENS = 24, 8


@functools.cache
def tokenizer():
    """A SentencePiece model of single letters."""
    letters, model = iter(["a photo of", "across down square bar"]), io.BytesIO()
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=letters, model_writer=model, model_type="char", vocab_size=WORDS, **ids
    )
    return model.getvalue()


def siglip():
    sizes = {"hidden_size": WIDTH, "num_attention_heads": HEADS, "num_hidden_layers": DEPTH}
    vision = sizes | {"patch_size": PATCH, "image_size": PATCH * GRID}
    config = {"model_type": "siglip", "text_config": sizes, "vision_config": vision}
    return publish("siglip", config, siglip_weights(), {"spiece.model": tokenizer()})


def siglip_weights():
    shapes = {
        "text_model.embeddings.token_embedding.weight": (WORDS, WIDTH),
        "text_model.embeddings.position_embedding.weight": (TOKENS, WIDTH),
        "vision_model.embeddings.position_embedding.weight": (GRID**2, WIDTH),
        "vision_model.head.probe": (1, 1, WIDTH),
        "vision_model.head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "vision_model.head.attention.in_proj_bias": (3 * WIDTH,),
    }
    norms = [
        "text_model.final_layer_norm",
        "vision_model.post_layernorm",
        "vision_model.head.layernorm",
    ]
    squares, mlps = (
        ["text_model.head", "vision_model.head.attention.out_proj"],
        ["vision_model.head"],
    )
    for block in (
        f"{t}_model.encoder.layers.{n}" for t in ("text", "vision") for n in range(DEPTH)
    ):
        squares += [f"{block}.self_attn.{role}_proj" for role in ("q", "k", "v", "out")]
        norms += [f"{block}.layer_norm{n}" for n in (1, 2)]
        mlps.append(block)
    layers = dict.fromkeys(norms, (WIDTH,)) | dict.fromkeys(squares, (WIDTH, WIDTH))
    layers["vision_model.embeddings.patch_embedding"] = (WIDTH, 3, PATCH, PATCH)
    for name in mlps:
        layers |= {f"{name}.mlp.fc1": (4 * WIDTH, WIDTH), f"{name}.mlp.fc2": (WIDTH, 4 * WIDTH)}
    return drawn(shapes, layers) | {"logit_scale": np.log([30], dtype="f4")}
