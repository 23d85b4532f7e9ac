"""The table in which every answer is kept. It is whole on disk after each change."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import filelock

from dml.data.cache.folder import cache_path
from dml.data.images.metadata import file_stamp
from dml.data.sources.split_names import SPLIT_NAMES
from dml.data.sources.tables import columns, label_table, parsing
from dml.data.sources.tables.label_table import MODEL, PERSON, Entry
from dml.errors import InputError
from dml.runs.storage import LocalPath

Entries = dict[str, Entry]  # by the images' absolute paths


class NotOwn(InputError):
    """A file is no table that dml has written."""


class LabelsFile:
    """Reads and writes the table. Other threads, processes and editors may change it meanwhile.

    Args:
        start: The entries of the images that the file does not list.
        is_read: Whether the file is looked at. That of another tool is all in `start`.

    Attributes:
        has_lists: Whether its images may have any number of labels.
    """

    def __init__(
        self, path: Path, start: Mapping[str, Entry], has_lists: bool, is_read: bool = True
    ) -> None:
        self.path, self.has_lists, self._is_read = path, has_lists, is_read
        self._start, self._entries = dict(start), dict(start)
        self._stamp, self._left_out = b"", set[str]()
        name = hashlib.sha256(os.fsencode(path)).hexdigest()[:32]
        self._threads, self._lock_file = threading.RLock(), cache_path("scans", f"{name}.lock")

    def entries(self) -> Entries:
        """Returns what is known of each image. A later change makes a new dict."""
        with self._threads:
            is_stored = self._is_read and self.path.exists()
            if is_stored and (stamp := self._present_stamp()) != self._stamp:
                stored, has_lists = read(self.path)
                self._entries, self._stamp = self._start | stored, stamp
                self.has_lists |= has_lists
            return self._entries

    @contextlib.contextmanager
    def changing(self) -> Iterator[Entries]:
        """Gives a copy of the present entries, which is on disk when the block has ended."""
        with self._threads, filelock.FileLock(self._lock_file):
            yield (entries := dict(self.entries()))
            folder = f"{self.path.parent}{os.sep}"
            rows = {
                path.removeprefix(folder): entry
                for path, entry in entries.items()
                if entry.labels is not None or (path in self._start and path not in self._left_out)
            }
            try:
                LocalPath(self.path).write(label_table.to_csv(rows, self.has_lists))
            except OSError as error:
                raise InputError(f"Cannot write {self.path}: {error.strerror}.") from error
            self._entries, self._stamp = entries, self._present_stamp()

    def leave_out(self, paths: Collection[str]) -> None:
        """Stops listing some images, unless they have a label."""
        self._left_out = set(paths)

    def _present_stamp(self) -> bytes:
        return file_stamp(str(self.path), with_change_time=True)


def read(file: Path) -> tuple[Entries, bool]:
    """Returns the entries of a table that dml has written, and whether any label is a list."""
    try:
        table = parsing.parse(file)
    except columns.NoLabels:
        table = []
    by = columns.labelled_by(table) if isinstance(table, columns.Table) else None
    if by is None or not isinstance(table, columns.Table):
        raise NotOwn(
            f"{file} exists, and dml label has not written it. Choose another --out. To go on from "
            f"its labels, give it in place of the folder: dml label {file.name} --out more.csv"
        )
    named = columns.named_columns(table.headings)
    if len(named["path"]) != 1 or len(named["label"]) != 1:
        raise InputError(f"{file} needs one column 'path' and one column 'label'.")
    own = [*named["path"], *named["label"], *named["split"][:1]]
    own.append(columns.normalised(table.headings).index(label_table.MARK))
    if MODEL in by:
        raise NotOwn(f"{file} has a model's labels, which would be lost. Choose another --out.")
    entries, has_lists = Entries(), False
    for (line, cells), who in zip(table.lines.items(), by, strict=True):
        path, label = cells[own[0]].replace("\\", "/"), cells[own[1]]
        split = cells[own[2]].lower() if named["split"] else ""
        if not path or (split and split not in SPLIT_NAMES):
            raise InputError(f"Line {line} of {file} needs a path, and train or test as its split.")
        labels = label_table.labels_in_cell(label)
        has_lists |= label_table.is_list(label)
        who = PERSON if labels is not None and not who else who
        others = {h: cells[i] for i, h in enumerate(table.headings) if i not in own and h}
        entry = Entry(labels, SPLIT_NAMES.get(split, "train"), who, others)
        earlier = entries.get(path := os.path.normpath(file.parent / path))
        if not earlier or earlier.labels is None:
            entries[path] = entry
        elif labels not in (None, earlier.labels):
            raise InputError(f"Line {line} of {file} gives its image a second label. Keep one row.")
    return entries, has_lists
