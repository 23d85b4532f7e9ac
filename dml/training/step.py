"""The one training step: each member forward once and backward once, in one graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dml.backend import Tensor, tf
from dml.data import Batch
from dml.training.clock import Clock
from dml.training.cohort import Cohort
from dml.training.towers import Towers, mean_over_towers


@dataclass(frozen=True)
class Report:
    """One member's step, over the global batch."""

    values: dict[str, float]  # the loss, its terms, and the KL to each other peer
    counts: np.ndarray  # [3, classes]: hits, predictions and images
    rate: float


class Step:
    def __init__(self, cohort: Cohort, towers: Towers, clock: Clock) -> None:
        self._cohort, self._towers, self._clock = cohort, towers, clock
        self._run = towers.compile(self._on_tower)
        self._agree = towers.compile(self._average_statistics)

    def __call__(self, step: int, batch: Batch, stop: bool) -> tuple[dict[str, Report], bool]:
        """Train on this worker's rows. Also says whether any worker was asked to stop."""
        members, clock = self._cohort.members, self._clock
        rates = [m.optimizer.rate(clock.epoch(step), clock.epoch(clock.steps)) for m in members]
        watched, stops = self._run(
            [batch.images, batch.labels, batch.unlabelled],
            np.int64(step),
            np.array(rates, np.float32),
            np.float32(stop),
        )
        reports = {
            member.name: Report(
                {name: float(value) for name, value in values.items()},
                np.rint(counts * self._towers.count).astype(np.int64),
                rate,
            )
            for member, (values, counts), rate in zip(members, watched, rates, strict=True)
        }
        return reports, bool(stops > 0)

    def agree(self) -> None:
        """Give all towers the same batch-norm statistics, before they are judged or saved."""
        if self._towers.count > 1:
            self._agree([])

    def _on_tower(
        self,
        images: Tensor,
        labels: Tensor,
        unlabelled: Tensor,
        step: Tensor,
        rates: Tensor,
        stop: Tensor,
    ) -> Any:
        cohort, members = self._cohort, self._cohort.members
        epoch = tf.cast(step, tf.float32) / self._clock.steps_per_epoch
        outputs = cohort.teach(images, unlabelled)
        with tf.GradientTape() as tape:
            outputs |= cohort.forward(images, unlabelled, step)
            terms = [cohort.terms(member, outputs, labels, epoch) for member in members]
            losses = [tf.add_n(list(own.values())) for own in terms]
        # Gradients stop at every target, so one pass gives each member that of its own loss.
        gradients = tape.gradient(
            losses, [m.optimizer.variables for m in members], unconnected_gradients="zero"
        )
        gradients = tf.nest.map_structure(tf.convert_to_tensor, gradients)  # sparse ones too

        watched = []
        for member, own, loss in zip(members, terms, losses, strict=True):
            values = {"loss": loss} | {f"loss_{name}": value for name, value in own.items()}
            values |= {f"kl_to_{k}": v for k, v in cohort.divergences(member, outputs).items()}
            watched.append(
                (values, _counts(outputs[member.name].logits[: labels.shape[0]], labels))
            )

        gradients, watched, stop = mean_over_towers((gradients, watched, stop))
        for index, member in enumerate(members):
            member.update(gradients[index], rates[index], step)
        return watched, stop

    def _average_statistics(self) -> Tensor:
        variables = [v for member in self._cohort.members for v in member.drifting()]
        means = mean_over_towers([tf.identity(variable) for variable in variables])
        for variable, mean in zip(variables, means, strict=True):
            variable.assign(mean)
        return tf.constant(True)


def _counts(logits: Tensor, labels: Tensor) -> Tensor:
    """Under mixup, the larger share counts as the label."""
    said, truth = (tf.one_hot(tf.argmax(x, axis=1), labels.shape[1]) for x in (logits, labels))
    return tf.reduce_sum(tf.stack([said * truth, said, truth]), axis=1)
