"""Files and folders on a disk or in S3, behind one interface."""

import os
from pathlib import Path

from dml.errors import InputError
from dml.runs.storage.base import Place
from dml.runs.storage.local import OnDisk

__all__ = ["OnDisk", "Place", "place"]


def place(address: str | os.PathLike[str]) -> Place:
    if str(address).startswith("s3://"):
        from dml.runs.storage.s3 import InS3  # slow to import

        return InS3(str(address))
    if "://" in str(address):
        raise InputError(f"{address} is neither a path nor s3://BUCKET/PATH.")
    return OnDisk(Path(address).expanduser().absolute())
