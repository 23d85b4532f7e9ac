"""The target for LiteRT, whose files can be quantised to int8 after training."""

import logging
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dml.data.outliers import MILD_IMAGES
from dml.errors import InputError, format_list
from dml.export import check
from dml.export.graph import Graph
from dml.export.int8.calibration import Calibration
from dml.export.int8.equalisation import equalise
from dml.export.int8.rounding import refined
from dml.export.targets.base import Target
from dml.inference.model import Model
from dml.models.formats import tflite_file, tflite_graph
from dml.models.formats.base import Format
from dml.system.backend import tf

logger = logging.getLogger(__name__)

CHECKED_IMAGES = 100
# What fixed ranges may cost: a part of the labels, and a mean probability moved to other classes.
MAX_CHANGED_LABELS, MAX_SHIFT = 0.02, 0.1


@dataclass(frozen=True)
class TFLite(Target):
    """A TensorFlow Lite file of builtin ops, in float or int8."""

    file_format: Format = tflite_file
    quantises = True

    def write_int8(
        self, graph: Graph, path: Path, calibration: np.ndarray, reference: Model
    ) -> None:
        """Writes the first of the `int8_variants`, unless it does harm that the next one avoids.

        One fixed range for a whole tensor ruins nets whose channels differ much in size and cannot
        be equalised, such as the standard MobileNetV3.
        """
        outliers = MILD_IMAGES if graph.card.has_familiarity else 0
        usual = Calibration.of(graph.model, calibration).without_freaks(outliers)
        equalise(graph.model, usual)
        images = calibration[:: max(len(calibration) // CHECKED_IMAGES, 1)]
        with closing(self.int8_variants(graph, path, usual.images)) as variants:
            file, static = next(variants), path.read_bytes()
            harm = 0 if self.integer_only else _harm(reference, file, images)
            dynamic = next(variants) if harm > 1 else None
        if dynamic and _harm(reference, dynamic, images) < harm / 2:
            logger.info(
                f"Fixed int8 ranges for its activations would harm {graph.card.name}, so the file "
                "has int8 weights and finds the ranges as it runs."
            )
        else:
            path.write_bytes(static)

    def int8_variants(
        self, graph: Graph, path: Path, calibration: np.ndarray, refines: bool = True
    ) -> Generator[Model, None, None]:
        """Writes each int8 form that a file may get to `path` in turn, and yields it opened.

        The first has calibrated ranges for its activations. The second is hybrid: it finds them as
        it runs. A target that is `integer_only` has no second. Without `refines`, the first has
        the same size and speed, and is quicker to make but less exact.
        """
        images = calibration.copy()
        images.flat[:2] = 0, 255  # so that the input keeps all 256 levels, and no others
        with tflite_file.converter(*graph) as convert:
            quantise = partial(convert, optimizations=[tf.lite.Optimize.DEFAULT])
            content = quantise(representative_dataset=lambda: ([image[None]] for image in images))
            tflite_file.save(
                refined(content, convert(), images) if refines else content, graph.card, path
            )
            if self.integer_only:
                self._check_operators(path, graph)
            yield self.open(path)
            if not self.integer_only:
                tflite_file.save(quantise(), graph.card, path)
                yield self.open(path)

    def costs(self, path: Path, file: Model) -> dict[str, Any]:
        """Adds whether the file is `integer_only`."""
        in_float = tflite_graph.float_operators(tflite_graph.parse(path.read_bytes()))
        return super().costs(path, file) | {"integer_only": not in_float}

    def unfit_operators(self, model: Any) -> list[str]:
        """Returns the kinds of operator in a parsed file that an integer-only target lacks."""
        return tflite_graph.float_operators(model)

    def _check_operators(self, path: Path, graph: Graph) -> None:
        if unfit := self.unfit_operators(tflite_graph.parse(path.read_bytes())):
            is_resized = graph.card.image_size != graph.card.shape[:2]
            cure = "Add --native-size" if is_resized else "Use a net such as mobilenetv3_minimal"
            raise InputError(
                f"{graph.card.net} needs {format_list(unfit)}, which the {self.name} target does "
                f"not have in int8. {cure}, or give --target phone."
            )


def _harm(reference: Model, file: Model, images: np.ndarray) -> float:
    """Returns how far an int8 file's outputs are from the model's. Up to 1 is acceptable."""
    comparison = check.compare(reference, file, images)
    return max(
        (1 - comparison["agreement"]) / MAX_CHANGED_LABELS,
        comparison["probability_shift"] / MAX_SHIFT,
        (1 - comparison.get("embedding_cosine", 1)) / (1 - check.GOOD_INT8_COSINE),
    )
