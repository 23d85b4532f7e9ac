"""Heads that pull an embedding towards its class's centre. The centres get no gradient."""

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from dml.backend import Tensor, tf
from dml.losses.base import Outputs, State, TaskLoss, from_all_towers, new_variable, unit


def _pull(x: Tensor, labels: Tensor, centers: Tensor) -> Tensor:
    """[b]: ½‖x − c_y‖²."""
    return tf.reduce_sum((x - labels @ centers) ** 2, axis=1) / 2


class Center(TaskLoss):
    """Wen et al. 2016. A centre is a running mean, debiased by its own number of updates."""

    weight: NonNegativeFloat = 0.005
    rho: float = Field(0.95, ge=0, lt=1)

    def start(self, classes: int, size: int, random: np.random.Generator) -> State:
        return {
            "centers": new_variable(np.zeros((classes, size)), trainable=False),
            "updates": new_variable(np.zeros((classes, 1)), trainable=False),
        }

    def centers(self, state: State) -> Tensor:
        return tf.math.divide_no_nan(state["centers"], 1 - tf.pow(self.rho, state["updates"]))

    def terms(
        self, outputs: Outputs, labels: Tensor, state: State, step: Tensor
    ) -> dict[str, Tensor]:
        return {"center": tf.reduce_mean(_pull(outputs.embedding, labels, self.centers(state)))}

    def tracked(self, x: Tensor) -> Tensor:
        return x

    def update(self, state: State, sums: Tensor, counts: Tensor) -> None:
        present, means = tf.sign(counts), tf.math.divide_no_nan(sums, counts)
        state["centers"].assign_add(present * (1 - self.rho) * (means - state["centers"]))
        state["updates"].assign_add(present)


class ClassTriplet(Center):
    """Each image should be nearer to its own centre than to those of the batch's other classes."""

    weight: NonNegativeFloat = 0.1
    beta: NonNegativeFloat = 10.0
    gamma: PositiveFloat = 1.0

    def terms(
        self, outputs: Outputs, labels: Tensor, state: State, step: Tensor
    ) -> dict[str, Tensor]:
        x, centers = outputs.embedding, self.centers(state)
        squares = tf.reduce_sum(x**2, axis=1, keepdims=True) + tf.reduce_sum(centers**2, axis=1)
        distances = squares / 2 - tf.matmul(x, centers, transpose_b=True)
        present = tf.reduce_max(from_all_towers(tf.reduce_max(labels, axis=0)[None]), axis=0)
        others = present * (1 - labels)
        hinges = tf.nn.relu(_pull(x, labels, centers)[:, None] + self.beta - self.gamma * distances)
        rows = tf.math.divide_no_nan(tf.reduce_sum(others * hinges, 1), tf.reduce_sum(others, 1))
        return {"class_triplet": tf.reduce_mean(rows)}


class Island(TaskLoss):
    """Cai et al. 2018: the centres also push each other apart.

    That term gives the net no gradient and would swamp the loss, so it is only in `update`.
    """

    weight: NonNegativeFloat = 0.005
    repulsion: NonNegativeFloat = 10.0  # the paper's λ
    alpha: float = Field(0.5, gt=0, le=1)

    def start(self, classes: int, size: int, random: np.random.Generator) -> State:
        return {"centers": new_variable(np.zeros((classes, size)), trainable=False)}

    def terms(
        self, outputs: Outputs, labels: Tensor, state: State, step: Tensor
    ) -> dict[str, Tensor]:
        return {"island": tf.reduce_mean(_pull(outputs.embedding, labels, state["centers"]))}

    def watch(self, x: Tensor, labels: Tensor, state: State, step: Tensor) -> dict[str, Tensor]:
        units, classes = unit(state["centers"]), labels.shape[1]
        pairs = tf.reduce_sum(tf.reduce_sum(units, axis=0) ** 2) - tf.reduce_sum(units**2)
        return {"center_cosine": pairs / (classes * (classes - 1))}

    def tracked(self, x: Tensor) -> Tensor:
        return x

    def update(self, state: State, sums: Tensor, counts: Tensor) -> None:
        centers = state["centers"]
        units = unit(centers)
        others = tf.reduce_sum(units, axis=0) - units  # so no [classes, classes] is needed
        across = others - tf.reduce_sum(others * units, axis=1, keepdims=True) * units
        push = tf.math.divide_no_nan(across, tf.norm(centers, axis=1, keepdims=True))
        pull = (counts * centers - sums) / (1 + counts)
        centers.assign_sub(self.alpha * (pull + self.repulsion / (centers.shape[0] - 1) * push))
