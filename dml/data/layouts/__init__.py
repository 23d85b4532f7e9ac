"""The registry of layouts. A new one is a file with a `read` function, and a line here."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dml.data.layouts import cifar, digits, folders, manifest, market, mnist, npz, tfrecords
from dml.data.subset import Subsets
from dml.errors import InputError


@dataclass(frozen=True)
class Layout:
    name: str
    read: Callable[[str], Subsets]  # from an absolute path, or a name
    augment: str = "shift"
    always_test: bool = False  # whether a test split is made even if the run needs none


# The first that recognises a path reads it.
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


def locate(source: str) -> tuple[str, Layout]:
    """The absolute path or the name that `source` stands for, and its layout."""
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
                return str(path.resolve()), layout
        raise InputError(f"{source} is in no known layout. {choices}")
    if source.lower() in BY_NAME:
        return source.lower(), BY_NAME[source.lower()]
    nearest = difflib.get_close_matches(source.lower(), BY_NAME, n=1, cutoff=0.7)
    cure = f"Did you mean '{nearest[0]}'?" if nearest else choices
    raise InputError(f"The data {path.absolute()} does not exist. {cure}")
