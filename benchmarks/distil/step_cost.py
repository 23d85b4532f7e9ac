"""Times a student's step alone, with a teacher's stored outputs, and with the teacher in the step.

    python -m benchmarks.distil.step_cost DATA [ROUNDS]

Reading and augmenting the batches is included. The three take turns, on an otherwise idle machine.
"""

import statistics
import sys
import time
from collections.abc import Callable

from dml import data, plan
from dml.config import Config
from dml.distiller import recipe as defaults
from dml.distiller.candidates import optimizer_of
from dml.teachers.sources.backbone import DEFAULT_BACKBONE
from dml.training import devices
from dml.training.cohort.cohort import Cohort
from dml.training.step.train_step import TrainStep

NET = "mobilenetv3_small_075"


def timer(recipe: dict, steps: int) -> Callable[[], float]:
    """Returns a function that gives the mean time of some steps, in milliseconds."""
    run = plan.resolve(Config.parse(recipe))
    cohort = Cohort(run)
    sources = [teacher.targets for teacher in cohort.stored_teachers]
    batches = data.Batches(run.dataset, run.batch_size, run.recipe.seed, target_sources=sources)
    step = TrainStep(cohort, towers, run.schedule)

    def milliseconds() -> float:
        began = time.perf_counter()
        for index, batch in enumerate(data.prefetched(batches.at, range(steps))):
            step(index, batch, False)
        return 1000 * (time.perf_counter() - began) / steps

    milliseconds()
    return milliseconds


source, rounds = [*sys.argv[1:], "5"][:2]
towers = devices.local_towers(0)
stored = {
    "data": {"source": source, "image_size": 128, "augment": defaults.PHOTO_AUGMENTATION},
    "peers": [
        {"net": NET, "init": "imagenet", "optimizer": optimizer_of(NET, "imagenet", True, 5)}
    ],
    "teachers": [{"path": DEFAULT_BACKBONE, "image_size": 140}],
    "distill": defaults.DISTILL,
    "optimizer": defaults.OPTIMIZER,
    "batch_size": defaults.BATCH_SIZE,
}
timers = {
    "alone": timer(stored | {"teachers": []}, 15),
    "with stored outputs": timer(stored, 15),
    "with the teacher": timer(stored | {"teachers": [stored["teachers"][0] | {"views": 0}]}, 2),
}
times = [{name: measure() for name, measure in timers.items()} for _ in range(int(rounds))]
for name in timers:
    ratios = [figures[name] / figures["alone"] for figures in times]
    print(
        f"{name}: {statistics.median(figures[name] for figures in times):.0f} ms, "
        f"{statistics.median(ratios):.2f} times alone ({min(ratios):.2f} to {max(ratios):.2f})"
    )
