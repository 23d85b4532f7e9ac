"""Files and folders in S3, or in any service that speaks its protocol."""

import contextlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dml.errors import InputError
from dml.runs.storage import lease, s3_client
from dml.system.scratch import scratch_folder

PREFIX = "s3://"
MIN_PART_BYTES = 5 * 2**20  # S3's limit for all parts of an upload but the last


class S3Path:
    """A `StoragePath` in a bucket. A folder is the prefix that the keys of its files share."""

    def __init__(self, address: str) -> None:
        self._bucket, _, self._key = address.removeprefix(PREFIX).strip("/").partition("/")
        self._prefix = f"{self._key}/" if self._key else ""

    def __str__(self) -> str:
        return f"s3://{self._bucket}/{self._key}"

    @property
    def name(self) -> str:
        return self._key.rpartition("/")[2] or self._bucket

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(f"{self._bucket}/{self._prefix}{name}")

    def exists(self) -> bool:
        if self._key and self.size() is not None:
            return True
        return bool(self._ask("list_objects_v2", Prefix=self._prefix, MaxKeys=1).get("Contents"))

    def size(self) -> int | None:
        try:
            return self._ask("head_object", Key=self._key)["ContentLength"]
        except FileNotFoundError:
            return None

    def tag(self) -> str:
        """Returns the file's ETag, which changes with its content."""
        return self._ask("head_object", Key=self._key)["ETag"]

    def files(self) -> dict[str, str]:
        """Returns the ETag of each file below this folder, by its path from here.

        A key that ends in a slash, or that has others below it, only marks a folder. Consoles and
        mounts make those.
        """
        tags = {key.removeprefix(self._prefix): tag for key, tag in self._tags().items()}
        folders = {name.rpartition("/")[0] for name in tags}
        return {n: tag for n, tag in tags.items() if not (n.endswith("/") or n in folders)}

    def children(self) -> list[str]:
        names = {name.split("/")[0] for name in self.files()}
        return sorted(name for name in names if name and not name.startswith("."))

    def read(self, start: int = 0) -> bytes:
        part = {"Range": f"bytes={start}-"} if start else {}
        return self._ask("get_object", Key=self._key, **part)["Body"]

    def write(self, content: bytes | Path) -> None:
        def put() -> None:
            with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as body:
                self._call("put_object", Body=body)

        self._change(put)

    def write_after(self, offset: int, content: bytes) -> None:
        """S3 cannot append. It copies the start of a large file within the bucket, though."""

        def rewrite() -> None:
            start = (
                self._call("get_object", Range=f"bytes=0-{offset - 1}")["Body"] if offset else b""
            )
            self._call("put_object", Body=start + content)

        def join_parts() -> None:
            upload = {"UploadId": self._call("create_multipart_upload")["UploadId"]}
            source = {"CopySource": {"Bucket": self._bucket, "Key": self._key}}
            source_range = {"CopySourceRange": f"bytes=0-{offset - 1}"}
            try:
                copy = self._call(
                    "upload_part_copy", PartNumber=1, **upload, **source, **source_range
                )
                end = self._call("upload_part", PartNumber=2, Body=content, **upload)
                tags = [copy["CopyPartResult"]["ETag"], end["ETag"]]
                parts = [{"PartNumber": n, "ETag": tag} for n, tag in enumerate(tags, 1)]
                self._call("complete_multipart_upload", MultipartUpload={"Parts": parts}, **upload)
            except OSError:
                with contextlib.suppress(OSError):
                    self._call("abort_multipart_upload", **upload)
                raise

        self._change(join_parts if offset >= MIN_PART_BYTES else rewrite)

    def remove(self) -> None:
        def delete() -> None:
            for key in filter(None, [*keys, self._key]):  # the bucket's root has no key
                s3_client.call(self._bucket, "delete_object", Key=key)

        keys = self._tags()
        self._change(delete)

    @contextlib.contextmanager
    def local(self) -> Iterator[Path]:
        with scratch_folder() as folder:
            path = folder / self.name
            for name in self.files():  # a SavedModel is a folder
                file = path / name
                if file.resolve().is_relative_to(path.resolve()):
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes((self / name).read())
            if not path.exists():
                path.write_bytes(self.read())
            yield path

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(lease.holding(self._bucket, self._prefix))
            except OSError as error:
                raise InputError(f"Cannot use {self}: {error}. Check the AWS settings.") from error
            yield

    def _tags(self) -> dict[str, str]:
        """Returns the ETag of every key below this folder, at any depth."""
        keys: dict[str, str] = {}
        page: dict[str, str] = {}
        while True:
            response = self._ask("list_objects_v2", Prefix=self._prefix, **page)
            keys |= {entry["Key"]: entry["ETag"] for entry in response.get("Contents", [])}
            if not response.get("IsTruncated"):
                return keys
            page = {"ContinuationToken": response["NextContinuationToken"]}

    def _call(self, operation: str, **arguments: Any) -> Any:
        return s3_client.call(self._bucket, operation, Key=self._key, **arguments)

    def _ask(self, operation: str, **arguments: Any) -> Any:
        bucket = self._bucket
        return s3_client.patiently(bucket, lambda: s3_client.call(bucket, operation, **arguments))

    def _change(self, change: Callable[[], object]) -> None:
        """Makes a change that can be repeated. The lease is checked before each attempt."""

        def attempt() -> None:
            lease.check(self._bucket, self._key)
            change()

        s3_client.patiently(self._bucket, attempt)
