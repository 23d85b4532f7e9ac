"""One run again and again with the next seed, as a pipeline, and its gain over those seeds."""

from typing import Any

import numpy as np

from dml import logs
from dml.config import Config
from dml.errors import InputError
from dml.evaluation.intervals import mean_interval
from dml.launch import Setup
from dml.pipeline import runner
from dml.pipeline.parsing import Step
from dml.pipeline.training import Train
from dml.runs.events import Listener
from dml.runs.folder import RunFolder, Summary

MAX_REPEATS = 100


def repeat(config: Config, count: int, out: object, setup: Setup, listener: Listener) -> RunFolder:
    """The splits stay those of the first seed, so no repeat tests on what a teacher trained on."""
    if not 1 <= count <= MAX_REPEATS:
        raise InputError(f"--repeats must be from 1 to {MAX_REPEATS}, not {count}.")
    data = config.data.model_copy(update={"seed": config.split_seed})
    learns = bool(config.teachers or (config.mutual and len(config.peers) > 1))
    shared = {"data": data, "baseline": config.baseline or learns}
    steps = [
        Step(f"seed-{seed}", "train", Train(config.model_copy(update=shared | {"seed": seed})))
        for seed in range(config.seed, config.seed + count)
    ]
    with logs.quiet():
        steps[0].stage.check(setup)

    def conclude(pipeline: RunFolder) -> dict[str, Any]:
        return {"repeats": _over_seeds([run.summary() for run in pipeline.trainings()])}

    return runner.run(steps, out, setup, listener, lambda *_: None, conclude)


def _over_seeds(summaries: list[Summary]) -> dict[str, Any]:
    """Peers of one run are not independent, so `all` first takes their mean within each run."""
    split = "test" if "test" in summaries[0]["images"] else "validation"
    peers = [summary["peers"] for summary in summaries]
    accuracies = np.array([[peer[split]["accuracy"] for peer in run] for run in peers])
    gains = np.array([[p["baseline"]["gain"] for p in run if "baseline" in p] for run in peers])

    def entry(columns: list[int]) -> dict[str, Any]:
        accuracy, interval = mean_interval(accuracies[:, columns].mean(axis=1))
        found = {"accuracy": accuracy, "accuracy_interval": interval}
        if not gains.size:
            return found
        gain, interval = mean_interval(each := gains[:, columns].mean(axis=1))
        return found | {"gain": gain, "interval": interval, "gains": each.tolist()}

    return {
        "count": len(summaries),
        "split": split,
        "peers": [{"name": peer["name"]} | entry([i]) for i, peer in enumerate(peers[0])],
        "all": entry(list(range(len(peers[0])))),
        "warnings": summaries[0]["warnings"],
    }
