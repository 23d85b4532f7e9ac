"""What a loss is given and what it returns.

Every loss is a mean over one tower's rows. The step then averages over towers, so no loss knows
how many there are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import NonNegativeFloat

from dml.backend import Tensor, tf
from dml.options import Options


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
    combine: Literal["mean", "sum", "logits"] = "mean"

    def between(self, student: Outputs, target: Outputs, labels: Tensor) -> Tensor:
        """The scalar loss towards one target, before `weight`."""
        raise NotImplementedError

    def towards(
        self, student: Outputs, targets: Sequence[Outputs], labels: Tensor, epoch: Tensor
    ) -> Tensor:
        """The weighted loss towards all targets. No gradient reaches them."""
        targets = [target.map(tf.stop_gradient) for target in targets]
        if self.combine == "logits":  # KDCL (Guo et al. 2020)
            mean = tf.add_n([target.logits for target in targets]) / len(targets)
            targets = [replace(targets[0], logits=mean)]
        loss = tf.add_n([self.between(student, target, labels) for target in targets])
        if self.combine == "mean":
            loss /= len(targets)
        if self.ramp_up:
            loss *= tf.minimum(epoch / self.ramp_up, 1.0)
        return self.weight * loss
