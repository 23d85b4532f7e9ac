"""Runs `dml distil`: writes the pipeline into its folder, or finds it there, and runs it."""

import functools
import hashlib
import json
import logging
from typing import Any

import yaml

from dml.cluster.pool import pool_of
from dml.config import recipe, safe_yaml
from dml.config.schema import split_commas
from dml.data.cache.folder import cache_path
from dml.data.sources.tables import label_table
from dml.distiller import naming
from dml.distiller.allocation import DEFAULT_SECONDS
from dml.distiller.design import find_teachers, make_design
from dml.distiller.plan_text import plan_lines
from dml.distiller.recipe import pipeline_of
from dml.distiller.request import SOURCES, Request
from dml.distiller.start import Earlier
from dml.errors import InputError, format_list
from dml.launch import Setup, folder
from dml.pipeline import parsing, runner
from dml.pipeline.budget import Budget
from dml.plan.inputs import Fetch
from dml.runs.events import Listener
from dml.runs.folder import RunFolder
from dml.runs.storage import LocalPath, storage_path
from dml.system import hardware
from dml.tracking import registry
from dml.training import devices

logger = logging.getLogger(__name__)

HEADER = """\
# Written by dml distil. To try other settings, edit it and run: dml run pipeline.yaml --out DIR
# With this folder as DIR, only the stages that have changed run again.
"""


def distil(
    request: Request, out: object, setup: Setup, listener: Listener, began: float
) -> RunFolder:
    """Runs or resumes a distillation, and returns its folder.

    The time budget counts from `began`, a reading of `clock.now`. The rest is as in `runner.run`.
    """
    setup.check(out)
    _tune_cpu(request)
    with folder.claimed(out) as pipeline:
        budget = None
        if _is_begun(pipeline, request):
            with pipeline.pipeline_file.local() as path:
                raw = recipe.read(path, setup.allow_code, typed=_typed_names(request))
            stages = parsing.parse(raw, _moved_sources(raw, pipeline, request), setup)
        else:
            fetch = functools.partial(
                registry.fetch, uri=setup.store(pipeline), folder=pipeline.downloads
            )
            earlier = _earlier(request, pipeline, fetch)
            design = make_design(
                _with_data(request, pipeline, setup, fetch, began), setup, fetch, began, earlier
            )
            raw = json.loads(json.dumps(pipeline_of(design)))  # copies, or YAML would use aliases
            stages = parsing.parse(raw, [], setup)
            for line in plan_lines(design, stages, setup):
                logger.info(line)
            runner.open_summary(pipeline).update(request=request.model_dump(mode="json"))
            text = yaml.safe_dump(raw, sort_keys=False, allow_unicode=True, default_flow_style=None)
            pipeline.pipeline_file.write((HEADER + text).encode())
            costs, allocation = design.costs, design.allocation
            image_seconds = design.copies * costs.training[allocation.side]
            delivery = costs.delivery[allocation.side]
            budget = Budget(began + allocation.seconds, delivery, costs.stage, image_seconds)
    return runner.run(stages, str(pipeline), setup, listener, budget=budget)


def dry_run(request: Request, out: object, setup: Setup, began: float) -> str:
    """Returns what `distil` would choose, as text. Nothing is trained, and no folder is made."""
    setup.check(out)
    _tune_cpu(request)
    pipeline = RunFolder(storage_path(str(out))) if out else None
    if pipeline and _is_begun(pipeline, request):
        return f"{pipeline} would resume, as {pipeline.pipeline_file} describes."
    fetch = functools.partial(registry.cached, tracking_uri=setup.tracking_uri)
    earlier = _earlier(request, pipeline, fetch)
    design = make_design(
        _with_data(request, None, setup, fetch, began), setup, fetch, began, earlier
    )
    stages = parsing.parse(pipeline_of(design), [], setup, is_dry_run=True)
    return "\n".join(plan_lines(design, stages, setup))


def _with_data(
    request: Request, pipeline: RunFolder | None, setup: Setup, fetch: Fetch, began: float
) -> Request:
    """Returns a request that has labels. One that has none gets an image-text model's first ones.

    Their table lies in the folder or, if that is not on this machine, in the cache.
    """
    if request.data:
        return request
    file = pipeline.root / naming.FILE if pipeline else None
    if not (pipeline and file and file.exists() and pipeline.pipeline_file.exists()):
        reader = next(each for each in find_teachers(request, fetch) if each.block.about)
        deadline = began + naming.TIME_SHARE * (request.time or DEFAULT_SECONDS)
        with pool_of(setup.ray_workers()) as pool:
            classes = [*(request.classes or ())]
            entries = naming.first_labels(reader, request.data_block, classes, deadline, pool)
        content = label_table.to_csv(entries)
        if pipeline and file:
            runner.open_summary(pipeline).update()  # which marks the folder as dml's
            file.write(content)
    else:
        content = file.read()
    if not isinstance(file, LocalPath):
        file = LocalPath(cache_path("arrays", f"{hashlib.sha256(content).hexdigest()[:32]}.csv"))
        file.write(content)
    return request.model_copy(update={"data": str(file.path.absolute())})


def _tune_cpu(request: Request) -> None:
    has_one_student = bool(request.teachers) and len(request.nets) <= 1
    devices.tune_cpu(hardware.cores(), for_one_net=has_one_student)


def _earlier(request: Request, pipeline: RunFolder | None, fetch: Fetch) -> Earlier:
    return Earlier.of(pipeline, fetch(request.from_run) if request.from_run else None)


def _is_begun(pipeline: RunFolder, request: Request) -> bool:
    """Returns whether the folder holds this very distillation, and refuses one with any other.

    One that has delivered is planned anew if it was stopped early, or now has more time.
    """
    summary = runner.open_summary(pipeline).summary
    if not pipeline.pipeline_file.exists() and not summary.stages:
        return False
    if summary.request is None:
        raise InputError(f"{pipeline} holds another pipeline. Choose another --out.")
    before = Request.parse(summary.request)
    has_delivered = any(r.kind == "deliver" and r.folder in summary.current for r in summary.stages)
    has_more_time = (request.time or DEFAULT_SECONDS) > (before.time or DEFAULT_SECONDS)
    goes_on = has_more_time or (has_delivered and summary.status == "interrupted")
    if goes_on:
        before = before.model_copy(update={"time": request.time})
    if differences := request.differences_from(before):
        raise InputError(
            f"{pipeline} holds another distillation: {format_list(differences)}. Choose another "
            f"--out, or edit {pipeline.pipeline_file} and give it to dml run."
        )
    return pipeline.pipeline_file.exists() and not goes_on


def _typed_names(request: Request) -> list[str]:
    """Returns the user's own words, among which are the Python functions that they have named."""
    texts = (node for node in safe_yaml.walk(request.settings) if isinstance(node, str))
    return [*request.nets, *(name for text in texts for name in split_commas(text))]


def _moved_sources(raw: dict[str, Any], pipeline: RunFolder, request: Request) -> list[str]:
    """Returns settings that point a stored pipeline to the images' present places."""
    before = runner.open_summary(pipeline).summary.request or {}
    moved = {before[name]: getattr(request, name) for name in SOURCES if before.get(name)}
    if not request.data and isinstance(first := pipeline.root / naming.FILE, LocalPath):
        moved[raw.get("data", {}).get("source")] = str(first.path.absolute())
    blocks = {"data": raw.get("data")} | {
        f"stages.{name}.{kind}.data": keys.get("data")
        for name, stage in raw.get("stages", {}).items()
        for kind, keys in stage.items()
    }
    return [
        f"{place}.{key}={json.dumps(moved[block[key]], ensure_ascii=False)}"
        for place, block in blocks.items()
        for key in ("source", "test", "unlabelled")
        if isinstance(block, dict) and moved.get(block.get(key), block.get(key)) != block.get(key)
    ]
