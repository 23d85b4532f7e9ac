"""`dml doctor`, which checks an installation."""

from typing import Annotated

import typer

from dml.cli.shared import TrackingUri, option


def doctor(
    seconds: Annotated[float, option("How long each device trains. Default: 10.", "S", min=0)] = 10,
    tracking_uri: TrackingUri = None,
) -> None:
    """Show the versions, devices, cache and tracking store, and train briefly on each device."""
    from dml.launch.doctor import findings

    faults = 0
    for finding in findings(tracking_uri, seconds):
        print(finding.line, flush=True)
        faults += finding.is_fault
    raise typer.Exit(1 if faults else 0)
