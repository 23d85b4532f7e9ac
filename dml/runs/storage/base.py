"""The few file operations that a run folder needs."""

import contextlib
from pathlib import Path
from typing import Protocol

from dml.errors import InputError


class StoragePath(Protocol):
    """A file or a folder. `str()` gives its address. Failures are `OSError`s."""

    @property
    def name(self) -> str: ...

    def __truediv__(self, name: str) -> "StoragePath": ...

    def exists(self) -> bool: ...

    def children(self) -> list[str]:
        """The sorted names in this folder, without hidden ones. Empty if there is no folder."""

    def read(self) -> bytes: ...

    def write(self, content: bytes) -> None:
        """Replace the file atomically, and make its folders."""

    def remove(self) -> None:
        """Delete this file, or this folder and all in it, if it is there."""

    def local(self) -> contextlib.AbstractContextManager[Path]:
        """This file's or folder's path on the local disk."""

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Claim this folder for one process, until it lets go or dies."""


def in_use(folder: StoragePath) -> InputError:
    return InputError(f"Another process is using {folder}. Wait for it, or choose another --out.")
