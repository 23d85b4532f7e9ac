"""The `.npz` file that `dml embed` writes, with the arrays `paths` and `embeddings`."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from dml.data.images.decoding import decode_strictly
from dml.data.sources.listing import opened
from dml.errors import InputError

MARK = b"Written by dml embed."  # the archive's comment, which NumPy ignores


def write(file: Path, paths: list[str], parts: Iterable[np.ndarray]) -> None:
    """Writes the file for n images, from their embeddings in parts [b, d], one part at a time."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = MARK
        with archive.open("paths.npy", "w", force_zip64=True) as member:
            np.save(member, paths)
        with archive.open("embeddings.npy", "w", force_zip64=True) as member:
            for index, part in enumerate(filter(len, parts)):
                if not index:
                    header = np.lib.format.header_data_from_array_1_0(part)
                    shape = {"shape": (len(paths), part.shape[1])}
                    np.lib.format.write_array_header_1_0(member, header | shape)
                member.write(part.tobytes())


def is_earlier(file: Path, paths: list[str], width: int) -> bool:
    """Returns whether `dml embed` wrote a file.

    Earlier releases left no mark, and a user's own table for a teacher has the same two arrays. So
    an unmarked file counts only if it has embeddings of unit length and of the model's `width`,
    for these very `paths`, less any that could not be read.
    """
    with zipfile.ZipFile(file) as archive:
        if archive.namelist() != ["paths.npy", "embeddings.npy"]:
            return False
        if archive.comment == MARK:
            return True
    with np.load(file, allow_pickle=False) as arrays:
        embeddings, stored = arrays["embeddings"], arrays["paths"].tolist()
        kept = set(stored)
        return (
            stored == [path for path in paths if path in kept]
            and all(_is_unreadable(path) for path in paths if path not in kept)
            and embeddings.dtype == np.float32
            and np.allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-4)
            and embeddings.shape[1] == width
        )


def _is_unreadable(path: str) -> bool:
    try:
        decode_strictly(opened(path), at_least=1)
    except InputError:
        return True
    return False
