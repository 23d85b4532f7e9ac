"""The layout of Hugging Face's data sets: Parquet files with a column of images and one of labels.

Parquet cannot be read by row, so each file's images are first written into the cache.
"""

import json
import logging
import os
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from dml.data.cache.folder import cache_path, filled_once
from dml.data.images.metadata import file_stamp
from dml.data.sources import label_lists
from dml.data.sources.files import READ_ERRORS, entries, has_images, reading, subfolders
from dml.data.sources.labels import clean_label
from dml.data.sources.scan import scan
from dml.data.sources.split_names import files_by_split
from dml.data.sources.tables import group_column
from dml.data.sources.tables.columns import named_columns
from dml.data.subset import BlankRows, Subset, Subsets
from dml.data.versions.rules import Rules
from dml.errors import InputError, format_list
from dml.system import logs

logger = logging.getLogger(__name__)

ROWS_AT_ONCE = 64
MAX_FOLDERS = 20  # a folder with more has classes, and is not searched
NO_LABEL = -1  # as in a competition's test split
EMPTY_LIST = label_lists.as_cell([])


def recognises(path: Path, rules: Rules) -> bool:
    """Returns whether `path` is a Parquet file, or a folder with such files and no images."""
    return rules.reads_parquet and not (path.is_dir() and has_images(path)) and bool(_files(path))


def read(source: str, rules: Rules) -> Subsets:
    """Reads each split's files. If no file names a split, all are training data."""
    root, subsets, groups = Path(source), {}, group_column.GroupCells(rules)
    split_files = _by_split(root)
    rows_by_split = {
        split: [row for file in files for row in _labels_and_groups(file, root, rules)]
        for split, files in split_files.items()
    }
    labelled = {
        split: [label for label, _ in rows if label is not None]
        for split, rows in rows_by_split.items()
        if any(label is not None and label not in ("", EMPTY_LIST) for label, _ in rows)
    }
    meant = label_lists.multilabel_names(chain(*labelled.values()), root, rules)
    if meant is None and not rules.task:
        if any("" in labels for labels in labelled.values()):
            label_lists.require_one_label("", f"A row of {root}", rules)
        return read(source, replace(rules, task="classify"))
    blank_rows = {}
    for split, files in split_files.items():
        rows = rows_by_split[split]
        if split not in labelled:
            if split == "train":
                raise InputError(f"{files[0]} has no labelled images. Give it a column 'label'.")
            logger.info(f"Ignoring the {split} split of {root}, which has no labels.")
            continue
        labels = {}
        for path, (label, cells) in zip(_image_files(files), rows, strict=True):
            if label is not None:
                labels[path] = meant[label] if meant else clean_label(label)
                groups.add(split, path, cells)
            elif split == "train" and rules.keeps_blank_rows:
                blank_rows[path] = cells
        if len(labels) < len(rows) and not (split == "train" and blank_rows):
            logger.info(f"Leaving out {len(rows) - len(labels):,} {split} images with no label.")
        subsets[split] = _scan(labels, files, rules)
        groups.headings += _open(files[0]).schema_arrow.names
    subsets = groups.applied_to(subsets, root)

    def read_blank() -> Subset:
        images = _scan(dict.fromkeys(blank_rows, ""), split_files["train"], rules)
        return groups.with_unlabelled(images, blank_rows.items(), subsets, root)

    if blank_rows:
        subsets["train"] = replace(
            subsets["train"], blank_rows=BlankRows(len(blank_rows), read_blank)
        )
    return subsets


def read_unlabelled(source: str, rules: Rules) -> Subset:
    """Reads the training images, with or without labels, and gives them empty class names."""
    files = _by_split(Path(source)).get("train", [])
    if not (paths := _image_files(files)):
        raise InputError(f"{source} has no training images.")
    return _scan(dict.fromkeys(paths, ""), files, rules)


def _scan(labels: dict[str, str], files: list[Path], rules: Rules) -> Subset:
    origin = Path(os.path.commonpath(list(map(_folder, files))))
    return scan(origin, list(labels), list(labels.values()), repr(files), rules)


def _files(path: Path, depth: int = 2) -> list[Path]:
    if not path.is_dir():
        return [path] if path.suffix.lower() == ".parquet" else []
    files = [Path(entry) for entry in entries(path) if entry.name.lower().endswith(".parquet")]
    folders = subfolders(path) if depth else []
    if len(folders) <= MAX_FOLDERS:
        files += [file for folder in folders for file in _files(folder, depth - 1)]
    return files


def _by_split(root: Path) -> dict[str, list[Path]]:
    by_split = files_by_split(root, _files(root))
    for files in by_split.values():
        if len(folders := sorted({file.parent for file in files})) > 1:
            sets = format_list(folders, 5)
            raise InputError(f"{root} has several sets of images: {sets}. Name one as the data.")
    return by_split


def _open(file: Path) -> Any:
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    cure = "Download it again, with Git LFS if you clone."
    with reading(file, cure, (ArrowException, *READ_ERRORS)):
        return ParquetFile(file)


def _folder(file: Path) -> Path:
    return cache_path("unpacked", file_stamp(file).hex(), file.name)


def _image_files(files: list[Path]) -> list[str]:
    """Returns a file in the cache for each row's image. Its name starts with the row's number."""
    folders = [filled_once(_folder(file), partial(_unpack, file)) for file in files]
    return [path for folder in folders for path in sorted(map(str, folder.iterdir()))]


def _unpack(file: Path, folder: Path) -> None:
    from pyarrow import ArrowException

    table = _open(file)
    schema = table.schema_arrow
    columns = [f.name for f in schema if re.match(r"(struct<.*)?\w*binary", str(f.type))]
    columns = [name for name in ("image", "img") if name in columns][:1] or columns
    if len(columns) != 1:
        raise InputError(
            f"{file} has the columns {format_list(schema.names, 10)}. "
            "It needs one called 'image', with the bytes of image files."
        )
    logger.log(logs.PROGRESS, f"Unpacking {file} to {folder.parent}, once.")
    with reading(file, "Copy it again.", (ArrowException,)):
        batches = table.iter_batches(ROWS_AT_ONCE, columns=columns)
        for row, cell in enumerate(cell for batch in batches for cell in batch[0].to_pylist()):
            cell = cell if isinstance(cell, dict) else {"bytes": cell}
            name = re.sub(r"[^\w.-]", "_", (cell.get("path") or "").rpartition("/")[2])[-60:]
            (folder / f"{row:09d} {name}".strip()).write_bytes(cell.get("bytes") or b"")


def _labels_and_groups(
    file: Path, root: Path, rules: Rules
) -> list[tuple[str | None, group_column.Cells]]:
    """Returns each row's labels as a cell, or None if it is not labelled, and its group cells."""
    table = _open(file)
    schema, classes = table.schema_arrow, _class_names(table, root, rules.task != "classify")
    # A file's only column of named classes is no group column, and `video` may hold videos.
    is_label = len(classes) == 1 and not named_columns(schema.names)["label"]
    groups = [
        field.name
        for field in schema
        if group_column.is_wanted(field.name, rules)
        and not (field.type.num_fields or "binary" in str(field.type))
        and not (is_label and field.name in classes)
    ]
    others = [name for name in schema.names if name not in groups]
    columns = [others[index] for index in named_columns(others)["label"]]
    columns = columns or [name for name in classes if name in others]
    if "fine_label" in others and len(columns) != 1:
        columns = ["fine_label"]
    if len(columns) > 1:
        raise InputError(f"{file} has several label columns: {format_list(columns)}. Keep one.")
    if not columns:
        return [(None, ())] * table.metadata.num_rows
    [column], rows = columns, []
    for number, row in enumerate(table.read(columns + groups).to_pylist()):
        label = _label(row[column], classes.get(column, []), f"Row {number:,} of {file}", rules)
        rows.append((label, tuple((h, "" if row[h] is None else str(row[h])) for h in groups)))
    is_unlabelled = all(clean_label(label or "") == str(NO_LABEL) for label, _ in rows)
    return [(None, ())] * len(rows) if is_unlabelled else rows


def _label(value: Any, names: list[str], where: str, rules: Rules) -> str | None:
    """Returns a value as a cell. A number stands for one of `names`, if there are any."""
    if isinstance(value, list):
        items = [_label(item, names, where, rules) for item in value]
        if rules.task != "classify":
            return label_lists.as_cell(filter(None, items)) if value != [NO_LABEL] else None
        if len(value) > 1:
            raise label_lists.several_labels_error(where, list(map(str, items)), rules)
        return items[0] if items else None
    if value is None or (names and value == NO_LABEL):
        return None
    return str(names[value] if value in range(len(names)) else value).strip()


def _class_names(table: Any, root: Path, in_lists: bool) -> dict[str, list[str]]:
    """Returns the names of each column of class numbers, from the file or the data set's card."""
    wrappers = ("dtype", "class_label", *(("feature", "sequence", "list") if in_lists else ()))

    def names_in(feature: Any) -> list[str]:
        if isinstance(feature, list) and in_lists:
            return names_in(feature[0])
        if not isinstance(feature, dict):
            return []
        if names := feature.get("names"):
            return list(names.values() if isinstance(names, dict) else names)
        return next((names_in(feature[key]) for key in wrappers if key in feature), [])

    with suppress(LookupError, TypeError, ValueError, AttributeError):
        features = json.loads(table.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        return {key: names for key, feature in features.items() if (names := names_in(feature))}
    with suppress(OSError, LookupError, TypeError, ValueError, AttributeError, yaml.YAMLError):
        front_matter = (root / "README.md").read_text("utf-8-sig").split("---")[1]
        features = yaml.load(front_matter, yaml.BaseLoader)["dataset_info"]["features"]
        return {feature["name"]: names for feature in features if (names := names_in(feature))}
    return {}
