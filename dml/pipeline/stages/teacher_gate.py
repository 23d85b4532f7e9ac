"""A `distil` stage with `teacher_must_beat`, which leaves out a teacher that is no better."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dml import teachers
from dml.cluster.pool import pool_of
from dml.config import Config
from dml.data import Split
from dml.errors import InputError
from dml.evaluation.comparison import is_better
from dml.evaluation.predictions import Predictions
from dml.inference.locate import locate, run_of
from dml.inference.model import Model
from dml.launch import Setup
from dml.pipeline.stages.base import Context, Work
from dml.pipeline.stages.train import Train
from dml.plan import Plan, resolve
from dml.runs.folder import RunFolder
from dml.runs.storage import StoragePath
from dml.runs.summary import StageRecord, loss_of, score_of
from dml.system import clock, logs
from dml.training.validation.teacher_validation import predict_stored, summarise_stored

logger = logging.getLogger(__name__)


@dataclass
class GatedDistil(Train):
    """A stage that distils only if its teacher beats the model `baseline` on validation data.

    Otherwise its peers train with no teacher. One that has a namesake of the same net in the
    baseline's run goes on from there, so that the time spent on the baseline is not lost.
    """

    baseline: str

    def uses(self) -> list[str]:
        return [*super().uses(), self.baseline]

    def check(self, setup: Setup) -> list[str]:
        if len(self.config.teachers) != 1:
            raise InputError("teacher_must_beat takes a stage with one teacher.")
        if not self._preview().dataset.validation:
            raise InputError("teacher_must_beat needs validation images.")
        return super().check(setup)

    def prepare(self, context: Context, attempts: Sequence[StageRecord]) -> Work:
        began, config = clock.now(), self._linked(context)
        with logs.quiet():
            plan = resolve(config, self._datasets_for(config, context))
        teacher, validation = _run_teacher(plan, context), plan.dataset.validation
        assert validation
        of_teacher = predict_stored(teacher, validation)
        baseline_run, of_baseline = _run_and_predictions(
            context.model(self.baseline), validation, context
        )
        if is_better(of_teacher, of_baseline, metric := plan.selected_by):
            return self._work(config, context, attempts, began)
        logger.info(
            f"On the validation images the teacher has {_text(of_teacher, metric)}, and "
            f"'{self.baseline}' has {_text(of_baseline, metric)}. "
            "It is no better, so this stage trains without it."
        )
        work = self._work(_without_teachers(config, plan, baseline_run), context, attempts, began)

        def run(folder: StoragePath) -> dict[str, Any]:
            unused = summarise_stored(teacher, plan.dataset)
            return work.run(folder) | {"unused_teacher": unused.model_dump(mode="json")}

        return Work(work.key, run)


def _run_teacher(plan: Plan, context: Context) -> teachers.StoredTeacher:
    """Runs the teacher. Its outputs go into the cache, where the stage's run finds them again."""
    source = plan.teachers[0].with_keys(views=1)
    labelled = replace(plan.dataset, unlabelled=None)
    setup, seed = context.setup, plan.recipe.split_seed
    with pool_of(setup.ray_workers()) as pool:
        return teachers.TeacherPass(
            source, labelled, seed, setup.allow_code, plan.teachers_need_classes, pool
        ).run()


def _text(predictions: Predictions, metric: str) -> str:
    metrics = predictions.metrics()
    return f"{score_of(metrics, metric):.1%} at a loss of {loss_of(metrics, metric):.2f}"


def _run_and_predictions(
    model: str, validation: Split, context: Context
) -> tuple[RunFolder, Predictions]:
    """Returns the run that trained a model, and what the model says of the validation images."""
    if not (run := run_of(model)):
        raise InputError(f"teacher_must_beat takes a stage or a run, and {model} is neither.")
    loaded = Model(locate(model), context.setup.allow_code)
    if not validation.unseen and loaded.classes != list(validation.classes):
        raise InputError(f"teacher_must_beat names {model}, which has other classes.")
    return run, loaded.predictions(validation.prepared_as(loaded.preprocessing))


def _without_teachers(config: Config, plan: Plan, baseline: RunFolder) -> Config:
    """Unlabelled images go too, unless peers can still learn from each other on them."""
    data = config.data
    if len(config.peers) == 1 or not config.mutual:
        data = data.model_copy(update={"unlabelled": None, "max_unlabelled": None})
    trained = {(peer.name, peer.net) for peer in baseline.run_summary().peers}
    peers = []
    for peer, member in zip(config.peers, plan.peers, strict=True):
        init = f"{baseline}:{member.name}" if (member.name, member.net) in trained else peer.init
        peers.append(peer.model_copy(update={"distill": None, "init": init}))
    return config.model_copy(update={"teachers": [], "data": data, "peers": peers})
