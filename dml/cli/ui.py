"""`dml ui`: starts MLflow's server on a local store."""

from typing import Annotated

from dml.cli.shared import TrackingUri, option


def ui(
    host: Annotated[str, option("Where to listen. Default: 127.0.0.1.", "H")] = "127.0.0.1",
    port: Annotated[int, option("Default: 5000.", "P", min=1, max=65535)] = 5000,
    allow_host: Annotated[
        list[str] | None,
        option(
            "Another name that browsers use, as behind Docker or a proxy. May be repeated.",
            "NAME[:PORT]",
        ),
    ] = None,
    tracking_uri: TrackingUri = None,
) -> None:
    """Serve MLflow's pages for the runs in a store."""
    from dml.tracking.ui import serve

    serve(tracking_uri, host, port, allow_host or ())
