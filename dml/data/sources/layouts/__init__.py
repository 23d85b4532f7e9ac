"""The registry of layouts, which are the ways in which a data set can be arranged on disk.

A new layout is a module with a `recognises` and a `read` function, and a line in `BY_PATH`.
"""

import difflib
import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from dml.data.sources import archives, s3_mirror
from dml.data.sources.files import entries, has_images, is_image, subfolders
from dml.data.sources.labels import LABEL_SEPARATOR
from dml.data.sources.layouts import (
    cifar,
    edge_impulse,
    folders,
    manifest,
    manifest_search,
    market,
    mnist,
    named,
    npz,
    parquet,
    tfrecords,
)
from dml.data.sources.split_names import split_of
from dml.data.sources.tables import group_column, spellings
from dml.data.subset import Subsets
from dml.data.versions.rules import Rules, TaskName, rules_of
from dml.errors import InputError
from dml.runs.storage import s3
from dml.system import logs

logger = logging.getLogger(__name__)

MAX_WRAPPERS = 8


@dataclass(frozen=True)
class Layout:
    """One way in which a data set is arranged, and how to read it.

    Attributes:
        name: What `dml data` calls the layout.
        read: Takes an absolute path or a data set's name, and the rules. It returns a `Subset` for
            each split that is stored: "train", "validation" or "test". It checks every image, and
            raises `InputError` for bad data. The order of the images must be the same on every
            machine, since the fingerprint and the drawn splits depend on it.
        recognises: Returns whether a path is in this layout. A data set with a name has none.
        augment: The augmentation preset that suits such data, if the user names none.
        always_test: Whether a test split is held out even if the run needs none.
    """

    name: str
    read: Callable[[str, Rules], Subsets]
    recognises: Callable[[Path, Rules], bool] | None = None
    augment: str = "shift"
    always_test: bool = False


@dataclass(frozen=True)
class Located:
    """A source whose layout is known.

    `source` is an absolute path or a data set's name. `root` is what the layout reads, which
    differs from that for an archive or a wrapper folder.
    """

    source: str
    layout: Layout
    root: str
    rules: Rules

    def read(self, classes: Collection[str] = ()) -> Subsets:
        """Checks every image, and returns the splits that are stored.

        If the images will test a model that has `classes`, a label such as `Daisy` is read as its
        class `daisy`.
        """
        if self.root != self.source and Path(self.root).is_relative_to(self.source):
            logger.info(f"{self.source} holds only {self.root}, so that is read.")
        if classes and self.rules.merges_spellings:
            rules = replace(self.rules, merges_spellings=False, classes=frozenset(classes))
            as_typed = self.layout.read(self.root, rules)
            subsets = {
                split: spellings.as_classes(subset, classes, self.source)
                for split, subset in as_typed.items()
            }
        else:
            subsets = self.layout.read(self.root, self.rules)
        has_groups = any(subset.group_names is not None for subset in subsets.values())
        if group_column.is_named(self.rules) and not has_groups:
            raise group_column.GroupCells(self.rules).missing_error(self.source)
        names = {name for subset in subsets.values() for name in subset.names.tolist()}
        if names and all(name.endswith(LABEL_SEPARATOR) for name in names):
            return subsets
        if self.rules.task == "multilabel" or any(not n or LABEL_SEPARATOR in n for n in names):
            return {key: replace(s, names=s.names + LABEL_SEPARATOR) for key, s in subsets.items()}
        return subsets

    def warnings(self) -> list[str]:
        """Returns a warning for each other way in which the source could be meant."""
        is_searched = self.rules.searches_folders and Path(self.root).is_dir()
        if self.layout not in (CLASS_FOLDERS, MANIFEST) or not is_searched:
            return []
        with logs.quiet():
            nested = folders.warnings(Path(self.root)) if self.layout is CLASS_FOLDERS else []
            return nested + manifest_search.warnings(Path(self.root), self.rules)


CLASS_FOLDERS = Layout("class folders", folders.read, folders.recognises)
MANIFEST = Layout("manifest", manifest.read, manifest.recognises)
PARQUET = Layout("Parquet", parquet.read, parquet.recognises)
# The first layout that recognises a path reads it.
BY_PATH = [
    Layout("NumPy archive", npz.read, npz.recognises),
    Layout("Market-1501 folders", market.read, market.recognises, "photo"),
    Layout("Market-1501 TFRecords", tfrecords.read_market, tfrecords.recognises_market, "photo"),
    Layout("TFRecords", tfrecords.read, tfrecords.recognises),
    Layout("CIFAR binary", cifar.read, cifar.recognises, "photo"),
    Layout("idx files", mnist.read, mnist.recognises),
    PARQUET,
    Layout("Edge Impulse export", edge_impulse.read, edge_impulse.recognises),
    MANIFEST,
    CLASS_FOLDERS,
]
BY_NAME = {
    "digits": Layout("built in", named.read_digits, always_test=True),
    "flowers": Layout("class folders", named.read_flowers),
    "mnist": Layout("idx files", named.read_mnist),
    "fashion-mnist": Layout("idx files", named.read_mnist),
    "cifar10": Layout("CIFAR binary", named.read_cifar, augment="photo"),
    "cifar100": Layout("CIFAR binary", named.read_cifar, augment="photo"),
}


def locate(
    source: str, version: int | None = None, group: str | None = None, task: TaskName | None = None
) -> Located:
    """Finds out what `source` stands for. A path that exists wins over a name.

    No image is read, but an archive is unpacked.

    Args:
        source: Anything that `--data` takes.
        version: The recipe's `data.version`. The default is the newest.
        group: The heading of the group column, if it is not one of the usual ones, or "none".
        task: Whether an image has one class or any number of labels. By default, `read` goes by
            the data.

    Raises:
        InputError: It is neither a path in a known layout nor the name of a data set.
    """
    choices = (
        "Give a folder (of class folders, or of a data set's files), a .zip, .tar, .csv, "
        f".tsv, .txt, .json, .parquet, .npz or .tfrecord file, or {', '.join(BY_NAME)}."
    )
    rules = rules_of(version, group, task)
    if not source.strip():
        raise InputError(f"The data source is empty. {choices}")
    if source.startswith(s3.PREFIX):
        copy = locate(str(s3_mirror.mirrored(source)), version, group, task)
        return replace(copy, source=source.rstrip("/"))
    try:
        path = Path(source).expanduser()
        exists = path.exists()
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot open {source}: {error}.") from error
    if exists:
        resolved = path.resolve()
        root, layout = resolved, _layout_of(path, rules)
        if not layout and archives.recognises(path):
            root = archives.unpacked(resolved, rules)
            layout = _layout_of(root, rules)
        for _ in range(MAX_WRAPPERS if rules.searches_folders else 0):
            inner = layout is CLASS_FOLDERS and _wrapped(root, root != resolved, rules)
            if not inner:
                break
            root, layout = inner, _layout_of(inner, rules)
        if not layout:
            raise InputError(f"{source} is in no known layout. {choices}")
        return Located(str(resolved), layout, str(root), rules)
    if source.lower() in BY_NAME:
        return Located(source.lower(), BY_NAME[source.lower()], source.lower(), rules)
    nearest = difflib.get_close_matches(source.lower(), BY_NAME, n=1, cutoff=0.7)
    cure = f"Did you mean '{nearest[0]}'?" if nearest else choices
    raise InputError(f"The data {path.absolute()} does not exist. {cure}")


def _layout_of(path: Path, rules: Rules) -> Layout | None:
    return next((one for one in BY_PATH if one.recognises and one.recognises(path, rules)), None)


def _wrapped(folder: Path, is_packed: bool, rules: Rules) -> Path | None:
    """Returns the one data set that a folder merely holds, as a download's outer folder does."""
    inner = subfolders(folder)
    inner = [child for child in inner if has_images(child)] or inner
    if not inner and is_packed:
        files = [Path(entry) for entry in entries(folder) if npz.recognises(Path(entry))]
        return files[0] if len(files) == 1 else None
    if len(inner) != 1 or folder.resolve().is_relative_to(inner[0].resolve()):
        return None
    if _layout_of(inner[0], rules) is not CLASS_FOLDERS:
        return inner[0]
    with logs.quiet():
        is_split = split_of(inner[0].name) and folders.split_folders(folder)
    # A folder with mostly images of its own is a class.
    images = sum(map(is_image, entries(inner[0])))
    return inner[0] if not is_split and images <= len(subfolders(inner[0])) else None
