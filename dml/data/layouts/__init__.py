"""The registry of layouts, which are the ways in which a data set can be arranged on disk.

A new layout is a module with a `recognises` and a `read` function, and a line in `BY_PATH`.
"""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dml.data.layouts import cifar, digits, folders, manifest, market, mnist, npz, tfrecords
from dml.data.subset import Subsets
from dml.errors import InputError


@dataclass(frozen=True)
class Layout:
    """One way in which a data set is arranged, and how to read it.

    Attributes:
        name: What `dml data` calls the layout.
        read: Takes an absolute path or a data set's name, and returns a `Subset` for each split
            that is stored: "train", "validation" or "test". It checks every image, and raises
            `InputError` for bad data. The order of the images must be the same on every machine,
            since the fingerprint and the drawn splits depend on it.
        augment: The augmentation preset that suits such data, if the user names none.
        always_test: Whether a test split is held out even if the run needs none.
    """

    name: str
    read: Callable[[str], Subsets]
    augment: str = "shift"
    always_test: bool = False


class Located(NamedTuple):
    """A source, as an absolute path or a data set's name, with its layout."""

    source: str
    layout: Layout


# Each layout with the function that recognises it. The first that recognises a path reads it.
BY_PATH: list[tuple[Callable[[Path], bool], Layout]] = [
    (npz.recognises, Layout("NumPy archive", npz.read)),
    (market.recognises, Layout("Market-1501 folders", market.read, "photo")),
    (tfrecords.recognises_market, Layout("Market-1501 TFRecords", tfrecords.read_market, "photo")),
    (tfrecords.recognises, Layout("TFRecords", tfrecords.read)),
    (cifar.recognises, Layout("CIFAR binary", cifar.read, "photo")),
    (mnist.recognises, Layout("idx files", mnist.read)),
    (manifest.recognises, Layout("manifest", manifest.read)),
    (Path.is_dir, Layout("class folders", folders.read)),
]
BY_NAME = {
    "digits": Layout("built in", digits.read, always_test=True),
    "mnist": Layout("idx files", mnist.download),
    "fashion-mnist": Layout("idx files", mnist.download),
    "cifar10": Layout("CIFAR binary", cifar.download, "photo"),
    "cifar100": Layout("CIFAR binary", cifar.download, "photo"),
}


def locate(source: str) -> Located:
    """Finds out what `source` stands for, without reading it. A path that exists wins over a name.

    Args:
        source: Anything that `--data` takes.

    Raises:
        InputError: It is neither a path in a known layout nor the name of a data set.
    """
    choices = (
        "Give a folder (of class folders, or of a data set's files), "
        f"a .csv, .tsv, .txt, .npz or .tfrecord file, or {', '.join(BY_NAME)}."
    )
    if not source.strip():
        raise InputError(f"The data source is empty. {choices}")
    try:
        path = Path(source).expanduser()
        exists = path.exists()
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot open {source}: {error}.") from error
    if exists:
        for recognises, layout in BY_PATH:
            if recognises(path):
                return Located(str(path.resolve()), layout)
        raise InputError(f"{source} is in no known layout. {choices}")
    if source.lower() in BY_NAME:
        return Located(source.lower(), BY_NAME[source.lower()])
    nearest = difflib.get_close_matches(source.lower(), BY_NAME, n=1, cutoff=0.7)
    cure = f"Did you mean '{nearest[0]}'?" if nearest else choices
    raise InputError(f"The data {path.absolute()} does not exist. {cure}")
