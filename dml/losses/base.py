"""What all losses share, and the base class of those against the labels.

A loss is a frozen pydantic model, whose fields are its options in a recipe. As such it is part of
the `Plan`, and never loads TensorFlow. `build` gives each member a copy with variables of its own.

A loss returns a mean over the rows of one tower. The step averages over towers and micro-batches,
so no loss needs to know how many there are.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import NonNegativeFloat

from dml.config.options import Options
from dml.system.backend import Tensor, Variable, tf

Rows = Mapping[str, Tensor]  # named tensors, each with one row for each image


@dataclass(frozen=True)
class Outputs:
    """What one model computes from a batch, in float32.

    Attributes:
        logits: The class scores, [b, classes].
        embedding: The features that the classifier reads, [b, d].
        stages: The feature map [b, h, w, c] at the end of each stage, from large to small.
        auxiliary: The logits [b, classes] of each auxiliary classifier.
        known_classes: The classes that a teacher knows, if not all. Its other logits mean nothing.
    """

    logits: Tensor
    embedding: Tensor
    stages: tuple[Tensor, ...] = ()
    auxiliary: tuple[Tensor, ...] = ()
    known_classes: tuple[int, ...] | None = None

    def for_classes(self, classes: tuple[int, ...] | None) -> "Outputs":
        """Returns these outputs with only some columns of the logits, or as they are for None."""
        if classes is None:
            return self
        return replace(self, logits=tf.gather(self.logits, classes, axis=1), known_classes=None)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Outputs":
        """Returns these outputs with `function` applied to every tensor of b rows."""
        return Outputs(
            function(self.logits),
            function(self.embedding),
            tuple(map(function, self.stages)),
            tuple(map(function, self.auxiliary)),
            self.known_classes,
        )


@dataclass(frozen=True)
class LossBatch:
    """One tower's rows of a batch, as a loss sees them.

    A task loss sees the labelled rows. A transfer loss sees those and then the unlabelled rows.

    Attributes:
        labels: The class probabilities [b, classes]: one-hot, mixed, or all zero if unlabelled.
        indices: Each image's number, int64 [b], which is below `LossContext.images`. Unlabelled
            images are numbered after the labelled ones. A sampler may draw an image twice.
        step: The number of finished steps, an int64 scalar.
        epoch: The same in epochs, a float32 scalar.
    """

    labels: Tensor
    indices: Tensor
    step: Tensor
    epoch: Tensor


@dataclass(frozen=True)
class LossContext:
    """What a loss is told when it is built for a member.

    Attributes:
        outputs: The member's outputs. They may be symbolic, so read only their shapes.
        images: The number of training images, the unlabelled ones included.
        epochs: The length of the run, a float32 scalar. Read it inside the step.
        random: A generator that is seeded by the member, for the loss's initial state.
        divergence: The task's `divergence`. The default is a softmax's.
    """

    outputs: Outputs
    images: int
    epochs: Tensor
    random: np.random.Generator
    divergence: Callable[..., Tensor] | None = None

    @property
    def classes(self) -> int:
        return self.outputs.logits.shape[-1]

    @property
    def embedding_size(self) -> int:
        return self.outputs.embedding.shape[-1]


class Loss(Options):
    """A loss with its options and, once it is built for a member, its variables.

    Every variable is saved in checkpoints. A trainable one is trained by the member's optimizer.
    Any other is the loss's to update: its `record` method picks rows during the step, and
    `after_step` gets those of the whole batch.

    Attributes:
        weight: The factor of the loss in the member's total.
    """

    weight: NonNegativeFloat = 1.0

    _variables: dict[str, Variable] = {}
    _context: LossContext

    @property
    def variables(self) -> dict[str, Variable]:
        """The variables that `add_variable` made, by name."""
        return self._variables

    def _copy_for(self, context: LossContext) -> Self:
        loss = self.model_copy()
        loss._variables, loss._context = {}, context
        return loss

    def add_variable(self, name: str, values: np.ndarray | float, trainable: bool = True) -> None:
        """Makes a float32 variable that starts as `values`. Call it from `set_up`."""
        self.variables[name] = tf.Variable(np.asarray(values, np.float32), trainable=trainable)

    def after_step(self, rows: Rows, step: Tensor) -> None:
        """Updates the loss's state, once in each step and after the optimizer.

        It runs on every tower with the same arguments, so the towers' copies stay equal.

        Args:
            rows: What `record` returned, joined over all towers and micro-batches. The order of
                the rows may depend on how the batch was split.
            step: The number of steps before this one, an int64 scalar.
        """


class TaskLoss(Loss):
    """A loss against the labels, which is an entry of a recipe's `loss` block.

    Attributes:
        classifier: The kind of classifier that gives the loss its class logits, or None if it has
            no logits. `plain` is the net's last `Dense` layer.
        takes_mixup: Whether the loss can learn from mixed images and labels.
        takes_class_weights: Whether it is linear in the labels, which can then carry weights.
    """

    classifier: ClassVar[Literal["plain", "cosine", "angular"] | None] = None
    takes_mixup: ClassVar[bool] = False
    takes_class_weights: ClassVar[bool] = False

    def samplers(self) -> list[dict[str, Any]]:
        """Returns the samplers that can feed the loss, the default first. Empty means any."""
        return []

    def build(self, context: LossContext) -> Self:
        """Returns the copy of this loss that one member trains with."""
        loss = self._copy_for(context)
        loss.set_up(context)
        return loss

    def set_up(self, context: LossContext) -> None:
        """Adds the loss's variables, if it has any."""

    def __call__(self, outputs: Outputs, batch: LossBatch) -> dict[str, Tensor]:
        """Computes the loss on one tower's labelled rows.

        Args:
            outputs: The member's outputs for those rows.
            batch: Their labels and indices, and the step.

        Returns:
            Scalars that add up to the loss before `weight`, by their names in the curves.
        """
        raise NotImplementedError

    def metrics(self, outputs: Outputs, batch: LossBatch) -> dict[str, Tensor]:
        """Returns named scalars for the curves that are no part of the loss."""
        return {}

    def record(self, outputs: Outputs, batch: LossBatch) -> Rows:
        """Returns the float32 or int64 tensors [b, ...] that `after_step` needs."""
        return {}
