"""What a loss is given and what it returns.

Every loss is a mean over one tower's rows. The step then averages over towers, so no loss knows
how many there are. One that compares rows gathers the global batch, and so is equal on all towers.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, ValidationError, WrapValidator

from dml.backend import Tensor, Variable, tf
from dml.config.options import Options

MASKED_LOGIT = -1e9  # a logit that is masked out. −∞ would make NaN gradients

State = Mapping[str, Variable]  # of one task loss, in one member


def _epochs_or_all(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:  # else there is one message for each side of the union
        raise ValueError(f"give 0 or more epochs, or 'all', not {value!r:.60}.") from None


# The epochs over which a weight rises from 0.
RampUp = Annotated[NonNegativeFloat | Literal["all"], WrapValidator(_epochs_or_all)]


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
    """A loss against the labels, which are [b, classes]. Also called a head."""

    # The classifier that gives its class logits, if it has any. `plain` is the net's own.
    classifier: ClassVar[Literal["plain", "cosine", "angular"] | None] = None
    takes_mixup: ClassVar[bool] = False

    weight: NonNegativeFloat = 1.0

    def samplers(self) -> list[dict[str, Any]]:
        """The samplers that can feed it, the default first. None means that any can."""
        return []

    def start(self, classes: int, size: int, random: np.random.Generator) -> State:
        """For embeddings of `size`. The optimizer gets the trainable ones, `update` the rest."""
        return {}

    def terms(
        self, outputs: Outputs, labels: Tensor, state: State, step: Tensor
    ) -> dict[str, Tensor]:
        """Named scalars that add up to the loss, before `weight`."""
        raise NotImplementedError

    def watch(self, x: Tensor, labels: Tensor, state: State, step: Tensor) -> dict[str, Tensor]:
        """Named scalars for the curves."""
        return {}

    def tracked(self, x: Tensor) -> Tensor | None:
        """The rows [b, size] whose sums by class `update` needs."""
        return None

    def update(self, state: State, sums: Tensor, counts: Tensor) -> None:
        """From [classes, size] and [classes, 1], which are over the whole global batch."""


class Transfer(Options):
    """A loss that pulls a student towards the members that it listens to."""

    weight: NonNegativeFloat = 1.0
    ramp_up: RampUp = 0.0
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
        epochs: float,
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
            loss *= tf.minimum(epoch / (epochs if self.ramp_up == "all" else self.ramp_up), 1.0)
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


def same_class(labels: Tensor) -> Tensor:
    """bool [n, n], over the global batch."""
    ids = from_all_towers(tf.cast(tf.argmax(labels, axis=1), tf.float32))
    return tf.equal(ids[:, None], ids[None])


def unit(rows: Tensor) -> Tensor:
    return tf.nn.l2_normalize(rows, axis=-1)


def unit_distances(a: Tensor, b: Tensor) -> Tensor:
    """[n, m] between unit rows. The floor keeps the gradient finite at a distance of zero."""
    return tf.sqrt(tf.maximum(2 - 2 * tf.matmul(a, b, transpose_b=True), 1e-12))


def new_variable(values: np.ndarray | float, trainable: bool = True) -> Variable:
    return tf.Variable(np.asarray(values, np.float32), trainable=trainable)


def nearest_stage(stage: Tensor, target: Outputs) -> Tensor:
    """The target's stage that is nearest in size to `stage`, and of equals the deepest."""
    return min(
        reversed(target.stages), key=lambda other: abs(math.log(other.shape[1] / stage.shape[1]))
    )


def resized_like(target: Tensor, stage: Tensor) -> Tensor:
    size = tuple(stage.shape[1:3])
    return target if tuple(target.shape[1:3]) == size else tf.image.resize(target, size, "area")
