"""The interface of a kind of storage: the few file operations that a run folder needs."""

import contextlib
from pathlib import Path
from typing import Protocol

from dml.errors import InputError


class StoragePath(Protocol):
    """The path of a file or a folder, which need not exist, on a disk or in a bucket.

    `str()` gives its address, and `/` a path below it. Operations that fail raise `OSError`.
    """

    @property
    def name(self) -> str:
        """The last part of the path."""

    def __truediv__(self, name: str) -> "StoragePath": ...

    def exists(self) -> bool:
        """Returns whether there is a file or a folder at this path."""

    def children(self) -> list[str]:
        """Returns the sorted names in this folder but hidden ones, or none if it is missing."""

    def size(self) -> int | None:
        """Returns the file's length in bytes, or None if there is no file."""

    def read(self, start: int = 0) -> bytes:
        """Returns the file's content from a byte on, or raises `FileNotFoundError`."""

    def write(self, content: bytes | Path) -> None:
        """Replaces the file atomically with bytes or a local file, and makes its folders."""

    def write_after(self, offset: int, content: bytes) -> None:
        """Keeps the file's first `offset` bytes, and replaces the rest with `content`."""

    def remove(self) -> None:
        """Deletes this file, or this folder and all in it, if it is there."""

    def local(self) -> contextlib.AbstractContextManager[Path]:
        """Gives a local path to read this file or folder from, which is valid inside the block."""

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Claims this folder for one process, until the block ends or the process dies.

        Raises:
            InputError: Another process has claimed the folder, or it cannot be written to.
        """


class InUse(InputError):
    """Another process holds the lock on a folder."""

    def __init__(self, folder: object) -> None:
        super().__init__(
            f"Another process is using {folder}. Wait for it, or choose another --out."
        )
