"""Sets the labels that `dml label` asks for against random ones, with answers from the truth.

    python benchmarks/labelling.py POOL TEST 10 25 50 100

POOL and TEST are class folders. It prints the test accuracy of the teachers at each number of
labels, as the mean of some draws of the pool. The random test images of the page are left out.
"""

import argparse
from pathlib import Path

import numpy as np

from dml import tasks
from dml.data.sources.files import walk
from dml.labelling.advice import Advice
from dml.labelling.photos import Photos
from dml.labelling.questions import BATCH
from dml.teachers.sources import backbones


def curve(pool: np.ndarray, chooses: bool) -> list[float]:
    """Returns the accuracy at each count, if the labels are chosen or are the first of `pool`."""
    labelled, scores, everything = pool[:0], [], np.ones(len(truth), bool)

    def fit() -> tuple[Advice, np.ndarray]:
        classes, rest = np.unique(truth[labelled]), pool[~np.isin(pool, labelled)]
        labels = truth[labelled, None] == classes
        return Advice.fit(seen.features, labelled, labels, rest, tasks.named("classify")), classes

    for count in arguments.counts:
        while chooses and (left := count - len(labelled)):
            size = max(BATCH, len(labelled) // 5)  # to save time
            labelled = np.r_[labelled, fit()[0].picks(min(size, left), everything)]
        labelled = labelled if chooses else pool[:count]
        advice, classes = fit()
        scores.append(np.mean(classes[advice.probabilities(test).argmax(axis=1)] == truth[test]))
    return scores


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pool", type=lambda path: Path(path).resolve())
parser.add_argument("test", type=lambda path: Path(path).resolve())
parser.add_argument("counts", type=int, nargs="+")
parser.add_argument("--draws", type=int, default=3)
parser.add_argument("--share", type=float, default=0.8, help="of the pool that a draw has")
arguments = parser.parse_args()

photos = Photos(
    arguments.pool, [*walk(arguments.pool), *walk(arguments.test)], set(), backbones([])
)
while not photos.is_complete:
    photos.read_more()
seen = photos.seen
truth = np.array([Path(path).parent.name for path in seen.paths])
is_test = np.array([Path(path).is_relative_to(arguments.test) for path in seen.paths])
test, rows = np.flatnonzero(is_test), np.flatnonzero(~is_test)
draws = [np.random.default_rng(seed).permutation(rows) for seed in range(arguments.draws)]
print("| Labels |", " | ".join(map(str, arguments.counts)), "|")
for name, chooses in ("Chosen", True), ("Random", False):
    curves = [curve(draw[: round(arguments.share * len(rows))], chooses) for draw in draws]
    print(f"| {name} |", " | ".join(f"{x:.1%}" for x in np.mean(curves, axis=0)), "|", flush=True)
