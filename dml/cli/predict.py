"""`dml predict` and `serve`, which label images: from files, or over HTTP."""

import csv
import json
import sys
import textwrap
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, Any

from dml.cli.shared import AllowCode, Json, ModelArgument, Paths, PoolFlags, TrackingUri, option
from dml.errors import InputError
from dml.system import spreadsheet


def predict(
    model: ModelArgument,
    paths: Paths,
    top_k: Annotated[int | None, option("Also list the K most probable classes.", "K")] = None,
    threshold: Annotated[
        float | None, option("Give no label below this probability, from 0 to 1.", "P")
    ] = None,
    explain: Annotated[
        str | None, option("Gets a picture of where the model looks in each image.", "DIR")
    ] = None,
    as_csv: Annotated[bool, option("Print CSV with a header.", None, "--csv")] = False,
    as_json: Json = False,
    tracking_uri: TrackingUri = None,
    allow_code: AllowCode = False,
    *,
    pool_flags: PoolFlags,
) -> None:
    """Label images: for each, its path, label and probability, and whether it is known."""
    from dml.data.sources.listing import list_files
    from dml.inference.bulk import Question, finished_pass
    from dml.inference.explanation_files import explanation_writer
    from dml.inference.labelling import Labelling
    from dml.tracking.registry import load_model

    if as_csv and as_json:
        raise InputError("Give --csv or --json, not both.")
    labelling = Labelling.parse({"top_k": top_k, "threshold": threshold})
    listing, loaded = list_files(paths), load_model(model, tracking_uri, allow_code)
    labelling.check_classes(loaded.classes)
    draw = explanation_writer(loaded, listing, explain) if explain else None
    with (
        pool_flags.pool() as pool,
        finished_pass(loaded, listing, Question(labelling), pool) as shards,
    ):
        if draw:
            draw([path for shard in shards() for path in shard.paths])
        predictions = (
            {"path": path} | answer
            for shard in shards()
            for path, answer in zip(shard.paths, shard.answers, strict=True)
        )
        (_print_json if as_json else _print_csv if as_csv else _print_lines)(predictions)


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
    from dml.tracking.registry import load_model

    with server.listen(host, port) as listener:
        loaded = load_model(model, tracking_uri, allow_code)
        app = server.create_app(loaded, model)
        address = "{}:{}".format(f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        print(f"Serving {loaded.name} at http://{address}. Ctrl-C stops it.", file=sys.stderr)
        server.serve(app, listener)


def _print_json(predictions: Iterable[dict[str, Any]]) -> None:
    for index, prediction in enumerate(predictions):
        print("," if index else "[")
        print(textwrap.indent(json.dumps(prediction, indent=2), "  "), end="")
    print("\n]")


def _print_csv(predictions: Iterable[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for index, row in enumerate(map(_columns, predictions)):
        if not index:
            print(*row, sep=",")
        writer.writerow(map(_for_a_spreadsheet, row.values()))


def _print_lines(predictions: Iterable[dict[str, Any]]) -> None:
    for row in map(_columns, predictions):
        print(*row.values(), sep="\t")


def _columns(prediction: dict[str, Any]) -> dict[str, str | Decimal]:
    """Returns one image's cells by their titles: the answer, the top classes, and last `known`."""
    columns = {
        key: _cell(value) for key, value in prediction.items() if key not in ("top", "known")
    }
    for rank, entry in enumerate(prediction.get("top", []), 1):
        columns |= {f"{key}_{rank}": _cell(value) for key, value in entry.items()}
    if "known" in prediction:
        columns["known"] = json.dumps(prediction["known"])
    return columns


def _cell(value: str | float | list[Any]) -> str | Decimal:
    """Returns a name as it is, a probability with four decimals, and several joined by `;`."""
    if isinstance(value, list):
        cells = [_cell(item) for item in value]
        return cells[0] if len(cells) == 1 else ";".join(map(str, cells))
    return value if isinstance(value, str) else Decimal(f"{value:.4f}")


def _for_a_spreadsheet(cell: str | Decimal) -> str | Decimal:
    return cell if isinstance(cell, Decimal) else spreadsheet.as_text(cell)
