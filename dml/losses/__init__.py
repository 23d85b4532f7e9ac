"""The registries of task losses and transfer losses."""

from collections.abc import Mapping
from typing import Any

from dml import plugins
from dml.losses.attention import Attention
from dml.losses.base import Outputs, TaskLoss, Transfer
from dml.losses.custom import Custom
from dml.losses.dist import DIST
from dml.losses.dkd import DKD
from dml.losses.hint import Hint
from dml.losses.kl import KL, kl_divergence
from dml.losses.rkd import RKD
from dml.losses.softmax import Softmax
from dml.options import choose

__all__ = ["Outputs", "TaskLoss", "Transfer", "kl_divergence", "task_losses", "transfers"]

TASK_LOSSES: dict[str, type[TaskLoss]] = {"softmax": Softmax}
TRANSFERS: dict[str, type[Transfer]] = {
    "kl": KL,
    "dkd": DKD,
    "dist": DIST,
    "rkd": RKD,
    "hint": Hint,
    "attention": Attention,
}


def task_losses(block: Mapping[str, Any]) -> dict[str, TaskLoss]:
    return {
        name: Custom.parse({**raw, "function": name}, f"loss.{name}")
        if plugins.is_reference(name)
        else choose(TASK_LOSSES, name, raw, "loss")
        for name, raw in block.items()
    }


def transfers(block: Mapping[str, Any], where: str) -> dict[str, Transfer]:
    """`where` is "mutual" or "distill"."""
    chosen = {}
    for name, raw in block.items():
        taught = where == "distill" and name in TRANSFERS
        defaults = TRANSFERS[name].from_teachers(raw) if taught else {}
        chosen[name] = choose(TRANSFERS, name, defaults | raw, where)
    return chosen
