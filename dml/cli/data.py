"""`dml data` and `audit`, which describe a data source and look for its faults."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from dml.cli.shared import AllowCode, Json, PoolFlags, Task, option
from dml.errors import format_list

AUDIT_PAGE = "audit.html"
MAX_LISTED = 10  # --json lists everything


def data(
    source: Annotated[str, typer.Argument(metavar="SRC", help="Anything that --data takes.")],
    sheet: Annotated[Path | None, option("Draw some images of each class.", "FILE.png")] = None,
    group: Annotated[
        str | None, option("The table's column of patients, videos or the like.", "COLUMN")
    ] = None,
    task: Task = None,
    as_json: Json = False,
) -> None:
    """Say what a data source holds, and what is wrong with it."""
    from dml.config import Data
    from dml.data.checks.contact_sheet import is_contact_sheet
    from dml.data.checks.describe import describe_dataset
    from dml.runs.outputs import Output
    from dml.runs.storage import LocalPath

    if sheet:
        Output(LocalPath(sheet), "contact sheet", is_contact_sheet, "--sheet").check()
    description = describe_dataset(source, sheet, group, Data.parse({"task": task}).task)
    if as_json:
        print(json.dumps(description, indent=2))
        return
    kind = ", multi-label" if description["task"] == "multilabel" else ""
    print(f"{description['source']}: {description['layout']}{kind}")
    for name, split in description["splits"].items():
        _print_split(name, split)
        training_classes = description["splits"].get("train", split)["classes"]
        if unseen_classes := [label for label in split["classes"] if label not in training_classes]:
            print(f"  classes that train lacks: {format_list(unseen_classes, MAX_LISTED)}")
    if len(description["splits"]) > 1:
        print(f"\nImages that are also in train: {len(description['identical']):,}")
        duplicates = description["identical"]
        _print_first(["{split} {name} = {train}".format(**pair) for pair in duplicates])
    if pixel_range := description["pixel_range"]:
        print("\nPixel range: {:.10g} is black and {:.10g} is white".format(*pixel_range))
    for warning in description["warnings"]:
        print(f"\nWarning: {warning}")


def audit(
    data: Annotated[str, option("The labelled images.", "SRC")],
    unlabelled: Annotated[str | None, option("Images to pick the next labels from.", "SRC")] = None,
    out: Annotated[
        str | None, option("The page. Default: audit.html, or with --json none.", "FILE")
    ] = None,
    task: Task = None,
    as_json: Json = False,
    teacher: Annotated[
        list[str] | None,
        option("Gives features. May be repeated. Default: as dml distil.", "MODEL"),
    ] = None,
    allow_code: AllowCode = False,
    *,
    pool_flags: PoolFlags,
) -> None:
    """List likely wrong labels, near-duplicates, outliers, and images worth labelling next."""
    from dml.audit import findings
    from dml.report import audit_page
    from dml.report.page_files import page_output
    from dml.runs.storage import storage_path
    from dml.system import hardware
    from dml.training import devices

    page = page_output(storage_path(out or AUDIT_PAGE), "audit") if out or not as_json else None
    devices.tune_cpu(hardware.cores())
    with pool_flags.pool() as pool:
        result = findings.audit(data, unlabelled, teacher or [], allow_code, task, pool)
    if page:
        page.write(audit_page.render(result))
    if as_json:
        print(json.dumps(result.to_json(), indent=2))
    else:
        print(*audit_page.summary_lines(result), sep="\n")
    if page:
        print(
            f"The page with the pictures: {page.file}", file=sys.stderr if as_json else sys.stdout
        )


def _print_split(name: str, split: dict[str, Any]) -> None:
    counts, kind = split["classes"], "grey" if split["grey"] else "colour"
    print(f"\n{name}: {split['images']:,} {kind} images in {len(counts):,} classes")
    sizes = {key: "{}x{}".format(*size) for key, size in split["sizes"].items()}
    size_range = "{smallest} to {largest}, median {median}".format(**sizes)
    print(f"  height x width: {size_range if len(set(sizes.values())) > 1 else sizes['median']}")
    extremes = sorted({min(counts.values()), max(counts.values())}) if counts else [0]
    print(f"  images per class: {' to '.join(f'{count:,}' for count in extremes)}")
    classes = [f"{label} ({count:,})" for label, count in counts.items()]
    print(f"  classes: {format_list(classes, MAX_LISTED)}")
    if split["groups"]:
        print(f"  named groups: {split['groups']:,}")
    print(f"  unreadable: {len(split['unreadable']):,}")
    _print_first([f"{image['name']}: {image['reason']}" for image in split["unreadable"]])


def _print_first(lines: list[str]) -> None:
    for line in lines[:MAX_LISTED]:
        print(f"    {line}")
    if len(lines) > MAX_LISTED:
        print(f"    and {len(lines) - MAX_LISTED:,} more, which --json lists")
