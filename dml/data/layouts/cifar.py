"""CIFAR-10 and CIFAR-100, from their binary archives: the Python ones would need unpickling."""

import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from dml.data.download import fetch
from dml.data.stores import Arrays, Part, Parts, Say
from dml.errors import InputError

PIXELS = 3 * 32 * 32


@dataclass(frozen=True)
class Release:
    url: str
    md5: str
    class_file: str
    splits: dict[str, list[str]]
    label_bytes: int  # the last is the fine label


RELEASES = {
    "cifar10": Release(
        "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        "c32a1d4ab5d03f1284b67883e8d87530",
        "batches.meta.txt",
        {"train": [f"data_batch_{n}.bin" for n in range(1, 6)], "test": ["test_batch.bin"]},
        label_bytes=1,
    ),
    "cifar100": Release(
        "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
        "03b5dce01913d631647c71ecec9e9cb8",
        "fine_label_names.txt",
        {"train": ["train.bin"], "test": ["test.bin"]},
        label_bytes=2,
    ),
}


def read(source: str, say: Say) -> Parts:
    release = RELEASES[source]
    path = fetch(release.url, release.md5, source, say)
    try:
        return _parts(_members(path), release)
    except (OSError, EOFError, ValueError, LookupError, tarfile.TarError, zlib.error) as error:
        raise InputError(
            f"{path} is damaged, or not the binary version. Delete it to download it again."
        ) from error


def _members(path: Path) -> dict[str, bytes]:
    with tarfile.open(path) as archive:
        return {
            PurePosixPath(member.name).name: file.read()
            for member in archive
            if (file := archive.extractfile(member))
        }


def _parts(members: dict[str, bytes], release: Release) -> Parts:
    classes = np.array(members[release.class_file].decode().split())
    parts = {}
    for split, files in release.splits.items():
        content = b"".join(members.pop(file) for file in files)
        records = np.frombuffer(content, np.uint8).reshape(-1, release.label_bytes + PIXELS)
        pixels = records[:, -PIXELS:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy()
        parts[split] = Part.whole(Arrays(split, pixels), classes[records[:, -PIXELS - 1]])
    return parts
