"""CIFAR-10 and CIFAR-100 in their binary version: the Python one would need unpickling."""

import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from dml.data.download import fetch
from dml.data.files import entries
from dml.data.readers import ArrayReader
from dml.data.subset import Subset, Subsets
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
PICKLED = {"batches.meta", "data_batch_1"}
DAMAGE = (OSError, EOFError, ValueError, LookupError, tarfile.TarError, zlib.error)


def recognises(path: Path) -> bool:
    if not path.is_dir():
        return path.name.lower().startswith("cifar") and path.name.endswith((".tar.gz", ".tgz"))
    names = {entry.name for entry in entries(path) if entry.is_file()}
    return bool(names & {"data_batch_1.bin", "train.bin", *PICKLED}) or {"meta", "train"} <= names


def download(source: str) -> Subsets:
    release = RELEASES[source]
    return _read(fetch(release.url, release.md5, source), "Delete it to download it again.")


def read(source: str) -> Subsets:
    return _read(Path(source), "Download the binary version, or use --data cifar10 or cifar100.")


def _read(path: Path, cure: str) -> Subsets:
    try:
        members = _members(path)
        for release in RELEASES.values():
            if release.splits["train"][0] in members:
                return _parts(members, release)
    except KeyError as error:
        raise InputError(f"{path} lacks {error}. {cure}") from error
    except DAMAGE as error:
        raise InputError(f"{path} is damaged, or not CIFAR. {cure}") from error
    raise InputError(f"{path} is not CIFAR's binary version, and nothing is unpickled. {cure}")


def _members(path: Path) -> dict[str, bytes]:
    wanted = {r.class_file for r in RELEASES.values()}
    wanted |= {file for r in RELEASES.values() for files in r.splits.values() for file in files}
    if path.is_dir():
        return {name: (path / name).read_bytes() for name in wanted if (path / name).exists()}
    with tarfile.open(path) as archive:
        return {
            name: file.read()
            for member in archive
            if (name := PurePosixPath(member.name).name) in wanted
            and member.size < 2**30
            and (file := archive.extractfile(member))
        }


def _parts(members: dict[str, bytes], release: Release) -> Subsets:
    listed = members.get(release.class_file, b"").decode("utf-8-sig").split()
    classes = np.array(listed) if listed else np.arange(256).astype(str)
    parts = {}
    for split, files in release.splits.items():
        content = b"".join(members.pop(file) for file in files)
        if not content:
            raise ValueError("no images")
        records = np.frombuffer(content, np.uint8).reshape(-1, release.label_bytes + PIXELS)
        pixels = records[:, -PIXELS:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy()
        parts[split] = Subset.whole(ArrayReader(split, pixels), classes[records[:, -PIXELS - 1]])
    return parts
