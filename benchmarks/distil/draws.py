"""Draws a few labels from a labelled pool, and leaves other images of it without theirs."""

import argparse
from pathlib import Path

import numpy as np


def parser(description: str | None) -> argparse.ArgumentParser:
    """Returns a parser with the arguments that describe the draws."""
    made = argparse.ArgumentParser(description=description)
    made.add_argument("pool", type=Path, help="class folders, or an .npz with x_train and y_train")
    made.add_argument("test", type=Path, help="class folders, or an .npz with x_test and y_test")
    made.add_argument("--labels", type=int, required=True, help="for each class")
    made.add_argument("--unlabelled", type=int, help="how many of the others, if not all")
    made.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    return made


def rows(labels: np.ndarray, arguments: argparse.Namespace, seed: int) -> list[np.ndarray]:
    """Returns the rows of the pool that keep their labels, and those that lose them."""
    order = np.random.default_rng(seed).permutation(len(labels))
    by_class = (order[labels[order] == label] for label in np.unique(labels))
    drawn = np.concatenate([own[: arguments.labels] for own in by_class])
    return [drawn, order[~np.isin(order, drawn)][: arguments.unlabelled]]


def write(arguments: argparse.Namespace, seed: int, folder: Path) -> tuple[Path, Path]:
    """Writes one draw into a folder, and returns its labelled and its unlabelled source."""
    is_arrays = arguments.pool.is_file()
    if is_arrays:
        images, labels = (np.load(arguments.pool)[key] for key in ("x_train", "y_train"))
    else:
        images = np.array(sorted(arguments.pool.absolute().glob("*/*")))
        labels = np.array([file.parent.name for file in images])
    drawn, others = rows(labels.ravel(), arguments, seed)
    if is_arrays:
        np.savez(folder / "labelled.npz", x_train=images[drawn], y_train=labels[drawn])
        np.savez(folder / "unlabelled.npz", x_train=images[others])
        return folder / "labelled.npz", folder / "unlabelled.npz"
    places = {f"labelled/{labels[row]}/{images[row].name}": images[row] for row in drawn}
    places |= {f"unlabelled/{n}{images[row].suffix}": images[row] for n, row in enumerate(others)}
    for place, file in places.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        (folder / place).write_bytes(file.read_bytes())
    return folder / "labelled", folder / "unlabelled"
