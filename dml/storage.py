"""The few file operations that a run folder needs."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import filelock

from dml.errors import InputError


class Place(Protocol):
    """A file or a folder. `str()` gives its address. Failures are `OSError`s."""

    @property
    def name(self) -> str: ...

    def __truediv__(self, name: str) -> "Place": ...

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


def place(address: str | os.PathLike[str]) -> Place:
    if str(address).startswith("s3://"):
        from dml.s3 import InS3  # slow to import

        return InS3(str(address))
    if "://" in str(address):
        raise InputError(f"{address} is neither a path nor s3://BUCKET/PATH.")
    return OnDisk(Path(address).expanduser().absolute())


def in_use(folder: Place) -> InputError:
    return InputError(f"Another process is using {folder}. Wait for it, or choose another --out.")


class OnDisk:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    def __truediv__(self, name: str) -> "OnDisk":
        return OnDisk(self.path / name)

    def exists(self) -> bool:
        return self.path.exists()

    def children(self) -> list[str]:
        return sorted(child.name for child in self.path.glob("[!.]*"))

    def read(self) -> bytes:
        return self.path.read_bytes()

    def write(self, content: bytes) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_name(f".{self.name}.draft")
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)

    def remove(self) -> None:
        if self.path.is_file():
            self.path.unlink()
        shutil.rmtree(self.path, ignore_errors=True)

    def local(self) -> contextlib.AbstractContextManager[Path]:
        return contextlib.nullcontext(self.path)

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = filelock.FileLock(self.path / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise in_use(self) from None
        except OSError as error:
            raise InputError(
                f"Cannot use {self} as a folder: {error.strerror}. Choose another --out."
            ) from error
        with held:
            yield
