"""Heads on the cosines between a unit embedding and unit class weights, times a scale s."""

from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from dml.backend import Tensor, tf
from dml.losses.base import MASKED_LOGIT, Outputs, State, TaskLoss, new_variable, unit
from dml.losses.softmax import cross_entropy

SCALE_PENALTY = 0.01


class ClassWeights(TaskLoss):
    """A head with a direction for each class, `state["weights"]` [classes, size]."""

    def start(self, classes: int, size: int, random: np.random.Generator) -> State:
        return {"weights": new_variable(random.normal(0, size**-0.5, (classes, size)))}

    def kernel(self, state: State, step: Tensor) -> Tensor:
        """[size, classes]: what the saved model's classifier multiplies by."""
        return tf.transpose(unit(state["weights"]))

    def logits(self, x: Tensor, state: State, step: Tensor) -> Tensor:
        """Without the margin."""
        return (unit(x) if self.classifier == "cosine" else x) @ self.kernel(state, step)

    def watch(self, x: Tensor, labels: Tensor, state: State, step: Tensor) -> dict[str, Tensor]:
        cosines = tf.matmul(unit(x), unit(state["weights"]), transpose_b=True)
        others = tf.reduce_sum(cosines * (1 - labels), axis=1) / (labels.shape[1] - 1)
        return {
            "positive_cosine": tf.reduce_mean(tf.reduce_sum(cosines * labels, axis=1)),
            "negative_cosine": tf.reduce_mean(others),
        }


class Scaled(ClassWeights):
    classifier = "cosine"

    scale: PositiveFloat | Literal["learned"] = 16.0

    def loss(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def start(self, classes: int, size: int, random: np.random.Generator) -> State:
        learned = {"scale": new_variable(1.0)} if self.scale == "learned" else {}
        return {**super().start(classes, size, random), **learned}

    def scale_at(self, state: State, step: Tensor) -> Tensor:
        return tf.nn.softplus(state["scale"]) if "scale" in state else tf.constant(self.scale)

    def kernel(self, state: State, step: Tensor) -> Tensor:
        return self.scale_at(state, step) * super().kernel(state, step)

    def terms(
        self, outputs: Outputs, labels: Tensor, state: State, step: Tensor
    ) -> dict[str, Tensor]:
        terms = self.loss(self.logits(outputs.embedding, state, step), labels)
        if "scale" in state:  # or it would grow without end
            terms[f"{next(iter(terms))}_scale"] = SCALE_PENALTY * tf.square(state["scale"]) / 2
        return terms

    def watch(self, x: Tensor, labels: Tensor, state: State, step: Tensor) -> dict[str, Tensor]:
        return super().watch(x, labels, state, step) | {"scale": self.scale_at(state, step)}


def shortfall(logits: Tensor, labels: Tensor) -> Tensor:
    """[b]: log Σ exp of the other classes' logits, less the label's."""
    others = tf.reduce_logsumexp(tf.where(labels > 0, MASKED_LOGIT, logits), axis=1)
    return others - tf.reduce_sum(labels * logits, axis=1)


class Cosine(Scaled):
    takes_mixup = True

    def loss(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {"cosine": cross_entropy(logits, labels, 0)}


class AM(Scaled):
    """AM-Softmax (Wang et al. 2018). The margin is in logits: CosFace's is `margin / scale`."""

    margin: NonNegativeFloat = 5.0

    def loss(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {"am": tf.reduce_mean(tf.nn.softplus(self.margin + shortfall(logits, labels)))}


class DIAM(AM):
    """DocFace+ (Shi and Jain 2019): the class weights are imprinted from each batch."""

    alpha: float = Field(1.0, gt=0, le=1)

    def start(self, classes: int, size: int, random: np.random.Generator) -> State:
        state = super().start(classes, size, random)
        return {**state, "weights": new_variable(unit(state["weights"].numpy()), trainable=False)}

    def loss(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {"diam": super().loss(logits, labels)["am"]}

    def tracked(self, x: Tensor) -> Tensor:
        return unit(x)

    def update(self, state: State, sums: Tensor, counts: Tensor) -> None:
        weights = state["weights"]
        moved = (1 - self.alpha) * weights + self.alpha * tf.math.divide_no_nan(sums, counts)
        weights.assign(tf.where(counts > 0, unit(moved), weights))


class Split(Scaled):
    """PrimNet's hinge (Deb et al. 2018). An annealed scale rises from 0 to 1/`t_min`."""

    scale: PositiveFloat | Literal["learned", "annealed"] = 16.0  # type: ignore[assignment]
    margin: NonNegativeFloat = 5.0
    t_min: PositiveFloat = 0.0625
    decay: PositiveFloat = 1.0

    def scale_at(self, state: State, step: Tensor) -> Tensor:
        if self.scale == "annealed":
            return 1 / (self.t_min + 1 / (1e-5 + self.decay * tf.cast(step, tf.float32)))
        if self.scale == "learned":
            return 1 + tf.nn.softplus(state["scale"] - 1)  # log(e + eᵃ)
        return tf.constant(self.scale)

    def loss(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {"split": tf.reduce_mean(tf.nn.relu(self.margin + shortfall(logits, labels)))}
