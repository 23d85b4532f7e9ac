"""A trained peer, or several as an ensemble, ready to use."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import log_softmax

from dml import data
from dml.errors import InputError
from dml.evaluation.classify import Answers, ensemble
from dml.events import Say
from dml.models import formats, latency
from dml.storage import Place

BATCH = 64

Image = str | os.PathLike[str] | bytes | np.ndarray


class Model:
    """Get one from `dml.load`.

    `classes` has the class names, in the order of the probabilities. An image is a path, the
    bytes of an image file, or a uint8 array [H, W] or [H, W, C] of any size.
    """

    def __init__(self, files: Sequence[Place], allow_code: bool = False) -> None:
        self._cards, self._runtimes, self.bytes = [], [], 0
        for file in files:
            with file.local() as path:
                self._cards.append(formats.card_of(path))
                self._runtimes.append(formats.of(path).start(path, self._cards[-1], allow_code))
                self.bytes += sum(p.stat().st_size for p in [path, *path.rglob("*")] if p.is_file())
        self.name = "+".join(card.name for card in self._cards)
        self.classes = list(self._cards[0].classes)
        self.shape = self._cards[0].shape

    def probabilities(self, images: Sequence[Image] | np.ndarray) -> np.ndarray:
        """float32 [len(images), len(classes)]."""
        nothing = np.zeros((0, len(self.classes)), np.float32)
        return np.exp(np.concatenate([nothing, *self._scores_of(images)]))

    def predict(self, images: Image | Sequence[Image]) -> list[dict[str, Any]]:
        """The `path` (None for bytes and arrays), `label` and `probability` of each image.

        Folders are searched recursively. A lone array is a batch, [n, H, W] or [n, H, W, C].
        """
        given = [images] if isinstance(images, str | os.PathLike | bytes) else images
        found: list[Image] = []
        for image in given:
            found += data.find_images([Path(image)]) if _is_path(image) else [image]  # type: ignore[arg-type]
        rows = (row for scores in self._scores_of(found) for row in scores)
        return [
            {
                "path": str(image) if _is_path(image) else None,
                "label": self.classes[row.argmax()],
                "probability": float(np.exp(row.max())),
            }
            for image, row in zip(found, rows, strict=True)
        ]

    def evaluate(self, source: str | os.PathLike[str], say: Say = lambda _: None) -> dict[str, Any]:
        """Classification metrics on the source's test split or, if it has none, all of it."""
        split = data.labelled(str(source), self.classes, self.shape, self._cards[0].seed, say)
        answers = self.answers(split)
        return {
            "model": self.name,
            "protocol": "classify",
            "images": len(split),
            **answers.metrics(),
            "per_class": answers.per_class(self.classes),
        }

    def answers(self, split: data.Split) -> Answers:
        scores = self._scores(lambda rows: split.read(np.array(rows)), len(split))
        labels = np.split(split.labels, range(BATCH, len(split), BATCH))
        return Answers.join([Answers.of(*pair) for pair in zip(scores, labels, strict=True)])

    def latency_ms(self) -> float:
        image = np.zeros((1, *self.shape), np.uint8)
        return latency.median_ms(lambda: [run(image) for run in self._runtimes])

    def _scores_of(self, images: Sequence[Image] | np.ndarray) -> Iterator[np.ndarray]:
        def load(image: Any) -> np.ndarray:
            if isinstance(image, np.ndarray) and image.ndim < 2:
                raise InputError("An array of images is [n, H, W, C]. Put a lone one in a list.")
            return data.load_image(Path(image) if _is_path(image) else image, self.shape)

        return self._scores(lambda rows: np.stack([load(images[i]) for i in rows]), len(images))

    def _scores(self, read: Callable[[range], np.ndarray], count: int) -> Iterator[np.ndarray]:
        """Log-probabilities, a batch at a time."""
        batches = data.prefetched(
            lambda start: read(range(start, min(start + BATCH, count))), range(0, count, BATCH)
        )
        with closing(batches):
            for images in batches:
                scores = [_log_probabilities(run(images)) for run in self._runtimes]
                yield ensemble(scores).astype(np.float32)


def _log_probabilities(outputs: dict[str, np.ndarray]) -> np.ndarray:
    if "logits" in outputs:
        return log_softmax(outputs["logits"], axis=1)
    return np.log(np.maximum(outputs["probabilities"], 1e-30))


def _is_path(image: Image) -> bool:
    return isinstance(image, str | os.PathLike)
