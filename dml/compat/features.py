"""The `.mat` files that the old evaluation wrote for Market-1501's MATLAB code."""

import argparse
import itertools
from pathlib import Path

import numpy as np
import scipy.io

from dml import data
from dml.compat.flags import records
from dml.data.records import Record, iter_records
from dml.errors import InputError
from dml.models.locate import locate
from dml.serving import formats

BATCH = 64


def write(flags: argparse.Namespace) -> list[Path]:
    """A row for every record in order, junk too, since MATLAB pairs rows with file names."""
    files, models = records(flags), locate(f"{flags.checkpoint_dir}:all")
    if not 0 <= flags.num_networks <= len(models):
        raise InputError(
            f"--num_networks is {flags.num_networks}, and {flags.checkpoint_dir} has {len(models)}."
        )
    folder = Path(flags.eval_dir)
    folder.mkdir(parents=True, exist_ok=True)
    runtimes = []
    for model in models[: flags.num_networks or None]:
        with model.local() as path:
            card = formats.card_of(path)
            runtimes.append(formats.of(path).start(path, card, False))

    features: list[np.ndarray] = []
    labels: list[str] = []
    stream = (record for file in files for record in iter_records(file))
    while batch := list(itertools.islice(stream, BATCH)):
        images = np.stack(
            [_image(r, len(labels) + i, card.preprocessing) for i, r in enumerate(batch)]
        )
        features.append(np.hstack([run(images)["embedding"] for run in runtimes]))
        labels += [record.label for record in batch]
    if not labels or not all(label.removeprefix("-").isdecimal() for label in labels):
        raise InputError(f"{files[0]} must have records, each with a whole number as its label.")
    arrays = {"feature": np.concatenate(features), "label": np.array(labels, np.int64)}
    paths = [folder / f"{flags.split_name}_{key}s.mat" for key in arrays]
    for path, (key, array) in zip(paths, arrays.items(), strict=True):
        scipy.io.savemat(path, {key: array})
    return paths


def _image(record: Record, number: int, preprocessing: data.Preprocessing) -> np.ndarray:
    try:
        return preprocessing.load(record.image)
    except InputError as error:
        raise InputError(
            f"Record {number} ({record.filename or 'no file name'}) is unreadable, and leaving it "
            f"out would shift every later row. Convert the split again. {error}"
        ) from error
