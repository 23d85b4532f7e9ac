"""Writes down what a cohort that had class names took each unlabelled image for."""

from pathlib import Path

import numpy as np

from dml.data.sources.scan import is_of_files
from dml.data.sources.tables import label_table
from dml.data.sources.tables.label_table import MODEL, Entry
from dml.pipeline.compared_runs import ComparedRuns
from dml.runs.folder import RunFolder
from dml.runs.summary import ModelLabels, NamedClass
from dml.teachers.sources.cohort import Targets

FILE = "model_labels.csv"
EXAMPLES = 8  # of each class, drawn at random so that they do not flatter it


def write(runs: ComparedRuns, teaching: RunFolder, folder: Path) -> ModelLabels | None:
    """Writes `FILE` into a folder, if the `teach` stage had names and unlabelled image files."""
    images = runs.unlabelled(runs.dataset.preprocessing)
    by_model = runs.dataset.train.images.is_model_labelled
    has_names = any(block.about for block in teaching.config().teachers) or by_model.all()
    if not (has_names and images and is_of_files(images.images)):
        return None
    targets, paths = Targets.read(teaching.targets_file), np.array(images.images.paths())
    rows = targets.rows_of(images)
    is_listed = (rows >= 0) & np.array([*map(label_table.can_list, paths)])
    paths, logits = paths[is_listed], targets.logits[rows[is_listed]].astype(np.float32)
    probabilities = np.exp(runs.task.log_probabilities(logits))
    given, classes = runs.task.decisions(probabilities), np.array(targets.classes)
    entries = {
        path: Entry(tuple(classes[own].tolist()), by=MODEL, others={"probability": f"{sure:.3f}"})
        for path, own, sure in zip(paths.tolist(), given, probabilities.max(axis=1), strict=True)
    }
    (folder / FILE).write_bytes(label_table.to_csv(entries, runs.dataset.train.is_multilabel))
    random = np.random.default_rng(0)
    named = [
        NamedClass(
            name=name, images=own.sum(), examples=random.permutation(paths[own])[:EXAMPLES].tolist()
        )
        for name, own in zip(targets.classes, given.T, strict=True)
    ]
    return ModelLabels(
        file=FILE,
        images=len(paths),
        classes=named,
        source=str(runs.unlabelled_source),
        had_labels=not by_model.all(),
    )
