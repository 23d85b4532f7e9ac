"""The registries of task losses and transfer losses."""

from collections.abc import Mapping
from typing import Any

from dml.config import plugins
from dml.config.options import choose
from dml.losses.angular import Angular
from dml.losses.attention import Attention
from dml.losses.base import Outputs, TaskLoss, Transfer
from dml.losses.batchwise import Cluster, Pair, Prototype, Triplet
from dml.losses.binary import Binary
from dml.losses.centers import Center, ClassTriplet, Island
from dml.losses.cosine import AM, DIAM, Cosine, Split
from dml.losses.custom import Custom
from dml.losses.dist import DIST
from dml.losses.dkd import DKD
from dml.losses.hint import Hint
from dml.losses.kl import KL, kl_divergence
from dml.losses.norm import Norm
from dml.losses.rkd import RKD
from dml.losses.softmax import Softmax

__all__ = ["Outputs", "TaskLoss", "Transfer", "kl_divergence", "leader", "task_losses", "transfers"]

TASK_LOSSES: dict[str, type[TaskLoss]] = {
    "softmax": Softmax,
    "cosine": Cosine,
    "angular": Angular,
    "am": AM,
    "diam": DIAM,
    "split": Split,
    "pair": Pair,
    "triplet": Triplet,
    "center": Center,
    "island": Island,
    "class_triplet": ClassTriplet,
    "cluster": Cluster,
    "prototype": Prototype,
    "binary": Binary,
    "norm": Norm,
}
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


def leader(heads: Mapping[str, TaskLoss]) -> str | None:
    """The first head with class logits. Transfer losses and predictions use those."""
    return next((name for name, head in heads.items() if head.classifier), None)


def transfers(block: Mapping[str, Any], where: str) -> dict[str, Transfer]:
    """`where` is "mutual" or "distill"."""
    chosen = {}
    for name, raw in block.items():
        taught = where == "distill" and name in TRANSFERS
        defaults = TRANSFERS[name].from_teachers(raw) if taught else {}
        chosen[name] = choose(TRANSFERS, name, defaults | raw, where)
    return chosen
