"""Takes a `teach` stage from its plan to a finished run folder."""

import math
from typing import Any

from dml.cluster.pool import pool_of
from dml.errors import Interrupted
from dml.launch import folder
from dml.launch.setup import Setup
from dml.launch.signals import Signals
from dml.plan import Plan
from dml.runs.folder import RunFolder
from dml.runs.summary import Tracking
from dml.system import hardware
from dml.tracking import store
from dml.tracking.sender import sending
from dml.training import devices
from dml.training.teaching.results import teach

# To fit the heads, write the files and record them. These are for two AVX2 cores.
SECONDS_TO_FINISH, SECONDS_PER_IMAGE = 3, 1e-4


def launch_teaching(
    plan: Plan, request: dict[str, Any], out: object, setup: Setup, deadline: float | None
) -> RunFolder:
    """Runs the teachers until the `clock.now` `deadline`, if there is one, and fits their heads.

    It starts anew in any case, since the cache has what an earlier attempt has computed. A signal
    makes it finish with the images that it has seen, and then raises `Interrupted`.
    """
    images = sum(map(len, plan.dataset.all_splits()))
    passes_due = (deadline or math.inf) - SECONDS_TO_FINISH - SECONDS_PER_IMAGE * images
    with Signals() as signals, folder.claimed(out) as run:
        for name in run.root.children():
            (run.root / name).remove()
        writer = folder.open_summary(run, plan, request, [])
        if (uri := setup.store(run, writer.summary)) != store.OFF:
            writer.update(mlflow=Tracking(tracking_uri=store.redact(uri), run_id=None))
        devices.set_up(hardware.cores(), setup.gpus_here)
        signals.defer()
        with sending(run, uri, lambda tracking: writer.update(mlflow=tracking)):
            with pool_of(setup.ray_workers()) as pool:
                entries = teach(plan, run, passes_due, signals.should_stop, setup.allow_code, pool)
            blocks = {source.name: source.block for source in plan.teachers}
            took_part = [blocks[teacher.name] for teacher in entries.get("teachers", [])]
            update = {"peers": plan.recipe.peers[:1], "teachers": took_part}
            run.write_config(plan.recipe.model_copy(update=update))
            writer.update(status="finished", **entries)
    if signals.received:
        raise Interrupted(f"Stopped, after {run} had finished.", signals.received)
    return run
