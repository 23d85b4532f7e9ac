"""NumPy archives of images and labels. Nothing is ever unpickled."""

import contextlib
import hashlib
import logging
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from dml.data.cache import cache_path, writing
from dml.data.images import with_channels
from dml.data.labels import from_array
from dml.data.mapped import map_converted, map_member
from dml.data.pixels import as_bytes, channels_last, value_range
from dml.data.readers import ArrayReader
from dml.data.subset import SPLIT_NAMES, Subset, Subsets
from dml.errors import InputError, format_list

logger = logging.getLogger(__name__)

LOADED_WHOLE = 256 * 2**20  # bytes; a larger array is memory-mapped
PAIRS = [("train", "x", "y"), ("train", "images", "labels")]
PAIRS += [(split, f"x_{word}", f"y_{word}") for word, split in SPLIT_NAMES.items()]
# A MemoryError comes of a header that claims more than the file holds.
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error)


def recognises(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and not path.is_dir()


def read(source: str, loaded_whole: int = LOADED_WHOLE) -> Subsets:
    with _opened(source) as (archive, keys):
        pairs = _pairs(keys, source)
        if unused := [key for key in keys if not any(key in pair for pair in pairs.values())]:
            logger.info(f"Ignoring the arrays {format_list(unused)} in {source}.")
        stores = _stores(archive, [x for x, _ in pairs.values()], loaded_whole)
        parts = {}
        for split, (x, y) in pairs.items():
            labels = np.atleast_1d(_load(archive, y, loaded_whole))
            if len(stores[x]) != len(labels):
                raise InputError(
                    f"{source} has {len(stores[x])} images in {x} and {len(labels)} labels in {y}. "
                    "Give one label for each image."
                )
            parts[split] = Subset.whole(stores[x], from_array(labels, f"{y} in {source}"))
        return parts


def unlabelled(source: str) -> Subset:
    """The training images, or the only array."""
    with _opened(source) as (archive, keys):
        names = [x for split, x, _ in PAIRS if split == "train"]
        found = [key for key in keys if key.lower() in names or len(keys) == 1]
        if not found:
            raise InputError(
                f"{source} has the arrays [{format_list(keys, 6)}]. Name its images x."
            )
        [images] = _stores(archive, found[:1], LOADED_WHOLE).values()
        return Subset.whole(images, np.full(len(images), ""))


@contextlib.contextmanager
def _opened(source: str) -> Iterator[tuple[zipfile.ZipFile, list[str]]]:
    try:
        with zipfile.ZipFile(source) as archive:
            yield archive, [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(
            f"Cannot read {source}: {str(error).rstrip('.')}. "
            "Save it again with numpy.savez, as arrays of numbers or strings."
        ) from error


def cache_arrays(arrays: Mapping[str, np.ndarray]) -> str:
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
            f"{source} has the arrays [{format_list(keys, 6)}]. Name them x_train and y_train "
            "(with x_val, y_val, x_test and y_test if you have them), or x and y."
        )
    return pairs


def _stores(archive: zipfile.ZipFile, keys: list[str], loaded_whole: int) -> dict[str, ArrayReader]:
    source = str(archive.filename)
    stored = {x: _load(archive, x, loaded_whole) for x in keys}
    arrays = {x: with_channels(channels_last(stored[x]), f"{x} in {source}") for x in keys}
    black, white = value_range(arrays, source)
    stores = {}
    for x, images in arrays.items():
        if not len(images):
            raise InputError(f"{x} in {source} is empty. Give at least one image.")
        member, digest = archive.getinfo(f"{x}.npy"), None
        if mapped := member.file_size > loaded_whole:
            # The archive's own checksum saves a pass over a huge file at every start.
            digest = f"{member.CRC} {member.file_size}".encode()
        if images.dtype != np.uint8 or images.shape[1:3] != stored[x].shape[1:3]:
            chunks = as_bytes(images, black, white)
            if mapped:
                images = map_converted(archive, member, chunks, images.shape)
            else:
                images = np.concatenate(list(chunks))
        stores[x] = ArrayReader(x, images, digest)
    return stores


def _load(archive: zipfile.ZipFile, key: str, loaded_whole: int) -> np.ndarray:
    member = archive.getinfo(f"{key}.npy")
    if member.file_size > loaded_whole:
        return map_member(archive, member)
    with archive.open(member) as file:
        return np.lib.format.read_array(file, allow_pickle=False)
