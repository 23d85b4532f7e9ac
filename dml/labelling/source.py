"""Finds the photos that `dml label` is given, with any labels that they have already."""

import contextlib
import logging
import os
from pathlib import Path
from typing import NamedTuple

from dml import data
from dml.data.classes import classes_of, is_multilabel
from dml.data.sources import layouts
from dml.data.sources.files import walk
from dml.data.sources.labels import labels_in
from dml.data.sources.scan import is_of_files
from dml.data.sources.tables import label_table
from dml.data.sources.tables.label_table import SOURCE, Entry
from dml.data.versions.rules import TaskName
from dml.errors import InputError, format_list
from dml.labelling import labels_file
from dml.labelling.labels_file import Entries, LabelsFile, NotOwn
from dml.system.paths import escaped, require_utf8

logger = logging.getLogger(__name__)

MAX_IMAGES = 100_000


class Found(NamedTuple):
    """The folder that has the photos, their absolute paths, and the file for their labels."""

    root: Path
    paths: list[str]
    file: LabelsFile


def find(source: str, out: str, task: TaskName | None, no_labels: bool, only_reads: bool) -> Found:
    """Lists the photos, and checks that `out` is free or is their own table.

    Args:
        no_labels: Whether to ignore the source's labels, such as the names of its folders.
        only_reads: Whether `out` is left as it is. It may then be another tool's table.
    """
    given, file = Path(source).expanduser().resolve(), Path(out).expanduser().resolve()
    require_utf8(given)
    if not given.exists():
        raise InputError(f"{given} does not exist. Name a folder of photos.")
    if file.suffix.lower() != ".csv" or file.is_dir():
        raise InputError(f"--out must name a .csv file, unlike {out}.")
    above = next(filter(Path.exists, file.parents))
    if not (only_reads or (above.is_dir() and os.access(above, os.W_OK))):
        raise InputError(f"Cannot write into {above}. Choose another --out.")
    paths = list(walk(given)) if given.is_dir() else []
    if len(paths) > MAX_IMAGES:
        raise InputError(f"{given} has {len(paths):,} images, over the limit of {MAX_IMAGES:,}.")
    if given.is_dir() and not paths:
        raise InputError(f"There are no images in {given} or below it. Check the path.")

    stored: Entries = {}
    has_lists, is_own = False, True
    if file.exists():
        try:
            stored, has_lists = labels_file.read(file)
        except NotOwn:
            if not only_reads:
                raise
            (stored, has_lists), is_own = _entries_of(file, task), False
    start: Entries = dict.fromkeys(paths, Entry())
    has_grown = any(e.by == SOURCE for e in stored.values()) and not stored.keys() >= set(paths)
    if not paths or ((has_grown or not stored) and _may_have_labels(given, paths, no_labels)):
        own, has_own_lists = _entries_of(given, task)
        start |= dict.fromkeys(own, Entry()) if no_labels else own
        has_lists |= has_own_lists and not no_labels
    if unfit := [path for path in start if not label_table.can_list(path)]:
        names = format_list([repr(escaped(Path(path).name)) for path in unfit])
        logger.warning(f"These are left out, since a table cannot hold their names: {names}.")
        start = {path: entry for path, entry in start.items() if label_table.can_list(path)}
    if not start:
        raise InputError(f"No image in {given} can be labelled. Rename them.")
    if stored and start.keys().isdisjoint(stored):
        raise InputError(
            f"{file} lists other photos than those of {given}, such as {next(iter(stored))}. If "
            "they have moved, edit its paths. Or else choose another --out."
        )
    if has_lists and task == "classify":
        raise InputError("These images have lists of labels. Leave out --task classify.")
    root = given if paths else Path(os.path.commonpath([str(Path(p).parent) for p in start]))
    has_lists |= task == "multilabel"
    known = start if is_own else start | stored
    return Found(root, list(start), LabelsFile(file, known, has_lists, is_own))


def _may_have_labels(folder: Path, paths: list[str], no_labels: bool) -> bool:
    """Returns whether a folder has a table or several folders, which is known without reading."""
    if no_labels:
        return False
    has_folders = len({path.rpartition(os.sep)[0] for path in paths}) > 1
    return has_folders or data.locate(str(folder)).layout is not layouts.CLASS_FOLDERS


def _entries_of(source: Path, task: TaskName | None) -> tuple[Entries, bool]:
    """Returns a source's images with their labels, and whether it is multi-label."""
    if source.suffix.lower() == ".csv":
        with contextlib.suppress(NotOwn):
            return labels_file.read(source)
    located = data.locate(str(source), task=task)
    try:
        subsets = located.read()
    except InputError as error:
        if not source.is_dir():
            raise
        if located.layout is not layouts.CLASS_FOLDERS:
            raise InputError(f"{error} Or give --no-labels, to label all of it anew.") from error
        return {}, False
    if not all(map(is_of_files, subsets.values())):
        raise InputError(
            f"{source} does not keep its images as files, so a table cannot list them."
        )
    entries: Entries = {}
    has_lists = any(is_multilabel(each.names) for each in subsets.values())
    classes = {name for each in subsets.values() for name in classes_of(each.names)}
    if located.layout is layouts.CLASS_FOLDERS and len(classes) < 2:
        return {}, False
    for split, images in subsets.items():
        for row, path in enumerate(images.paths()):
            groups = {} if images.group_names is None else {"group": str(images.group_names[row])}
            entry = Entry(tuple(labels_in(str(images.names[row]))), split, SOURCE, groups)
            entries[os.path.normpath(path)] = (
                Entry(others=groups) if images.is_model_labelled[row] else entry
            )
        if images.blank_rows:
            entries |= dict.fromkeys(
                map(os.path.normpath, images.blank_rows.read().paths()), Entry()
            )
    if located.layout is layouts.CLASS_FOLDERS:
        logger.info(
            f"Taking the folders {format_list(sorted(classes))} for classes. If they are none, "
            "give --no-labels."
        )
    return entries, has_lists
