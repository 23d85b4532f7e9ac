"""Decides what to ask next, and measures the labels so far on images that were drawn at random."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dml import tasks
from dml.data import Preprocessing, Split
from dml.data.sources.labels import LABEL_SEPARATOR, joined
from dml.data.sources.tables.label_table import SKIPPED, SOURCE
from dml.evaluation.intervals import score_interval
from dml.labelling.advice import Advice
from dml.labelling.labels_file import Entries
from dml.labelling.photos import Seen

BATCH = 12
RESERVED = 0.2  # the share of the images that only a random draw may ask for, so that it stays fair
TESTS_IN_A_BATCH, ENOUGH_TESTS = 3, 100  # from which on a batch has one
MIN_TESTS = 5  # to show an accuracy
# So many labels that came with the data measure more than a few drawn now would.
MAX_GIVEN_FOR_TESTS = 100
ALTERNATIVES = 3


@dataclass(frozen=True)
class Question:
    """An image to show.

    Attributes:
        kind: `new` for one that would teach much, `test` for one that was drawn at random, and
            `suspect` for one whose label may be wrong.
        labels: Those that it has.
        suggested: The cohort's answer, which a test image never has.
        alternatives: The likeliest other classes.
    """

    path: str
    kind: Literal["new", "test", "suspect"]
    labels: Sequence[str] | None = None
    suggested: Sequence[str] | None = None
    confidence: float | None = None
    alternatives: Sequence[str] = ()


@dataclass(frozen=True)
class Accuracy:
    """How often the cohort is right on so many test images, with the 95% interval."""

    score: float
    interval: tuple[float, float]
    images: int


class Questions:
    """What follows from some photos and their labels at one moment."""

    def __init__(self, seen: Seen, entries: Entries, is_multilabel: bool) -> None:
        self.seen, self.entries, self._is_multilabel = seen, entries, is_multilabel
        self._task = tasks.named("multilabel" if is_multilabel else "classify")
        self._own = own = [entries[path] for path in seen.paths]
        self._has_label = np.array([each.labels is not None for each in own])
        self._is_test = self._has_label & np.array([each.split == "test" for each in own])
        self._is_skipped = np.array([each.by == SKIPPED for each in own])
        self._trained = np.flatnonzero(self._has_label & ~self._is_test)
        self._classes = sorted({name for row in self._trained for name in own[row].labels or ()})
        given = [each.by for each in entries.values() if each.labels is not None]
        draws = len(given) < MAX_GIVEN_FOR_TESTS or SOURCE not in given or self._is_test.any()
        self._is_reserved = ~self._has_label & (seen.lots < RESERVED) & draws

    def reserved(self) -> set[str]:
        """Returns the unlabelled images that are test images, should they get a label."""
        return {self.seen.paths[row] for row in np.flatnonzero(self._is_reserved)}

    def batch(self, suspects: Sequence[Question]) -> list[Question]:
        """Returns a screenful: suspects while there are any, and else picks with some tests."""
        if unchecked := [each for each in suspects if self.entries[each.path].by == SOURCE]:
            return [replace(q, labels=self.entries[q.path].labels) for q in unchecked[:BATCH]]
        count = TESTS_IN_A_BATCH if self._is_test.sum() < ENOUGH_TESTS else 1
        rows = np.flatnonzero(self._is_reserved & ~self._is_skipped)
        drawn = rows[np.argsort(self.seen.lots[rows], kind="stable")]
        count = min(count if len(self._trained) else 0, len(drawn))
        picks = self.picks(BATCH - count, ~self._is_reserved)
        picks.sort(key=lambda each: [*(each.suggested or ())])  # like beside like is quick to check
        return picks + [Question(self.seen.paths[r], "test") for r in drawn[: BATCH - len(picks)]]

    def picks(self, count: int, may_pick: np.ndarray | bool = True) -> list[Question]:
        """Returns the unlabelled images that would teach most, the best first."""
        rows = self._advice.picks(count, may_pick & ~self._is_skipped)
        if not (self._advice.head and len(rows)):
            return [Question(self.seen.paths[row], "new") for row in rows]
        probabilities, classes = self._advice.probabilities(rows), np.array(self._classes)
        questions = []
        by_row = zip(rows, probabilities, self._task.decisions(probabilities), strict=True)
        for row, own, is_given in by_row:
            order = np.argsort(-own, kind="stable")
            sureness = np.maximum(own, 1 - own).min() if self._is_multilabel else own.max()
            others = classes[order[~is_given[order]][:ALTERNATIVES]].tolist()
            suggested = classes[is_given].tolist()
            path = self.seen.paths[row]
            questions.append(Question(path, "new", None, suggested, float(sureness), others))
        return questions

    def accuracy(self) -> Accuracy | None:
        """Returns that of the cohort, to which a class that it has not met counts as an error."""
        rows = np.flatnonzero(self._is_test)
        if len(rows) < MIN_TESTS or not self._advice.head:
            return None
        given, classes = (
            self._task.decisions(self._advice.probabilities(rows)),
            np.array(self._classes),
        )
        pairs = zip(rows, given, strict=True)
        correct = [{*classes[own]} == {*(self._own[row].labels or ())} for row, own in pairs]
        return Accuracy(*score_interval(np.array(correct)), len(rows))

    def suspects(self, preprocessing: Preprocessing) -> list[Question]:
        """Returns the images whose label from the source `dml audit` would doubt.

        A held-out image gets no suggestion, since accepting those would flatter the teachers.
        """
        rows = np.flatnonzero(self._has_label)
        classes = sorted({name for row in rows for name in self._own[row].labels or ()})
        if len(classes) < 2 or not any(self._own[row].by == SOURCE for row in rows):
            return []
        end = LABEL_SEPARATOR * self._is_multilabel
        names = np.array([joined(self._own[row].labels or ()) + end for row in rows])
        images = replace(self.seen.images.where(self._has_label), names=names)
        split = Split(images, classes, preprocessing)
        model = self._task.label_model(self._advice.weighted(rows), split)
        return [
            Question(
                self.seen.paths[rows[row]],
                "suspect",
                suggested=[classes[index] for index in guess.labels],
                confidence=float(guess.confidence),
            )
            if self._own[rows[row]].split == "train"
            else Question(self.seen.paths[rows[row]], "suspect")
            for row, guess in model.likely_wrong()
        ]

    @functools.cached_property
    def _advice(self) -> Advice:
        columns = {name: column for column, name in enumerate(self._classes)}
        labels = np.zeros((len(self._trained), len(columns)), bool)
        for own, row in zip(labels, self._trained.tolist(), strict=True):
            own[[columns[name] for name in self._own[row].labels or ()]] = True
        # The pool is the first of these, so the skipped ones must not fill it.
        unlabelled = np.flatnonzero(~self._has_label)
        unlabelled = unlabelled[np.argsort(self._is_skipped[unlabelled], kind="stable")]
        return Advice.fit(self.seen.features, self._trained, labels, unlabelled, self._task)
