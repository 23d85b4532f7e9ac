"""Memory-map one array of a .npz, which NumPy itself only does for a .npy."""

import hashlib
import logging
import os
import shutil
import struct
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from dml import logs
from dml.data.cache import cache_path, writing
from dml.errors import InputError

logger = logging.getLogger(__name__)


def map_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """Map `member` where it lies, or if it is compressed, from a copy unpacked into the cache."""
    path = Path(str(archive.filename))
    copy = _copy(archive, member)
    if member.compress_type != zipfile.ZIP_STORED:
        if not copy.exists():
            logger.log(logs.PROGRESS, f"Unpacking {member.filename} of {path} to {copy}, once.")
            with archive.open(member) as packed, writing(copy) as file:
                shutil.copyfileobj(packed, file)
        return _map(copy, 0)

    if not (checked := copy.with_suffix(".checked")).exists():
        with archive.open(member) as packed:
            while packed.read(2**22):  # reading to the end verifies the checksum
                pass
        with suppress(InputError), writing(checked):
            pass
    with path.open("rb") as file:
        # A zip member's header is 30 bytes, ending in the lengths of the two fields that follow.
        file.seek(member.header_offset + 26)
        lengths = struct.unpack("<HH", file.read(4))
    return _map(path, member.header_offset + 30 + sum(lengths))


def map_converted(
    archive: zipfile.ZipFile,
    member: zipfile.ZipInfo,
    chunks: Iterable[np.ndarray],
    shape: tuple[int, ...],
) -> np.ndarray:
    """Map `member` as uint8 `shape`, from a copy in the cache that `chunks` fill once."""
    if not (copy := _copy(archive, member).with_suffix(".uint8")).exists():
        logger.log(
            logs.PROGRESS, f"Converting {member.filename} of {archive.filename} to {copy}, once."
        )
        with writing(copy) as file:
            file.writelines(chunk.tobytes() for chunk in chunks)
    return np.memmap(copy, np.uint8, "r", 0, shape)


def _copy(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Path:
    path = Path(str(archive.filename))
    stamp = f"{path}\0{path.stat().st_mtime_ns}\0{member.filename}\0{member.CRC}"
    return cache_path("unpacked", hashlib.sha256(os.fsencode(stamp)).hexdigest()[:32] + ".npy")


def _map(path: Path, offset: int) -> np.ndarray:
    npy = np.lib.format
    with path.open("rb") as file:
        file.seek(offset)
        old = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        shape, fortran, dtype = header(file)
        if dtype.hasobject:
            raise ValueError("Object arrays would need unpickling")
        return np.memmap(path, dtype, "r", file.tell(), shape, "F" if fortran else "C")
