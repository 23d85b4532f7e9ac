"""What a layout finds: images by position, as they are stored, and a class name for each."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from dml.data.images import is_grey

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Store(Protocol):
    """Images of any size and mode."""

    def __len__(self) -> int: ...

    def name(self, index: int) -> str: ...

    def raw(self, index: int) -> Path | bytes | np.ndarray:
        """One image, as `load_image` takes it."""

    def sizes(self) -> np.ndarray:
        """[n,2] heights and widths."""

    def grey(self) -> bool:
        """Whether no image has colour."""

    def digest(self) -> bytes:
        """A hash of the content, and not of where it lies."""


@dataclass(frozen=True)
class Part:
    """One split of a source, or some of it: `rows` [n] of `store`, and their class names [n]."""

    store: Store
    names: np.ndarray
    rows: np.ndarray
    skipped: Mapping[str, str] = field(default_factory=dict)  # unreadable images, and why

    @classmethod
    def whole(cls, store: Store, names: np.ndarray) -> "Part":
        return cls(store, names, np.arange(len(store)))

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, mask: np.ndarray) -> "Part":
        return Part(self.store, self.names[mask], self.rows[mask])


Parts = dict[str, Part]  # by "train", "validation" and "test"


@dataclass(frozen=True)
class Arrays:
    """uint8 [n,H,W,C], in memory or mapped from a file."""

    key: str
    pixels: np.ndarray
    known_digest: bytes | None = None

    def __len__(self) -> int:
        return len(self.pixels)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker maps a large array for itself."""
        pixels = self.pixels
        if not isinstance(pixels, np.memmap):
            return Arrays, (self.key, pixels, self.known_digest)
        order = "C" if pixels.flags.c_contiguous else "F"
        where = (pixels.filename, pixels.dtype, "r", pixels.offset, pixels.shape, order)
        return _mapped, (self.key, where, self.known_digest)

    def name(self, index: int) -> str:
        return f"{self.key}[{index}]"

    def raw(self, index: int) -> np.ndarray:
        return self.pixels[index]

    def sizes(self) -> np.ndarray:
        return np.broadcast_to(self.pixels.shape[1:3], (len(self), 2))

    def grey(self) -> bool:
        return all(map(is_grey, self._chunks()))

    def digest(self) -> bytes:
        if self.known_digest:
            return self.known_digest
        digest = hashlib.sha256(repr(self.pixels.shape).encode())
        for chunk in self._chunks():
            digest.update(chunk.tobytes())
        return digest.digest()

    def _chunks(self) -> Iterator[np.ndarray]:
        rows = max(1, 2**22 // self.pixels[0].size)
        return (self.pixels[start : start + rows] for start in range(0, len(self), rows))


def _mapped(key: str, where: tuple[Any, ...], digest: bytes | None) -> Arrays:
    return Arrays(key, np.memmap(*where), digest)


class Joined:
    """The images of several parts, one after the other."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        self._owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        self._rows = np.concatenate([part.rows for part in parts])

    def __len__(self) -> int:
        return len(self._rows)

    def name(self, index: int) -> str:
        return self._parts[self._owners[index]].store.name(self._rows[index])

    def raw(self, index: int) -> Path | bytes | np.ndarray:
        return self._parts[self._owners[index]].store.raw(self._rows[index])

    def sizes(self) -> np.ndarray:
        return np.concatenate([part.store.sizes()[part.rows] for part in self._parts])

    def grey(self) -> bool:
        return all(part.store.grey() for part in self._parts)

    def digest(self) -> bytes:
        return b"".join(part.store.digest() for part in self._parts)
