"""Files and folders in S3, or in any service that speaks its protocol.

Credentials, region and endpoint come from the usual AWS settings, such as AWS_ENDPOINT_URL.
"""

import contextlib
import functools
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from dml.errors import InputError
from dml.runs.storage.base import in_use_error

HEARTBEAT_SECONDS = 2
LEASE_SECONDS = 12

# The folders whose lease was taken over while this process stalled. It may not write to them.
_lost_folders: set[str] = set()


@functools.cache
def _client() -> Any:
    return boto3.client("s3", config=Config(connect_timeout=5, retries={"max_attempts": 3}))


class S3Path:
    """A `StoragePath` in a bucket. A folder is the prefix that the keys of its files share."""

    def __init__(self, address: str) -> None:
        self._bucket, _, self._key = address.removeprefix("s3://").strip("/").partition("/")
        self._prefix = f"{self._key}/" if self._key else ""

    def __str__(self) -> str:
        return f"s3://{self._bucket}/{self._key}"

    @property
    def name(self) -> str:
        return self._key.rpartition("/")[2] or self._bucket

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(f"{self._bucket}/{self._prefix}{name}")

    def exists(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            if self._key and self._call("head_object", Key=self._key):
                return True
        return bool(self._call("list_objects_v2", Prefix=self._prefix, MaxKeys=1).get("Contents"))

    def children(self) -> list[str]:
        names = {key.removeprefix(self._prefix).split("/")[0] for key in self._keys()}
        return sorted(name for name in names if name and not name.startswith("."))

    def read(self) -> bytes:
        with self._as_os_errors():
            return self._call("get_object", Key=self._key)["Body"].read()

    def write(self, content: bytes) -> None:
        self._call("put_object", Key=self._key, Body=content)

    def remove(self) -> None:
        for key in self._keys():
            self._call("delete_object", Key=key)
        if self._key:  # the bucket's root has no key
            self._call("delete_object", Key=self._key)

    @contextlib.contextmanager
    def local(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, self.name)
            for key in self._keys():  # a SavedModel is a folder
                file = path / key.removeprefix(self._prefix)
                if file.resolve().is_relative_to(path.resolve()):
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(S3Path(f"{self._bucket}/{key}").read())
            if not path.exists():
                path.write_bytes(self.read())
            yield path

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Claims this folder with a lease, since S3 has no locks that end with their process.

        The lease is a file that its holder rewrites every `HEARTBEAT_SECONDS`. One that has not
        changed for `LEASE_SECONDS` is taken over.
        """
        lease, released, holder = self / ".lock", threading.Event(), uuid.uuid4().bytes
        try:
            version = lease._write_lease(lease._abandoned_version(self), holder)
        except FileExistsError:
            raise in_use_error(self) from None
        except OSError as error:
            raise InputError(f"Cannot use {self}: {error}. Check the AWS settings.") from error

        def renew(version: str) -> None:
            while str(self) not in _lost_folders and not released.wait(HEARTBEAT_SECONDS):
                with contextlib.suppress(OSError):
                    try:
                        version = lease._write_lease(version, holder)
                    except FileExistsError:  # taken over, or the answer to our last write was lost
                        response = self._call("get_object", Key=lease._key)
                        version = response["ETag"]
                        if not response["Body"].read().startswith(holder):
                            _lost_folders.add(str(self))

        heartbeat = threading.Thread(target=renew, args=[version], daemon=True)
        heartbeat.start()
        try:
            yield
        finally:
            released.set()
            heartbeat.join()
            with contextlib.suppress(OSError):
                lease.remove()
            _lost_folders.discard(str(self))

    def _abandoned_version(self, folder: "S3Path") -> str | None:
        """Watches this lease, and returns its ETag if nobody renews it, or None if it is absent."""
        try:
            version = self._call("head_object", Key=self._key)["ETag"]
            for _ in range(LEASE_SECONDS):
                time.sleep(1)
                if self._call("head_object", Key=self._key)["ETag"] != version:
                    raise in_use_error(folder)
        except FileNotFoundError:
            return None
        return version

    def _write_lease(self, version: str | None, holder: bytes) -> str:
        """Writes this lease if its ETag is still `version`, and returns the new ETag.

        Raises:
            FileExistsError: The lease has changed, or it exists although `version` is None.
        """
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        content = holder + uuid.uuid4().bytes  # new bytes give a new ETag
        return self._call("put_object", Key=self._key, Body=content, **condition)["ETag"]

    def _keys(self) -> list[str]:
        """Returns the keys of all files below this folder, at any depth."""
        with self._as_os_errors():
            paginator = _client().get_paginator("list_objects_v2")
            pages = paginator.paginate(Bucket=self._bucket, Prefix=self._prefix)
            return [entry["Key"] for page in pages for entry in page.get("Contents", [])]

    def _call(self, operation: str, **arguments: Any) -> Any:
        """Calls a boto3 operation on the bucket, unless it would write to a lost folder."""
        is_write = operation in ("put_object", "delete_object")
        lost_prefixes = tuple(f"{folder}/" for folder in _lost_folders.copy())
        if is_write and f"{self}/".startswith(lost_prefixes):
            raise OSError("Another process has taken the folder over")
        with self._as_os_errors():
            return getattr(_client(), operation)(Bucket=self._bucket, **arguments)

    @contextlib.contextmanager
    def _as_os_errors(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            error_types = {404: FileNotFoundError, 409: FileExistsError, 412: FileExistsError}
            error_type = error_types.get(
                error.response["ResponseMetadata"]["HTTPStatusCode"], OSError
            )
            raise error_type(str(error).rstrip(".")) from error
        except BotoCoreError as error:
            raise OSError(str(error).rstrip(".")) from error
