"""Measures a cohort on a split. The towers share the work, and each image counts once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from dml import data
from dml.data.identities import turned
from dml.evaluation.ensemble import ensemble_embeddings, ensemble_log_probabilities
from dml.evaluation.predictions import Predictions
from dml.losses import Outputs
from dml.system.backend import Tensor, tf
from dml.tasks import Matching, Task
from dml.teachers import TeacherModel
from dml.training.cohort.member import Member
from dml.training.devices.towers import Towers, fed

ENSEMBLE = "all"  # no member can have this name


class Evaluator:
    """Runs models over a split in inference mode, with the weights that they have at the time.

    `batch_size` is the number of images that run at once, over all towers.
    """

    def __init__(
        self, models: Sequence[Member | TeacherModel], task: Task, towers: Towers, batch_size: int
    ) -> None:
        self._models, self._task, self._towers, self._batch_size = models, task, towers, batch_size
        self._logits = self._compile(lambda outputs: outputs.logits)
        self._embeddings = self._compile(lambda outputs: tf.nn.l2_normalize(outputs.embedding, 1))
        self._features = self._compile(lambda outputs: outputs.embedding)

    def __call__(self, split: data.Split, peers: int = 0) -> dict[str, Predictions]:
        """Returns the predictions of each model by name, as its saved file will make them.

        The first `peers` of the models are also measured as an ensemble, if they are several.
        """
        cards = [model.card if isinstance(model, Member) else None for model in self._models]
        names = [model.name for model in self._models]
        tasks = [card.task if card else self._task for card in cards]
        if peers > 1:
            names.append(ENSEMBLE)
            tasks.append(self._task.of_ensemble(tasks[:peers]))
        mean = ensemble_embeddings if self._task.USES_EMBEDDINGS else ensemble_log_probabilities
        by_batch = defaultdict(list)
        for rows, outputs in self._batches(split):
            if not self._task.USES_EMBEDDINGS:
                outputs = [
                    self._task.log_probabilities(logits / (card.temperature if card else 1))
                    for logits, card in zip(outputs, cards, strict=True)
                ]
            if peers > 1:
                outputs.append(mean(outputs[:peers]))
            for name, task, each in zip(names, tasks, outputs, strict=True):
                by_batch[name].append(task.predictions(each, split, rows))
        return {name: self._task.PREDICTIONS.join(parts) for name, parts in by_batch.items()}

    def of_teacher(
        self, teacher: TeacherModel, split: data.Split, validation: data.Split | None
    ) -> Predictions:
        """Measures a teacher that runs on every batch: by retrieval, if it lacks the classes.

        `validation` sets its thresholds, if the task has any.
        """

        def measure(task: Task, images: data.Split) -> Predictions:
            return Evaluator([teacher], task, self._towers, self._batch_size)(images)[teacher.name]

        task = self._task if teacher.classifies else Matching()
        if validation:
            task = task.completed(lambda: measure(task, validation))
        return measure(task, split)

    def outputs(self, split: data.Split) -> list[np.ndarray]:
        """Returns each model's logits for a whole split or, if the task uses those, embeddings."""
        return _concatenated(self._batches(split))

    def features(self, split: data.Split) -> list[np.ndarray]:
        """Returns each model's embeddings of a whole split, as its classifier reads them."""
        return _concatenated(self._run(self._features, split))

    def _batches(self, split: data.Split) -> Iterator[tuple[slice, list[np.ndarray]]]:
        """Yields rows with each model's logits, or all rows at once with its unit embeddings."""
        if not self._task.USES_EMBEDDINGS:
            yield from self._run(self._logits, split)
            return
        counts = [m.card.embedding_views if isinstance(m, Member) else 1 for m in self._models]
        by_view = [_concatenated(self._run(self._embeddings, split, v)) for v in range(max(counts))]
        embeddings = [
            ensemble_embeddings([by_model[index] for by_model in by_view[:count]])
            for index, count in enumerate(counts)
        ]
        yield slice(None), embeddings

    def _run(
        self, compute: Callable[..., Any], split: data.Split, view: int = 0
    ) -> Iterator[tuple[slice, list[np.ndarray]]]:
        """Yields the rows of each global batch, and what `compute` gives for it by model."""
        size = self._batch_size
        template = np.zeros(len(split), bool) if split.template is None else split.template

        def read(start: int) -> list[np.ndarray]:  # the last batch is padded, to keep one graph
            indices = np.minimum(start + self._towers.rows(size), len(split) - 1)
            return [turned(split.read(indices), view), template[indices]]

        starts = range(0, len(split), size)
        loaders = self._towers.loaders(size, split.shape)
        with closing(fed(read, self._towers.place, starts, loaders)) as batches:
            for start, arrays in zip(starts, batches, strict=True):
                outputs = [rows.numpy()[: len(split) - start] for rows in compute(arrays)]
                yield slice(start, start + size), outputs

    def _compile(self, select: Callable[[Outputs], Tensor]) -> Callable[..., Any]:
        """Returns a graph from a batch to `select` of each model's outputs, [batch, n] each."""

        def on_tower(images: Tensor, template: Tensor) -> list[Tensor]:
            selected = [
                select(m.net.infer(images, template) if isinstance(m, Member) else m.infer(images))
                for m in self._models
            ]
            context = tf.distribute.get_replica_context()
            gathered = context.all_gather(tf.concat(selected, axis=1), axis=0)
            return tf.split(gathered, [rows.shape[1] for rows in selected], axis=1)

        return self._towers.compile(on_tower)


def _concatenated(batches: Iterator[tuple[slice, list[np.ndarray]]]) -> list[np.ndarray]:
    return [np.concatenate(rows) for rows in zip(*(each for _, each in batches), strict=True)]
