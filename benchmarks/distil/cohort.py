"""Prints the test accuracy of the default teachers' heads, with each ingredient of the cohort.

    python -m benchmarks.distil.cohort POOL TEST --labels 3

Each backbone runs once over the pool and the test images, and the draws then take seconds.
"""

from unittest import mock

import numpy as np

from benchmarks.distil import draws
from dml import data, teachers
from dml.config import Data, Teacher
from dml.data.splitting.folds import folds_of
from dml.tasks.classification import Classification
from dml.teachers.cohort import graph, heads, ridge
from dml.teachers.sources.backbone import DEFAULT_BACKBONE, SECOND_BACKBONE

TASK, SIDES = Classification(), {DEFAULT_BACKBONE: 140, SECOND_BACKBONE: 160}


def embeddings(name: str) -> np.ndarray:
    """Returns a backbone's embeddings of the pool, and then of the test images."""
    source = teachers.resolve(Teacher(path=name, name="teacher", image_size=SIDES[name]))
    work = teachers.TeacherPass(source, dataset, 0, False, needs_classes=False)
    by_split = [work.features(split) for split in (dataset.train, dataset.test)]
    for features in by_split:
        features.compute(work.opened, np.arange(len(features.values)), name)
    return np.vstack([features.values for features in by_split])


def accuracies(seed: int) -> dict[str, float]:
    """Returns each variant's accuracy on one draw."""
    drawn, others = draws.rows(dataset.train.labels, arguments, seed)
    rows = np.r_[drawn, others, len(dataset.train) + np.arange(len(dataset.test))]
    labelled, unlabelled = np.arange(len(drawn)), len(drawn) + np.arange(len(others))
    features = [ridge.principal(each[rows], np.r_[labelled, unlabelled]) for each in by_backbone]
    labels, test = dataset.train.label_matrix()[drawn], slice(-len(dataset.test), None)
    folds = list(folds_of(labels.argmax(axis=1), dataset.train.groups[drawn], seed))

    def skill(own: np.ndarray) -> float:
        scores = [heads.from_labels(labels, f, TASK).head(own)(own[held]) for f, held in folds]
        return heads.skill(np.vstack(scores), np.vstack([labels[held] for _, held in folds]))

    def scores(peers: list[np.ndarray], weights: np.ndarray, rounds: int) -> np.ndarray:
        cohort = heads.Heads(peers, weights / weights.sum(), labels, unlabelled, TASK)
        return cohort.mean_head(cohort.together(labelled, rounds))(cohort.features[test])

    skills, one = np.array(list(map(skill, features))), np.ones(1)
    apart = (s * scores([own], one, heads.ROUNDS) for s, own in zip(skills, features, strict=True))
    variants = {
        "DINOv2's head": scores(features[:1], one, 0),
        "Both heads, weighted by skill": scores(features, skills, 0),
        "Each also learns from itself, with its graph": sum(apart),
        "They learn from each other, with the graph": scores(features, skills, heads.ROUNDS),
        "The same with equal weights": scores(features, np.ones(2), heads.ROUNDS),
    }
    with mock.patch.object(graph, "SPREAD", 0):
        variants["The same without the graph"] = scores(features, skills, heads.ROUNDS)
    return {name: np.mean(x.argmax(axis=1) == dataset.test.labels) for name, x in variants.items()}


arguments = draws.parser(__doc__).parse_args()
spec = Data(source=str(arguments.pool), test=str(arguments.test), validation=0, resize="crop")
dataset = data.prepare(spec, 0, need_test=True)
by_backbone = list(map(embeddings, SIDES))
by_seed = list(map(accuracies, arguments.seeds))
for name in by_seed[0]:
    print(f"| {name} | {np.mean([each[name] for each in by_seed]):.1%} |")
