"""Shows where a model looks, by a class activation map.

Zhou et al. 2016, "Learning Deep Features for Discriminative Localization". A classifier that reads
the mean of a feature map can be applied to each of its positions, which gives the part that each
has in a class's score.
"""

import io
import threading
from pathlib import Path

import numpy as np
from PIL import Image

from dml.data.images.preprocessing import ImageSource, open_image
from dml.errors import InputError
from dml.inference.model import Model
from dml.inference.model_file import ModelFile
from dml.models import formats, raw_input
from dml.models.formats.pooled_head import READERS, PooledHead

MARK = b"Written by dml predict --explain."  # the JPEG's comment
SIDE = 448
DIMMED = 0.25  # the brightness of a part that does not speak for the class


class Explainer:
    """The maps of a model, or the mean of those of an ensemble's peers. Threads may share it.

    Raises:
        InputError: Its head allows no map.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._lock = model, threading.Lock()
        self._heads = [(member.card, _head_of(member)) for member in model.members]

    def activation_map(self, image: np.ndarray, label: int) -> np.ndarray:
        """Returns how much each pixel of a prepared image speaks for a class, from 0 to 1."""
        height, width, _ = image.shape
        total = np.zeros((height, width), np.float32)
        for card, (feature_map, kernel) in self._heads:
            given = raw_input.from_pixels(image.astype("f4"), card) if card.raw_input else image
            # A softmax sees only how far a class is ahead of the others.
            shared = 0 if card.task.name == "multilabel" else kernel.mean(axis=1)
            with self._lock:
                scores = feature_map(given[None]) @ (kernel[:, label] - shared)
            coarse = Image.fromarray(scores.astype(np.float32))
            total += np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
        total = (total - max(total.min(), 0)).clip(0)
        return total / (total.max() or 1)

    def picture(
        self, source: ImageSource, label: int | None = None, side: int = SIDE
    ) -> Image.Image:
        """Returns the whole image, bright where it speaks for a class or the likeliest one.

        A part that was cropped away, and so never seen, is dimmed too.
        """
        prepared = self._model.preprocessing
        image = prepared.load(source)
        if label is None:
            label = int(self._model.run_prepared(image[None])[0].argmax())
        whole = open_image(source, side, prepared.pixel_range, prepared.background).convert("RGB")
        scale = side / max(whole.size)
        whole = whole.resize([max(round(scale * length), 1) for length in whole.size])
        seen, size = np.array(whole.size), np.array(image.shape[1::-1])
        if prepared.resize == "crop":
            seen = np.maximum(np.rint(size * (seen / size).min()).astype(int), 1)
        heat = Image.new("F", whole.size)
        own = Image.fromarray(self.activation_map(image, label)).resize(seen.tolist())
        heat.paste(own, ((whole.size - seen) // 2).tolist())
        share = np.asarray(heat).clip(0, 1)[..., None]
        return Image.fromarray(np.uint8(np.asarray(whole) * (DIMMED + (1 - DIMMED) * share)))

    def jpeg(self, source: ImageSource) -> bytes:
        """Returns the file of the `picture` for the likeliest class."""
        self.picture(source).save(content := io.BytesIO(), "jpeg", quality=90, comment=MARK)
        return content.getvalue()


def is_explanation(path: Path) -> bool:
    """Returns whether `Explainer.jpeg` has written a file."""
    with Image.open(path) as image:
        return image.info.get("comment") == MARK


def _head_of(member: ModelFile) -> PooledHead:
    with member.file.local() as path:
        read = READERS.get(formats.of(path).SUFFIX)
        head = read and not member.card.head.align and read(path, member.card, member.allow_code)
    if not head:
        raise InputError(
            f"{member.file} cannot show where it looks. That needs a Keras, ONNX or TFLite file "
            "whose classifier reads the mean of a feature map, as a convolutional net's does."
        )
    return head
