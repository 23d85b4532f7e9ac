"""Checks which of timm's models keras-hub reproduces, on random weights.

    python benchmarks/timm_parity.py write FOLDER [ARCHITECTURE ...]    with PyTorch and timm
    python benchmarks/timm_parity.py check FOLDER                       with dml

The first writes each model as the hub would have it, with its features of two images. The second
prints the error of keras-hub's features, against their spread.
"""

import contextlib
import json
import sys
from pathlib import Path

import numpy as np

IMAGES = np.random.default_rng(0).normal(size=(2, 96, 96, 3)).astype(np.float32)


def write(folder: Path, architecture: str) -> None:
    import timm
    import torch
    from safetensors.torch import save_file

    net, images = timm.create_model(architecture), torch.tensor(IMAGES).permute(0, 3, 1, 2)
    for layer in net.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):  # some start at zero, which would hide a block
            layer.weight.data.uniform_(0.5, 1)
            layer.momentum = 1
    folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        net.train()(torch.randn(8, 3, 96, 96))
        np.save(folder / "features.npy", net.eval().forward_features(images).mean((2, 3)).numpy())
    save_file(net.state_dict(), folder / "model.safetensors")
    config = {"architecture": architecture, "num_classes": 1000, "num_features": net.num_features}
    (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": net.pretrained_cfg}))


def check(folder: Path) -> str:
    from dml.system.backend import keras

    keras.Model  # noqa: B018  loads it with dml's settings
    import keras_hub

    wanted = np.load(folder / "features.npy")
    try:
        with contextlib.redirect_stdout(None):
            shape = IMAGES.shape[1:]
            backbone = keras_hub.models.Backbone.from_preset(str(folder), image_shape=shape)
        found = np.array(backbone(IMAGES)).mean(axis=(1, 2))
        return f"{np.abs(found - wanted).max() / wanted.std():.1e}"
    except Exception as error:
        return f"fails: {str(error)[:80]!r}"


action, root, *architectures = sys.argv[1:]
for name in architectures or sorted(path.name for path in Path(root).iterdir()):
    model = Path(root, name)
    print(name, write(model, name) if action == "write" else check(model), flush=True)
