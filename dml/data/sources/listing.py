"""Lists the image files that a command's PATH arguments stand for, on a disk or in S3."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dml.data.images.decoding import decode_strictly
from dml.data.images.metadata import file_stamp
from dml.data.sources.files import IMAGE_SUFFIXES, is_ignored, walk
from dml.errors import InputError
from dml.runs.storage.s3 import PREFIX, S3Path

# Looking into every other object, as on a disk, would download them all.
S3_SUFFIXES = {*IMAGE_SUFFIXES, ".jfif", ".jpe", ""}


@dataclass
class Listing:
    """Image files, of which only those that were named one by one have been checked.

    Attributes:
        arguments: The current folder, and what was asked for in it.
        paths: All of them, in the order of the arguments.
        in_folders: Those that were found in a folder.
        folders: Those folders.
        tags: The ETag of each one in S3.
    """

    arguments: list[str]
    paths: list[str] = field(default_factory=list)
    in_folders: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    tags: dict[str, str] = field(default_factory=dict)

    @property
    def origin(self) -> str:
        """The folder that has all the folders."""
        if any(folder.startswith(PREFIX) for folder in self.folders):
            return ", ".join(self.folders)
        return os.path.commonpath(self.folders or [str(Path.cwd())])

    def name(self, path: str) -> str:
        """Returns a file's path as a message gives it."""
        return path if self.tags else os.path.relpath(path, self.origin)

    def stamp(self, path: str) -> bytes:
        """Returns bytes that change with a file's path or content."""
        return f"{path} {self.tags[path]}".encode() if path in self.tags else file_stamp(path, True)


def list_files(arguments: Sequence[str | Path]) -> Listing:
    """A file must be readable. A folder stands for all images below it."""
    if not arguments:
        raise InputError("No images were given. Name an image file or a folder.")
    listing = Listing([str(Path.cwd()), *map(str, arguments)])
    for argument in map(str, arguments):
        if argument.startswith(PREFIX):
            tags = _tags_in(S3Path(argument))
            files, folder = sorted(tags, key=lambda path: path.split("/")), argument
            listing.tags |= tags
        elif not (path := Path(argument).expanduser()).exists():
            raise InputError(f"{path} does not exist. Name an image file or a folder.")
        elif path.is_dir():
            files, folder = list(walk(path)), str(path.absolute())
        else:
            decode_strictly(path, at_least=1)
            listing.paths.append(str(path))
            continue
        if not files:
            raise InputError(f"There are no images in {argument} or below it. Check the path.")
        listing.paths += files
        listing.in_folders += files
        listing.folders.append(folder)
    return listing


def opened(path: str) -> Path | bytes:
    """Returns a listed file as a decoder takes it."""
    return S3Path(path).read() if path.startswith(PREFIX) else Path(path)


def _tags_in(address: S3Path) -> dict[str, str]:
    try:
        if not (files := address.files()) and address.size():
            return {str(address): address.tag()}
    except OSError as error:
        raise InputError(f"Cannot list {address}: {error}. Check the AWS settings.") from error
    return {
        str(address / name): tag
        for name, tag in files.items()
        if Path(name).suffix.lower() in S3_SUFFIXES and not any(map(is_ignored, name.split("/")))
    }
