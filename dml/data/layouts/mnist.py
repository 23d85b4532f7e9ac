"""MNIST and Fashion-MNIST, downloaded, and any folder of idx files like theirs."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np

from dml.data.download import fetch
from dml.data.files import entries
from dml.data.images import with_channels
from dml.data.readers import ArrayReader
from dml.data.subset import SPLIT_NAMES, Subset, Subsets
from dml.errors import InputError

ADDRESSES = {
    "mnist": "https://storage.googleapis.com/cvdf-datasets/mnist",
    "fashion-mnist": "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
}
FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
MD5 = {
    "mnist": (
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
    "fashion-mnist": (
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ),
}
CLASSES = {
    "mnist": "0,1,2,3,4,5,6,7,8,9",
    "fashion-mnist": "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot",
}
NAME = re.compile(r"(train|t10k|test)[-_](images|labels)[-.]idx[13][-.]ubyte(\.gz)?$", re.I)
MAX_BYTES = 2**31  # the files are loaded whole


def recognises(path: Path) -> bool:
    return path.is_dir() and any(NAME.search(entry.name) for entry in entries(path))


def download(source: str) -> Subsets:
    paths = [
        fetch(f"{ADDRESSES[source]}/{file}", md5, source)
        for file, md5 in zip(FILES, MD5[source], strict=True)
    ]
    classes, cure = np.array(CLASSES[source].split(",")), "Delete it to download it again."
    pairs = {"train": paths[:2], "test": paths[2:]}
    return {split: _part(split, x, y, classes, cure) for split, (x, y) in pairs.items()}


def read(source: str) -> Subsets:
    found: dict[str, dict[str, Path]] = {}
    for entry in entries(Path(source)):
        if (match := NAME.search(entry.name)) and entry.is_file():
            files = found.setdefault(SPLIT_NAMES.get(match[1].lower(), "test"), {})
            first = files.setdefault(match[2].lower(), Path(entry))
            if entry.name not in (first.name, f"{first.name}.gz"):  # torchvision keeps both
                raise InputError(f"{source} has both {first.name} and {entry.name}. Keep one set.")
    if not found or any(len(files) < 2 for files in found.values()):
        raise InputError(f"{source} lacks an idx file. Each split needs its images and its labels.")
    classes, cure = np.arange(256).astype(str), "Copy it again."
    return {s: _part(s, f["images"], f["labels"], classes, cure) for s, f in found.items()}


def _part(split: str, x: Path, y: Path, classes: np.ndarray, cure: str) -> Subset:
    images, labels = _idx(x, 3, cure), _idx(y, 1, cure)
    if len(images) != len(labels) or labels.max() >= len(classes):
        raise InputError(f"{y} does not match {x.name}. {cure}")
    return Subset.whole(ArrayReader(split, with_channels(images, str(x))), classes[labels])


def _idx(path: Path, rank: int, cure: str) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            magic, *shape = np.frombuffer(file.read(4 * (1 + rank)), ">u4", 1 + rank).tolist()
            if magic != 0x800 + rank or not 0 < math.prod(shape) <= MAX_BYTES:
                raise ValueError("not an idx file of bytes, or over 2 GiB")
            # Asking for a byte too many finds the end, where gzip verifies its checksum.
            return np.frombuffer(file.read(math.prod(shape) + 1), np.uint8).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path} is damaged ({error}). {cure}") from error
