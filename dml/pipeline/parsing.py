"""Read a pipeline file, and check all of it before its first stage runs."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dml import logs, teachers
from dml.config import Config, Name, recipe
from dml.config.options import Options
from dml.errors import InputError, unknown
from dml.launch import Setup
from dml.models.locate import locate
from dml.pipeline.delivery import Evaluate, Export, Register, Test
from dml.pipeline.stage import NamedStage, Stage
from dml.pipeline.training import Prune, Train
from dml.plan import DatasetCache
from dml.tracking import registry, store

TRAINING = ("train", "distil", "prune")
OTHERS: dict[str, Any] = {"evaluate": Evaluate, "export": Export, "register": Register}


class _Stages(Options):
    stages: dict[Name, dict[str, dict[str, Any]]]


def read(path: str, settings: Sequence[str], setup: Setup) -> list[NamedStage]:
    """Keys beside `stages` go to every training stage, and so does a `--set` outside `stages`."""
    inner = [setting for setting in settings if setting.strip().startswith("stages.")]
    overrides = [setting for setting in settings if setting not in inner]
    shared = recipe.with_settings(recipe.read(path, setup.allow_code), inner)
    if not shared.get("stages"):
        raise InputError(f"{path} has no 'stages'. If it is a recipe, use dml train.")
    blocks = _Stages.parse({"stages": shared.pop("stages")}).stages
    common = recipe.make_config(shared, {}, overrides)

    steps, datasets = [], DatasetCache()
    for name, block in blocks.items():
        with _in_stage(name):
            if len(block) != 1:
                raise InputError("It must have one key, its kind, such as 'train:'.")
            ((kind, options),) = block.items()
            steps.append(
                NamedStage(name, kind, _stage(kind, options, shared, overrides, common, datasets))
            )
    steps = _with_one_test_split(steps)
    _check(steps, setup)
    return steps


def _with_one_test_split(steps: list[NamedStage]) -> list[NamedStage]:
    """If any stage needs test images, no stage may train on them, so all hold them out."""
    stages = [step.stage for step in steps]
    if any(isinstance(s, Test) or (isinstance(s, Train) and s.config.baseline) for s in stages):
        stages = [stage.with_test() if isinstance(stage, Train) else stage for stage in stages]
    return [replace(step, stage=stage) for step, stage in zip(steps, stages, strict=True)]


def _stage(
    kind: str,
    options: dict[str, Any],
    shared: dict[str, Any],
    overrides: list[str],
    common: Config,
    datasets: DatasetCache,
) -> Stage:
    if kind == "evaluate" and set(options) == {"model"}:
        return Test(Evaluate.parse(options | {"data": ""}).model, common)
    if kind in OTHERS:
        default = {"data": common.data.test or common.data.source} if kind == "evaluate" else {}
        return OTHERS[kind].parse(default | options)
    if kind not in TRAINING:
        raise unknown("kind of stage", kind, [*TRAINING, *OTHERS])
    raw = recipe.overlay(shared, Prune.recipe(options) if kind == "prune" else options)
    config = recipe.make_config(raw, {}, overrides)
    if kind == "distil" and not config.teachers:
        raise InputError("distil needs 'teachers'.")
    return Prune(config, datasets) if kind == "prune" else Train(config, datasets)


def _check(steps: list[NamedStage], setup: Setup) -> None:
    made: dict[str, tuple[NamedStage, list[str] | None]] = {}
    for step in steps:
        with _in_stage(step.name):
            for reference in step.stage.uses():
                name, _, member = reference.partition(":")
                if name in made:
                    _check_reference(step, *made[name], member)
                elif name in [other.name for other in steps]:
                    raise InputError(f"It uses '{name}', which must come before it.")
                else:
                    with logs.quiet():
                        _check_outside(step.stage, reference, list(made), setup)
            with logs.quiet():
                made[step.name] = step, step.stage.check(setup)


def _check_reference(
    user: NamedStage, source: NamedStage, peers: list[str] | None, member: str
) -> None:
    if peers is not None:
        if member not in ["", "all", *peers]:
            raise unknown(f"peer of '{source.name}'", member, [*peers, "all"])
    elif source.kind != "export" or user.kind not in ("evaluate", "register") or member:
        raise InputError(f"It cannot use '{source.name}'. Name a stage that trains.")


def _check_outside(stage: Stage, reference: str, earlier: list[str], setup: Setup) -> None:
    if reference.startswith(registry.PREFIX):
        if store.choose(setup.tracking_uri) == store.OFF:
            raise InputError(f"{reference} needs an MLflow store, and tracking is off.")
        return
    given, classes = (
        (stage.config.teachers, stage.teacher_classes()) if isinstance(stage, Train) else ([], [])
    )
    blocks = [teacher for teacher in given if teacher.path == reference]
    try:
        for block in blocks:
            teachers.resolve(block, classes)
        if not blocks:
            locate(reference)
    except InputError:
        if earlier and not {"/", "."} & set(reference) and not Path(reference).exists():
            raise unknown("stage", reference, earlier) from None
        raise


@contextlib.contextmanager
def _in_stage(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In the stage '{name}': {error}") from error
