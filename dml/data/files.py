"""Which files and folders count, and in which order."""

import os
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from dml.data.images import FORMATS
from dml.errors import InputError

CLUTTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir"}
# Pictures that cannot be decoded, such as HEIC, are listed so that they are reported, not missed.
SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"}
SUFFIXES |= {".pbm", ".pgm", ".ppm", ".heic", ".heif", ".avif"}


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """What is in `folder`, by name, without hidden files and what file managers leave behind."""
    try:
        with os.scandir(folder) as listing:
            kept = [e for e in listing if e.name[0] != "." and e.name.lower() not in CLUTTER]
    except OSError as error:
        raise InputError(f"Cannot list the folder {folder}: {error.strerror}.") from error
    for entry in kept:  # a lost image is reported as unreadable, but a lost class would vanish
        if entry.is_symlink() and not Path(entry).exists() and not is_image(entry):
            raise InputError(
                f"{entry.path} is a link to {Path(entry).readlink()}, which does not exist. "
                "Mount or restore that, or remove the link."
            )
    return sorted(kept, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in entries(folder) if entry.is_dir()]


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """The images below `folder`. Links are followed, except round in a circle."""
    real = folder.resolve()
    if any(parent.is_relative_to(real) for parent in above):
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from walk(Path(entry), (*above, real))
        elif is_image(entry):
            yield entry.path


def is_image(entry: os.DirEntry[str]) -> bool:
    """Whether a file is named like an image, or else starts like one."""
    if entry.name[entry.name.rfind(".") :].lower() in SUFFIXES:
        return not entry.is_dir()
    if not entry.is_file():
        return False
    try:
        with Image.open(entry.path, formats=FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
