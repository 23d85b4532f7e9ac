"""`dml cache` and `doctor`, which look after this machine's installation."""

from typing import Annotated

import typer

from dml.cli.shared import TrackingUri, option, switch


def cache(
    clear: Annotated[
        bool, switch("Delete the prepared images that no run is using.", "--clear")
    ] = False,
    download: Annotated[
        bool, switch("Fetch the default pretrained weights, to work offline.", "--download")
    ] = False,
) -> None:
    """Show what the cache holds, clear its prepared images, or download the default weights."""
    from dml.config.quantities import size_text
    from dml.data.cache import prepared
    from dml.report.cache import cache_lines

    if download:
        from dml.teachers.sources.backbone import download_defaults

        print(*download_defaults(), sep="\n")
        return
    if clear:
        print(f"Freed {size_text(prepared.clear())}.")
    print("\n".join(cache_lines()))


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
