"""Trains on Ray, from the user's process: gives the driver a job, and relays what it says."""

import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from dml.cluster.connection import caller, connected
from dml.cluster.messages import Ended, Job, Stop, Workers
from dml.plan import Plan
from dml.runs.events import Event, Listener
from dml.runs.folder import RunFolder
from dml.runs.summary import Results
from dml.system import clock


def fit(
    plan: Plan,
    run: RunFolder,
    workers: Workers,
    listener: Listener,
    allow_code: bool,
    should_stop: Callable[[], bool],
) -> Results | None:
    """Trains on Ray workers, and returns the results, or None if the run stopped before its end.

    Args:
        run: The run's folder, which every node must see at the same path.
        listener: Gets the trainer's events, in this process.
        should_stop: Asked several times a second. Once it is true, the workers save and stop.
    """
    job = Job(
        source=plan.dataset.spec.source,
        out=str(run),
        run_id=run.summary().id,
        plan=pickle.dumps(
            replace(plan, deadline=plan.deadline and clock.to_wall_time(plan.deadline))
        ),
        workers=workers,
        allow_code=allow_code,
        caller=caller(workers),
    )
    with connected(workers, 2 * len(job.plan)) as driver:
        driver.send(job)
        stopping = False
        while not isinstance(message := driver.receive(), Ended):
            if message:
                listener(cast(Event, message))
            if should_stop() and not stopping:
                stopping = True
                driver.send(Stop())
        return message.results
