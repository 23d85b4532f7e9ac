import json
from pathlib import Path
from typing import Annotated, Any

import typer

from dml.cli.shared import Json, option
from dml.errors import format_list

LISTED = 10  # --json lists everything


def data(
    source: Annotated[str, typer.Argument(metavar="SRC", help="Anything that --data takes.")],
    sheet: Annotated[Path | None, option("Draw some images of each class.", "FILE.png")] = None,
    as_json: Json = False,
) -> None:
    """Say what a data source holds, and what is wrong with it."""
    from dml.data.describe import describe_dataset

    found = describe_dataset(source, sheet)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    print(f"{found['source']}: {found['layout']}")
    for name, split in found["splits"].items():
        _print_split(name, split)
        known = found["splits"].get("train", split)["classes"]
        if unseen := [label for label in split["classes"] if label not in known]:
            print(f"  classes that train lacks: {format_list(unseen, LISTED)}")
    if len(found["splits"]) > 1:
        print(f"\nImages that are also in train: {len(found['identical']):,}")
        _print_some([f"{p['split']} {p['name']} = {p['train']}" for p in found["identical"]])


def _print_split(name: str, split: dict[str, Any]) -> None:
    counts, kind = split["classes"], "grey" if split["grey"] else "colour"
    print(f"\n{name}: {split['images']:,} {kind} images in {len(counts):,} classes")
    sizes = {key: "{}x{}".format(*size) for key, size in split["sizes"].items()}
    spread = "{smallest} to {largest}, median {median}".format(**sizes)
    print(f"  height x width: {spread if len(set(sizes.values())) > 1 else sizes['median']}")
    extremes = sorted({min(counts.values()), max(counts.values())})
    print(f"  images per class: {' to '.join(f'{count:,}' for count in extremes)}")
    print(f"  classes: {format_list([f'{label} ({n:,})' for label, n in counts.items()], LISTED)}")
    print(f"  unreadable: {len(split['unreadable']):,}")
    _print_some([f"{bad['name']}: {bad['reason']}" for bad in split["unreadable"]])


def _print_some(lines: list[str]) -> None:
    for line in lines[:LISTED]:
        print(f"    {line}")
    if len(lines) > LISTED:
        print(f"    and {len(lines) - LISTED:,} more, which --json lists")
