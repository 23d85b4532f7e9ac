"""The base classes of transfer losses, which pull a student towards peers or teachers."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, ValidationError, WrapValidator

from dml.errors import InputError
from dml.losses.base import Loss, LossBatch, LossContext, Outputs, Rows
from dml.system.backend import Tensor, tf


def _epochs_or_all(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:  # else there is one message for each side of the union
        raise ValueError(f"give 0 or more epochs, or 'all', not {value!r:.60}.") from None


RampUp = Annotated[NonNegativeFloat | Literal["all"], WrapValidator(_epochs_or_all)]


class TransferLoss(Loss):
    """A loss towards a peer or a teacher, which is an entry of `mutual` or `distill` in a recipe.

    Attributes:
        needs_logits: Whether the loss compares class logits, so that both sides must have them.
        is_stored: Whether its targets lie in its own variables, so that no other model need run.
        ramp_up: The number of epochs over which the weight rises from 0, or `all` for the run.
        combine: Whether the losses towards several targets are averaged or added.
    """

    needs_logits: ClassVar[bool] = False
    is_stored: ClassVar[bool] = False

    ramp_up: RampUp = 0.0
    combine: Literal["mean", "sum"] = "mean"

    @classmethod
    def distill_defaults(cls, raw: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the defaults that differ when the targets are teachers, given the user's keys."""
        return {}

    def min_classes(self) -> int:
        """Returns the fewest classes with which the loss has a gradient."""
        return 2

    def build(self, context: LossContext, target: Outputs) -> Self:
        """Returns the copy of this loss that one student trains with, towards one target."""
        loss = self._copy_for(context)
        loss.set_up(context, target)
        return loss

    def set_up(self, context: LossContext, target: Outputs) -> None:
        """Adds the loss's variables, if it has any.

        Args:
            context: The student and its run.
            target: The target's outputs. Read only their shapes.

        Raises:
            InputError: The loss cannot compare these two.
        """

    def pair_loss(self, student: Outputs, target: Outputs, batch: LossBatch) -> Tensor:
        """Computes the loss on one tower's rows, labelled and unlabelled.

        Args:
            student: The student's outputs for those rows.
            target: The peer's or teacher's outputs. They are constants: no gradient reaches them.
            batch: The rows' labels and indices, and the step.

        Returns:
            The scalar loss, before `weight` and `ramp_up`.
        """
        raise NotImplementedError

    def record(self, student: Outputs, target: Outputs, batch: LossBatch) -> Rows:
        """Returns the float32 or int64 tensors [b, ...] that `after_step` needs."""
        return {}


class LogitLoss(TransferLoss):
    """A transfer loss on logits.

    Attributes:
        combine: May also be `logits`, which makes the mean of the targets' logits the one target
            (KDCL, Guo et al. 2020), or `ensemble`, where the student's own are in that mean too.
    """

    needs_logits = True

    combine: Literal["mean", "sum", "logits", "ensemble"] = "mean"  # type: ignore[assignment]


class SoftenedLoss(LogitLoss):
    """A transfer loss that softens both sides' logits, and then calls `compare`.

    Attributes:
        temperature: Divides both sides' logits. The loss is multiplied by its square.
        standardise: Whether each row of logits is z-scored first (Sun et al. 2024).
    """

    temperature: PositiveFloat = 1.0
    standardise: bool = False

    def min_classes(self) -> int:
        return 3 if self.standardise else 2  # two standardised logits are always ±1

    def compare(self, student: Tensor, target: Tensor, batch: LossBatch) -> Tensor:
        """Returns the scalar loss between softened logits, both [b, classes]."""
        raise NotImplementedError

    def pair_loss(self, student: Outputs, target: Outputs, batch: LossBatch) -> Tensor:
        loss = self.compare(self._soften(student.logits), self._soften(target.logits), batch)
        return self.temperature**2 * loss

    def _soften(self, logits: Tensor) -> Tensor:
        if self.standardise:
            logits = logits - tf.reduce_mean(logits, axis=1, keepdims=True)
            logits *= tf.math.rsqrt(tf.reduce_mean(logits**2, axis=1, keepdims=True) + 1e-12)
        return logits / self.temperature


class EdgeLoss:
    """One transfer loss of a student towards all of its targets, weighted and ramped up.

    Only the shapes of `targets`, the outputs of each peer or teacher by name, are read.

    Attributes:
        pairs: The loss towards each target, by its name. Where their logits are averaged there
            is only one, which is called `mean`. That of a stored loss is called `cohort`.

    Raises:
        InputError: The loss cannot use a target. The message lacks only the student's name.
    """

    def __init__(
        self, loss: TransferLoss, context: LossContext, targets: Mapping[str, Outputs]
    ) -> None:
        self._loss = loss
        self._ramp_epochs = context.epochs if loss.ramp_up == "all" else loss.ramp_up
        self._target_names = list(targets)
        self._averages_logits = loss.combine in ("logits", "ensemble")
        if self._averages_logits:
            targets = {"mean": targets[self._target_names[0]]}
        if loss.is_stored:
            targets = {"cohort": context.outputs}
        self.pairs: dict[str, TransferLoss] = {}
        for name, target in targets.items():
            try:
                self.pairs[name] = loss.build(context, target)
            except InputError as error:
                raise InputError(f"cannot learn from {name}: {error}") from None

    def __call__(
        self, student: Outputs, outputs: Mapping[str, Outputs], batch: LossBatch
    ) -> Tensor:
        """Computes the student's scalar term. `outputs` has those of the targets, by name."""
        losses = []
        for name, target in self._targets(student, outputs).items():
            # As in Li and Hoiem's "Learning without Forgetting", only known classes are compared.
            known, rows = target.known_classes, batch
            if known is not None:
                rows = replace(batch, labels=tf.gather(batch.labels, known, axis=1))
            target = target.for_classes(known).map(tf.stop_gradient)
            losses.append(self.pairs[name].pair_loss(student.for_classes(known), target, rows))
        loss = tf.add_n(losses)
        if self._loss.combine == "mean":
            loss /= len(self.pairs)
        if self._loss.ramp_up:
            loss *= tf.minimum(batch.epoch / self._ramp_epochs, 1.0)
        return self._loss.weight * loss

    def record(
        self, student: Outputs, outputs: Mapping[str, Outputs], batch: LossBatch
    ) -> dict[str, Rows]:
        """Returns what each of `pairs` records. The arguments are those of a call."""
        targets = self._targets(student, outputs).items()
        return {name: self.pairs[name].record(student, target, batch) for name, target in targets}

    def _targets(self, student: Outputs, outputs: Mapping[str, Outputs]) -> dict[str, Outputs]:
        """Returns the target of each of `pairs`."""
        if self._loss.is_stored:
            return {"cohort": student}
        targets = {name: outputs[name] for name in self._target_names}
        if not self._averages_logits:
            return targets
        voters = list(targets.values())
        if self._loss.combine == "ensemble":
            voters.append(student)
        partial = [set(t.known_classes) for t in targets.values() if t.known_classes is not None]
        known = tuple(sorted(set.intersection(*partial))) if partial else None
        mean = tf.add_n([voter.logits for voter in voters]) / len(voters)
        return {"mean": replace(voters[0], logits=mean, known_classes=known)}
