"""Tiny random transformers, put into the hub's cache as if they had been downloaded."""

import json
import os
from pathlib import Path

import filelock
import numpy as np
from safetensors.numpy import save_file

PATCH, WIDTH, HEADS, DEPTH, GRID = 4, 16, 2, 2, 3
MEAN, DEVIATION = [0.5, 0.4, 0.3], [0.2, 0.3, 0.25]
LAYER_NAMES = {
    "dinov2": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
    "vit": ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"),
}


def publish(name, config, weights=None):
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
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.3, shape) for name, shape in shapes.items()}
    for name, values in weights.items():
        values += values.ndim == 1 and not name.endswith("bias")
    return {name: values.astype(np.float32) for name, values in weights.items()}
