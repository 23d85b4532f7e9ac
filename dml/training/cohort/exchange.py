"""Fills in what peers that codistil learn from, at a few steps of the run.

The steps follow from the schedule, and all that is kept lies in the peers' variables. So a run
resumes exactly, and every worker comes to the same answers.
"""

import logging
import time
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from dml.data.splitting.folds import folds_of
from dml.errors import format_list
from dml.losses.codistil import WIDTH
from dml.plan import Plan, StepSchedule
from dml.plan.time_budget import Timings, fitted_schedule, forward_seconds
from dml.system import logs
from dml.tasks.discriminant import MAX_WIDTH
from dml.teachers.cohort import consensus, heads, ridge
from dml.training.cohort.cohort import Cohort
from dml.training.validation.evaluator import Evaluator

logger = logging.getLogger(__name__)

EPOCHS_BETWEEN, MAX_REFRESHES = 2, 8  # in which a refresh takes a fifth of the slowest peer's time
SKETCH_WIDTH = 1024


class Exchange:
    """The stored answers of a cohort whose peers have the `codistil` loss.

    Args:
        evaluator: Runs the peers.

    Attributes:
        seconds: How long the last refresh took.
    """

    def __init__(self, plan: Plan, cohort: Cohort, evaluator: Evaluator) -> None:
        self._plan, self._peers, self._evaluator = plan, cohort.peers, evaluator
        self._losses = [loss for peer in self._peers if (loss := peer.objective.stored)]
        self._labels, self._task = plan.dataset.train.label_matrix(), plan.task
        self._gives_labels = bool(plan.dataset.unlabelled and not plan.teachers)
        self._has_start = np.array([peer.has_start for peer in plan.peers])
        self._images = len(self._labels) + len(plan.dataset.unlabelled or ())
        self.seconds = 0.0

    def refreshes(self, steps: int) -> int:
        """Returns how many a run of so many steps has after the first."""
        if not self._gives_labels:  # a peer's later answers for labelled images added nothing
            return 0
        seen = steps * self._plan.images_in_a_batch / max(peer.every for peer in self._peers)
        epochs = seen / self._images
        count = int(np.clip(epochs // EPOCHS_BETWEEN, 1, MAX_REFRESHES))
        return self._losses[0].refreshes or count

    def with_time_for_it(self, schedule: StepSchedule, timings: Timings) -> StepSchedule:
        """Shortens the schedule of a time budget by the refreshes."""
        each = (
            self._images * forward_seconds(self._plan, timings) / (1 + self._plan.recipe.baseline)
        )
        reserve = min(each * self.refreshes(schedule.steps), timings.left / 2)
        schedule = fitted_schedule(self._plan, replace(timings, left=timings.left - reserve))
        return replace(schedule, steps=max(schedule.steps, *(2 * p.every for p in self._peers)))

    def is_due(self, done: int, schedule: StepSchedule) -> bool:
        """Returns whether a refresh comes before the step after `done`, which is not the first."""
        parts = self.refreshes(schedule.steps) + 1
        return done > 0 and done * parts // schedule.steps > (done - 1) * parts // schedule.steps

    def refresh(self, is_first: bool = False, has_new_images: bool = False) -> None:
        """Runs the peers on the plain images. All workers must call this together.

        Args:
            is_first: Whether they have not trained yet.
            has_new_images: Whether nothing is stored for these images yet.
        """
        if is_first and not self._has_start.any():  # they have nothing to tell yet
            if not self._gives_labels:
                logger.warning(
                    "codistil needs a pretrained peer or unlabelled images, so these peers learn "
                    "nothing from each other. Use --transfer kl."
                )
            return
        logger.log(logs.PROGRESS, "The peers are exchanging what they make of each image.")
        began, dataset = time.perf_counter(), self._plan.dataset
        validation = None if is_first else dataset.validation
        splits = filter(None, (dataset.train, dataset.unlabelled, validation))
        with ExitStack() as stack:
            for peer in self._peers:
                stack.enter_context(peer.averaged())
            by_split = [self._evaluator.features(split) for split in splits]
        rows = np.arange(self._images)
        features = [_principal(np.vstack(each), rows) for each in zip(*by_split, strict=True)]
        skills = self._skills(features, is_first)
        features, weights = [each[rows] for each in features], skills / skills.sum()
        if has_new_images:
            self._lend_embeddings(features, weights)
        if self._gives_labels:
            self._label(features, weights)
        if len(weights) > 1:
            shares = [f"{p.name} {w:.0%}" for p, w in zip(self._peers, weights, strict=True)]
            logger.info(f"The peers are heard by their skill: {format_list(shares)}.")
        self.seconds = time.perf_counter() - began

    def _skills(self, features: list[np.ndarray], is_first: bool) -> np.ndarray:
        """Cross-validation is fair only before the peers have trained on the labels."""
        dataset, labels, task = self._plan.dataset, self._labels, self._task
        skills = [float(loss.variables["skill"].numpy()) or 1.0 for loss in self._losses]
        if is_first:
            folds = list(folds_of(dataset.train.labels, dataset.train.groups, 0))
            skills = [consensus.cross_validated_skill(x, labels, folds, task) for x in features]
        elif validation := dataset.validation:
            lesson = heads.from_labels(labels, np.arange(len(labels)), task)
            scores = (lesson.head(each)(each[-len(validation) :]) for each in features)
            skills = [
                consensus.revised_skill(earlier, each, validation.label_matrix())
                for earlier, each in zip(skills, scores, strict=True)
            ]
        for loss, skill in zip(self._losses, skills, strict=True):
            loss.variables["skill"].assign(skill)
        return np.array(skills)

    def _lend_embeddings(self, features: list[np.ndarray], weights: np.ndarray) -> None:
        """Gives each peer the features of the others, as far as those are better than its own."""
        for index, loss in enumerate(self._losses):
            lenders = [i for i in np.flatnonzero(self._has_start) if weights[i] > weights[index]]
            if not lenders:
                continue
            joined = np.hstack([features[i] * weights[i] ** 0.5 for i in lenders])
            main = ridge.principal(joined, np.arange(len(joined)), WIDTH) * WIDTH**0.5
            main *= np.sign(np.sum(main**3, axis=0))  # which two machines might choose apart
            main = np.pad(main, ((0, 0), (0, WIDTH - main.shape[1])))
            loss.variables["embeddings"].assign(main.astype(np.float32))
            loss.variables["need"].assign(1 - weights[index] / weights[lenders].max())

    def _label(self, features: list[np.ndarray], weights: np.ndarray) -> None:
        """The unlabelled images of a batch count as much as the labelled, and each class alike."""
        task, labelled, ratio = self._task, len(self._labels), self._plan.recipe.unlabelled_ratio
        soft = consensus.pseudo_labels(features, weights, self._labels, task)
        is_sure, heard = task.surest(soft, self._losses[0].confident), np.zeros(len(soft), "f4")
        heard[is_sure] = task.row_weights(soft[is_sure])
        heard *= (1 + ratio) / ratio / heard.mean()
        logits = task.logits(np.log(soft.clip(1e-6, 1 - 1e-6))).astype(np.float32)
        for loss in self._losses:
            loss.variables["logits"].assign(np.pad(logits, ((labelled, 0), (0, 0))))
            loss.variables["heard"].assign(np.pad(heard, (labelled, 0)))


def _principal(embeddings: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A user's net may end in a wide layer, whose values are first summed with random signs."""
    if (width := embeddings.shape[1]) > MAX_WIDTH:
        signed = embeddings * np.random.default_rng(0).choice(np.array([-1, 1], "f4"), width)
        padded = np.pad(signed, ((0, 0), (0, -width % SKETCH_WIDTH)))
        embeddings = padded.reshape(len(padded), -1, SKETCH_WIDTH).sum(axis=1)
    return ridge.principal(embeddings, rows)
