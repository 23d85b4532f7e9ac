"""`TeacherSource`, which is all that the rest of dml knows about the kind of a teacher."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from dml.config import Teacher
from dml.config.schema import MAX_VIEWS
from dml.data import Dataset, ImageIndex, Preprocessing, Split
from dml.data.groups import scenes
from dml.errors import InputError
from dml.inference.locate import absolute, locate, run_of
from dml.inference.model_file import digest_of
from dml.inference.training_images import index_of
from dml.losses import Outputs
from dml.models import formats
from dml.models.card import Card
from dml.runs.licences import Licence
from dml.runs.storage import StoragePath
from dml.system.backend import Tensor, tf
from dml.system.hardware import without_lone_image
from dml.teachers.classes import check_classes, read_classes

logger = logging.getLogger(__name__)

Forward = Callable[[Tensor], Outputs]
Dense = tuple[np.ndarray, np.ndarray]  # a kernel and a bias


@dataclass(frozen=True)
class Description:
    """What is known of a teacher once it has been opened. The cache keeps this.

    Attributes:
        net: The name of its net, or else the kind of its file.
        classes: The name of each of its logits. Without any, only its embedding is of use.
        preprocessing: How it takes an image from a file.
        latency_ms: Its median time for one image, once measured. A table has none.
    """

    net: str
    parameters: int
    classes: list[str]
    preprocessing: Preprocessing
    _: KW_ONLY
    latency_ms: float | None = None
    latency_range_ms: tuple[float, float] | None = None


@dataclass(frozen=True)
class OpenTeacher(Description):
    """A teacher that is ready to run. Its logits are in the order of its own classes.

    Attributes:
        forward: The model, on float32 images [b, *preprocessing.shape] from 0 to 255.
        rows_of: For a table, returns the rows of some images of a split, which `forward` takes in
            place of the images.
        threads: How many batches to run at once, to keep the cores busy.
    """

    forward: Forward
    rows_of: Callable[[Split, np.ndarray], np.ndarray] | None = None
    threads: int = 2

    def traced(self) -> "OpenTeacher":
        """Returns a TensorFlow model as one graph, which takes and gives NumPy arrays."""

        def graph(images: Tensor) -> tuple[Tensor, Tensor]:
            outputs = self.forward(images)
            return outputs.logits, outputs.embedding

        signature = tf.TensorSpec((None, *self.preprocessing.shape))
        traced = tf.function(graph, autograph=False).get_concrete_function(signature)

        def forward(images: np.ndarray) -> Outputs:
            outputs = traced(tf.constant(without_lone_image(images)))
            return Outputs(*(tensor.numpy()[: len(images)] for tensor in outputs))

        return replace(self, forward=forward)


@dataclass(frozen=True)
class TeacherSource:
    """Where a teacher comes from. A subclass is one kind, and the defaults suit a model file.

    Attributes:
        block: The teacher's block in the recipe.
        kind: What a message calls this kind of teacher.
        endings: The endings of the file names that are of this kind.
        runs_in_step: Whether it is a TensorFlow model, which can run on every batch.
        max_views: The most views of an image for which it can give outputs.
        is_pretrained: Whether it was trained on none of the user's images. It then cannot have seen
            a test image, and its embeddings may group the images before they are split.
    """

    block: Teacher
    kind: ClassVar[str]
    endings: ClassVar[tuple[str, ...]] = ()
    runs_in_step: ClassVar[bool] = True
    max_views: ClassVar[int] = MAX_VIEWS
    is_pretrained: ClassVar[bool] = False

    @classmethod
    def recognises(cls, block: Teacher) -> bool:
        """Returns whether a block names a teacher of this kind."""
        return block.path.lower().endswith(cls.endings)

    def open(self, dataset: Dataset, allow_code: bool, needs_classes: bool) -> OpenTeacher:
        """Loads the teacher. Its `forward` works on tensors if it `runs_in_step`, else on arrays.

        Args:
            dataset: The students' data.
            allow_code: Whether a file that would run code may be opened.
            needs_classes: Whether any student uses the teacher's logits.
        """
        raise NotImplementedError

    def open_for_pass(self, dataset: Dataset, allow_code: bool, needs_classes: bool) -> OpenTeacher:
        """Does as `open`, with a `forward` on NumPy arrays that several threads may call."""
        model = self.open(dataset, allow_code, needs_classes)
        return model.traced() if self.runs_in_step else model

    @property
    def name(self) -> str:
        return str(self.block.name)

    @property
    def gives(self) -> set[str]:
        """The outputs that its block promises. Without `logits`, a head is fitted to make them."""
        return {"embedding"} if self.block.outputs == "embedding" else {"embedding", "logits"}

    @functools.cached_property
    def card(self) -> Card | None:
        """The card of a model that dml trained, or None for one from elsewhere."""
        with self.files()[0].local() as path:
            return formats.of(path).read_card(path)

    def licences(self) -> list[Licence]:
        """Returns the models from elsewhere that it is, or that went into it."""
        if self.card:
            return self.card.licences
        return [Licence(role="teacher", model=Path(self.block.path).name, licence=None)]

    def training_images(self) -> ImageIndex | None:
        """Returns the list of the images that it was trained and tested on, if that is known."""
        return index_of(self.card, run_of(self.block.path)) if self.card else None

    def files(self) -> Sequence[StoragePath]:
        """Returns the files or folders that hold it."""
        return locate(self.block.path)

    def digest(self) -> str:
        """Returns a hash of its content, which it downloads first if need be."""
        return digest_of(self.files())

    @property
    def sides(self) -> tuple[int, ...]:
        """The image sizes to choose from, cheapest first. It is empty if the size is fixed."""
        return ()

    @property
    def scene_cosine(self) -> float:
        """The least cosine between its embeddings at which two photos may be of one scene."""
        return scenes.MIN_COSINE

    def at_side(self, side: int, dataset: Dataset) -> Self:
        """Returns the teacher for images of about `side` pixels, unless its size is fixed."""
        return self.with_keys(image_size=dataset.size_for(side)) if self.sides else self

    def with_keys(self, **keys: Any) -> Self:
        """Returns the teacher with other values for some keys of its block."""
        return replace(self, block=self.block.model_copy(update=keys))

    def checked(self, classes: Sequence[str]) -> Self:
        """Checks the block and the files, and returns the teacher with its block completed.

        Args:
            classes: The classes that it must know. It is empty if no student uses its logits.
        """
        source = self.located()
        block, card = source.block, source.card
        if block.views == 0 and not self.runs_in_step:
            raise InputError(f"{block.path} cannot run on every batch. Give it 1 view or more.")
        if (block.views or 1) > self.max_views:
            raise InputError(f"{block.path} is {self.kind}, and so has only {self.max_views} view.")
        if card:
            source.refuse_keys(
                "from dml, and has a card", "classes", "image_size", "normalise", "outputs"
            )
        elif isinstance(block.classes, str):
            source = source.with_keys(classes=read_classes(block.classes))
        if own_classes := card.classes if card else source.block.classes:
            check_classes(block.path, own_classes, classes)
        return source

    def located(self) -> Self:
        """Returns the teacher with an absolute path, and refuses one that does not exist."""
        return self.with_keys(path=absolute(self.block.path))

    def refuse_keys(self, reason: str, *keys: str) -> None:
        """Refuses a block that sets any of these keys. `reason` says what the teacher is."""
        for key in keys:
            if getattr(self.block, key):
                raise InputError(f"{self.block.path} is {reason}. Remove its key '{key}'.")

    def with_defaults(self, dataset: Dataset) -> Self:
        """Returns a checked teacher with the defaults that depend on its kind and on the data."""
        views = self.block.views
        if views is None and (self.is_pretrained or not self.runs_in_step):
            views = 1
        if views and views > 1 and "crop" not in dataset.augmentation.operations:
            logger.info(f"The augmentation has no crop, so {self.name} has one view of each image.")
            views = 1
        if self.block.max_test_images and not views:
            raise InputError(f"max_test_images needs stored outputs. Give {self.name} 'views: 1'.")
        return self.with_keys(views=views)

    def named(self, embeddings: np.ndarray, classes: Sequence[str]) -> np.ndarray | None:
        """Returns probabilities [n, classes] from its embeddings [n, d], if it can read names."""
        return None

    def can_be_model(self, dataset: Dataset) -> bool:
        """Returns whether it may be delivered in place of a student that learned on this data."""
        return False

    def write_model(self, path: Path, dataset: Dataset, seed: int, head: Dense | None) -> None:
        """Writes the `.keras` file of a teacher that `can_be_model`.

        Args:
            path: The file to write.
            dataset: The students' data.
            seed: Drew that data's splits.
            head: The kernel and bias that were fitted to its embedding, if it gives no logits.
        """
        raise NotImplementedError


def cast_pixels(images: Tensor, dtype: object) -> Tensor:
    """Casts float images to a model's input type. For an integer type they are rounded first."""
    return tf.cast(tf.round(images) if tf.as_dtype(dtype).is_integer else images, dtype)
