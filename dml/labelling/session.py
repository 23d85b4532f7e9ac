"""One sitting of `dml label`: its photos, its answers, and the questions that follow from both."""

import logging
import os
import threading
from collections.abc import Sequence
from typing import Any

from dml.data.sources.tables.label_table import SKIPPED, SOURCE
from dml.errors import InputError, format_list
from dml.labelling.answers import Answers
from dml.labelling.photos import Photos
from dml.labelling.questions import Question, Questions
from dml.labelling.source import Found
from dml.teachers import TeacherSource

logger = logging.getLogger(__name__)

MAX_LISTED = 20


class Session:
    """Starts with the first part of the photos. Several threads may use it.

    Attributes:
        suspects: The images whose given label may be wrong, once all photos have been read.
        problem: Why the reading has stopped early, if it has.
    """

    def __init__(
        self, found: Found, backbones: Sequence[TeacherSource], classes: Sequence[str] = ()
    ) -> None:
        entries = found.file.entries()
        spellings = {n.casefold(): n for each in entries.values() for n in each.labels or ()}
        self.answers = Answers(found.file, [spellings.get(n.casefold(), n) for n in classes])
        labelled = {path for path in found.paths if entries[path].labels is not None}
        self.photos = Photos(found.root, found.paths, labelled, backbones)
        self._has_given_labels = any(entries[path].by == SOURCE for path in labelled)
        self.suspects: list[Question] | None = None if self._has_given_labels else []
        self.problem: str | None = None
        self._lock, self._questions = threading.Lock(), self._new_questions()

    def read_all(self) -> None:
        """Reads the other photos, and then looks for wrong labels."""
        photos = self.photos
        try:
            while not photos.is_complete:
                photos.read_more()
            if self.suspects is None:
                self.suspects = self.questions().suspects(photos.preprocessing)
        except Exception as error:
            self.problem, self.suspects = f"Reading the photos has failed. {error}", []
            if not isinstance(error, InputError):
                raise
            logger.warning(self.problem)
        self.answers.file.leave_out([os.path.normpath(photos.root / n) for n in photos.unreadable])
        if photos.unreadable:
            names, (reason, *_) = format_list(list(photos.unreadable)), photos.unreadable.values()
            logger.warning(f"{len(photos.unreadable):,} files cannot be read: {names}. {reason}")

    def questions(self) -> Questions:
        """Returns those for the photos and the labels as they now are."""
        with self._lock:
            known = self._questions
            if (
                known.seen is not self.photos.seen
                or known.entries is not self.answers.file.entries()
            ):
                self._questions = self._new_questions()
            return self._questions

    def state(self) -> dict[str, Any]:
        """Returns what the page shows beside the images. It fits nothing, and so is quick."""
        file, photos = self.answers.file, self.photos
        entries = file.entries()
        suspects = [each for each in self.suspects or () if entries[each.path].by == SOURCE]
        return {
            "file": str(file.path),
            "root": str(photos.root),
            "multilabel": file.has_lists,
            "classes": list(self.answers.classes().items()),
            "labelled": sum(each.labels is not None for each in entries.values()),
            "skipped": sum(each.by == SKIPPED for each in entries.values()),
            "read": photos.done,
            "photos": photos.total,
            "busy": not self.problem and (not photos.is_complete or self.suspects is None),
            "suspects": len(suspects),
            "unreadable": list(photos.unreadable)[:MAX_LISTED],
            "unreadable_count": len(photos.unreadable),
            "problem": self.problem,
        }

    def _new_questions(self) -> Questions:
        file = self.answers.file
        return Questions(self.photos.seen, file.entries(), file.has_lists)
