"""Records a person's answers and classes, and takes them back."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from dml.data.sources.tables import label_table
from dml.data.sources.tables.label_table import PERSON, SKIPPED, Entry
from dml.errors import InputError
from dml.labelling.labels_file import Entries, LabelsFile

MAX_CLASSES = 10_000


class Change(NamedTuple):
    """The entries that one action changed, as they were and became, and the classes before it."""

    before: Entries
    after: Entries
    classes: list[str] | None = None


class Answers:
    """Changes a table. Each `tab` of a browser has its own history, to undo from.

    Args:
        classes: Names to offer from the start, in the order of their keys.
    """

    def __init__(self, file: LabelsFile, classes: Sequence[str]) -> None:
        self.file, self._classes, self._lock = file, list(classes), threading.RLock()
        self._histories: dict[str, list[Change]] = defaultdict(list)
        self._renamed: dict[str, str] = {}  # for a tab that has not heard of it yet

    def classes(self) -> dict[str, int]:
        """Returns the number of each class's images. A new class comes last, so keys stay."""
        with self._lock:
            counts = Counter(
                n for entry in self.file.entries().values() for n in entry.labels or ()
            )
            self._classes += sorted(counts.keys() - set(self._classes))
            return {name: counts[name] for name in self._classes}

    def add_class(self, typed: str) -> str:
        """Returns the class that a name stands for in any letter case, and adds a new one."""
        with self._lock:
            if typed in (known := self.classes()):
                return typed
            name = label_table.class_name(typed)
            if same := next((each for each in known if each.casefold() == name.casefold()), None):
                return same
            if len(known) >= MAX_CLASSES:
                raise InputError(f"There can be at most {MAX_CLASSES:,} classes.")
            self._classes.append(name)
            self._renamed.pop(name, None)
            return name

    def give(self, tab: str, answers: Mapping[str, Iterable[str] | None], tests: set[str]) -> None:
        """Labels images, or with None skips them. A new label of one of `tests` is for testing."""
        with self._lock, self.file.changing() as entries:
            after = {}
            for path, names in answers.items():
                if (entry := entries.get(path)) is None:
                    raise InputError("That image is not among these photos. Reload the page.")
                if names is None:  # which keeps any label that it has
                    after[path] = replace(entry, by=PERSON if entry.by == PERSON else SKIPPED)
                    continue
                labels = tuple(
                    dict.fromkeys(self.add_class(self._renamed.get(n, n)) for n in names)
                )
                if len(labels) != 1 and not self.file.has_lists:
                    raise InputError(
                        "An image has one class here. For more, use --task multilabel."
                    )
                split = "test" if entry.labels is None and path in tests else entry.split
                after[path] = replace(entry, labels=labels, split=split, by=PERSON)
            self._histories[tab].append(Change({path: entries[path] for path in after}, after))
            entries |= after

    def rename(self, tab: str, old: str, typed: str) -> None:
        """Renames a class. With the name of another, the two become one."""
        with self._lock, self.file.changing() as entries:
            if old not in (classes := list(self.classes())):
                raise InputError(f"There is no class {old!r} any more.")
            name = label_table.class_name(typed)
            new = next((n for n in classes if n != old and n.casefold() == name.casefold()), name)
            after = {
                path: _renamed(e, old, new)
                for path, e in entries.items()
                if old in (e.labels or ())
            }
            self._histories[tab].append(Change({p: entries[p] for p in after}, after, classes))
            entries |= after
            self._classes = list(dict.fromkeys(new if each == old else each for each in classes))
            self._renamed = {
                k: new if v == old else v for k, v in self._renamed.items() if k != new
            }
            self._renamed |= {old: new} if new != old else {}

    def undo(self, tab: str) -> list[str] | None:
        """Takes back a tab's last action, but for images that have changed again since.

        Returns:
            The images whose answers were taken back, or None if there was no action left.
        """
        with self._lock:
            if not (history := self._histories[tab]):
                return None
            before, after, classes = history[-1]
            with self.file.changing() as entries:
                undone = [path for path in after if _is_alike(entries.get(path), after[path])]
                entries |= {p: replace(before[p], others=entries[p].others) for p in undone}
            history.pop()
            if classes is None:
                return undone
            self._classes = classes
            self._renamed = {old: new for old, new in self._renamed.items() if old not in classes}
            return []


def _is_alike(entry: Entry | None, other: Entry) -> bool:
    return entry is not None and replace(entry, others=other.others) == other


def _renamed(entry: Entry, old: str, new: str) -> Entry:
    names = (new if name == old else name for name in entry.labels or ())
    return replace(entry, labels=tuple(dict.fromkeys(names)))
