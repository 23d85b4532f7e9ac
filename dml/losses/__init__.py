"""The registries of task losses and transfer losses."""

from collections.abc import Mapping
from typing import Any

from dml import plugins
from dml.losses.base import Outputs, TaskLoss, Transfer
from dml.losses.custom import Custom
from dml.losses.kl import KL, kl_divergence
from dml.losses.softmax import Softmax
from dml.options import choose

__all__ = ["Outputs", "TaskLoss", "Transfer", "kl_divergence", "task_losses", "transfers"]

TASK_LOSSES: dict[str, type[TaskLoss]] = {"softmax": Softmax}
TRANSFERS: dict[str, type[Transfer]] = {"kl": KL}


def task_losses(block: Mapping[str, Any]) -> dict[str, TaskLoss]:
    return {
        name: Custom.parse({**raw, "function": name}, f"loss.{name}")
        if plugins.is_reference(name)
        else choose(TASK_LOSSES, name, raw, "loss")
        for name, raw in block.items()
    }


def transfers(block: Mapping[str, Any], where: str) -> dict[str, Transfer]:
    return {name: choose(TRANSFERS, name, raw, where) for name, raw in block.items()}
