"""A trained peer, or several as an ensemble, ready to use."""

import logging
import os
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import log_softmax

from dml import data, logs
from dml.data.subset import Subset
from dml.errors import InputError
from dml.evaluation import protocols
from dml.evaluation.classify import Predictions
from dml.evaluation.ensemble import ensemble_log_probabilities
from dml.evaluation.held_out import Matches
from dml.evaluation.similarity import l2_normalise
from dml.runs.storage import StoragePath, storage_path
from dml.serving import formats, latency

logger = logging.getLogger(__name__)

BATCH = 64

Image = str | os.PathLike[str] | bytes | np.ndarray
Read = Callable[[range], np.ndarray]  # from positions to uint8 images


class Model:
    """Get one from `dml.load`.

    `classes` has the class names, in the order of the probabilities. An image is a path, the
    bytes of an image file, or a uint8 array [H, W] or [H, W, C] of any size.
    """

    def __init__(self, files: Sequence[StoragePath], allow_code: bool = False) -> None:
        self._files, self._allow_code = files, allow_code
        self._cards, self._runtimes, self.bytes = [], [], 0
        for file in files:
            with file.local() as path:
                self._cards.append(formats.card_of(path))
                self._runtimes.append(formats.of(path).start(path, self._cards[-1], allow_code))
                self.bytes += sum(p.stat().st_size for p in [path, *path.rglob("*")] if p.is_file())
        self.name = "+".join(card.name for card in self._cards)
        self.classes = list(self._cards[0].classes)
        self.preprocessing = self._cards[0].preprocessing
        self.shape = self.preprocessing.shape

    def probabilities(self, images: Sequence[Image] | np.ndarray) -> np.ndarray:
        """float32 [len(images), len(classes)]."""
        nothing = np.zeros((0, len(self.classes)), np.float32)
        return np.exp(np.concatenate([nothing, *self._scores_of(images)]))

    def predict(self, images: Image | Sequence[Image]) -> list[dict[str, Any]]:
        """The `path` (None for bytes and arrays), `label` and `probability` of each image.

        Folders are searched recursively, and unreadable files in them skipped with a warning.
        A lone array is a batch, [n, H, W] or [n, H, W, C].
        """
        found = _listed(images)
        rows = (row for scores in self._scores_of(found) for row in scores)
        return [
            {
                "path": str(image) if _is_path(image) else None,
                "label": self.classes[row.argmax()],
                "probability": float(np.exp(row.max())),
            }
            for image, row in zip(found, rows, strict=True)
        ]

    def embeddings(self, images: Image | Sequence[Image], *, template: bool = False) -> np.ndarray:
        """float32 [images, d] of unit length, for images as `predict` takes them.

        Several peers' are concatenated, with equal weight. With `template`, a peer that has a
        sibling net for templates uses that.
        """
        found = _listed(images)
        return self._embed(self._reader(found), len(found), template)

    def embed_part(self, images: Subset, template: bool) -> np.ndarray:
        split = data.Split(images, np.unique(images.names).tolist(), self.preprocessing, budget=0)
        return self._embed(lambda rows: split.read(np.array(rows)), len(split), template)

    def evaluate(
        self,
        source: str | os.PathLike[str],
        say: Callable[[str], None] = lambda text: None,
        *,
        protocol: str = protocols.CLASSIFY,
        **options: Any,
    ) -> dict[str, Any]:
        """Metrics on the source's test split or, if it has none, all of it.

        docs/matching.md has the protocols other than `classify`, and their options. `say` is
        called with each message on the data, which is also logged.
        """
        with logs.listening(say):
            return self._evaluate(source, protocol, options)

    def _evaluate(
        self, source: str | os.PathLike[str], protocol: str, options: dict[str, Any]
    ) -> dict[str, Any]:
        if chosen := protocols.choose(protocol, options):
            if chosen.template is None and (
                any(map(sibling_of, self._files)) or any(card.has_sibling for card in self._cards)
            ):
                logger.info(
                    f"No image is named as a template, so {self.name} uses only its probe net."
                )
            several = len(self._cards) > 1 or self._cards[0].net == "ensemble"  # as exported
            label = {"model": self.name, "concatenated": several, "protocol": protocol}
            return label | chosen.run(str(source), self.embed_part, self.classes)
        split = data.labelled(str(source), self.classes, self.preprocessing, self._cards[0].seed)
        return self.scores(split)

    def scores(self, split: data.Split) -> dict[str, Any]:
        label = {"model": self.name, "protocol": protocols.CLASSIFY, "images": len(split)}
        if split.unseen:
            return label | self.metrics(split)
        answers = self.answers(split)
        return label | answers.metrics() | {"per_class": answers.per_class(self.classes)}

    def metrics(self, split: data.Split) -> dict[str, float]:
        """As a run measures its validation and test splits."""
        if not split.unseen:
            return self.answers(split).metrics()
        read, count = lambda rows: split.read(np.array(rows)), len(split)
        rows = self._embed(read, count, template=False)
        if split.template is not None:
            rows = np.where(split.template[:, None], self._embed(read, count, template=True), rows)
        return Matches.of([rows], split.labels, split.template).metrics()

    def answers(self, split: data.Split) -> Predictions:
        scores = self._scores(lambda rows: split.read(np.array(rows)), len(split))
        labels = np.split(split.labels, range(BATCH, len(split), BATCH))
        return Predictions.join(
            [Predictions.of(*pair) for pair in zip(scores, labels, strict=True)]
        )

    def latency_ms(self) -> float:
        image = np.zeros((1, *self.shape), np.uint8)
        return latency.median_ms(lambda: [run(image) for run in self._runtimes])

    def _scores_of(self, images: Sequence[Image] | np.ndarray) -> Iterator[np.ndarray]:
        return self._scores(self._reader(images), len(images))

    def _reader(self, images: Sequence[Image] | np.ndarray) -> Read:
        def load(image: Any) -> np.ndarray:
            if isinstance(image, np.ndarray) and image.ndim < 2:
                raise InputError("An array of images is [n, H, W, C]. Put a lone one in a list.")
            return self.preprocessing.load(Path(image) if _is_path(image) else image)

        return lambda rows: np.stack([load(images[i]) for i in rows])

    def _scores(self, read: Read, count: int) -> Iterator[np.ndarray]:
        """Log-probabilities, a batch at a time."""
        with _batches(read, count) as batches:
            for images in batches:
                scores = [_log_probabilities(run(images)) for run in self._runtimes]
                yield ensemble_log_probabilities(scores).astype(np.float32)

    def _embed(self, read: Read, count: int, template: bool) -> np.ndarray:
        runtimes = self._template_runtimes if template else self._runtimes

        def embed(images: np.ndarray) -> np.ndarray:
            with np.errstate(invalid="ignore"):  # reported below
                return l2_normalise(
                    np.hstack([l2_normalise(run(images)["embedding"]) for run in runtimes])
                )

        width = embed(np.zeros((1, *self.shape), np.uint8)).shape[1]
        embeddings = np.empty((count, width), np.float32)
        with _batches(read, count) as batches:
            for index, images in enumerate(batches):
                embeddings[index * BATCH : (index + 1) * BATCH] = embed(images)
        if broken := np.isnan(embeddings.sum(axis=1)).sum():
            raise InputError(
                f"{self.name} gives embeddings that are not finite for {broken:,} of {count:,} "
                "images. Its weights have diverged, so train it again."
            )
        return embeddings

    @cached_property
    def _template_runtimes(self) -> list[formats.Runtime]:
        runtimes = list(self._runtimes)
        for index, file in enumerate(self._files):
            if sibling := sibling_of(file):
                runtimes[index] = Model([sibling], self._allow_code)._runtimes[0]
            elif self._cards[index].has_sibling:
                raise InputError(
                    f"{file} is the net for probes, and its sibling for templates is not beside "
                    "it. Name the run folder, or keep NAME.template.keras beside NAME.keras."
                )
        return runtimes


def sibling_of(file: StoragePath) -> StoragePath | None:
    """The net for templates that lies beside a peer's file."""
    sibling = storage_path(str(file).removesuffix(".keras") + ".template.keras")
    return sibling if file.name.endswith(".keras") and sibling.exists() else None


def _listed(images: Image | Sequence[Image]) -> list[Image]:
    given = [images] if isinstance(images, str | os.PathLike | bytes) else images
    found: list[Image] = []
    for image in given:
        search = _is_path(image) and not Path(image).is_file()  # type: ignore[arg-type]
        with logs.listening(warnings.warn):
            found += data.find_images([image]) if search else [image]  # type: ignore[list-item]
    return found


def _batches(read: Read, count: int) -> closing[Generator[np.ndarray, None, None]]:
    starts = range(0, count, BATCH)
    return closing(data.prefetched(lambda at: read(range(at, min(at + BATCH, count))), starts))


def _log_probabilities(outputs: dict[str, np.ndarray]) -> np.ndarray:
    if "logits" in outputs:
        return log_softmax(outputs["logits"], axis=1)
    return np.log(np.maximum(outputs["probabilities"], 1e-30))


def _is_path(image: Image) -> bool:
    return isinstance(image, str | os.PathLike)
