"""The folder of downloads, scans and unpacked arrays, which processes may share."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

from dml.errors import InputError


def cache_path(*parts: str) -> Path:
    root = os.environ.get("DML_CACHE") or platformdirs.user_cache_dir("dml")
    return Path(root, *parts).expanduser().absolute()


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Open a cache file that appears at `path` whole, or not at all."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot write to {path.parent}: {error.strerror or error}. "
            "Set DML_CACHE to a writable folder with enough space."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()
