"""Fits the classifier of each pretrained peer to its frozen features, before the first step."""

import numpy as np

from dml.plan import Plan
from dml.teachers.cohort import heads, ridge
from dml.training.cohort.cohort import Cohort
from dml.training.validation.evaluator import Evaluator

MIN_IMAGES, IMAGES_IN_A_CLASS, MAX_IMAGES = 500, 10, 10_000
SMALL_SHARE = 1 / 8  # of a calibrated head's logits


def fit_first_heads(plan: Plan, cohort: Cohort, evaluator: Evaluator) -> None:
    """Gives the peers and their twins a ridge regression. `evaluator` runs the peers.

    Its scores are small logits. They rank the classes from the first step on, and training soon
    outgrows them. Only a run that is to stay near its start gets them at full size.
    """
    count = np.clip(IMAGES_IN_A_CLASS * cohort.classes, MIN_IMAGES, MAX_IMAGES)
    sample, task = plan.dataset.train.sample(int(count)), plan.task
    labels = sample.label_matrix()
    lesson = heads.from_labels(labels, np.arange(len(sample)), task)
    slopes, offsets = task.fit_scaling(labels[:0], labels[:0], False)
    share = 1 if plan.recipe.keep_start else SMALL_SHARE
    features = evaluator.features(sample)
    for planned, peer, own in zip(plan.peers, cohort.peers, features, strict=True):
        if planned.has_fresh_classifier:
            head = lesson.head(own, ridge.PENALTY * float(own.var(axis=0).sum()) + 1e-9)
            kernel, bias = head.scaled(share * slopes, share * offsets)
            for member in filter(None, (peer, cohort.twins.get(peer.name))):
                member.start_with({"logits/kernel": kernel, "logits/bias": bias})
