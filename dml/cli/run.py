"""`dml run`, which runs a pipeline file, and `dml submit`, which runs any command as a Ray job."""

import json
from pathlib import Path
from typing import Annotated

import typer

from dml.cli.shared import Settings, SetupFlags, Text, option, switch


def run(
    file: Annotated[str, typer.Argument(metavar="PIPELINE.yaml")],
    data: Annotated[Text, option("The images, for every stage.", "SRC")] = None,
    out: Annotated[Text, option("Default: runs/NAME, after the file.", "DIR")] = None,
    settings: Settings = None,
    *,
    setup_flags: SetupFlags,
) -> None:
    """Run a pipeline's stages: teach, train, distil, prune, evaluate, export, deliver and register.

    A rerun skips the stages whose inputs have not changed, and resumes a broken one.
    """
    from dml import pipeline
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
            tables.print_score(result)
            for warning in result.get("warnings", []):
                print(f"Warning: {warning}")
        elif record.kind == "deliver":
            print_delivery(Delivery.model_validate(result))
        elif record.kind == "register":
            print(f"{result['model']} is registered as {result['registered']}", flush=True)
        else:
            tables.print_scores(folder.run_summary())

    setup, settings = setup_flags.setup(), settings or []
    if data:
        settings = [f"data.source={json.dumps(data, ensure_ascii=False)}", *settings]
    stages = pipeline.read(file, settings, setup, out)
    out = out or f"{RUNS}/{Path(file).stem}"
    with ProgressDisplay() as display:
        pipeline_folder = pipeline.run(stages, out, setup, display, print_stage)
    tables.print_places(pipeline_folder)


def submit(
    arguments: Annotated[list[str], typer.Argument(metavar="-- train ...", show_default=False)],
    address: Annotated[
        str, option("The cluster's dashboard, as in http://HOST:8265.", "URL", envvar="RAY_ADDRESS")
    ],
    no_wait: Annotated[bool, switch("Print the job's id and leave.", "--no-wait")] = False,
    working_dir: Annotated[
        Text, option("Upload this folder, and run the job in it.", "DIR")
    ] = None,
) -> None:
    """Run a dml command as a Ray job, stream its log and return its exit status.

    The cluster's token comes from RAY_AUTH_TOKEN or ~/.ray/auth_token.
    """
    from dml.cluster import jobs

    raise typer.Exit(jobs.submit(address, arguments, working_dir, wait=not no_wait))
