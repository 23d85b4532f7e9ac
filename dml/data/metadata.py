"""What decoding an image once tells about it, in the form in which the cache keeps that."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from dml.data.images import decode, is_grey

HASH_BYTES = 16
MIN_DECODED_SIDE = 64  # pixels; a JPEG is checked at a fraction of its size, down to this


class ImageMetadata(NamedTuple):
    """One row of a metadata array.

    Attributes:
        stamp: The `file_stamp` of the image's file. It is empty for an image in a TFRecord.
        digest: A hash of the encoded image.
        size: The height and width, after EXIF rotation. They are 0 for an unreadable image.
        grey: Whether the image has no colour.
    """

    stamp: bytes
    digest: bytes
    size: tuple[int, int]
    grey: bool


METADATA_DTYPE = np.dtype([("stamp", "V16"), ("digest", "V16"), ("size", "<i4", 2), ("grey", "?")])
UNREADABLE = ImageMetadata(stamp=b"", digest=b"", size=(0, 0), grey=False)


@dataclass(frozen=True)
class ScannedImages:
    """The base of the readers of encoded images, which answers all that needs no pixels.

    Attributes:
        metadata: A row of `METADATA_DTYPE` for each image, [n].
    """

    metadata: np.ndarray

    def __len__(self) -> int:
        return len(self.metadata)

    def sizes(self) -> np.ndarray:
        return self.metadata["size"]

    def grey(self) -> bool:
        return bool(self.metadata["grey"].all())

    def digest(self) -> bytes:
        return hashlib.sha256(self.metadata["digest"].tobytes()).digest()


def inspect_image(source: Path | bytes, stamp: bytes = b"") -> ImageMetadata:
    """Decodes an image to the end, and returns its metadata.

    Args:
        source: An image file, or its bytes.
        stamp: The file's stamp. Take it first, so that a file written meanwhile is checked again.

    Raises:
        InputError: The image cannot be decoded.
    """
    image, size = decode(source, at_least=MIN_DECODED_SIDE)
    grey = _is_grey_image(image)
    if isinstance(source, bytes):
        return ImageMetadata(stamp, short_hash(source), size, grey)
    with source.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()[:HASH_BYTES]
    return ImageMetadata(stamp, digest, size, grey)


def is_readable(metadata: np.ndarray) -> np.ndarray:
    """Returns a mask [n] of the rows of `metadata` [n] whose image could be decoded."""
    return metadata["size"][:, 0] > 0


def file_stamp(path: str | Path) -> bytes:
    """Returns a hash of a file's path, size and modification time, or b"" if it has none."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return b""
    return short_hash(os.fsencode(f"{path}\0{status.st_size}\0{status.st_mtime_ns}"))


def short_hash(content: bytes) -> bytes:
    """Returns the first `HASH_BYTES` of the SHA-256 hash of `content`."""
    return hashlib.sha256(content).digest()[:HASH_BYTES]


def _is_grey_image(image: Image.Image) -> bool:
    """Returns whether an image of mode L or RGB has no colour. One pixel settles most photos."""
    if image.mode == "L":
        return True
    centre_pixel = np.array(image.getpixel((image.width // 2, image.height // 2)))
    return is_grey(centre_pixel) and is_grey(np.asarray(image))
