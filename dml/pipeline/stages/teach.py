"""The `teach` stage, in which frozen teachers become a cohort, and the student gets a head."""

import logging
from collections.abc import Sequence
from typing import Any

from dml.errors import InputError
from dml.launch import Setup
from dml.launch.teaching import launch_teaching
from dml.pipeline.stages.base import Context, Work, stage_key
from dml.pipeline.stages.train import Train
from dml.plan import resolve
from dml.plan.resume import request_of
from dml.report.cohort import progress_lines
from dml.runs.storage import StoragePath
from dml.runs.summary import StageRecord
from dml.system import clock, logs
from dml.teachers.sources.cohort import MEMBER
from dml.teachers.sources.table import Table
from dml.training.teaching.frozen_student import frozen_name
from dml.training.teaching.results import ALONE

logger = logging.getLogger(__name__)


class Teach(Train):
    """A stage that takes a recipe's keys, and trains nothing.

    Later stages name its first peer, frozen and with a fitted head, by the stage's own name.
    `STAGE:alone` is that peer with a head from the labels alone, and `STAGE:cohort` the teachers'
    answers.
    """

    def check(self, setup: Setup) -> list[str]:
        if self.config.data.hold_out == "identities":
            raise InputError("teach fits classifiers, and so takes no held-out identities.")
        if any(peer.init_model for peer in self.config.peers):
            raise InputError(
                "In teach, a peer starts from published weights. Name others as teachers."
            )
        if tables := [block.path for block in self.config.teachers if Table.recognises(block)]:
            raise InputError(f"teach runs its teachers, so {tables[0]} belongs in a distil stage.")
        return [frozen_name(self._preview()), ALONE, MEMBER]

    def prepare(self, context: Context, attempts: Sequence[StageRecord]) -> Work:
        began, config = clock.now(), self._linked(context)
        with logs.quiet():
            plan = resolve(config, self._datasets_for(config, context))

        def run(folder: StoragePath) -> dict[str, Any]:
            deadline = self.pace[0] if self.pace else config.time and began + config.time
            finished = launch_teaching(plan, request_of(config), folder, context.setup, deadline)
            summary = finished.run_summary()
            for line in progress_lines(summary):
                logger.info(line)
            return {"model": summary.best_peer.name} | summary.best_peer.splits()

        # Paths play no part, so that the folder and the images may move.
        blocks = [block.model_dump(exclude={"path"}) for block in plan.recipe.teachers]
        preparation = plan.dataset.preprocessing.data_keys()
        inputs = [plan.peers[0].net, config.time, config.seed, blocks, preparation, plan.inputs]
        return Work(stage_key("teach", [*inputs, plan.dataset.fingerprint]), run)
