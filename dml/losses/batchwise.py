"""Heads that compare the unit embeddings of the global batch with each other."""

from typing import Any, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from dml.backend import Tensor, tf
from dml.losses.base import (
    MASKED_LOGIT,
    Outputs,
    State,
    TaskLoss,
    from_all_towers,
    same_class,
    unit,
    unit_distances,
)

WITH_POSITIVES = [{"name": name} for name in ("identities", "triplets", "pairs", "episodes")]


def _mean_where(values: Tensor, mask: Tensor) -> Tensor:
    count = tf.reduce_sum(tf.cast(mask, tf.float32))
    return tf.math.divide_no_nan(tf.reduce_sum(tf.where(mask, values, 0.0)), count)


def _earlier(same: Tensor) -> Tensor:
    """[n]: how many rows of its class come before each row."""
    return tf.reduce_sum(tf.linalg.band_part(tf.cast(same, tf.float32), -1, 0), axis=1) - 1


class Pair(TaskLoss):
    """DocFace's max-margin pairwise score (Shi and Jain 2018). Even rows are the templates."""

    margin: NonNegativeFloat = 0.5

    def samplers(self) -> list[dict[str, Any]]:
        return [{"name": "pairs"}]

    def terms(
        self, outputs: Outputs, labels: Tensor, state: State, step: Tensor
    ) -> dict[str, Tensor]:
        x = from_all_towers(unit(outputs.embedding))
        scores = -unit_distances(x[0::2], x[1::2]) / 2
        either_way = tf.maximum(scores, tf.transpose(scores))
        hardest = tf.reduce_max(
            tf.where(same_class(labels[0::2]), MASKED_LOGIT, either_way), axis=1
        )
        hinges = tf.nn.relu(self.margin + hardest - tf.linalg.diag_part(scores))
        return {"pair": tf.reduce_mean(hinges)}


class Triplet(TaskLoss):
    """Each row is an anchor, with a positive and a negative of the batch (Hermans et al. 2017)."""

    margin: NonNegativeFloat = 0.3
    mining: Literal["hardest", "random"] = "hardest"

    def samplers(self) -> list[dict[str, Any]]:
        return WITH_POSITIVES

    def terms(
        self, outputs: Outputs, labels: Tensor, state: State, step: Tensor
    ) -> dict[str, Tensor]:
        x, same = from_all_towers(unit(outputs.embedding)), same_class(labels)
        distances = unit_distances(x, x)
        positive, negative = same & ~tf.eye(x.shape[0], dtype=tf.bool), ~same
        keys = distances
        if self.mining == "random":  # the same on every tower
            keys = tf.random.stateless_uniform(same.shape, tf.stack([tf.cast(step, tf.int64), 0]))

        def pick(allowed: Tensor, keys: Tensor) -> Tensor:
            chosen = tf.argmax(tf.where(allowed, keys, MASKED_LOGIT), axis=1)
            return tf.reduce_sum(distances * tf.one_hot(chosen, x.shape[0]), axis=1)

        hinges = tf.nn.relu(self.margin + pick(positive, keys) - pick(negative, -keys))
        whole = tf.reduce_any(positive, axis=1) & tf.reduce_any(negative, axis=1)
        return {"triplet": _mean_where(hinges, whole)}


class Cluster(TaskLoss):
    """Each image's distance to its class's mean, against all the distances between those means."""

    scale: PositiveFloat = 20.0

    def samplers(self) -> list[dict[str, Any]]:
        return WITH_POSITIVES

    def terms(
        self, outputs: Outputs, labels: Tensor, state: State, step: Tensor
    ) -> dict[str, Tensor]:
        x, same = from_all_towers(unit(outputs.embedding)), same_class(labels)
        centers = unit(tf.cast(same, tf.float32) @ x)  # of each row's class
        first, rows = tf.equal(_earlier(same), 0), tf.range(x.shape[0])
        pairs = first[:, None] & first[None] & (rows[:, None] < rows[None])
        squares = 2 - 2 * tf.matmul(centers, centers, transpose_b=True)
        between = tf.reduce_logsumexp(tf.where(pairs, -self.scale / 2 * squares, MASKED_LOGIT))
        within = self.scale * tf.reduce_sum((x - centers) ** 2, axis=1)
        return {"cluster": tf.reduce_mean(tf.nn.softplus(within + between))}


class Prototype(TaskLoss):
    """Snell et al. 2017, on cosines. The first `shots` rows of a class make its prototype."""

    scale: PositiveFloat = 16.0
    shots: PositiveInt = 1

    def samplers(self) -> list[dict[str, Any]]:
        return [{"name": "episodes", "shots": self.shots}]

    def terms(
        self, outputs: Outputs, labels: Tensor, state: State, step: Tensor
    ) -> dict[str, Tensor]:
        x, same = from_all_towers(unit(outputs.embedding)), same_class(labels)
        earlier = _earlier(same)
        prototypes = unit(tf.cast(same & (earlier < self.shots)[None], tf.float32) @ x)
        logits = self.scale * tf.matmul(x, prototypes, transpose_b=True)
        every = tf.reduce_logsumexp(
            tf.where(tf.equal(earlier, 0)[None], logits, MASKED_LOGIT), axis=1
        )
        losses = every - tf.linalg.diag_part(logits)
        return {"prototype": _mean_where(losses, earlier >= self.shots)}
