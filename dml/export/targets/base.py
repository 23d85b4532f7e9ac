"""`Target`: a runtime or a device, with its conversion, its check and its limits."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from dml.config.quantities import size_text
from dml.data import Split, outliers
from dml.errors import InputError, TrainingError, cause_text
from dml.export import check
from dml.export.graph import Graph, Source
from dml.export.limits import Limits
from dml.inference.held_out_scores import measure_match_scores
from dml.inference.model import Model
from dml.models import raw_input
from dml.models.card import replace_in_zip
from dml.models.formats import saved_model
from dml.models.formats.base import Format
from dml.models.network import with_views
from dml.runs.storage import LocalPath

CALIBRATION_IMAGES, THRESHOLD_IMAGES = 120, 48
RETIMINGS, PAUSE_SECONDS = 3, 1  # for a file that seems too slow, since timings vary


@dataclass(frozen=True)
class Target:
    """What a model is exported for. As it stands, it writes a float file with every output.

    Callers use `export`, then `within_limits` and `write_companions` once the file's card is final.
    The other methods are the steps of those, which a subclass overrides.

    Attributes:
        name: What `--format` calls it.
        file_format: The module that writes and reads its files.
        takes_raw_values: Whether a file for 16-bit images may take their own values as float32.
        integer_only: Whether its files are always int8, and compute nothing in float.
    """

    name: str
    file_format: Format
    takes_raw_values: bool = True
    integer_only: bool = False
    quantises: ClassVar[bool] = False  # whether it defines `write_int8`

    def export(
        self,
        source: Source,
        path: Path,
        splits: Mapping[str, Split],
        *,
        int8: bool = False,
        uint8_input: bool = False,
    ) -> tuple[Model, dict[str, Any]]:
        """Converts a model, and checks the file in its own runtime.

        Args:
            source: The model.
            path: The file or folder to write. The caller discards it after an error.
            splits: The images, prepared for the model. int8 is calibrated on `train`, and the file
                is checked on `validation`, or else on `train`, or else on random images.
            int8: Whether to quantise it. Its card then has no headline, until it is measured.
            uint8_input: Whether it takes uint8 even if the model is for 16-bit images.

        Returns:
            The opened file, and how far it is from the model, as `check.compare` gives it.

        Raises:
            TrainingError: The model does not convert, or the file fails its check.
        """
        graph, validation = self.with_outputs(source.graph), splits.get("validation")
        may_be_raw = self.takes_raw_values and not uint8_input
        graph = graph.with_card(
            raw_input=may_be_raw and raw_input.suits(graph.card, splits.get("train"))
        )
        if validation and "embedding" in graph.model.output and not graph.card.has_sibling:
            graph = graph.with_card(match_scores=measure_match_scores(source.model, validation))
        try:
            if int8:
                calibration = check.sample(splits["train"], CALIBRATION_IMAGES)
                if graph.card.has_familiarity:  # its range must reach below its threshold
                    calibration = np.concatenate([calibration, outliers.mild(calibration)])
                self.write_int8(graph.with_card(headline=None), path, calibration, source.model)
            else:
                self.file_format.write(*graph, path)
            file = self.open(path, source.allow_code)
        except InputError:
            raise
        except Exception as error:  # converters raise nearly every type
            raise TrainingError(
                f"{graph.card.name} does not convert to {self.name}: {cause_text(error)}."
            ) from error
        images = check.images_for(file, validation or splits.get("train"))
        if int8 and graph.card.has_familiarity:
            file = self._with_own_threshold(path, file, source, images[:THRESHOLD_IMAGES])
        comparison = check.compare(source.model, file, images)
        if problem := check.fault(comparison, int8, graph.card.hold_out == "images"):
            cure = "Leave out int8" if int8 else "Try another format"
            if self.integer_only:
                cure = "Use --target phone, or a net such as mobilenetv3_minimal"
            raise TrainingError(
                f"As {self.name}, {file.name} {problem}, so nothing was written. {cure}."
            )
        return file, comparison | self.check_on_device(path, file, images)

    def _with_own_threshold(
        self, path: Path, file: Model, source: Source, images: np.ndarray
    ) -> Model:
        """Moves the familiarity's threshold as far as int8 has moved that output."""
        own, original = (model.familiarity_margins(images) for model in (file, source.model))
        card = file.cards[0]
        threshold = round((card.familiarity_threshold or 0) + float(np.median(own - original)), 4)
        replace_in_zip(path, card.model_copy(update={"familiarity_threshold": threshold}))
        return self.open(path, source.allow_code)

    def with_outputs(self, graph: Graph) -> Graph:
        """Returns a graph of one view with the outputs that the file has, or refuses the model."""
        return Graph(*with_views(*graph))

    def write_int8(
        self, graph: Graph, path: Path, calibration: np.ndarray, reference: Model
    ) -> None:
        """Writes a quantised file.

        Args:
            graph: The result of `with_outputs`.
            path: The file to write.
            calibration: Training images, uint8 [n, *card.shape], which fix the activations' ranges.
            reference: The float model, by which to choose among ways to quantise.
        """
        raise NotImplementedError

    def check_on_device(self, path: Path, file: Model, images: np.ndarray) -> dict[str, Any]:
        """Checks a file on uint8 images in the device's runtime, if `open` uses another one."""
        return {}

    def companions(self, name: str) -> list[str]:
        """Returns the names of the further files that ship beside a file of this name."""
        return []

    def write_companions(self, path: Path, train: Split) -> None:
        """Writes the `companions` of a finished file, which may show one of these images."""

    def open(self, path: Path, allow_code: bool = False) -> Model:
        """Opens a file in the runtime that it is checked and measured in."""
        return Model([LocalPath(path)], allow_code)

    def wrote(self, path: Path) -> bool:
        """Returns whether a file or folder holds only an earlier export, and may be replaced."""
        if path.is_dir() and (self.file_format.SUFFIX or saved_model.has_other_files(path)):
            return False
        is_empty = path.is_dir() and not any(path.iterdir())
        return is_empty or bool(self.file_format.read_card(path))

    def costs(self, path: Path, file: Model) -> dict[str, Any]:
        """Measures what limits apply to: a file's `bytes`, `latency_ms` and `latency_range_ms`."""
        return check.costs(file)

    def within_limits(self, path: Path, limits: Limits) -> dict[str, Any]:
        """Returns the `costs` of an int8 file, or raises a `TrainingError` if it breaks a limit."""
        file = self.open(path)
        if not limits.allows_size(file.bytes):
            raise TrainingError(
                f"As int8, {file.name} has {size_text(file.bytes)}, over the limit of "
                f"{size_text(limits.max_size or 0)}. Train a narrower net, or raise max_size."
            )
        for attempt in range(1 + RETIMINGS):
            time.sleep(PAUSE_SECONDS if attempt else 0)
            costs = self.costs(path, file)
            if not limits.allows_ram(costs.get("arena_bytes", 0)):
                raise TrainingError(
                    f"{file.name} needs {size_text(costs['arena_bytes'])} of RAM, over the limit "
                    f"of {size_text(limits.max_ram or 0)}. Use smaller images, or raise max_ram."
                )
            if limits.allows_latency(costs["latency_ms"]):
                return costs
        raise TrainingError(
            f"As int8, {file.name} takes {costs['latency_ms']:.3g} ms, over the latency limit of "
            f"{limits.max_latency:g} ms in each of {1 + RETIMINGS} timings. If the machine was "
            "busy, the same command times it again without training. Otherwise choose a smaller "
            "net or image size, or raise max_latency in the pipeline's file and give that to "
            "dml run."
        )
