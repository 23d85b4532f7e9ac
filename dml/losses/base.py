"""What a loss is given and what it returns.

Every loss is a mean over one tower's rows. The step then averages over towers, so no loss knows
how many there are. One that compares rows gathers the global batch, and so is equal on all towers.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from dml.backend import Tensor, Variable, tf
from dml.options import Options

NEVER = -1e9  # a logit that is masked out. −∞ would make NaN gradients


@dataclass(frozen=True)
class Outputs:
    """One member's view of a batch, in float32."""

    logits: Tensor  # [b, classes]
    embedding: Tensor  # [b, d]
    stages: tuple[Tensor, ...] = ()  # each [b, h, w, c], large to small
    auxiliary: tuple[Tensor, ...] = ()  # each [b, classes]

    def map(self, function: Callable[[Tensor], Tensor]) -> "Outputs":
        return Outputs(
            function(self.logits),
            function(self.embedding),
            tuple(map(function, self.stages)),
            tuple(map(function, self.auxiliary)),
        )


class TaskLoss(Options):
    """A loss against the labels."""

    weight: NonNegativeFloat = 1.0

    def terms(self, outputs: Outputs, labels: Tensor) -> dict[str, Tensor]:
        """Named scalars that add up to the loss, before `weight`. `labels` is [b, classes]."""
        raise NotImplementedError


class Transfer(Options):
    """A loss that pulls a student towards the members that it listens to."""

    weight: NonNegativeFloat = 1.0
    ramp_up: NonNegativeFloat = 0.0  # epochs over which the weight rises from 0
    combine: Literal["mean", "sum"] = "mean"

    @classmethod
    def from_teachers(cls, raw: Mapping[str, Any]) -> dict[str, Any]:
        """The defaults that differ when the targets are teachers."""
        return {}

    def least_classes(self) -> int:
        return 2

    def variables(
        self, student: Outputs, target: Outputs, random: np.random.Generator
    ) -> list[Variable]:
        """What the student must learn beside its net, for this target. Only shapes are given."""
        return []

    def between(self, student: Outputs, target: Outputs, labels: Tensor, *own: Variable) -> Tensor:
        """The scalar loss towards one target, before `weight`. Unlabelled rows are all zero."""
        raise NotImplementedError

    def towards(
        self,
        student: Outputs,
        targets: Sequence[tuple[Outputs, Sequence[Variable]]],
        labels: Tensor,
        epoch: Tensor,
    ) -> Tensor:
        """The weighted loss towards all targets. No gradient reaches them."""
        targets = [(target.map(tf.stop_gradient), own) for target, own in targets]
        if self.combine == "logits":  # KDCL (Guo et al. 2020)
            mean = tf.add_n([target.logits for target, _ in targets]) / len(targets)
            targets = [(replace(targets[0][0], logits=mean), ())]
        loss = tf.add_n([self.between(student, target, labels, *own) for target, own in targets])
        if self.combine == "mean":
            loss /= len(targets)
        if self.ramp_up:
            loss *= tf.minimum(epoch / self.ramp_up, 1.0)
        return self.weight * loss


class OnLogits(Transfer):
    """Softens the logits first, and may standardise them before that (Sun et al. 2024)."""

    combine: Literal["mean", "sum", "logits"] = "mean"  # type: ignore[assignment]
    temperature: PositiveFloat = 1.0
    standardise: bool = False

    def least_classes(self) -> int:
        return 3 if self.standardise else 2  # two standardised logits are always ±1

    def compare(self, student: Tensor, target: Tensor, labels: Tensor) -> Tensor:
        """From softened logits [b, classes]."""
        raise NotImplementedError

    def between(self, student: Outputs, target: Outputs, labels: Tensor, *own: Variable) -> Tensor:
        softened = (self._soften(outputs.logits) for outputs in (student, target))
        return self.temperature**2 * self.compare(next(softened), next(softened), labels)

    def _soften(self, logits: Tensor) -> Tensor:
        if self.standardise:
            logits = logits - tf.reduce_mean(logits, axis=1, keepdims=True)
            logits *= tf.math.rsqrt(tf.reduce_mean(logits**2, axis=1, keepdims=True) + 1e-12)
        return logits / self.temperature


def from_all_towers(rows: Tensor) -> Tensor:
    """The global batch. Gradients flow back to each tower's own rows."""
    context = tf.distribute.get_replica_context()
    towers = context.num_replicas_in_sync
    if towers == 1:
        return rows
    return tf.ensure_shape(
        context.all_gather(rows, axis=0), (towers * rows.shape[0], *rows.shape[1:])
    )


def nearest_stage(stage: Tensor, target: Outputs) -> Tensor:
    """The target's stage that is nearest in size to `stage`, and of equals the deepest."""
    return min(
        reversed(target.stages), key=lambda other: abs(math.log(other.shape[1] / stage.shape[1]))
    )


def resized_like(target: Tensor, stage: Tensor) -> Tensor:
    size = tuple(stage.shape[1:3])
    return target if tuple(target.shape[1:3]) == size else tf.image.resize(target, size, "area")
