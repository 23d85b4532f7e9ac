"""Files and folders on a disk or in S3, behind one interface."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from dml.errors import InputError
from dml.runs.storage.base import StoragePath
from dml.runs.storage.local import LocalPath

__all__ = ["LocalPath", "StoragePath", "adopt_leases", "held_leases", "storage_path"]


def storage_path(address: str | os.PathLike[str]) -> StoragePath:
    """Returns the `StoragePath` of a local path or an `s3://BUCKET/PATH` address."""
    if str(address).startswith("s3://"):
        from dml.runs.storage.s3 import S3Path  # slow to import

        return S3Path(str(address))
    if "://" in str(address):
        raise InputError(f"{address} is neither a path nor s3://BUCKET/PATH.")
    return LocalPath(Path(address).expanduser().absolute())


def held_leases(folder: StoragePath) -> list[Any]:
    """Returns the leases that let this process write to `folder`. A local folder needs none."""
    if isinstance(folder, LocalPath):
        return []
    from dml.runs.storage import lease  # slow to import

    return list(lease.held)


def adopt_leases(leases: Collection[Any]) -> None:
    """Makes a worker write only while its user's process holds its `held_leases`."""
    if leases:
        from dml.runs.storage import lease

        lease.adopt(leases)
