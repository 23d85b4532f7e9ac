"""Writes the small data sets on which mutual learning is tuned and measured.

    python -m benchmarks.gain.datasets DOWNLOADS OUT

DOWNLOADS has `cifar10/full.npz`, `cifar100/10k.npz`, `fashion-mnist/full.npz` and `omniglot/`,
with their `train` and `test` images. `OUT/final` gets each with its real test images. `OUT/tuning`
gets each with other training images in their place, so that a trial never sees a test image.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

Arrays = dict[str, np.ndarray]

LABELLED = 4000
HELD_OUT = 4000
OMNIGLOT_SIDE = 28


def subset(arrays: Arrays, train: np.ndarray | slice, test: np.ndarray | slice | None) -> Arrays:
    """Returns some training images, and either other training images or the real ones as test."""
    images, labels = arrays["x_train"], arrays["y_train"]
    chosen = arrays | {"x_train": images[train], "y_train": labels[train]}
    return chosen if test is None else chosen | {"x_test": images[test], "y_test": labels[test]}


def last_of_each_class(labels: np.ndarray, count: int) -> np.ndarray:
    """Returns a mask of the last `count` images of each class."""
    mask = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        mask[np.flatnonzero(labels == label)[-count:]] = True
    return mask


def read_omniglot(folder: Path) -> Arrays:
    """Returns the class folders in `train/` and `test/` as arrays of 28x28 images."""
    arrays = {}
    for split in ("train", "test"):
        files = sorted((folder / split).glob("*/*.png"))
        size = OMNIGLOT_SIDE, OMNIGLOT_SIDE
        images = [Image.open(f).convert("L").resize(size, Image.Resampling.BILINEAR) for f in files]
        arrays[f"x_{split}"] = np.stack(images)
        arrays[f"y_{split}"] = np.array([file.parent.name for file in files])
    return arrays


def main(downloads: Path, out: Path) -> None:
    final: dict[str, Arrays] = {}
    tuning: dict[str, Arrays] = {}
    for name in ("cifar10", "fashion-mnist"):
        arrays = dict(np.load(downloads / name / "full.npz"))
        final[name] = subset(arrays, slice(LABELLED), None)
        tuning[name] = subset(arrays, slice(LABELLED), slice(-HELD_OUT, None))
        if name == "cifar10":
            final["unlabelled"] = {"x": arrays["x_train"][LABELLED:]}
            tuning["unlabelled"] = {"x": arrays["x_train"][LABELLED:-HELD_OUT]}
    final["cifar100"] = dict(np.load(downloads / "cifar100" / "10k.npz"))
    final["omniglot"] = read_omniglot(downloads / "omniglot")
    for name, count in (("cifar100", 20), ("omniglot", 3)):
        held_out = last_of_each_class(final[name]["y_train"], count)
        tuning[name] = subset(final[name], ~held_out, held_out)

    for folder, sets in (("final", final), ("tuning", tuning)):
        (out / folder).mkdir(parents=True, exist_ok=True)
        for name, arrays in sets.items():
            np.savez(out / folder / f"{name}.npz", **arrays)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
