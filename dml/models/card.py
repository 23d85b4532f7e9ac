"""`dml.json`: what a saved or exported model does not say about itself."""

import json
import zipfile
from pathlib import Path
from typing import Literal

from dml.config import Resize
from dml.config.options import Options
from dml.data import Preprocessing
from dml.errors import InputError
from dml.runs.folder import check_format

FORMAT = 2  # format 1 has no `resize`, and its models stretch
FILE = "dml.json"


class HeadSpec(Options):
    """What is built around a backbone."""

    align: bool = False
    embedding: int = 0  # 0 is the backbone's own features
    classifier: Literal["plain", "fitted", "cosine", "angular"] = "plain"


class Card(Options):
    format: int = FORMAT
    name: str
    net: str
    classes: list[str]
    shape: tuple[int, int, int]  # of the images that it takes
    resize: Resize = "stretch"  # how other images are brought to that shape
    image_size: tuple[int, int]  # that the net sees
    seed: int  # that drew the run's splits
    fingerprint: str  # of the run's data and splits
    stages: list[tuple[str, int]] = []  # the layer and output that end each stage
    frame: HeadSpec = HeadSpec()
    hold_out: Literal["images", "identities"] = "images"
    has_sibling: bool = False  # whether it is for probes only, and another net embeds templates

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.shape, self.resize)

    @classmethod
    def read(cls, text: str | bytes, where: Path) -> "Card":
        try:
            raw = json.loads(text)
            check_format(raw, FORMAT, where)
        except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"The {FILE} of {where} is damaged.") from error
        return cls.parse(raw, str(where))

    def text(self) -> str:
        return self.model_dump_json(indent=2)


def from_zip(path: Path) -> Card | None:
    try:
        with zipfile.ZipFile(path) as archive:
            return Card.read(archive.read(FILE), path)
    except (OSError, zipfile.BadZipFile, KeyError):
        return None


def into_zip(path: Path, card: Card) -> None:
    """Add the card to an archive, or append an archive to any other file."""
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(FILE, card.text())
