"""MNIST and Fashion-MNIST, from their gzipped idx files."""

import gzip
import zlib
from pathlib import Path

import numpy as np

from dml.data.download import fetch
from dml.data.stores import Arrays, Part, Parts, Say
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


def read(source: str, say: Say) -> Parts:
    paths = [
        fetch(f"{ADDRESSES[source]}/{file}", md5, source, say)
        for file, md5 in zip(FILES, MD5[source], strict=True)
    ]
    classes = np.array(CLASSES[source].split(","))
    parts = {}
    for split, (x, y) in {"train": paths[:2], "test": paths[2:]}.items():
        images, labels = _idx(x, 3), _idx(y, 1)
        if len(images) != len(labels) or labels.max() >= len(classes):
            raise InputError(f"{y} does not match {x.name}. Delete both to download them again.")
        parts[split] = Part.whole(Arrays(split, images[..., None]), classes[labels])
    return parts


def _idx(path: Path, rank: int) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes())
        magic, *shape = np.frombuffer(content, ">u4", 1 + rank).tolist()
        if magic != 0x800 + rank or 0 in shape:
            raise ValueError("not an idx file of bytes")
        return np.frombuffer(content, np.uint8, offset=4 * (1 + rank)).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path} is damaged ({error}). Delete it to download it again.") from error
