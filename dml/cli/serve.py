"""`dml serve`, which answers HTTP requests with a model."""

import sys
from typing import Annotated

from dml.cli.shared import AllowCode, ModelArgument, TrackingUri, option


def serve(
    model: ModelArgument,
    host: Annotated[
        str, option("Default: 127.0.0.1. The server has no login, so expose it with care.", "H")
    ] = "127.0.0.1",
    port: Annotated[int, option("Default: 8000.", "P", min=0, max=65535)] = 8000,
    tracking_uri: TrackingUri = None,
    allow_code: AllowCode = False,
) -> None:
    """Serve a model: POST /predict and /embed, GET /health, and a page to try it on."""
    from dml.serving import server
    from dml.tracking.loading import load_model

    with server.listen(host, port) as listener:
        loaded = load_model(model, tracking_uri, allow_code)
        app = server.create_app(loaded)
        address = "{}:{}".format(f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        print(f"Serving {loaded.name} at http://{address}. Ctrl-C stops it.", file=sys.stderr)
        server.serve(app, listener)
