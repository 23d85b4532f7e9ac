"""A CSV, TSV or "path label" file, or a folder with one for each split, such as `train.csv`."""

import logging
import os
import unicodedata
from collections import Counter
from pathlib import Path

from dml.data import tables
from dml.data.files import entries, subfolders
from dml.data.labels import typed
from dml.data.scan import scan
from dml.data.subset import SPLIT_NAMES, Subset, Subsets
from dml.errors import InputError, format_list

logger = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".txt", ".list")
FAILED_FORMULAS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}


def recognises(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() in SUFFIXES
    # Split folders with classes in them speak for themselves, whatever lists lie beside them.
    return "train" in _files(path).values() and not any(
        SPLIT_NAMES.get(folder.name.lower()) == "train" and subfolders(folder)
        for folder in subfolders(path)
    )


def read(source: str) -> Subsets:
    root = Path(source)
    parts: Subsets = {}
    for file, default in (_files(root) if root.is_dir() else {root: "train"}).items():
        for split, rows in _splits(file, default).items():
            if split in parts:
                raise InputError(f"{root} lists the {split} split in several files. Keep one.")
            parts[split] = _part(file, split, rows)
    classes = sorted({name for part in parts.values() for name in part.names.tolist()})
    spellings = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        logger.info(
            f"Labels that differ only in letter case are separate classes: "
            f"{format_list(alike, 10)}."
        )
    return parts


def _files(folder: Path) -> dict[Path, str]:
    files = (Path(entry) for entry in entries(folder) if entry.is_file())
    return {
        file: SPLIT_NAMES[file.stem.lower()]
        for file in files
        if file.suffix.lower() in SUFFIXES and file.stem.lower() in SPLIT_NAMES
    }


def _splits(file: Path, default: str) -> dict[str, list[tables.Row]]:
    splits: dict[str, list[tables.Row]] = {}
    for row in tables.rows(file):
        where = f"Line {row.line} of {file}"
        if not row.path or not row.label:
            missing = "label" if row.path else "path"
            raise InputError(f"{where} has no {missing}. Fill it in, or remove the line.")
        if row.label in FAILED_FORMULAS:
            raise InputError(f"{where} has the spreadsheet error {row.label} as its label. Fix it.")
        split = default if row.split is None else SPLIT_NAMES.get(row.split.lower())
        if split is None:
            raise InputError(f"{where} has the split {row.split!r}. Use train, validation or test.")
        splits.setdefault(split, []).append(row._replace(path=row.path.replace("\\", "/")))
    if not splits:
        raise InputError(
            f"{file} lists no images. Head two columns 'path' and 'label', "
            "or write lines such as 'photos/1.jpg cat'."
        )
    return splits


def _part(file: Path, split: str, rows: list[tables.Row]) -> Subset:
    first: dict[str, tables.Row] = {}
    for row in rows:
        earlier = first.setdefault(row.path, row)
        if typed(earlier.label) != typed(row.label):
            raise InputError(
                f"Lines {earlier.line} and {row.line} of {file} give {row.path} the labels "
                f"{earlier.label!r} and {row.label!r}. Keep one."
            )
    # A repeat could be held out for validation while its twin is trained on.
    if repeats := len(rows) - len(first):
        logger.info(f"Ignoring {repeats:,} repeated lines of {file}.")
    base = _base(file, list(first))
    paths = [_on_disk(base, path) for path in first]
    names = [typed(row.label) for row in first.values()]
    return scan(base, paths, names, key=f"{file.name} {split}")


def _on_disk(base: Path, path: str) -> str:
    """macOS and Linux spell accents differently, and a list may come from the other one."""
    spellings = [path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)]
    spellings = [os.fsdecode(spelling.encode()) for spelling in spellings]  # whatever the locale
    return str(base / next((s for s in spellings if _exists(base / s)), path))


def _exists(path: str | Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110  pathlib's raises for a name that is too long


def _base(file: Path, paths: list[str]) -> Path:
    """The folder that the paths start from."""
    sample = paths[:: max(1, len(paths) // 50)]
    for base in (file.parent, file.with_suffix(""), file.parent / "images"):
        if any(_exists(_on_disk(base, path)) for path in sample):
            return base
    raise InputError(
        f"The images that {file} lists do not exist, such as {file.parent / paths[0]}. "
        "Give paths that are absolute, or that start from the file's own folder."
    )
