"""The one training step: each member forward once and backward once, in one graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dml.backend import Tensor, tf
from dml.data import Batch
from dml.plan.schedule import StepSchedule
from dml.training.cohort import Cohort
from dml.training.towers import Towers, mean_over_towers, to_numpy


@dataclass(frozen=True)
class Report:
    """One member's step, over the global batch."""

    values: dict[str, float]  # the loss, its terms, and the KL to each other peer
    counts: np.ndarray  # [3, classes]: hits, predictions and images
    rate: float


class TrainStep:
    """`gradients` has the last step's, for each member, if `keep_gradients` is set."""

    def __init__(
        self,
        cohort: Cohort,
        towers: Towers,
        clock: StepSchedule,
        accumulate: int = 1,
        keep_gradients: bool = False,
    ) -> None:
        self._cohort, self._towers, self._clock = cohort, towers, clock
        self._parts, self._keep = accumulate, keep_gradients
        self._whole = towers.compile(self._measure_and_apply)
        self._measure_part = towers.compile(self.compute_gradients)
        self._apply_mean = towers.compile(self.apply_gradients)
        self._agree = towers.compile(self._average_statistics)

    def __call__(self, step: int, batch: Batch, stop: bool) -> tuple[dict[str, Report], bool]:
        """Train on this worker's rows. Also says whether any worker was asked to stop."""
        members, clock = self._cohort.members, self._clock
        rates = [m.optimizer.rate(clock.epoch(step), clock.epochs) for m in members]
        run = self._whole if self._parts == 1 else self._accumulated
        shown, self.gradients = run(
            [batch.images, batch.labels, batch.unlabelled],
            np.array(step, np.int64),
            np.array(stop, np.float32),
            np.array(rates, np.float32),
        )
        watched, stops = to_numpy(shown)
        reports = {
            member.name: Report(
                {name: float(value) for name, value in values.items()},
                np.rint(counts * self._towers.count * self._parts).astype(np.int64),
                rate,
            )
            for member, (values, counts), rate in zip(members, watched, rates, strict=True)
        }
        return reports, bool(stops > 0)

    def sync_batch_norm(self) -> None:
        """Give all towers the same batch-norm statistics, before they are judged or saved."""
        if self._towers.count > 1:
            self._agree([])

    def _accumulated(self, arrays: list[np.ndarray], step: Any, stop: Any, rates: Any) -> Any:
        total = None
        for part, rows in enumerate(zip(*(np.split(a, self._parts) for a in arrays), strict=True)):
            found = self._measure_part(rows, step, stop, np.array(part, np.int64))
            total = found if total is None else tf.nest.map_structure(tf.add, total, found)
        mean = tf.nest.map_structure(lambda tensor: tensor / self._parts, total)
        return self._apply_mean([], mean, step, rates)

    def _measure_and_apply(self, *given: Tensor) -> Any:
        *arrays, step, stop, rates = given
        found = self.compute_gradients(*arrays, step, stop, tf.constant(0, tf.int64))  # type: ignore[call-arg]
        return self.apply_gradients(found, step, rates)

    def compute_gradients(
        self,
        images: Tensor,
        labels: Tensor,
        unlabelled: Tensor,
        step: Tensor,
        stop: Tensor,
        part: Tensor,
    ) -> Any:
        """Gradients, sums by class and values to watch, as means over the towers."""
        cohort, members, towers = self._cohort, self._cohort.members, self._towers.count
        tower = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
        outputs = cohort.teach(images, unlabelled)
        with tf.GradientTape() as tape:
            outputs |= cohort.forward(images, unlabelled, step, part * towers + tower)
            terms = [cohort.terms(m, outputs, labels, step, self._clock) for m in members]
            losses = [tf.add_n(list(own.values())) for own in terms]
        # Gradients stop at every target, so one pass gives each member that of its own loss.
        gradients = tape.gradient(
            losses, [m.optimizer.variables for m in members], unconnected_gradients="zero"
        )
        gradients = tf.nest.map_structure(tf.convert_to_tensor, gradients)  # sparse ones too

        watched, sums = [], []
        for member, own, loss in zip(members, terms, losses, strict=True):
            seen = outputs[member.name].map(lambda rows: rows[: labels.shape[0]])
            values = {"loss": loss} | {f"loss_{name}": value for name, value in own.items()}
            values |= {f"kl_to_{k}": v for k, v in cohort.divergences(member, outputs).items()}
            values |= member.heads.watch(seen.embedding, labels, step)
            watched.append((values, _counts(seen.logits, labels)))
            sums.append(member.heads.sums(seen.embedding, labels, towers * self._parts))
        return mean_over_towers((gradients, sums, (watched, stop)))

    def apply_gradients(self, found: Any, step: Tensor, rates: Tensor) -> Any:
        gradients, sums, shown = found
        for index, member in enumerate(self._cohort.members):
            member.update(gradients[index], sums[index], rates[index], step)
        return shown, gradients if self._keep else []

    def _average_statistics(self) -> Tensor:
        variables = [v for member in self._cohort.members for v in member.batch_norm_variables()]
        means = mean_over_towers([tf.identity(variable) for variable in variables])
        for variable, mean in zip(variables, means, strict=True):
            variable.assign(mean)
        return tf.constant(True)


def _counts(logits: Tensor, labels: Tensor) -> Tensor:
    """Under mixup, the larger share counts as the label."""
    said, truth = (tf.one_hot(tf.argmax(x, axis=1), labels.shape[1]) for x in (logits, labels))
    return tf.reduce_sum(tf.stack([said * truth, said, truth]), axis=1)
