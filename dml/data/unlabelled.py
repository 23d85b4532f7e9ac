"""Images without labels: any folder, or the training images of any other source."""

import hashlib
from pathlib import Path

import numpy as np

from dml.data.files import subfolders, walk
from dml.data.images import Shape
from dml.data.layouts import folders, locate, npz
from dml.data.scan import scan
from dml.data.split import Split
from dml.data.stores import SPLIT_NAMES, Part, Say
from dml.errors import InputError


def read(source: str, shape: Shape, say: Say) -> tuple[str, Split, str]:
    """The absolute source, its images and their digest. Validation and test splits are left out."""
    source, layout = locate(source)
    root = Path(source)
    if layout.read is folders.read:
        held_out = [
            f for f in subfolders(root) if SPLIT_NAMES.get(f.name.lower(), "train") != "train"
        ]
        paths = [p for p in walk(root) if not any(Path(p).is_relative_to(f) for f in held_out)]
        if not paths:
            raise InputError(f"There are no unlabelled images in {source}.")
        part = scan(root, paths, [""] * len(paths), say)
    elif npz.recognises(root):
        part = npz.unlabelled(source, say)
    else:
        part = layout.read(source, say)["train"]
    say(f"Adding {len(part):,} unlabelled images from {source}.")
    blank = Part(part.store, np.full(len(part), ""), part.rows)
    return source, Split(blank, [""], shape), hashlib.sha256(part.store.digest()).hexdigest()[:32]
