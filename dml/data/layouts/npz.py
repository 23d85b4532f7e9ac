"""NumPy archives of images and labels. Nothing is ever unpickled."""

import contextlib
import hashlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from dml.data.cache import cache_path, writing
from dml.data.images import as_pixels
from dml.data.mapped import map_member
from dml.data.stores import SPLIT_NAMES, Arrays, Part, Parts, Say
from dml.errors import InputError, some

LOADED_WHOLE = 256 * 2**20  # bytes; a larger array is memory-mapped
PAIRS = [("train", "x", "y"), ("train", "images", "labels")]
PAIRS += [(split, f"x_{word}", f"y_{word}") for word, split in SPLIT_NAMES.items()]


def recognises(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def read(source: str, say: Say, loaded_whole: int = LOADED_WHOLE) -> Parts:
    with _opened(source) as (archive, keys):
        pairs = _pairs(keys, source)
        if unused := [key for key in keys if not any(key in pair for pair in pairs.values())]:
            say(f"Ignoring the arrays {some(unused)} in {source}.")
        return {split: _part(archive, x, y, loaded_whole, say) for split, (x, y) in pairs.items()}


def unlabelled(source: str, say: Say) -> Part:
    """The training images, or the only array."""
    with _opened(source) as (archive, keys):
        names = [x for split, x, _ in PAIRS if split == "train"]
        found = [key for key in keys if key.lower() in names or len(keys) == 1]
        if not found:
            raise InputError(f"{source} has the arrays [{some(keys, 6)}]. Name its images x.")
        images = _images(archive, found[0], LOADED_WHOLE, say)
        if not len(images):
            raise InputError(f"There are no unlabelled images in {source}.")
        return Part.whole(images, np.full(len(images), ""))


@contextlib.contextmanager
def _opened(source: str) -> Iterator[tuple[zipfile.ZipFile, list[str]]]:
    try:
        with zipfile.ZipFile(source) as archive:
            yield archive, [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
    except InputError:
        raise
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read {source}: {str(error).rstrip('.')}. "
            "Save it again with numpy.savez, as arrays of numbers or strings."
        ) from error


def store_arrays(arrays: Mapping[str, np.ndarray]) -> str:
    """Write `arrays` to a .npz in the cache that is named by its content, and return the path."""
    plain = {key: np.asarray(arrays[key]) for key in sorted(arrays)}
    _pairs(list(plain), "The data")
    digest = hashlib.sha256()
    for key, array in plain.items():
        if array.dtype == object:  # as pandas holds strings
            if not all(isinstance(item, str) for item in array.flat):
                raise InputError(f"{key} holds Python objects. Give numbers or strings.")
            array = plain[key] = array.astype(str)
        digest.update(repr((key, array.dtype.str, array.shape)).encode())
        digest.update(array.ravel().view(np.uint8).data)
    path = cache_path("arrays", f"{digest.hexdigest()[:32]}.npz")
    if not path.exists():
        with writing(path) as file:
            np.savez(file, allow_pickle=False, **plain)
    return str(path)


def _pairs(keys: list[str], source: str) -> dict[str, tuple[str, str]]:
    """The keys of the images and the labels, by split."""
    spelled = {key.lower(): key for key in keys}
    pairs: dict[str, tuple[str, str]] = {}
    for split, x, y in PAIRS:
        if x in spelled and y in spelled:
            if split in pairs:
                raise InputError(f"{source} has both {pairs[split][0]} and {x}. Keep only one.")
            pairs[split] = spelled[x], spelled[y]
        elif "_" in x and (x in spelled or y in spelled):
            raise InputError(f"{source} has only one of {x} and {y}. Give both or neither.")
    if not pairs:
        raise InputError(
            f"{source} has the arrays [{some(keys, 6)}]. Name them x_train and y_train "
            "(with x_val, y_val, x_test and y_test if you have them), or x and y."
        )
    return pairs


def _images(archive: zipfile.ZipFile, x: str, loaded_whole: int, say: Say) -> Arrays:
    member = archive.getinfo(f"{x}.npy")
    if member.file_size <= loaded_whole:
        images, digest = _load(archive, x), None
    else:  # the archive's own checksum saves a pass over a huge file at every start
        images = map_member(archive, member, say)
        digest = f"{member.CRC} {member.file_size}".encode()
    return Arrays(x, as_pixels(images, f"{x} in {archive.filename}"), digest)


def _part(archive: zipfile.ZipFile, x: str, y: str, loaded_whole: int, say: Say) -> Part:
    pixels = _images(archive, x, loaded_whole, say)
    names = _names(_load(archive, y), f"{y} in {archive.filename}")
    if len(pixels) != len(names) or not len(names):
        raise InputError(
            f"{archive.filename} has {len(pixels)} images in {x} and {len(names)} labels in {y}. "
            "Give at least one image, and one label for each."
        )
    return Part.whole(pixels, names)


def _load(archive: zipfile.ZipFile, key: str) -> np.ndarray:
    with archive.open(f"{key}.npy") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _names(labels: np.ndarray, name: str) -> np.ndarray:
    if labels.ndim == 0 or labels.shape[1:] not in ((), (1,)):
        raise InputError(
            f"{name} has shape {labels.shape}. Give one label per image: "
            "for one-hot labels, that is argmax(axis=1)."
        )
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8")
    if labels.dtype.kind not in "iubU":
        raise InputError(f"{name} holds {labels.dtype} values. Give integers or strings.")
    return labels.ravel().astype(str)
