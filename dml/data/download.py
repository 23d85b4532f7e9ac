"""Fetch a published file once."""

import hashlib
import http.client
import logging
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from dml import logs
from dml.data.cache import cache_path, writing
from dml.errors import InputError

logger = logging.getLogger(__name__)


def fetch(url: str, md5: str, folder: str) -> Path:
    """The file at `url`, in `folder` of the cache. One that is already there is used as it is."""
    path = cache_path("downloads", folder, url.rpartition("/")[2])
    if not path.exists():
        logger.log(logs.PROGRESS, f"Downloading {url} to {path.parent}.")
        with writing(path) as file:
            file.writelines(_chunks(url, md5, path))
    return path


def _chunks(url: str, md5: str, path: Path) -> Iterator[bytes]:
    digest = hashlib.md5(usedforsecurity=False)
    cure = f"Fetch it by hand and save it as {path}."
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            while chunk := response.read(2**20):
                digest.update(chunk)
                yield chunk
    except (OSError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", error)
        raise InputError(f"Cannot download {url}: {reason}. {cure}") from error
    if digest.hexdigest() != md5:
        raise InputError(f"The download of {url} has the wrong checksum. {cure}")
