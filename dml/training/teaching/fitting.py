"""Weighs the teachers, fits their heads and the frozen student's, and cross-validates them all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dml.data import Split
from dml.data.groups import NONE, scenes
from dml.data.groups.linkage import joined
from dml.data.seeds import stream
from dml.data.splitting.folds import folds_of
from dml.evaluation.comparison import Comparison
from dml.evaluation.predictions import Predictions
from dml.plan import Plan
from dml.runs.headline import CROSS_VALIDATION
from dml.tasks import Task
from dml.teachers.cohort import heads, ridge
from dml.teachers.cohort.heads import Heads, Lesson
from dml.training.teaching.passes import Backbone, Rows, measured_rows

MAX_TAUGHT = 6000  # unlabelled images on which the heads teach each other. All get their answers
MIN_TO_COMPARE = 50  # unlabelled images, on a fifth of which the frozen student is checked
EMBEDDING_WIDTH = 128
# A net that was fine-tuned on the labels cannot be cross-validated. Without validation images it
# counts as its frozen form does, times this. That added 8 points on groceries, and cost under 1 on
# flowers.
FINE_TUNED_FACTOR = 2


@dataclass(frozen=True)
class Outcome:
    """A head, or several as one, with what it says of the images that it was not fitted on.

    Attributes:
        head: From its features to calibrated logits.
        scaling: The slopes and offsets that calibrate it.
        task: The task, with whatever was fitted for its answers.
        predictions: By the name of each held-out split, or of cross-validation.
    """

    head: ridge.Linear
    scaling: tuple[np.ndarray, np.ndarray]
    task: Task
    predictions: dict[str, Predictions]


class Fitting:
    """Does all the matrix work of a `teach` stage.

    Without teachers, the frozen student is the cohort's only peer. With them it only listens, since
    a third and weak voice cost half a point.

    Attributes:
        peers: The backbones that teach.
        weights: How much each of them counts.
        measured: The training images that cross-validation measures, with their groups.
        is_cross_validated: Whether its figures are fair, since no peer has trained on the labels.
    """

    def __init__(
        self, plan: Plan, rows: Rows, student: Backbone, teachers: Sequence[Backbone]
    ) -> None:
        self._plan, self._rows, self._student = plan, rows, student
        self._task, train, seed = plan.task, plan.dataset.train, plan.recipe.split_seed
        self.peers = list(teachers) or [student]
        self._labels, groups = train.label_matrix(), self._groups()
        by_model, folds = train.images.is_model_labelled, folds_of(train.labels, groups, seed)
        self._folds = [
            (fit, held[~by_model[held]]) for fit, held in folds if not all(by_model[held])
        ]
        self._is_measured = np.isin(rows.of["train"], [r for _, held in self._folds for r in held])
        images = replace(train.images, groups=groups).where(self._is_measured)
        self.measured = replace(train, images=images)
        self.is_cross_validated = bool(self._folds) and not any(map(_is_fine_tuned, self.peers))

        fitted_rows = [*(fitted for fitted, _ in self._folds), rows.of["train"]]
        self._alone = [heads.from_labels(self._labels, each, self._task) for each in fitted_rows]
        skills = np.array([self._skill(peer) for peer in self.peers])
        self.weights = skills / skills.sum()
        features, kinds = zip(*((p.features, p.are_answers) for p in self.peers), strict=True)
        taught = self._taught_rows()
        self._heads = Heads(features, self.weights, self._labels, taught, self._task, kinds)
        self._together = [self._heads.together(each) for each in fitted_rows]
        if self.is_cross_validated and len(rows.of["unlabelled"]):
            alone, together = (
                self.of_cohort(x).predictions[CROSS_VALIDATION] for x in (False, True)
            )
            if Comparison.of(alone, together, plan.selected_by).verdict == "gain":
                self._together = self._alone  # the unlabelled images mislead

    def of_teacher(self, peer: Backbone, together: bool) -> Outcome:
        """Returns a teacher's head, from the labels alone or from learning together."""
        fitted = list(map(peer.head, self._lessons(together)))
        return self._outcome(fitted, peer.features, measured_rows(self._plan, self._rows))

    def of_cohort(self, together: bool = True) -> Outcome:
        """Returns the weighted mean of the peers' heads, which reads all their features."""
        *of_folds, whole = self._lessons(together)
        # A peer that has trained on the labels would make the folds, and so the cohort, too sure.
        is_fair = [not _is_fine_tuned(peer) for peer in self.peers]
        fair = self.weights * is_fair if any(is_fair) else self.weights
        fitted = [self._heads.mean_head(lesson, fair / fair.sum()) for lesson in of_folds]
        fitted.append(self._heads.mean_head(whole))
        return self._outcome(fitted, self._heads.features, measured_rows(self._plan, self._rows))

    def of_student(self, together: bool) -> Outcome:
        """Returns the frozen student's head, which reads its embedding as it is."""
        fitted = [self._student_head(lesson) for lesson in self._lessons(together)]
        held_out = {name: self._rows.of[name] for name in measured_rows(self._plan, self._rows)}
        return self._outcome(fitted, self._student.seen.values, held_out)

    def targets(self, cohort: Outcome) -> tuple[np.ndarray, np.ndarray]:
        """Returns the logits and the embedding that a student is to learn of each image.

        A training image's answer is half its label, so that the cohort never outvotes that.
        """
        logits, train = cohort.head(self._heads.features), self._rows.of["train"]
        said = np.exp(self._task.log_probabilities(logits[train]))
        logits[train] = self._task.logits(np.log((said + self._labels) / 2 + 1e-9))
        known = np.flatnonzero(self._rows.may_fit)
        return logits, ridge.principal(self._heads.weighted(slice(None)), known, EMBEDDING_WIDTH)

    def agreement(self, student: Outcome, logits: np.ndarray) -> float | None:
        """Returns how often the frozen student gives the targets' answer, on images new to it.

        It is None without teachers, or with too few unlabelled images.
        """
        lesson, labelled = self._together[-1], len(self._labels)
        if self.peers[0] is self._student or len(lesson.rows) < labelled + MIN_TO_COMPARE:
            return None
        is_new = (lesson.rows >= labelled) & (np.arange(len(lesson.rows)) % 5 == 0)
        head = self._student_head(Lesson(*(each[~is_new] for each in vars(lesson).values())))
        rows = lesson.rows[is_new]
        own = head.scaled(*student.scaling)(self._student.seen.values[rows])
        said = (np.exp(self._task.log_probabilities(each)) for each in (own, logits[rows]))
        return self._task.agreement(*said)

    def agreement_with_others(self, peer: Backbone) -> float | None:
        """Returns how often a peer gives the other peers' answer, before they hear each other.

        It is measured on random unlabelled images, and is None without other peers.
        """
        rows = self._rows.drawn[peer.seen.is_known[self._rows.drawn]]
        weights = self.weights * [each is not peer for each in self.peers]
        if not (len(rows) and weights.any()):
            return None
        lesson = self._alone[-1]
        others = self._heads.mean_head(lesson, weights / weights.sum())(self._heads.features[rows])
        own = peer.head(lesson)(peer.features[rows])
        return self._task.agreement(*map(self._task.soft_labels, (own, others)))

    def _lessons(self, together: bool) -> list[Lesson]:
        """Returns that of each fold, and last that of all the labels."""
        return self._together if together else self._alone

    def _student_head(self, lesson: Lesson) -> ridge.Linear:
        embeddings = self._student.seen.values
        variance = float(embeddings[lesson.rows[:: len(lesson.rows) // 500 + 1]].var(0, "f4").sum())
        return lesson.head(embeddings, ridge.PENALTY * variance + 1e-9)

    def _held_out_scores(self, fitted: Sequence[ridge.Linear], features: np.ndarray) -> np.ndarray:
        """Returns the scores of the `measured` images, each by the head of its own fold."""
        scores = np.zeros(self._labels.shape, np.float32)
        for head, (_, held_out) in zip(fitted, self._folds, strict=False):
            scores[held_out] = head(features[held_out])
        return scores[self._is_measured]

    def _outcome(
        self, fitted: Sequence[ridge.Linear], features: np.ndarray, held_out: dict[str, np.ndarray]
    ) -> Outcome:
        task, dataset, predictions = self._task, self._plan.dataset, {}
        scores, labels = self._held_out_scores(fitted, features), self._labels[self._is_measured]
        slopes, offsets = task.fit_scaling(scores, labels, bool(dataset.spec.balance))
        head = fitted[-1].scaled(slopes, offsets)

        def measure(logits: np.ndarray, split: Split) -> Predictions:
            return task.measure([task.log_probabilities(logits)], split)

        if self._folds:
            task = task.completed(lambda: measure(slopes * scores + offsets, self.measured))
        if self.is_cross_validated:
            predictions[CROSS_VALIDATION] = measure(slopes * scores + offsets, self.measured)
        for name, rows in held_out.items():
            predictions[name] = measure(
                head(features[rows]), dataset.splits()[name].sample(len(rows))
            )
        return Outcome(head, (slopes, offsets), task, predictions)

    def _skill(self, peer: Backbone) -> float:
        """Measures a peer's head on labels that neither it nor any other peer has trained on.

        Without any image to measure on, a larger net is taken to know more.
        """
        validation = self._plan.dataset.validation
        if validation and any(map(_is_fine_tuned, self.peers)):
            rows, labels = self._rows.of["validation"], validation.label_matrix()
            scores = peer.head(self._alone[-1])(peer.features[rows])
        elif _is_fine_tuned(peer):
            return FINE_TUNED_FACTOR * self._skill(self._student)
        elif self._folds:
            rows, labels = self._rows.of["train"][self._is_measured], self.measured.label_matrix()
            fitted = list(map(peer.head, self._alone[:-1]))
            scores = self._held_out_scores(fitted, peer.features)
        else:
            return peer.description.parameters**0.5
        is_seen = peer.seen.is_known[rows]
        return heads.skill(scores[is_seen], labels[is_seen]) if is_seen.any() else 1e-3

    def _taught_rows(self) -> np.ndarray:
        """Returns a sample of the unlabelled images. Up to half are those that all peers saw."""
        rows = stream(0, "taught").permutation(self._rows.of["unlabelled"])
        seen = rows[np.all([peer.seen.is_known[rows] for peer in self.peers], axis=0)]
        first = seen[: MAX_TAUGHT // 2]
        return np.sort(np.r_[first, rows[~np.isin(rows, first)]][:MAX_TAUGHT])

    def _groups(self) -> np.ndarray:
        """Returns the training images' groups, with the scenes that the teachers' features show."""
        dataset, train = self._plan.dataset, self._plan.dataset.train
        ids = np.unique(train.groups, return_inverse=True)[1]
        has_column = dataset.spec.group == NONE or train.images.group_names is not None
        if has_column or not dataset.may_show_scenes:
            return ids
        backbones = (x for x in self.peers[::-1] if not (_is_fine_tuned(x) or x.are_answers))
        for index, peer in enumerate(backbones):
            rows = np.flatnonzero(peer.seen.is_known[: len(ids)])
            cosine = peer.source.scene_cosine if peer.source else scenes.MIN_CONVNET_COSINE
            features, labels = peer.seen.values[rows], train.labels[rows]
            pairs = scenes.links(features, labels, ids[rows], cosine, is_first=not index)
            ids = joined(ids, rows[pairs])
        return ids


def _is_fine_tuned(peer: Backbone) -> bool:
    return bool(peer.source and not peer.source.is_pretrained)
