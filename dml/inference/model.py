"""`dml.Model`: a trained peer, or several as an ensemble, that predicts, embeds and evaluates."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from dml import data, tasks
from dml.data.checks.data_warnings import untrained_classes
from dml.data.sources import s3_mirror
from dml.data.subset import Subset
from dml.errors import InputError, format_list
from dml.evaluation import protocols
from dml.evaluation.ensemble import ensemble_embeddings, ensemble_log_probabilities
from dml.evaluation.predictions import Predictions
from dml.evaluation.similarity import l2_normalise
from dml.inference.inputs import BATCH_SIZE, GivenImages, Image, list_images, map_batches
from dml.inference.labelling import Labelling
from dml.inference.latency import Latency, measure
from dml.inference.model_file import ModelFile, digest_of, sibling_of
from dml.inference.training_images import TrainingImages
from dml.models.card import ENSEMBLE_NET, Card
from dml.runs.folder import RunFolder
from dml.runs.storage import StoragePath

logger = logging.getLogger(__name__)


class Model:
    """A trained model that is ready to use. `dml.load` returns one.

    An image is a path, the bytes of an image file, a PIL image, or a uint8 array [H, W] or
    [H, W, C]. It can have any size, and is prepared as the run prepared its validation images. A
    model with a `pixel_range` also takes arrays of other types, and scales them by it.

    Args:
        files: The model's file, or for an ensemble the file of each peer.
        allow_code: Whether the Python functions that a model names may run.
        run: The run that made the model, if it is known.

    Attributes:
        name: The peer's name, or the peers' names joined by `+`.
        members: Its files, opened.
        task: What the model is asked of an image.
        classes: The class names, in the order of the probabilities.
        preprocessing: How an image becomes the model's input.
        shape: The height, width and channels of that input.
        bytes: The size of the files.
    """

    def __init__(
        self, files: Sequence[StoragePath], allow_code: bool = False, run: RunFolder | None = None
    ) -> None:
        self._run = run
        self.members = [ModelFile(file, allow_code) for file in files]
        self._card = self.members[0].card  # the peers of a run share their classes and input
        self.name = "+".join(member.card.name for member in self.members)
        self.task = self._card.task.of_ensemble([card.task for card in self.cards])
        self.classes = list(self._card.classes)
        self.preprocessing = self._card.preprocessing
        self.shape = self.preprocessing.shape
        self.bytes = sum(member.bytes for member in self.members)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker opens the same files again."""
        return Model, ([member.file for member in self.members], self.members[0].allow_code)

    def digest(self) -> str:
        """Returns a hash of the model's files."""
        files = [member.file for member in self.members]
        return digest_of([*files, *filter(None, map(sibling_of, files))])

    def probabilities(self, images: Sequence[Image] | np.ndarray) -> np.ndarray:
        """Returns the class probabilities of images, as float32 [len(images), len(classes)]."""
        batches = map_batches(self.run_prepared, GivenImages(images, self.preprocessing))
        no_rows = np.zeros((0, len(self.classes)), np.float32)
        return np.exp(np.concatenate([no_rows, *batches]))

    def predict(
        self,
        images: Image | Sequence[Image],
        *,
        top_k: int | None = None,
        threshold: float | None = None,
    ) -> list[dict[str, Any]]:
        """Labels images.

        Args:
            images: One image or several. Folders are searched recursively, and unreadable files in
                them are skipped with a warning. A lone array is a batch, [n, H, W] or [n, H, W, C].
            top_k: Also lists so many of the most probable classes, as `top`.
            threshold: Where the best class has a lower probability, the label is "unknown". For
                a multi-label model, it takes the place of every class's own threshold.

        Returns:
            The `path`, `label` and `probability` of each image or, from a multi-label model, its
            `path`, `labels` and `probabilities`. Only files have a path. `known` is false for an
            image that is unlike the training images, and is absent if the model cannot tell.
        """
        labelling = Labelling.parse({"top_k": top_k, "threshold": threshold})
        labelling.check_classes(self.classes)
        images = list_images(images)
        answer = partial(self.answer_prepared, labelling=labelling)
        answers = chain.from_iterable(map_batches(answer, GivenImages(images, self.preprocessing)))
        return [
            {"path": str(image) if isinstance(image, str | os.PathLike) else None} | answer
            for image, answer in zip(images, answers, strict=True)
        ]

    def embeddings(self, images: Image | Sequence[Image], *, template: bool = False) -> np.ndarray:
        """Embeds images. An ensemble concatenates its peers' embeddings, with equal weight.

        Args:
            images: One image or several, as for `predict`.
            template: Whether a peer that has a sibling net for templates uses that net.

        Returns:
            float32 [images, d], with rows of unit length, in the order of `predict`.
        """
        return self._embed(GivenImages(list_images(images), self.preprocessing), template)

    def evaluate(
        self,
        source: str | os.PathLike[str],
        *,
        protocol: str = protocols.CLASSIFY,
        include_training: bool = False,
        **options: Any,
    ) -> dict[str, Any]:
        """Measures the model on labelled images.

        Args:
            source: The data. Its test split is used or, if it has none, all of it.
            protocol: `classify`, or one of the matching protocols in docs/embeddings.md.
            include_training: Whether the images that the model was trained on are scored too.
            **options: The options of the protocol.

        Returns:
            What `dml evaluate --json` prints.
        """
        s3_mirror.forget()
        matching = protocols.choose(protocol, options)
        training = TrainingImages(self._card, self._run, str(source), include_training)
        if matching is None:
            return self._classify(str(source), training)
        if matching.template is None and any(member.has_sibling for member in self.members):
            logger.info(f"No image is named as a template, so {self.name} uses only its probe net.")
        return {
            "model": self.name,
            "concatenated": len(self.members) > 1 or self._card.net == ENSEMBLE_NET,
            "protocol": protocol,
            **matching.run(str(source), self.embed_part, self.classes, training.screen_identities),
        }

    def embed_part(self, images: Subset, template: bool) -> np.ndarray:
        """Does what `embeddings` does, for the images of a data source."""
        return self._embed(data.Split(images, [], self.preprocessing, cached=False), template)

    def scores(self, split: data.Split) -> dict[str, Any]:
        """Returns the result of `evaluate` for a split that has the model's preprocessing."""
        task, predictions = tasks.on_split(self.task, split), self.predictions(split)
        header = {"model": self.name, "protocol": protocols.CLASSIFY, "task": task.name}
        result: dict[str, Any] = header | {"images": len(split)} | predictions.metrics()
        for metric, key in task.INTERVALS.items():
            result[key] = list(predictions.estimate(metric).interval)
        per_class = predictions.per_class(self.classes)
        return result | {"per_class": per_class} if per_class else result

    def predictions(self, split: data.Split) -> Predictions:
        """Runs the model on a split, and sets what it says beside the truth, as a run does."""
        task = tasks.on_split(self.task, split)
        if task.USES_EMBEDDINGS:
            return task.measure([self.embed_split(split)], split)
        return task.measure(map_batches(self.run_prepared, split), split)

    def embed_split(self, split: data.Split) -> np.ndarray:
        """Embeds a split's images, and its templates with the net for those."""
        embeddings = self._embed(split, template=False)
        if split.template is None:
            return embeddings
        as_templates = self._embed(split, template=True)
        return np.where(split.template[:, None], as_templates, embeddings)

    def latency_ms(self) -> float:
        """Returns the median time for one prepared image on this machine, in milliseconds."""
        return self.latency().latency_ms

    def latency(self) -> Latency:
        """Returns that median with its spread."""
        image = np.zeros((1, *self.shape), np.uint8)
        return measure(lambda: [member.run(image) for member in self.members])

    def run_prepared(self, images: np.ndarray) -> np.ndarray:
        """Returns the log-probabilities, float32 [b, classes], of uint8 images [b, *shape]."""
        return self.classify_prepared(images)[0]

    def classify_prepared(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns those, and whether each image is known, [b], if the model can tell."""
        by_member, margins = zip(*(m.classify(images) for m in self.members), strict=True)
        known = (
            np.mean(margins, axis=0) >= 0 if all(c.has_familiarity for c in self.cards) else None
        )
        return ensemble_log_probabilities(by_member).astype(np.float32), known

    def familiarity_margins(self, images: np.ndarray) -> np.ndarray:
        """Returns by how much each of the uint8 images [b, *shape] passes the threshold, [b]."""
        return np.mean([np.asarray(m.classify(images)[1]) for m in self.members], axis=0)

    def answer_prepared(self, images: np.ndarray, labelling: Labelling) -> list[dict[str, Any]]:
        """Returns what `predict` says of each of the uint8 images [b, *shape], but for its path."""
        rows, known = self.classify_prepared(images)
        answers = [labelling.answer(row, self.task, self.classes) for row in rows]
        if known is None:
            return answers
        return [each | {"known": bool(x)} for each, x in zip(answers, known, strict=True)]

    def embed_prepared(self, images: np.ndarray, template: bool = False) -> np.ndarray:
        """Returns the embeddings [b, d] of uint8 images [b, *shape]. Diverged weights give NaN."""
        members = [member.for_templates if template else member for member in self.members]
        with np.errstate(invalid="ignore"):
            by_view = zip(*(member.embeddings_by_view(images) for member in members), strict=True)
            joined = ensemble_embeddings([rows for view in by_view for rows in view])
            return l2_normalise(joined)  # it is shorter where a peer gives only zeros

    def check_finite(self, embeddings: np.ndarray) -> None:
        """Refuses a model whose weights have diverged, by its embeddings [images, d]."""
        if not_finite := np.isnan(embeddings.sum(axis=-1)).sum():
            raise InputError(
                f"{self.name} gives embeddings that are not finite for {not_finite:,} of "
                f"{len(embeddings):,} images. Its weights have diverged, so train it again."
            )

    @property
    def embeds(self) -> bool:
        """Whether the model gives embeddings. A file in the `phone` format does not."""
        return "embedding" in self.members[0].run(np.zeros((1, *self.shape), np.uint8))

    @property
    def cards(self) -> list[Card]:
        """The card of the model's file, or for an ensemble that of each peer."""
        return [member.card for member in self.members]

    def _classify(self, source: str, training: TrainingImages) -> dict[str, Any]:
        images = data.labelled(source, self.classes, self._card.origin)
        is_scored, groups, warnings = training.screen(images)
        images = replace(images, groups=groups).where(is_scored)
        split = data.Split(images, self.classes, self.preprocessing, cached=False)  # read once
        result = self.scores(split)
        if absent := [row["class"] for row in result["per_class"] if not row["images"]]:
            warnings.append(
                f"There is no image of {format_list(absent, 5)}, so these scores do not show "
                "whether the model ever finds them."
            )
        return result | {"warnings": warnings + untrained_classes(images, self.classes, "given")}

    def _embed(self, images: data.Split | GivenImages, template: bool) -> np.ndarray:
        width = self.embed_prepared(np.zeros((1, *self.shape), np.uint8), template).shape[1]
        embeddings = np.empty((len(images), width), np.float32)
        batches = map_batches(partial(self.embed_prepared, template=template), images)
        for index, batch in enumerate(batches):
            embeddings[index * BATCH_SIZE : (index + 1) * BATCH_SIZE] = batch
        self.check_finite(embeddings)
        return embeddings
