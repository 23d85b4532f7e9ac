"""The stages that train: `train`, `distil` and `prune`. Each makes an ordinary run folder."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from dml.config import Config, Siblings, plugins
from dml.errors import InputError
from dml.inference.locate import locate, run_of
from dml.launch import Setup, launch
from dml.launch.folder import ACCEPT_FLAG
from dml.models import formats
from dml.pipeline.stages.base import Context, Work, stage_key
from dml.plan import DatasetCache, Pace, Plan, resolve
from dml.plan.resume import StoredRun, compare, request_of
from dml.runs.storage import StoragePath
from dml.runs.summary import StageRecord
from dml.system import clock, logs

logger = logging.getLogger(__name__)

STAND_IN = "resnet8"  # for the net of a model to prune, until that model exists


@dataclass
class Train:
    """A stage that trains the run of `config`, whose models may be those of earlier stages.

    Attributes:
        is_repeat: Whether it differs from the pipeline's first stage only in its seed.
        pace: The deadline that takes the place of its time, if the pipeline has a budget.
    """

    config: Config
    datasets: DatasetCache
    is_repeat: bool = field(default=False, kw_only=True)
    pace: tuple[float, Pace] | None = field(default=None, kw_only=True)

    def uses(self) -> list[str]:
        inits = [peer.init_model for peer in self.config.peers if peer.init_model]
        return [*inits, *(teacher.path for teacher in self.config.teachers)]

    def hold_out_test_images(self) -> None:
        """Gives the stage test images, which are drawn from its data if that has none."""
        data = self.config.data
        data = data.model_copy(update={"test": data.test or data.source})
        self.config = self.config.model_copy(update={"data": data})

    def teacher_classes(self) -> list[str]:
        """Returns the classes that its teachers must know."""
        plan = self._preview()
        return plan.dataset.classes if plan.teachers_need_classes else []

    def check(self, setup: Setup) -> list[str]:
        plan = self._preview()
        setup.check_batch(plan)
        return [member.name for member in plan.members]

    def prepare(self, context: Context, attempts: Sequence[StageRecord]) -> Work:
        began = clock.now()
        return self._work(self._linked(context), context, attempts, began)

    def _work(
        self, config: Config, context: Context, attempts: Sequence[StageRecord], began: float
    ) -> Work:
        """Returns the work of training `config`, whose time budget counts from `began`."""

        def run(folder: StoragePath) -> dict[str, Any]:
            finished = launch(
                config,
                folder,
                context.setup,
                context.listener,
                self._datasets_for(config, context),
                began=began,
                may_overrun=bool(context.done),  # after other stages, late is better than never
                repeat_of=next(iter(context.trainings()), None) if self.is_repeat else None,
                pace=self.pace,
                is_anytime=context.is_anytime,
            )
            best = finished.run_summary().best_peer
            return {"model": best.name} | best.splits()

        with logs.quiet():  # `launch` says it all, for the one plan that is followed
            return Work(self._key(config, context, attempts), run)

    def _datasets_for(self, config: Config, context: Context) -> DatasetCache:
        index = context.shared_index(config)
        return self.datasets.split_as(index) if index else self.datasets

    def _preview(self) -> Plan:
        with logs.quiet():
            return resolve(self.config, self.datasets, fetch=None)

    def _key(self, config: Config, context: Context, attempts: Sequence[StageRecord]) -> str:
        """Returns the key of the attempt whose folder holds this very run, or else a new one.

        An attempt is recognised as `launch` recognises a run that it resumes, and not by its key.
        So neither a moved folder nor a release with other defaults makes it train again.
        """
        taken, on_other_images, changes = [], None, ""
        for attempt in attempts:
            run = context.pipeline.stage(attempt.folder)
            if stored := StoredRun.read(run, config, lambda asked: resolve(asked, self.datasets)):
                comparison = compare(stored, config, self.datasets, str)
                if not comparison.differences:
                    if not comparison.data_changes:
                        return attempt.key
                    on_other_images, changes = attempt, "; ".join(comparison.data_changes)
                taken.append(attempt.key)
        if on_other_images:
            if context.setup.accept_changed_data:
                return on_other_images.key
            with logs.aloud():
                logger.info(
                    f"The images have changed since {on_other_images.folder} began: {changes}. "
                    f"To go on from there, and not train again, add {ACCEPT_FLAG}."
                )
        plan = resolve(config, self.datasets)
        return stage_key(
            "train", [request_of(config), plan.dataset.fingerprint, plan.inputs, taken]
        )

    def _linked(self, context: Context) -> Config:
        """Returns its config with a path in place of each name of an earlier stage."""
        config, model = self.config, context.model
        teachers = [t.model_copy(update={"path": model(t.path)}) for t in config.teachers]
        peers = [p.model_copy(update={"init": p.init and model(p.init)}) for p in config.peers]
        return context.with_data_version(
            config.model_copy(update={"teachers": teachers, "peers": peers})
        )


class Prune(Train):
    """A stage that fine-tunes one peer: a model, with its smallest weights held at zero."""

    @staticmethod
    def recipe(block: dict[str, Any]) -> dict[str, Any]:
        """Returns the stage's block as a recipe, with a peer in place of `model` and `sparsity`."""
        rest = dict(block)
        if "peers" in rest or not {"model", "sparsity"} <= set(rest):
            raise InputError("prune takes 'model' and 'sparsity', in place of 'peers'.")
        if str(rest["model"]).endswith(":all"):
            raise InputError("prune takes one peer, and not an ensemble.")
        peer = {"net": STAND_IN, "init": rest.pop("model"), "sparsity": rest.pop("sparsity")}
        return rest | {"peers": [peer | {"name": "pruned"}]}

    def _linked(self, context: Context) -> Config:
        """Also takes the net, its head, its sibling and its view of the images from the model."""
        config = super()._linked(context)
        model = str(config.peers[0].init)
        with locate(model)[0].local() as path:
            card = formats.card_of(path)
        if plugins.is_reference(card.net) and not context.setup.allow_code:
            raise InputError(
                f"{card.name} is made by the Python function {card.net}. "
                "If you trust it to run, add --allow-code."
            )
        if card.head.classifier != "plain" and "loss" not in config.model_fields_set:
            raise InputError(f"{card.name} has no softmax head. Give this stage its loss block.")
        peer = config.peers[0].model_copy(update={"net": card.net, "image_size": card.image_size})
        data = card.preprocessing.data_keys() | {"hold_out": card.hold_out}
        update = {"embedding": card.head.embedding, "align": card.head.align, "peers": [peer]}
        if card.has_sibling and not (config.siblings and config.data.template):
            update["siblings"], template = _siblings_of(model, card.name)
            data["template"] = config.data.template or template
        return config.model_copy(update=update | {"data": config.data.model_copy(update=data)})


def _siblings_of(model: str, name: str) -> tuple[Siblings, str | None]:
    """Returns the `siblings` block and the template pattern of the run that made a model."""
    source = run.config() if (run := run_of(model)) else None
    if not source or not source.siblings:
        raise InputError(
            f"{name} has a second net for templates, and its file does not say what the two share. "
            "Name its run folder, or give this stage 'siblings' and data.template."
        )
    return source.siblings, source.data.template
