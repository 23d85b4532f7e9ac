"""A run's record of its images, `images.npz`: which they were, with their labels and splits.

With it a run can name what has changed, keep its splits when it goes on with changed data, and tell
its training images from others.
"""

import hashlib
import io
import json
import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dml.data.cache.folder import atomic_write, cache_path
from dml.data.images.metadata import short_hash
from dml.data.subset import SPLITS, Subset, Subsets, in_order, join
from dml.errors import InputError, format_list
from dml.runs.folder import RunFolder, check_format
from dml.runs.storage import LocalPath, StoragePath
from dml.system.paths import escaped

FORMAT = 2  # format 1 has only the attributes up to `pixel_digests`
LEFT_OUT = ""
_TEXTS = ("names", "labels", "splits")


@dataclass(frozen=True, eq=False)
class Sides:
    """The outcome of splitting. Its arrays list the source's stored splits in the order `SPLITS`.

    Attributes:
        source: The `source_digest` of the images, for which alone the rest holds.
        splits: The split of each image, or `LEFT_OUT`, str [n].
        groups: Numbers that are equal for images that belong together, int [n].
    """

    source: str
    splits: np.ndarray
    groups: np.ndarray

    def applied_to(self, stored: Subsets) -> tuple[Subsets, list[str]]:
        """Returns the images of each split, and the names of those that came from `train`."""
        subsets, drawn, start = {}, [], 0
        for origin, subset in in_order(stored).items():
            rows, start = slice(start, start + len(subset)), start + len(subset)
            for name in SPLITS:
                if (mask := self.splits[rows] == name).any():
                    subsets[name] = replace(subset, groups=self.groups[rows]).where(mask)
                    drawn += [name] if name != origin else []
        return in_order(subsets), drawn


def source_digest(stored: Subsets) -> str:
    """Returns a hash of a source's images and labels, in their stored splits and order."""
    total = hashlib.sha256()
    for name, subset in in_order(stored).items():
        total.update(json.dumps([name, subset.names.tolist()]).encode())
        total.update(subset.digests().tobytes())
    return total.hexdigest()[:32]


@dataclass(frozen=True)
class ImageIndex:
    """A list of n images. Every list has an entry for each.

    Attributes:
        names: Its path from the data's folder, or its place in an array.
        labels: Its class name, which is empty for an unlabelled image.
        splits: `train`, `validation`, `test` or `unlabelled`.
        digests: A hash of its file or, in an array, of its pixels.
        pixel_digests: A hash of its pixels.
        fingerprint: That of the run's data set.
        sides: How the source was split, by which the same source is split again with no search.
    """

    names: list[str]
    labels: list[str]
    splits: list[str]
    digests: list[bytes]
    pixel_digests: list[bytes]
    fingerprint: str = ""
    sides: Sides | None = None

    @classmethod
    def of(cls, subsets: Mapping[str, Subset], root: str) -> "ImageIndex":
        """Lists the images of each split. `root` is the folder or the file that was read."""
        prefix = f"{root if Path(root).is_dir() else Path(root).parent}{os.sep}"
        images = join(list(subsets.values()))
        return cls(
            names=[escaped(path.removeprefix(prefix)) for path in images.paths()],
            labels=images.names.tolist(),
            splits=[split for split, subset in subsets.items() for _ in range(len(subset))],
            digests=images.digests().tolist(),
            pixel_digests=images.describe()["pixel_digest"].tolist(),
        )

    @classmethod
    def read(cls, run: RunFolder) -> "ImageIndex | None":
        """Returns a run's index, or None if it has none that can be read."""
        return cls._read(run.index_file)

    @classmethod
    def remembered(cls, fingerprint: str) -> "ImageIndex | None":
        """Returns the index of a data set that this user has trained on, if the cache has it."""
        return cls._read(LocalPath(_cache_file(fingerprint)))

    @classmethod
    def _read(cls, file: StoragePath) -> "ImageIndex | None":
        try:
            with np.load(io.BytesIO(file.read()), allow_pickle=False) as archive:
                arrays = dict(archive)
            check_format({"format": int(arrays["format"])}, FORMAT, file)
            texts = {key: arrays[key].tobytes().decode().split("\0") for key in _TEXTS}
            digests = {key: arrays[key].tolist() for key in ("digests", "pixel_digests")}
        except (FileNotFoundError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
            return None
        sides = None
        if "source" in arrays:
            sides = Sides(str(arrays["source"]), arrays["sides"], arrays["groups"])
        return cls(**texts, **digests, fingerprint=str(arrays.get("fingerprint", "")), sides=sides)

    def write(self, run: RunFolder) -> None:
        """Replaces the run's index. Each list of texts is stored as UTF-8, parted by zero bytes.

        The cache gets a copy, for the model files that leave the run's folder.
        """
        joined = {key: "\0".join(t.replace("\0", "") for t in getattr(self, key)) for key in _TEXTS}
        arrays = {key: np.frombuffer(text.encode(), np.uint8) for key, text in joined.items()}
        arrays |= {key: np.array(getattr(self, key), "V16") for key in ("digests", "pixel_digests")}
        arrays |= {"fingerprint": np.array(self.fingerprint), "format": np.array(FORMAT)}
        if sides := self.sides:
            arrays |= {"source": np.array(sides.source), "sides": sides.splits}
            arrays |= {"groups": sides.groups}
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **arrays)
        run.index_file.write(buffer.getvalue())
        with suppress(InputError), atomic_write(_cache_file(self.fingerprint)) as copy:
            copy.write(buffer.getvalue())

    def splits_of(self, images: "ImageIndex") -> np.ndarray:
        """Returns the split that each of `images` has here, or "" for a new one.

        An image is known by its name and content, or else by its pixels, or else by its name.
        """
        by_both, by_pixels, by_name = {}, {}, {}
        for name, split, digest, pixels in zip(
            self.names, self.splits, self.digests, self.pixel_digests, strict=True
        ):
            if split != "unlabelled":
                by_both[name, digest] = by_pixels[pixels] = split
                if digest != pixels:  # a place in an array means nothing once rows have moved
                    by_name[name] = split
        rows = zip(images.names, images.digests, images.pixel_digests, strict=True)
        return np.array(
            [by_both.get((n, d)) or by_pixels.get(p) or by_name.get(n, "") for n, d, p in rows]
        )

    def lists(self, images: Subset, *splits: str) -> np.ndarray:
        """Returns a mask [n] of the images whose pixels are in any of `splits` here."""
        pairs = zip(self.pixel_digests, self.splits, strict=True)
        known = {digest for digest, split in pairs if split in splits}
        columns = ["pixel_digest", "digest_without_alpha"][: 1 if self.fingerprint else 2]
        rows = images.describe()[columns].tolist()
        return np.array([not known.isdisjoint(digests) for digests in rows], bool)

    def count_in_training(self, images: Subset) -> int:
        """Returns how many of `images` have the pixels of a labelled training image."""
        return int(self.lists(images, "train").sum())

    def changes_to(self, now: "ImageIndex") -> list[str]:
        """Returns a phrase for each kind of change, which names some of the images."""
        gone, new = dict(self._missing_from(now)), dict(now._missing_from(self))
        new_digests = set(new.values())
        moved = [name for name, digest in gone.items() if digest in new_digests]
        moved_digests = {gone[name] for name in moved}
        kinds = {
            "deleted": [n for n, d in gone.items() if n not in new and d not in moved_digests],
            "added": [n for n, d in new.items() if n not in gone and d not in moved_digests],
            "edited": [n for n, d in gone.items() if n in new and d not in moved_digests],
            "given another label or split": moved,
        }
        return [
            f"{format_list(names, 5)} {'was' if len(names) == 1 else 'were'} {kind}"
            for kind, names in kinds.items()
            if names
        ]

    def _missing_from(self, other: "ImageIndex") -> Iterator[tuple[str, bytes]]:
        """Yields the name and digest of each image that `other` lacks, under any name."""
        counts = Counter(zip(other.digests, other.labels, other.splits, strict=True))
        other_names = set(other.names)
        keys = zip(self.digests, self.labels, self.splits, strict=True)
        # Of several copies, the one whose name is gone is the missing one.
        for name, key in sorted(
            zip(self.names, keys, strict=True), key=lambda p: p[0] not in other_names
        ):
            counts[key] -= 1
            if counts[key] < 0:
                yield name, key[0]


def _cache_file(fingerprint: str) -> Path:
    """A fingerprint may come from anyone's model file, so it is hashed before it names a file."""
    return cache_path("scans", f"{short_hash(fingerprint.encode()).hex()}.index.npz")


def listed_by_any(indices: Sequence[ImageIndex], images: Subset, *splits: str) -> np.ndarray:
    """Returns a mask [n] of the images that any of the indices has in one of `splits`."""
    masks = [index.lists(images, *splits) for index in indices]
    return np.any([np.zeros(len(images), bool), *masks], axis=0)
