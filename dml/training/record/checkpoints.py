"""Checkpoints: a folder with one `.npz` for each member, and `checkpoint.json`, written last.

A member's arrays have these keys, where NAME is a weight's name such as `stem_conv/kernel`:

- `weights/NAME`, `average/NAME` and `best/NAME` are the net's present, averaged and best weights.
- `loss/...` and `transfer/...` are the variables of its losses.
- `optimizer/NAME/SLOT` is the optimizer's state for a weight or for a loss's variable.
- `start/NAME` is the initial weight, where `keep_start` needs it and a head was fitted.
- `masks/NAME` is 0 where a kernel is pruned.

`models.json` describes the models, so that they can be made from a checkpoint alone.

A finished run keeps only `best` and `masks`, and its manifest then has `results_only`.

Each checkpoint holds the best weights so far, so older ones can always be deleted. Batches,
augmentation and dropout are functions of the seed and the step, and have no state to save.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dml.errors import InputError, format_list
from dml.runs import checkpoint_files as files
from dml.runs.checkpoint_files import Mismatch
from dml.runs.folder import RunFolder
from dml.training.cohort.member import Member
from dml.training.record import checkpoint_format_1

BY_IMAGE = tuple(f"/cohort/{name}" for name in ("logits", "heard", "embeddings"))


def save(run: RunFolder, step: int, members: Sequence[Member], progress: Mapping[str, Any]) -> None:
    """Writes a checkpoint with the trainer's `progress`, as JSON. If that fails, none is left."""
    folder = run.checkpoints / _folder_name(step)
    folder.remove()  # a damaged or half-written one
    try:
        checksums = {m.name: files.write_arrays(folder, m.name, m.state()) for m in members}
        descriptions = {member.name: member.model_descriptions for member in members}
        (folder / files.MODELS).write(json.dumps(descriptions).encode())
        manifest = {"format": files.FORMAT, "step": step, "crc32": checksums, "progress": progress}
        (folder / files.MANIFEST).write(json.dumps(manifest).encode())
    except OSError:
        folder.remove()
        raise


def delete_old(run: RunFolder, step: int, keep: int) -> None:
    """Deletes all checkpoints but the newest `keep` up to `step`. Later ones were found damaged."""
    kept = [name for name in run.checkpoint_names() if name <= _folder_name(step)][-keep:]
    for name in run.checkpoints.children():
        if name.startswith("step-") and name not in kept:
            (run.checkpoints / name).remove()


def restore(
    run: RunFolder, members: Sequence[Member], images: str | None = None
) -> tuple[int, dict[str, Any]]:
    """Loads the newest sound checkpoint into the members.

    What they store of each image is left out if its `progress` has other `images`.

    Returns:
        Its step and the `progress` that was saved with it, or 0 and `{}` if the run has none.

    Raises:
        InputError: A member's weights have other names or shapes than the checkpoint's.
        TrainingError: Every checkpoint is damaged.
    """
    if not (checkpoint := files.newest_checkpoint(run)):
        return 0, {}
    has_other_images = checkpoint.manifest["progress"].get("images", images) != images
    for member in members:
        try:
            _restore_member(member, checkpoint, has_other_images)
        except Mismatch as difference:
            raise InputError(
                f"The net of {member.name} has changed since {checkpoint.folder.name} was saved: "
                f"{difference}. Undo the change, or choose another --out."
            ) from None
    manifest = checkpoint.manifest
    if manifest["format"] == 1:
        checkpoint_format_1.add_task_loss(manifest["progress"])
    return manifest["step"], manifest["progress"]


def _folder_name(step: int) -> str:
    return f"step-{step:09d}"


def _restore_member(member: Member, checkpoint: files.Checkpoint, has_other_images: bool) -> None:
    if member.name not in checkpoint.files:
        raise Mismatch("the checkpoint has no member of that name")
    arrays, needed = checkpoint.arrays(member.name), member.state()
    if checkpoint.manifest["format"] == 1:
        arrays = checkpoint_format_1.with_names(arrays, member)
    if checkpoint.manifest.get("results_only"):
        needed = files.results_of(needed)
    if has_other_images:
        arrays |= {key: array for key, array in needed.items() if key.endswith(BY_IMAGE)}
    # A changed weight also changes its slots and copies, so the weights are compared first.
    for prefix in ("weights/", ""):
        _compare(_shapes(arrays, prefix), _shapes(needed, prefix))
    member.restore(arrays)


def _shapes(state: Mapping[str, np.ndarray], prefix: str) -> dict[str, tuple[int, ...]]:
    return {key.removeprefix(prefix): x.shape for key, x in state.items() if key.startswith(prefix)}


def _compare(old: Mapping[str, object], new: Mapping[str, object]) -> None:
    """Raises a `Mismatch` that says how stored shapes differ from those needed, if they do."""
    if added := [name for name in new if name not in old]:
        raise Mismatch(f"the checkpoint lacks {format_list(added)}")
    if removed := [name for name in old if name not in new]:
        raise Mismatch(f"it no longer has {format_list(removed)}")
    for name, shape in new.items():
        if shape != old[name]:
            raise Mismatch(f"{name} had the shape {old[name]} and now has {shape}")
