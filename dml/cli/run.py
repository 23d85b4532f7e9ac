"""`dml run`: runs a pipeline file, and prints the result of each stage."""

from pathlib import Path
from typing import Annotated

import typer

from dml.cli.shared import (
    AcceptChangedData,
    Address,
    AllowCode,
    GpusPerWorker,
    Settings,
    TrackingUri,
    Workers,
    option,
)


def run(
    file: Annotated[str, typer.Argument(metavar="PIPELINE.yaml")],
    data: Annotated[str | None, option("The images, for every stage.", "SRC")] = None,
    out: Annotated[str | None, option("Default: runs/NAME, after the file.", "DIR")] = None,
    workers: Workers = None,
    gpus_per_worker: GpusPerWorker = None,
    address: Address = None,
    tracking_uri: TrackingUri = None,
    settings: Settings = None,
    allow_code: AllowCode = False,
    accept_changed_data: AcceptChangedData = False,
) -> None:
    """Run a pipeline's stages: train, distil, prune, evaluate, export, deliver and register.

    A rerun skips the stages whose inputs have not changed, and resumes a broken one.
    """
    import json

    from dml import pipeline
    from dml.launch import Setup
    from dml.report import tables
    from dml.report.delivery import print_delivery
    from dml.report.progress import ProgressDisplay
    from dml.runs.folder import RUNS, RunFolder
    from dml.runs.summary import Delivery, StageRecord

    def print_stage(record: StageRecord, folder: RunFolder) -> None:
        result = record.result
        print(f"\n{record.name}")
        if record.kind == "export":
            tables.print_export(result)
        elif record.kind == "evaluate" and result["protocol"] != "classify":
            tables.print_matching(result)
        elif record.kind == "evaluate":
            print(f"{result['model']}: {result['accuracy']:.2%} of {result['images']:,} images")
            for warning in result.get("warnings", []):
                print(f"Warning: {warning}")
        elif record.kind == "deliver":
            print_delivery(Delivery.model_validate(result))
        elif record.kind == "register":
            print(f"{result['model']} is registered as {result['registered']}", flush=True)
        else:
            tables.print_scores(folder.run_summary())

    setup = Setup.of(
        tracking_uri=tracking_uri,
        workers=workers,
        gpus_per_worker=gpus_per_worker,
        address=address,
        allow_code=allow_code,
        accept_changed_data=accept_changed_data,
    )
    settings = settings or []
    if data:
        settings = [f"data.source={json.dumps(data, ensure_ascii=False)}", *settings]
    stages = pipeline.read(file, settings, setup)
    out = out or f"{RUNS}/{Path(file).stem}"
    with ProgressDisplay() as display:
        pipeline_folder = pipeline.run(stages, out, setup, display, print_stage)
    tables.print_places(pipeline_folder)
