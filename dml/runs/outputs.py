"""The guard of every file that a user names for a result: only dml's own files are replaced."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dml.errors import InputError
from dml.runs.storage import LocalPath, StoragePath


@dataclass(frozen=True)
class Output:
    """A place for a result. Creating it refuses one that is taken, so do that before the work.

    Attributes:
        kind: What the result is called in a message, such as "export".
        is_earlier: Tells from its content whether a local file or folder is dml's earlier result
            of that kind. It may raise any error for one that it cannot read.
        flag: The flag that names the place.
    """

    file: StoragePath
    kind: str
    is_earlier: Callable[[Path], bool]
    flag: str = "--out"

    def __post_init__(self) -> None:
        self.check()

    def check(self) -> None:
        """Raises an `InputError` unless the place is free or holds an earlier result."""
        if problem := self._problem():
            raise InputError(f"{self.file} {problem}. Choose another {self.flag}.")

    def write(self, content: bytes | Path) -> None:
        """Writes the file, unless something else has taken its place during the work."""
        self.check()
        self.file.write(content)

    def _problem(self) -> str | None:
        if isinstance(self.file, LocalPath):
            path = self.file.path
            if path.is_symlink():
                return f"exists, and is a link to {path.readlink()}"
            if not (above := next(filter(Path.exists, path.absolute().parents))).is_dir():
                return f"cannot be written, since {above} is a file"
        if self.file.exists() and not self._holds_earlier_result():
            return f"exists, and is no earlier {self.kind}"
        return None

    def _holds_earlier_result(self) -> bool:
        with self.file.local() as path:
            try:
                return (path.is_file() or path.is_dir()) and self.is_earlier(path)
            except Exception:  # readers raise nearly every type for a file of another kind
                return False
