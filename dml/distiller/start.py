"""The earlier model that a student goes on from: that of `--from`, or the folder's own."""

from dataclasses import dataclass
from typing import Self

from dml import teachers
from dml.config import Teacher
from dml.data import ImageIndex
from dml.errors import InputError
from dml.inference.locate import absolute, locate
from dml.models import formats
from dml.models.card import Card


@dataclass(frozen=True)
class Start:
    """A trained model.

    Attributes:
        model: Its MODEL, which holds in any current folder.
        images: The images that it was trained and tested on, if they are known.
        folder: Its stage's folder, if it is from an earlier pass of this very distillation.
    """

    model: str
    card: Card
    images: ImageIndex | None
    folder: str | None = None

    @classmethod
    def of(cls, model: str, folder: str | None = None) -> Self:
        """Finds a model, and refuses one whose weights cannot be trained on."""
        files = locate(model := absolute(model))
        with files[0].local() as path:
            if len(files) > 1 or formats.of(path) is not formats.keras_file:
                raise InputError(f"--from takes a folder or a .keras file, and {model} is neither.")
            card = formats.card_of(path)
        return cls(model, card, teachers.source_of(Teacher(path=model)).training_images(), folder)
