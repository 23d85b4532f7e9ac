"""Labels, however they are stored, as class names."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from dml.errors import InputError

MAX_CLASSES = 1_000_000
MAX_NAME = 255  # characters; an array of names is as wide as its longest


def class_names(labels: Sequence[str] | np.ndarray, where: object) -> np.ndarray:
    """Strings [n], spelled alike whichever layout they came from."""
    distinct: set[str] = set()
    for label in labels:
        distinct.add(label)
        if len(distinct) > MAX_CLASSES or len(label) > MAX_NAME:
            raise InputError(
                f"{where} is over the limit of {MAX_CLASSES:,} classes, with names of up to "
                f"{MAX_NAME} characters. Check that its labels are classes, not ids or captions."
            )
    # macOS and Linux spell accents differently.
    spelled = {label: unicodedata.normalize("NFC", label) for label in distinct}
    return np.array([spelled[label] for label in labels], str)


def typed(label: str) -> str:
    """A cell's label, without the spaces and the ".0" that spreadsheets and pandas add."""
    # Three zeros may be a thousand.
    return re.sub(r"^(-?\d+)[.,](?!000$)0+$", r"\1", label.replace("\xa0", " ").strip())


def from_array(labels: np.ndarray, where: str) -> np.ndarray:
    """Class names [n] for whole numbers or strings [n] or [n,1], or one-hot rows [n,k]."""
    if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "iubf":
        labels = np.array([_hot(row, where) for row in labels])
    if labels.shape[1:] not in ((), (1,)):
        raise InputError(f"{where} has shape {labels.shape}. Give one label per image.")
    labels = labels.ravel()
    if labels.dtype.kind == "f" and np.isfinite(labels).all() and not (labels % 1).any():
        labels = labels.astype(np.int64)
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8")
    if labels.dtype.kind not in "iubU":
        raise InputError(f"{where} holds {labels.dtype} values. Give whole numbers or strings.")
    values, rows = np.unique(labels, return_inverse=True)
    return class_names(values.astype(str), where)[rows]


def _hot(row: np.ndarray, where: str) -> int:
    [hot] = row.nonzero()
    if len(hot) != 1 or row[hot[0]] != 1:
        raise InputError(
            f"{where} has rows that are not one-hot, and an image has exactly one class. "
            "For soft labels, take argmax(axis=1)."
        )
    return hot[0]
