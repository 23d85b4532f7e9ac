"""Checkpoints: a folder with one `.npz` for each member, and `checkpoint.json`, written last.

Each stands alone. It holds the members' best weights so far, so old ones can always be deleted.
Batches, augmentation and dropout are functions of the seed and the step, which is their state.
"""

import io
import json
import logging
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dml.errors import InputError, TrainingError
from dml.runs.folder import RunFolder, check_format
from dml.runs.storage import StoragePath
from dml.training.member import Member

logger = logging.getLogger(__name__)

FORMAT = 1
MANIFEST = "checkpoint.json"


class Damaged(Exception):
    pass


def save(run: RunFolder, step: int, members: Sequence[Member], progress: Mapping[str, Any]) -> None:
    folder = run.checkpoints / f"step-{step:09d}"
    folder.remove()  # a damaged or half-written one
    checksums = {}
    try:
        for member in members:
            buffer = io.BytesIO()
            np.savez(buffer, allow_pickle=False, **member.state())
            checksums[member.name] = zlib.crc32(buffer.getbuffer())
            (folder / f"{member.name}.npz").write(buffer.getvalue())
        manifest = {"format": FORMAT, "step": step, "crc32": checksums, "progress": progress}
        (folder / MANIFEST).write(json.dumps(manifest).encode())
    except OSError:
        folder.remove()
        raise


def prune(run: RunFolder, step: int, keep: int) -> None:
    """Keep the newest few up to `step`. Any beyond it were found damaged."""
    kept = [name for name in run.checkpoint_names() if name <= f"step-{step:09d}"][-keep:]
    for name in run.checkpoints.children():
        if name.startswith("step-") and name not in kept:
            (run.checkpoints / name).remove()


def restore(run: RunFolder, members: Sequence[Member]) -> tuple[int, dict[str, Any]]:
    """Load the newest sound checkpoint. Returns its step and progress, or (0, {})."""
    names = run.checkpoint_names()
    for name in reversed(names):
        try:
            manifest, files = _read(run.checkpoints / name)
        except Damaged as error:
            logger.info(
                f"The checkpoint {name} is damaged ({error}), so the one before it is used."
            )
            continue
        for member in members:
            try:
                member.restore(np.load(io.BytesIO(files[member.name]), allow_pickle=False))
            except (KeyError, ValueError) as error:
                raise InputError(
                    f"The net of {member.name} has changed since {name} was saved. "
                    "Undo the change, or choose another --out."
                ) from error
        return manifest["step"], manifest["progress"]
    if names:
        raise TrainingError(
            f"Every checkpoint in {run.checkpoints} is damaged. Delete them to start again."
        )
    return 0, {}


def _read(folder: StoragePath) -> tuple[dict[str, Any], dict[str, bytes]]:
    try:
        manifest = json.loads((folder / MANIFEST).read())
        check_format(manifest, FORMAT, folder)
        files = {name: (folder / f"{name}.npz").read() for name in manifest["crc32"]}
    except FileNotFoundError as error:
        raise Damaged("a file is missing") from error
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise Damaged(f"{MANIFEST} cannot be read") from error
    for name, content in files.items():
        if zlib.crc32(content) != manifest["crc32"][name]:
            raise Damaged(f"{name}.npz has the wrong checksum")
    return manifest, files
