"""The data sets that have a name: scikit-learn's digits, and those that are downloaded once."""

import hashlib
import http.client
import logging
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dml.data.cache.folder import atomic_write, cache_path
from dml.data.sources import archives
from dml.data.sources.layouts import cifar, folders, mnist
from dml.data.sources.readers import ArrayReader
from dml.data.subset import Subset, Subsets
from dml.data.versions.rules import Rules
from dml.errors import InputError
from dml.system import logs

logger = logging.getLogger(__name__)

_MNIST = "https://storage.googleapis.com/cvdf-datasets/mnist"
_FASHION = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
_CIFAR = "https://www.cs.toronto.edu/~kriz"
_FLOWERS = "https://storage.googleapis.com/download.tensorflow.org/example_images"
# The address of each file of a data set, with its published MD5 sum.
DOWNLOADS = {
    "mnist": {
        f"{_MNIST}/train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        f"{_MNIST}/train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
        f"{_MNIST}/t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
        f"{_MNIST}/t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
    },
    "fashion-mnist": {
        f"{_FASHION}/train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        f"{_FASHION}/train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
        f"{_FASHION}/t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
        f"{_FASHION}/t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
    },
    "cifar10": {f"{_CIFAR}/cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"},
    "cifar100": {f"{_CIFAR}/cifar-100-binary.tar.gz": "03b5dce01913d631647c71ecec9e9cb8"},
    "flowers": {f"{_FLOWERS}/flower_photos.tgz": "6f87fb78e9cc9ab41eff2015b380011d"},
}
FASHION_CLASSES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
DOWNLOAD_AGAIN = "Delete it to download it again."
CHUNK_BYTES = 2**20


def read_digits(name: str, rules: Rules) -> Subsets:
    """Returns all the digits as training images, with their values scaled from 0..16 to 0..255."""
    from sklearn.datasets import load_digits  # slow to import, and only needed here

    digits = load_digits()
    logger.info(
        f"Using scikit-learn's {len(digits.target):,} handwritten digits. --data chooses others."
    )
    pixels = np.rint(digits.images * (255 / 16)).astype(np.uint8)[..., None]
    return {"train": Subset.whole(ArrayReader(name, pixels), digits.target.astype(str))}


def read_mnist(name: str, rules: Rules) -> Subsets:
    """Reads MNIST or Fashion-MNIST, and first downloads it if the cache lacks it."""
    files = [fetch(url, md5, name) for url, md5 in DOWNLOADS[name].items()]
    classes = np.array(list("0123456789") if name == "mnist" else FASHION_CLASSES.split(","))
    return {
        "train": mnist.read_split("train", files[0], files[1], classes, DOWNLOAD_AGAIN),
        "test": mnist.read_split("test", files[2], files[3], classes, DOWNLOAD_AGAIN),
    }


def read_cifar(name: str, rules: Rules) -> Subsets:
    """Reads CIFAR-10 or CIFAR-100, and first downloads it if the cache lacks it."""
    [(url, md5)] = DOWNLOADS[name].items()
    return cifar.read(str(fetch(url, md5, name)), rules, DOWNLOAD_AGAIN)


def read_flowers(name: str, rules: Rules) -> Subsets:
    """Reads TensorFlow's 3,670 flower photos (CC BY 2.0), which it first downloads if need be."""
    [(url, md5)] = DOWNLOADS[name].items()
    return folders.read(
        str(archives.unpacked(fetch(url, md5, name), rules) / "flower_photos"), rules
    )


def fetch(url: str, md5: str, name: str) -> Path:
    """Returns the cache's copy of a file of the data set `name`, and downloads it if there is none.

    A file that is already there is not compared with `md5`, so that one can be put there by hand.
    """
    path = cache_path("downloads", name, url.rpartition("/")[2])
    if not path.exists():
        logger.log(logs.PROGRESS, f"Downloading {url} to {path.parent}.")
        with atomic_write(path) as file:
            file.writelines(_download_chunks(url, md5, path))
    return path


def _download_chunks(url: str, md5: str, path: Path) -> Iterator[bytes]:
    """Yields the content of `url`, and raises after the last chunk if its checksum is wrong."""
    digest = hashlib.md5(usedforsecurity=False)
    cure = f"Fetch it by hand and save it as {path}."
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            received, total = 0, getattr(response, "length", None)  # a server need not say
            while chunk := response.read(CHUNK_BYTES):
                digest.update(chunk)
                received += len(chunk)
                if total:
                    logs.count_megabytes(logger, f"Downloading {path.name}", received, total)
                yield chunk
    except (OSError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", error)
        raise InputError(f"Cannot download {url}: {reason}. {cure}") from error
    if digest.hexdigest() != md5:
        raise InputError(f"The download of {url} has the wrong checksum. {cure}")
