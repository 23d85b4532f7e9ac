"""Reads a pipeline file, and checks all of it before its first stage runs."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dml import teachers
from dml.config import Config, Name, Teacher, overrides, recipe
from dml.config.options import Options
from dml.errors import InputError, unknown
from dml.inference.locate import locate
from dml.launch import Setup
from dml.launch.features import datasets_for
from dml.pipeline.stages.base import FILE_KINDS, NamedStage, Stage
from dml.pipeline.stages.deliver import Deliver
from dml.pipeline.stages.evaluate import Evaluate, EvaluateOnTestSplit
from dml.pipeline.stages.export import Export
from dml.pipeline.stages.register import Register
from dml.pipeline.stages.teach import Teach
from dml.pipeline.stages.teacher_gate import GatedDistil
from dml.pipeline.stages.train import Prune, Train
from dml.plan import DatasetCache
from dml.runs.folder import RunFolder
from dml.runs.storage import storage_path
from dml.system import logs
from dml.tracking import registry, store

_PLAIN_KINDS: dict[str, Callable[[dict[str, Any]], Stage]] = {
    "export": Export.parse,
    "deliver": Deliver.parse,
    "register": Register.parse,
}
KINDS = ("teach", "train", "distil", "prune", "evaluate", *_PLAIN_KINDS)
_TAKE_FILES = ("evaluate", "register")  # the kinds that may use the file of an earlier stage


class _Stages(Options):
    """The `stages` block: by the name of each stage its kind, and under that its keys."""

    stages: dict[Name, dict[str, dict[str, Any]]]


def read(path: str, settings: Sequence[str], setup: Setup, out: object = None) -> list[NamedStage]:
    """Reads and checks a pipeline. The keys beside `stages` go to every stage that trains.

    So do the `settings` of `--set` that lie outside `stages`. If `out` holds a pipeline that was
    begun before nets started from pretrained weights, it keeps its nets.
    """
    raw = recipe.read(path, setup.allow_code)
    if not raw.get("stages") and not any(s.strip().startswith("stages.") for s in settings):
        raise InputError(f"{path} has no 'stages'. If it is a recipe, use dml train.")
    with contextlib.suppress(InputError, OSError):  # the runner names what is wrong with the folder
        begun = RunFolder(storage_path(str(out))).trainings() if out else []
        if any(run.config().data.version in (1, 2) for run in begun):
            raw = {"init": "random"} | raw
    return parse(raw, settings, setup)


def parse(
    raw: dict[str, Any], settings: Sequence[str], setup: Setup, is_dry_run: bool = False
) -> list[NamedStage]:
    """Does what `read` does, for the keys and values of a pipeline file.

    In a dry run, no teacher runs to group the images.
    """
    stage_settings = [setting for setting in settings if setting.strip().startswith("stages.")]
    shared_settings = [setting for setting in settings if setting not in stage_settings]
    raw = dict(overrides.with_settings(raw, stage_settings))
    blocks = _Stages.parse({"stages": raw.pop("stages")}).stages
    datasets = DatasetCache() if is_dry_run else datasets_for(setup)

    def config_with(keys: dict[str, Any]) -> Config:
        return recipe.make_config(overrides.with_stage_keys(raw, keys), {}, shared_settings)

    config_with({})  # a mistake in the shared keys is no stage's
    stages = []
    for name, block in blocks.items():
        with _in_stage(name):
            if len(block) != 1:
                raise InputError("It must have one key, its kind, such as 'train:'.")
            ((kind, keys),) = block.items()
            stages.append(NamedStage(name, kind, _make_stage(kind, keys, config_with, datasets)))
    trainings = [named.stage for named in stages if isinstance(named.stage, Train)]
    # A delivery with a frozen student can go by that one's cross-validation.
    is_tested = any(
        isinstance(stage, EvaluateOnTestSplit) or (isinstance(stage, Deliver) and not stage.frozen)
        for stage in (named.stage for named in stages)
    )
    if is_tested or any(stage.config.has_twins for stage in trainings):
        for stage in trainings:  # so that none trains on the images that another tests on
            stage.hold_out_test_images()
    datasets.share_between([stage.config for stage in trainings], set(blocks))
    _check(stages, setup)
    return stages


def _make_stage(
    kind: str,
    keys: dict[str, Any],
    config_with: Callable[[dict[str, Any]], Config],
    datasets: DatasetCache,
) -> Stage:
    """Builds a stage. `config_with` gives the pipeline's shared recipe with some keys over it."""
    if kind not in KINDS:
        raise unknown("kind of stage", kind, KINDS)
    if kind in _PLAIN_KINDS:
        return _PLAIN_KINDS[kind](keys)
    if kind == "evaluate":
        shared = config_with({})
        if set(keys) == {"model"}:
            return EvaluateOnTestSplit.parse(keys | {"shared_config": shared})
        return Evaluate.parse({"data": shared.data.test or shared.data.source} | keys)
    if kind == "prune":
        return Prune(config_with(Prune.recipe(keys)), datasets)
    if kind == "teach":
        return Teach(config_with(keys), datasets)
    if kind == "train":
        return Train(config_with(keys), datasets)
    keys = dict(keys)
    baseline = keys.pop("teacher_must_beat", None)
    if not (config := config_with(keys)).teachers:
        raise InputError("distil needs 'teachers'.")
    if baseline is None:
        return Train(config, datasets)
    return GatedDistil(config, datasets, str(baseline))


def _check(stages: list[NamedStage], setup: Setup) -> None:
    """Checks each stage and the models that it uses, in order."""
    kinds = {named.name: named.kind for named in stages}
    members_so_far: dict[str, list[str] | None] = {}  # None for a stage that does not train
    for named in stages:
        with _in_stage(named.name):
            for reference in named.stage.uses():
                source, _, member = reference.partition(":")
                if source not in kinds:
                    _check_outside_model(reference, named.stage, list(members_so_far), setup)
                elif source not in members_so_far:
                    raise InputError(f"It uses '{source}', which must come before it.")
                elif (members := members_so_far[source]) is not None:
                    if member not in ["", "all", *members]:
                        raise unknown(f"peer of '{source}'", member, [*members, "all"])
                elif kinds[source] not in FILE_KINDS or named.kind not in _TAKE_FILES or member:
                    raise InputError(f"It cannot use '{source}'. Name a stage that trains.")
            members_so_far[named.name] = named.stage.check(setup)


def _check_outside_model(
    reference: str, stage: Stage, earlier_names: list[str], setup: Setup
) -> None:
    """Checks a model that no stage makes. A bare word that is no file may be a misspelt stage."""
    if reference.startswith(registry.PREFIX):
        if store.choose(setup.tracking_uri) == store.OFF:
            raise InputError(f"{reference} needs an MLflow store, and tracking is off.")
        return
    if teachers.pretrained([Teacher(path=reference)]) and isinstance(stage, Train):
        return  # the stage's own check reads its config
    teacher_blocks, classes = [], []
    if isinstance(stage, Train):
        teacher_blocks = [block for block in stage.config.teachers if block.path == reference]
        classes = stage.teacher_classes()
    try:
        with logs.quiet():  # the stage says it all when it runs
            for block in teacher_blocks:
                teachers.resolve(block, classes)
        if not teacher_blocks:
            locate(reference)
    except InputError:
        is_bare_word = not {"/", "."} & set(reference)
        if earlier_names and is_bare_word and not Path(reference).exists():
            raise unknown("stage", reference, earlier_names) from None
        raise


@contextlib.contextmanager
def _in_stage(name: str) -> Iterator[None]:
    """Puts the name of the stage before the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In the stage '{name}': {error}") from error
