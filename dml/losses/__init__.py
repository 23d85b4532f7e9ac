"""Task losses and transfer losses, and their registries. `base.py` says what a loss is made of."""

from collections.abc import Mapping
from typing import Any

from dml.config import plugins
from dml.config.options import choose
from dml.losses.angular import Angular
from dml.losses.attention import Attention
from dml.losses.base import Loss, LossBatch, LossContext, Outputs, Rows, TaskLoss
from dml.losses.batchwise import Cluster, Pair, Prototype, Triplet
from dml.losses.binary import Binary
from dml.losses.centers import Center, ClassTriplet, Island
from dml.losses.codistil import Codistil
from dml.losses.cosine import AM, DIAM, Cosine, Split
from dml.losses.crd import CRD
from dml.losses.custom import CustomTask, CustomTransfer
from dml.losses.dist import DIST
from dml.losses.distances import Distances
from dml.losses.dkd import DKD
from dml.losses.embedding import EmbeddingRegression
from dml.losses.hint import Hint
from dml.losses.kl import KL, kl_divergence
from dml.losses.norm import Norm
from dml.losses.review_kd import ReviewKD
from dml.losses.rkd import RKD
from dml.losses.softmax import Sigmoid, Softmax
from dml.losses.transfer import EdgeLoss, TransferLoss

__all__ = [
    "EdgeLoss",
    "Loss",
    "LossBatch",
    "LossContext",
    "Outputs",
    "Rows",
    "TaskLoss",
    "TransferLoss",
    "kl_divergence",
    "leader",
    "task_losses",
    "transfers",
]

TASK_LOSSES: dict[str, type[TaskLoss]] = {
    "softmax": Softmax,
    "sigmoid": Sigmoid,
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
TRANSFERS: dict[str, type[TransferLoss]] = {
    "kl": KL,
    "dkd": DKD,
    "dist": DIST,
    "rkd": RKD,
    "embedding": EmbeddingRegression,
    "hint": Hint,
    "attention": Attention,
    "crd": CRD,
    "review_kd": ReviewKD,
    "distances": Distances,
    "codistil": Codistil,
}


def task_losses(block: Mapping[str, Any]) -> dict[str, TaskLoss]:
    """Parses a recipe's `loss` block into its task losses, by name."""
    parsed: dict[str, TaskLoss] = {}
    for name, raw in block.items():
        if plugins.is_reference(name):
            parsed[name] = CustomTask.parse({**raw, "function": name}, f"loss.{name}")
        else:
            parsed[name] = choose(TASK_LOSSES, name, raw, "loss")
    return parsed


def transfers(block: Mapping[str, Any], where: str) -> dict[str, TransferLoss]:
    """Parses the recipe's block `where`, `mutual` or `distill`, on which some defaults depend."""
    parsed: dict[str, TransferLoss] = {}
    for name, raw in block.items():
        if plugins.is_reference(name):
            parsed[name] = CustomTransfer.parse({**raw, "function": name}, f"{where}.{name}")
        elif where == "distill" and name in TRANSFERS:
            defaults = TRANSFERS[name].distill_defaults(raw)
            parsed[name] = choose(TRANSFERS, name, defaults | raw, where)
        else:
            parsed[name] = choose(TRANSFERS, name, raw, where)
    return parsed


def leader(losses: Mapping[str, TaskLoss]) -> str | None:
    """Returns the name of the first task loss that has class logits, if any has.

    Its logits are the member's: transfer losses compare them, and the saved model predicts by them.
    """
    return next((name for name, loss in losses.items() if loss.classifier), None)
