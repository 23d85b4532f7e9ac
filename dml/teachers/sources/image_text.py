"""An image-text model as a teacher, which knows the classes from their names alone."""

import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.special import softmax

from dml.config import Teacher
from dml.data import Dataset, Preprocessing
from dml.data.batching.prefetch import pixel_threads
from dml.data.cache.folder import computed_once
from dml.errors import InputError, format_list
from dml.losses import Outputs
from dml.nets import hub
from dml.nets.hub import siglip
from dml.runs.licences import Licence
from dml.teachers.cohort.ridge import unit
from dml.teachers.sources.base import OpenTeacher, TeacherSource

DEFAULT_IMAGE_TEXT = "hf://google/siglip-base-patch16-224"
DEFAULT_ABOUT = "a photo"
# Some names suit every image a little better than others do. This much of each name's mean logit is
# taken away, which added up to 4 points on four data sets. All of it would force rare classes on
# the images.
CENTRING = 0.5


class ImageTextModel(TeacherSource):
    """A SigLIP from the hub, whose block says what the pictures are `about`."""

    kind = "an image-text model"
    is_pretrained = True
    runs_in_step = False
    max_views = 1
    card = None

    @classmethod
    def recognises(cls, block: Teacher) -> bool:
        return bool(block.about)

    @property
    def gives(self) -> set[str]:
        return {"embedding"}

    def digest(self) -> str:
        return hub.digest(self.block.path)

    def licences(self) -> list[Licence]:
        return [hub.provenance(self.block.path)]

    def checked(self, classes: Sequence[str]) -> Self:
        if not (hub.is_hub_name(self.block.path) and siglip.is_siglip(self.block.path)):
            raise InputError(
                f"{self.block.path} cannot read names. Give a SigLIP, such as {DEFAULT_IMAGE_TEXT}."
            )
        self.refuse_keys(self.kind, "classes", "normalise", "outputs")
        return self

    def with_defaults(self, dataset: Dataset) -> Self:
        known = set(map(_words, dataset.classes))
        unknown = [name for name in self.block.descriptions or () if _words(name) not in known]
        if unknown and any(dataset.classes):
            raise InputError(
                f"No training image has the label {format_list(unknown)}. Label one, or name only "
                f"the classes that the data has: {format_list(dataset.classes)}."
            )
        return self.with_keys(views=1, groups=False)  # its scenes have never been measured

    def open(self, dataset: Dataset, allow_code: bool, needs_classes: bool) -> OpenTeacher:
        side = siglip.side(self.block.path)
        preprocessing = replace(dataset.preprocessing, shape=(side, side, 3))
        return _opened(self.block.path, self.digest(), preprocessing)

    def named(self, embeddings: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        descriptions = {_words(k): text for k, text in (self.block.descriptions or {}).items()}
        by_class = [
            prompts(name, descriptions.get(_words(name), ""), str(self.block.about))
            for name in classes
        ]
        path, texts = self.block.path, [text for own in by_class for text in own]
        key = [self.digest(), texts]
        embedded = computed_once("texts", key, lambda: siglip.embed_texts(path, texts))
        targets = unit(embedded.reshape(len(classes), -1, embedded.shape[1]).mean(axis=1))
        logits = siglip.logit_scale(path) * embeddings.astype(np.float32) @ targets.T
        return softmax(logits - CENTRING * logits.mean(axis=0), axis=1)


def prompts(name: str, description: str, about: str) -> tuple[str, str]:
    """Returns two sentences for a class, whose embeddings are averaged."""
    words = _words(name)
    if description:  # the name may be a mere code
        return f"{about} of {words}, {description}", f"{about} of {description}"
    return f"{about} of {words}", words


def _words(name: str) -> str:
    """Returns `AnnualCrop` or `annual_crop` as `annual crop`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s_/-]+", " ", name).strip().lower()


@functools.lru_cache(1)
def _embedder(name: str, digest: str) -> tuple[siglip.Embed, int]:
    return siglip.image_embedder(name)


def _opened(name: str, digest: str, preprocessing: Preprocessing) -> OpenTeacher:
    embed, parameters = _embedder(name, digest)

    def forward(images: np.ndarray) -> Outputs:
        return Outputs(embedding := embed(images), embedding)

    return OpenTeacher(name, parameters, [], preprocessing, forward, threads=pixel_threads())
