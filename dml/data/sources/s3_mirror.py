"""Keeps a copy of a source in S3 in the cache, where any layout can read it."""

import contextlib
import functools
import hashlib
import json
import logging
import os
from pathlib import Path

import filelock

from dml.data.batching.prefetch import prefetched
from dml.data.cache.folder import atomic_write, cache_path
from dml.data.sources.tables import parsing
from dml.errors import InputError
from dml.runs.storage.s3 import S3Path
from dml.system import logs

logger = logging.getLogger(__name__)

THREADS = 10  # the connections that boto3 keeps


def mirrored(address: str) -> Path:
    """Returns the copy of a file or a folder. A manifest comes with the folder that it lies in."""
    folder, _, name = address.rpartition("/")
    if name.lower().endswith(parsing.SUFFIXES) and folder != "s3:/":
        return _copy(folder) / name
    return _copy(address)


def forget() -> None:
    """Makes the next command of this process look at S3 again."""
    _copy.cache_clear()


@functools.cache  # a command looks at its source many times
def _copy(address: str) -> Path:
    """Only what has changed in S3 is fetched."""
    source = S3Path(address)
    home = cache_path("unpacked", hashlib.sha256(str(source).encode()).hexdigest()[:32])
    copy, record = home / source.name, home / ".tags.json"
    try:
        tags = source.files() or {"": source.tag()}
    except OSError as error:
        raise InputError(
            f"Cannot read {source}: {error}. Check it and the AWS settings."
        ) from error
    if odd := [name for name in tags if name and {"", ".", ".."} & set(name.split("/"))]:
        raise InputError(f"{source} has the key {odd[0]}, which cannot be a file's path.")
    home.mkdir(0o700, parents=True, exist_ok=True)
    with filelock.FileLock(home / ".lock"):
        known = json.loads(record.read_bytes()) if record.exists() else {}
        for name in known.keys() - tags.keys():
            (copy / name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # an emptied folder would still be a class
                os.removedirs((copy / name).parent)  # which ends below the lock's folder
        known = {n: tag for n, tag in known.items() if tags.get(n) == tag and (copy / n).exists()}
        wanted = [name for name in tags if name not in known]

        def fetch(index: int) -> str:
            content = (source / wanted[index]).read()
            with atomic_write(copy / wanted[index]) as file:
                file.write(content)
            return wanted[index]

        try:
            with contextlib.closing(prefetched(fetch, range(len(wanted)), THREADS)) as fetched:
                for count, name in enumerate(fetched, 1):
                    known[name] = tags[name]
                    logs.count_progress(logger, f"Copying {source}", count, len(wanted))
        finally:
            with atomic_write(record) as file:
                file.write(json.dumps(dict.fromkeys(tags, "") | known).encode())
    return copy
