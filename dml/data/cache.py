"""The cache folder, which holds downloads, scan results and unpacked arrays.

Several processes may use it at once, so every file in it is written atomically.
"""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import filelock
import platformdirs

from dml.errors import InputError


def cache_path(*parts: str) -> Path:
    """Returns an absolute path below `$DML_CACHE`, or else below the user's cache folder."""
    root = os.environ.get("DML_CACHE") or platformdirs.user_cache_dir("dml")
    return Path(root, *parts).expanduser().absolute()


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Opens a cache file for writing, which appears at `path` only if the block succeeds.

    Raises:
        InputError: The block or the write raised an `OSError`, which is blamed on the cache.
    """
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise _cannot_write(path, error) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def filled_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Returns a cache folder, which appears only when `fill` has written all into an empty one.

    Raises:
        InputError: `fill` raised an `OSError`, which is blamed on the cache.
    """
    if folder.exists():
        return folder
    partial = folder.with_name(".partial")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_name(".lock")):
            try:
                if not folder.exists():
                    shutil.rmtree(partial, ignore_errors=True)  # of a process that was killed
                    partial.mkdir()
                    fill(partial)
                    partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        raise _cannot_write(folder, error) from error
    return folder


def _cannot_write(path: Path, error: OSError) -> InputError:
    return InputError(
        f"Cannot write to {path.parent}: {error.strerror or error}. "
        "Set DML_CACHE to a writable folder with enough space."
    )
