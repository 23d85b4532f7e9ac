"""What a cohort of teachers said of each image, which a `teach` stage stores as `cohort.targets`.

The file is a NumPy archive. `digests` names each image by its content, `logits` and `embeddings`
have a row for each, and `about` is JSON.
"""

import functools
import io
import json
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np

from dml.data import Dataset, ImageIndex, Split
from dml.errors import InputError
from dml.inference.locate import run_of
from dml.losses import Outputs
from dml.runs.folder import check_format
from dml.runs.licences import Licence
from dml.runs.storage import StoragePath
from dml.teachers.sources.base import OpenTeacher, TeacherSource

FORMAT = 1
MEMBER, ENDING = "cohort", ".targets"  # a later stage names the file as STAGE:cohort


@dataclass(frozen=True)
class Targets:
    """The content of the file. Its arrays have a row for each image."""

    net: str
    parameters: int
    classes: list[str]
    licences: list[Licence]
    digests: np.ndarray
    logits: np.ndarray
    embeddings: np.ndarray

    def write(self, file: StoragePath) -> None:
        about: dict[str, Any] = {
            key: getattr(self, key) for key in ("net", "parameters", "classes")
        }
        about |= {"format": FORMAT, "licences": [each.model_dump() for each in self.licences]}
        np.savez(
            buffer := io.BytesIO(),
            about=json.dumps(about),
            digests=self.digests,
            logits=self.logits.astype(np.float16),
            embeddings=self.embeddings.astype(np.float16),
        )
        file.write(buffer.getvalue())

    @classmethod
    def read(cls, file: StoragePath) -> "Targets":
        try:
            arrays = dict(np.load(io.BytesIO(file.read()), allow_pickle=False))
            about = json.loads(str(arrays.pop("about")))
            check_format({"format": about.pop("format")}, FORMAT, file)
            return cls(**about | {"licences": [Licence(**x) for x in about["licences"]]}, **arrays)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{file} is gone or damaged. Delete its folder, and run again."
            ) from error

    def rows_of(self, split: Split) -> np.ndarray:
        """Returns the row of each image of a split, or −1 for one that the cohort has not seen."""
        return np.array([self._rows.get(digest, -1) for digest in split.images.digests().tolist()])

    @functools.cached_property
    def _rows(self) -> dict[bytes, int]:
        """Of two copies the first counts, which is the labelled one."""
        return {digest: row for row, digest in reversed(list(enumerate(self.digests.tolist())))}


class CohortTargets(TeacherSource):
    """The file as a teacher, for the images that the cohort has seen."""

    kind = "a cohort's answers for each image"
    endings = (ENDING,)
    runs_in_step = False
    max_views = 1
    card = None

    def licences(self) -> list[Licence]:
        return Targets.read(self.files()[0]).licences

    def training_images(self) -> ImageIndex | None:
        run = run_of(self.block.path.rpartition("/")[0])
        return ImageIndex.read(run) if run else None

    def open(self, dataset: Dataset, allow_code: bool, needs_classes: bool) -> OpenTeacher:
        targets = Targets.read(self.files()[0])
        by_split = {split.digest: targets.rows_of(split) for split in dataset.all_splits()}
        if unseen := sum((rows < 0).sum() for rows in by_split.values()):
            raise InputError(
                f"The cohort of {self.block.path} has not seen {unseen:,} of these images. Give "
                "its stage the same data and unlabelled images."
            )
        return OpenTeacher(
            net=targets.net,
            parameters=targets.parameters,
            classes=targets.classes,
            preprocessing=dataset.preprocessing,
            forward=lambda rows: Outputs(targets.logits[rows], targets.embeddings[rows]),
            rows_of=lambda split, indices: by_split[split.digest][indices],
        )
