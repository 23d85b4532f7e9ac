from typing import Annotated

import typer

from dml.cli.shared import AllowCode, TrackingUri, option


def report(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Run or pipeline folders.")],
    out: Annotated[str | None, option("Default: report.html in the first folder.", "FILE")] = None,
    tracking_uri: TrackingUri = None,
    allow_code: AllowCode = False,
) -> None:
    """Write one HTML page on finished runs, and log it to MLflow."""
    from dml.errors import InputError
    from dml.report import report_data
    from dml.report.page import render
    from dml.runs.folder import RunFolder
    from dml.runs.storage import storage_path
    from dml.tracking.attach import attach

    given = [RunFolder(storage_path(run)) for run in runs]
    file = storage_path(out) if out else given[0].root / "report.html"
    if not file.name.lower().endswith((".html", ".htm")):
        raise InputError(f"The name of the report must end in .html, unlike {file}.")
    trained = [(folder, folder.trainings()) for folder in given]
    if not any(stages for _, stages in trained):
        raise InputError("No training has finished there yet.")
    found = []
    for folder, stages in trained:
        found += (own := [report_data.gather(run, allow_code) for run in stages])
        report_data.add_exports(folder, own)
    file.write(render(found).encode(errors="replace"))
    for folder in given:
        attach(folder, file, tracking_uri)
    print(file)
