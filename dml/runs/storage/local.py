"""Files and folders on a local or mounted disk."""

import contextlib
import io
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from dml.errors import InputError
from dml.runs.storage.base import InUse


class LocalPath:
    """A `StoragePath` on a local or mounted disk. `path` is the same place as a `pathlib.Path`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    def __truediv__(self, name: str) -> "LocalPath":
        return LocalPath(self.path / name)

    def exists(self) -> bool:
        return self.path.exists()

    def children(self) -> list[str]:
        return sorted(child.name for child in self.path.glob("[!.]*"))

    def size(self) -> int | None:
        return self.path.stat().st_size if self.path.is_file() else None

    def read(self, start: int = 0) -> bytes:
        with self.path.open("rb") as file:
            file.seek(start)
            return file.read()

    def write(self, content: bytes | Path) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_name(f".{self.name}.draft")
        try:
            source = content.open("rb") if isinstance(content, Path) else io.BytesIO(content)
            with source, draft.open("wb") as file:
                shutil.copyfileobj(source, file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)

    def write_after(self, offset: int, content: bytes) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            file.truncate(offset)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    def remove(self) -> None:
        if self.path.is_file():
            self.path.unlink()
        shutil.rmtree(self.path, ignore_errors=True)

    def remove_drafts(self) -> None:
        """Deletes what a killed process left of the files that it was writing below this folder."""
        for draft in self.path.rglob(".*.draft"):
            draft.unlink(missing_ok=True)

    def local(self) -> contextlib.AbstractContextManager[Path]:
        return contextlib.nullcontext(self.path)

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            file_lock = filelock.FileLock(self.path / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise InUse(self) from None
        except OSError as error:
            raise InputError(
                f"Cannot use {self} as a folder: {error.strerror}. Choose another --out."
            ) from error
        with file_lock:
            yield
