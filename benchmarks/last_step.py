"""Measures the test accuracy of a run's last averaged weights, and not of its best step's.

    python benchmarks/last_step.py RUN_DIR...

Call it from the folder that the runs were started in. With few validation images, their choice of
a step is partly luck. This shows how much of a gain is left without that choice.
"""

import sys
import tempfile
from pathlib import Path
from statistics import mean

import dml
from dml.config import recipe
from dml.plan import resolve
from dml.runs.folder import RunFolder
from dml.runs.storage import storage_path
from dml.training import checkpoints
from dml.training.cohort import Cohort
from dml.training.member import Member


def accuracy(member: Member, source: str) -> float:
    """Returns the test accuracy of the member's averaged weights, in percent."""
    with tempfile.TemporaryDirectory() as folder, member.averaged():
        file = Path(folder, "last.keras")
        file.write_bytes(member.model_bytes())
        return 100 * dml.load(file).evaluate(source)["accuracy"]


def report(run: str) -> None:
    """Prints the accuracies of a run's peers and twins at its newest checkpoint."""
    config = recipe.make_config(recipe.read(f"{run}/config.yaml", allow_code=False), {})
    cohort = Cohort(resolve(config))
    step, _ = checkpoints.restore(RunFolder(storage_path(run)), cohort.members)
    for role, members in (("peers", cohort.peers), ("twins", cohort.twins.values())):
        if scores := [accuracy(member, config.data.source) for member in members]:
            each = " ".join(f"{score:.2f}" for score in scores)
            print(f"{run}, step {step}, {role}: {mean(scores):.2f} ({each})", flush=True)


if __name__ == "__main__":
    for run in sys.argv[1:]:
        report(run)
