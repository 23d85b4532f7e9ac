"""The layout of manifests: a file that lists images and labels, or a folder with such files.

`tables/parsing.py` parses the text. This module checks the rows, and reads the files they name.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dml.data.sources import label_lists
from dml.data.sources.files import real_paths
from dml.data.sources.labels import (
    LABEL_SEPARATOR,
    SPREADSHEET_ERRORS,
    clean_label,
    joined,
    labels_in,
)
from dml.data.sources.layouts import manifest_search
from dml.data.sources.scan import scan
from dml.data.sources.split_names import SPLIT_NAMES, split_of
from dml.data.sources.tables import group_column, parsing, spellings
from dml.data.sources.tables.columns import EXACT_LABEL, Manifest, NoLabels, Row, UnclearLabels
from dml.data.sources.tables.image_finder import find_files
from dml.data.subset import BlankRows, Subset, Subsets
from dml.data.versions.rules import Rules
from dml.errors import InputError, format_list

logger = logging.getLogger(__name__)

_BLANK = ("", label_lists.NO_CHOICE)
MANY_ROWS = 1.1  # for each image, in a table that gives each label a row of its own


class _Listing(NamedTuple):
    """The rows of one split, with their manifest. `_with_files` finds each row's file in `base`."""

    file: Path
    manifest: Manifest
    rows: list[Row]
    base: Path = Path()
    paths: Sequence[str] = ()


def recognises(path: Path, rules: Rules) -> bool:
    """Returns whether `path` is a manifest, or a folder whose labels are in manifests."""
    if not path.is_dir():
        return path.suffix.lower() in (*parsing.SUFFIXES, parsing.EDGE_IMPULSE_SUFFIX)
    return bool(manifest_search.manifests_in(path, rules))


def read(source: str, rules: Rules) -> Subsets:
    """Reads the images that a manifest lists, or those that the manifests in a folder do."""
    root = Path(source)
    files = manifest_search.manifests_in(root, rules) if root.is_dir() else {root: "train"}
    return read_files(root, files, rules)


def read_files(root: Path, files: dict[Path, str], rules: Rules) -> Subsets:
    """Reads the images that some manifests list.

    `root` is the one manifest, or the folder with all of them. `files` has each manifest with the
    split of its rows, unless it has a split column.
    """
    if root.is_dir() and rules.searches_folders:
        logger.info(f"Taking the labels from {format_list(list(files))}.")
    parts = _parts(root, files, rules)
    if all(part.manifest.is_own for part in parts.values()):
        parts, blank = _without_blank_rows(parts)
        parts = _with_every_class_in_training(parts)
        cells = (row.label for part in parts.values() for row in part.rows)
        if rules.task is None and any(map(label_lists.is_real_list, cells)):
            # No image may have two labels yet, and so the names must say that they are lists.
            subsets = read_files(root, files, replace(rules, task="multilabel"))
            return {key: replace(s, names=s.names + LABEL_SEPARATOR) for key, s in subsets.items()}
        meant = _multilabel_names(parts, root, rules)
    else:
        meant = _multilabel_names(parts, root, rules)
        # Beside a single label, a blank may as well mean its absence, which is refused as unclear.
        labels = {row.label for part in parts.values() for row in part.rows}.difference(_BLANK)
        parts, blank = (parts, None) if meant or len(labels) < 2 else _without_blank_rows(parts)
    listings = {split: _with_files(part, split, meant, rules) for split, part in parts.items()}
    merged = _merges(listings, root) if rules.merges_spellings else {}
    subsets, groups = {}, group_column.GroupCells(rules)
    first_mentions: dict[str, tuple[Row, Path]] = {}
    for split, (file, manifest, rows, base, paths) in listings.items():
        groups.headings += manifest.headings
        images = real_paths(paths)
        if not rules.compares_real_paths:
            images = [f"{split} {row.path}" for row in rows]
        rows = [row._replace(label=spellings.respelled(row.label, merged)) for row in rows]
        all_labels: dict[str, list[str]] = defaultdict(list)
        for row, image in zip(rows, images, strict=True):
            all_labels[image] += labels_in(row.label)
        labelled: dict[str, tuple[str, str]] = {}
        for row, path, image in zip(rows, paths, images, strict=True):
            row = row._replace(label=joined(all_labels[image])) if meant else row
            _check_one_label(*first_mentions.setdefault(image, (row, file)), row, file, rules)
            path, _ = labelled.setdefault(image, (path, row.label))
            groups.add(split, path, row.groups)
        if repeats := len(rows) - len({*zip(images, (row.label for row in rows), strict=True)}):
            logger.info(f"Ignoring {repeats:,} repeated lines of {file}.")
        image_paths, names = zip(*labelled.values(), strict=True)
        subsets[split] = scan(base, image_paths, names, f"{file.name} {split}", rules)
        if by_model := {path for row, path in zip(rows, paths, strict=True) if row.by_model}:
            mask = np.array([path in by_model for path in subsets[split].paths()])
            subsets[split] = replace(subsets[split], by_model=mask)
    if root.is_dir() and not groups.cells:
        subsets = manifest_search.with_groups(subsets, root, rules, groups.headings)
    else:
        subsets = groups.applied_to(subsets, root)
    subsets = {
        split: each if split == "train" else measurable(each, root)
        for split, each in subsets.items()
    }
    if blank and "train" in subsets:
        read_blank = partial(_read_blank_rows, blank, subsets, groups, rules)
        subsets["train"] = replace(
            subsets["train"], blank_rows=BlankRows(len(blank.rows), read_blank)
        )
    return subsets


def measurable(images: Subset, source: object) -> Subset:
    """Returns the images that a model did not label, or refuses if there are none."""
    if not (by_model := images.is_model_labelled).any():
        return images
    if by_model.all():
        raise InputError(
            f"These labels of {source} are model-labelled, so they cannot measure a model. Label "
            "some images with dml label, or give other test images."
        )
    logger.info(f"Leaving out {by_model.sum():,} model-labelled images, which measure nothing.")
    return images.where(~by_model)


def _with_every_class_in_training(parts: dict[str, _Listing]) -> dict[str, _Listing]:
    """`dml label` draws its test images at random, and so may meet a class there first."""
    if not (test := parts.get("test")) or test.file != parts.get("train", test).file:
        return parts
    train = parts.get("train", test._replace(rows=[]))
    known = {row.label for row in train.rows}
    is_multilabel = any(label_lists.is_real_list(r.label) for r in [*train.rows, *test.rows])
    if is_multilabel or not known or not (moved := [r for r in test.rows if r.label not in known]):
        return parts
    logger.info(f"{len(moved):,} test images are trained on, since no other has their class.")
    kept = [row for row in test.rows if row.label in known]
    parts = parts | {"train": train._replace(rows=train.rows + moved)}
    parts["test"] = test._replace(rows=kept)
    return {split: part for split, part in parts.items() if part.rows}


def _without_blank_rows(parts: dict[str, _Listing]) -> tuple[dict[str, _Listing], _Listing | None]:
    """Returns the labelled rows of each split, and the training rows that have no label."""
    labelled, blank = {}, None
    for split, part in parts.items():
        rows = [row for row in part.rows if row.label not in _BLANK]
        named = {row.path for row in rows}
        others = list({row.path: row for row in part.rows if row.path not in named}.values())
        if rows:
            labelled[split] = part._replace(rows=rows)
        if others and split == "train":
            blank = part._replace(rows=others)
        elif others:
            logger.info(f"Leaving out {len(others):,} {split} rows of {part.file} with no label.")
    return labelled, blank


def _read_blank_rows(
    part: _Listing, labelled: Subsets, groups: group_column.GroupCells, rules: Rules
) -> Subset:
    base, paths = find_files(part.file, "train", [row.path for row in part.rows], rules)
    images = scan(base, paths, [""] * len(paths), f"{part.file.name} unlabelled", rules)
    cells = zip(paths, (row.groups for row in part.rows), strict=True)
    return groups.with_unlabelled(images, cells, labelled, part.file)


def _parts(root: Path, files: dict[Path, str], rules: Rules) -> dict[str, _Listing]:
    """Returns the rows of each split, with their labels as they are written."""
    parts: dict[str, _Listing] = {}
    training_heading = ""
    for file in sorted(files, key=lambda file: files[file] != "train" and rules.searches_folders):
        default_split = files[file]
        try:
            table = parsing.read_manifest(file, rules)
            if default_split == "train":
                training_heading = table.label_heading
            elif not table.is_explicit and table.label_heading not in ("", training_heading):
                raise NoLabels
            rows_by_split = _rows_by_split(table.rows, file, default_split)
        except (NoLabels, UnclearLabels):
            if default_split == "train":
                raise
            logger.info(f"Ignoring {file}, which has no labels.")
            continue
        for split, rows in rows_by_split.items():
            if split in parts:
                raise InputError(f"{root} lists the {split} split in several files. Keep one.")
            parts[split] = _Listing(file, table, rows)
    if not parts:
        raise NoLabels(f"{root} has no labelled images.")
    return parts


def _multilabel_names(
    parts: dict[str, _Listing], root: Path, rules: Rules
) -> dict[str, str] | None:
    """Returns the name that each label cell stands for, if the source is multi-label."""
    rows = [row for part in parts.values() for row in part.rows]
    separators = list(label_lists.SEPARATORS)
    if not any(part.manifest.is_typed for part in parts.values()):
        separators = []
    elif len({(row.path, row.label) for row in rows}) > MANY_ROWS * len({row.path for row in rows}):
        separators.remove(" ")  # each row has one label, such as `red shirt`
    return label_lists.multilabel_names((row.label for row in rows), root, rules, separators)


def _with_files(part: _Listing, split: str, meant: dict[str, str] | None, rules: Rules) -> _Listing:
    """Gives each row its name and its file. `meant` has each cell's name, if it is multi-label."""
    file, rows = part.file, part.rows
    if meant:
        rows = [row._replace(label=meant[row.label]) for row in rows]
    else:
        has_json_lists = rules.knows_json_lists and "json" in file.suffix.lower()
        for row in rows:
            where = f"Line {row.line} of {file}"
            label_lists.require_one_label(row.label, where, rules)
            if has_json_lists and len(labels := label_lists.listed_in(row.label) or []) > 1:
                raise label_lists.several_labels_error(where, labels, rules)
        rows = [row._replace(label=clean_label(row.label)) for row in rows]
    written = list(dict.fromkeys(row.path for row in rows))
    # A file that is named by itself, such as `test.csv`, still has its own images.
    named = not rows[0].split and (split_of(file.stem) or split_of(file.parent.name))
    base, found = find_files(file, named or split, written, rules)
    paths = dict(zip(written, found, strict=True))
    return part._replace(rows=rows, base=base, paths=[paths[row.path] for row in rows])


def _merges(listings: dict[str, _Listing], root: Path) -> dict[str, str]:
    """Returns the usual spelling of each stray label, over all splits.

    A label is meant as it is if its heading says so, or if its image lies in a folder of that name.
    """
    labels = {
        split: [label for row in listing.rows for label in labels_in(row.label)]
        for split, listing in listings.items()
    }
    exact = {
        label
        for listing in listings.values()
        for row, path in zip(listing.rows, listing.paths, strict=True)
        for label in labels_in(row.label)
        if listing.manifest.label_heading == EXACT_LABEL
        or path.rpartition("/")[0].endswith(f"/{label}")
    }
    in_training = set(labels.get("train", ()))
    is_typed = any(listing.manifest.is_typed for listing in listings.values())
    return spellings.merges(chain(*labels.values()), in_training, exact, root, is_typed)


def _rows_by_split(rows: list[Row], file: Path, default_split: str) -> dict[str, list[Row]]:
    """Returns a manifest's rows by split, and refuses a row with a missing or invalid cell."""
    splits: dict[str, list[Row]] = {}
    if rows and not any(label_lists.has_label(row.label) for row in rows):
        raise NoLabels(f"{file} has no labels. Fill them in.")
    for row in rows:
        where = f"Line {row.line} of {file}"
        if not row.path:
            raise InputError(f"{where} has no path. Fill it in, or remove the line.")
        if row.label in SPREADSHEET_ERRORS:
            raise InputError(f"{where} has the spreadsheet error {row.label} as its label. Fix it.")
        split = default_split if row.split is None else SPLIT_NAMES.get(spellings.plain(row.split))
        if split is None:
            raise InputError(f"{where} has the split {row.split!r}. Use train, validation or test.")
        splits.setdefault(split, []).append(row)
    if not splits:
        raise InputError(
            f"{file} lists no images. Head two columns 'path' and 'label', "
            "or write lines such as 'photos/1.jpg cat'."
        )
    unlabelled = {label_lists.NO_CHOICE}
    return {s: rows for s, rows in splits.items() if {row.label for row in rows} != unlabelled}


def _check_one_label(first: Row, first_file: Path, row: Row, file: Path, rules: Rules) -> None:
    if first.label != row.label:
        lines = f"Lines {first.line} and {row.line} of {file}"
        if first_file != file:
            lines = f"Line {first.line} of {first_file} and line {row.line} of {file}"
        both = " and ".join(repr(", ".join(labels_in(r.label))) for r in (first, row))
        problem = f"{lines} give {row.path} the labels {both}. Keep one."
        if first_file != file or first.split != row.split:
            raise InputError(problem)
        raise label_lists.task_error(problem, rules)
