"""One saved or exported model file, opened in the runtime of its format."""

import glob
import hashlib
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from dml.data.identities import turned
from dml.errors import InputError
from dml.evaluation.similarity import l2_normalise
from dml.models import formats, raw_input
from dml.runs.storage import StoragePath, storage_path

TEMPLATE_SUFFIX = ".template.keras"
MIN_PROBABILITY = 1e-30  # keeps the logarithm finite


class ModelFile:
    """A model file that is ready to run on uint8 images [batch, *card.shape].

    Its `card` describes it, and `bytes` is its size on disk. A SavedModel's `file` is a folder.
    """

    def __init__(self, file: StoragePath, allow_code: bool) -> None:
        self.file, self.allow_code = file, allow_code
        with file.local() as path:
            self.card = formats.card_of(path)
            self._runtime = formats.of(path).load_runtime(path, self.card, allow_code)
            self.bytes = sum(p.stat().st_size for p in [path, *path.rglob("*")] if p.is_file())

    def run(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the model's outputs by name."""
        if self.card.raw_input:
            images = raw_input.from_pixels(images.astype(np.float32), self.card)
        return self._runtime(images)

    def classify(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the log-probabilities [batch, classes], and perhaps the familiarity [batch].

        That is given less its threshold, so an image is known where it is not negative.
        """
        outputs, threshold = self.run(images), self.card.familiarity_threshold
        margins = None if threshold is None else outputs["familiarity"][:, 0] - threshold
        if "logits" in outputs:
            return self.card.task.log_probabilities(outputs["logits"]), margins
        return np.log(np.maximum(outputs["probabilities"], MIN_PROBABILITY)), margins

    def embeddings_by_view(self, images: np.ndarray) -> list[np.ndarray]:
        """Returns the unit embeddings [batch, d] of each of the model's views of the images."""
        views = self.card.embedding_views
        if self.card.views_in_graph:
            by_view = np.split(self._embedding(images), views, axis=1)
        else:  # one view, or a file of a release that left the views to dml
            by_view = [self._embedding(turned(images, view)) for view in range(views)]
        return list(map(l2_normalise, by_view))

    def _embedding(self, images: np.ndarray) -> np.ndarray:
        if "embedding" not in (outputs := self.run(images)):
            raise InputError(
                f"{self.file} is in the phone format, which has no embedding. For "
                "embeddings, use the run folder or an export in another format."
            )
        return outputs["embedding"]

    @property
    def has_sibling(self) -> bool:
        """Whether the model is only for probes, and a sibling net embeds templates."""
        return self.card.has_sibling or sibling_of(self.file) is not None

    @cached_property
    def for_templates(self) -> "ModelFile":
        """The model that embeds templates: the sibling net, or this one if it never had any."""
        if sibling := sibling_of(self.file):
            return ModelFile(sibling, self.allow_code)
        if self.card.has_sibling:
            raise InputError(
                f"{self.file} is the net for probes, and its sibling for templates is not beside "
                "it. Name the run folder, or keep NAME.template.keras beside NAME.keras."
            )
        return self


def sibling_of(file: StoragePath) -> StoragePath | None:
    """Returns the file of the net for templates that lies beside a peer's file, if there is one."""
    sibling = storage_path(str(file).removesuffix(".keras") + TEMPLATE_SUFFIX)
    return sibling if file.name.endswith(".keras") and sibling.exists() else None


def digest_of(files: Iterable[StoragePath]) -> str:
    """Returns a hash of the content of some models' files or folders."""
    hasher = hashlib.sha256()
    for file in files:
        with file.local() as path:
            # An ONNX file may keep its weights beside it, as NAME.onnx.data or NAME.onnx_data.
            beside = path.parent.glob(f"{glob.escape(path.name)}[._]data")
            for member in sorted(p for p in [path, *path.rglob("*"), *beside] if p.is_file()):
                with member.open("rb") as content:
                    hasher.update(hashlib.file_digest(content, "sha256").digest())
    return hasher.hexdigest()[:32]
