"""`dml sync`: brings MLflow up to date with a run that is not training."""

from typing import Annotated

import typer

from dml.cli.shared import TrackingUri


def sync(
    run: Annotated[str, typer.Argument(metavar="RUN_DIR")], tracking_uri: TrackingUri = None
) -> None:
    """Send MLflow whatever it lacks of a run."""
    from dml.launch import resend

    tracking, lost = resend(run, tracking_uri)
    if lost:
        print(
            f"MLflow at {tracking.tracking_uri} has what is left of {run}, as run "
            f"{tracking.run_id}: {'; '.join(lost)}."
        )
    else:
        print(f"MLflow at {tracking.tracking_uri} has all of {run}, as run {tracking.run_id}.")
