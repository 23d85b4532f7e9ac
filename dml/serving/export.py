"""Write a model in another format, and check the file in its own runtime against the source."""

import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from dml import data, extras
from dml.backend import Model as KerasModel
from dml.backend import keras
from dml.config.options import Options
from dml.errors import InputError, TrainingError, format_list
from dml.models.card import Card
from dml.models.locate import locate, run_of
from dml.runs.storage import LocalPath, StoragePath
from dml.serving import formats
from dml.serving.formats import keras_file, tflite_file
from dml.serving.model import Model, sibling_of

logger = logging.getLogger(__name__)

CALIBRATION_IMAGES = 500
COMPARED_IMAGES = 256
TOLERANCE = 1e-3  # on a probability, without int8


class Export(Options):
    model: str
    format: Literal["keras", "savedmodel", "onnx", "tflite"]
    int8: bool = False
    data: str | None = None  # if not the run's own

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.int8 and self.format != "tflite":
            raise ValueError("int8 goes with the tflite format only.")
        for module in ("tf2onnx", "onnxruntime") if self.format == "onnx" else ():
            extras.require(module, "onnx", "ONNX export")
        return self


def export(job: Export, out: Path, allow_code: bool) -> dict[str, Any]:
    """`out` appears only once the file has passed its check. Returns the measurements."""
    kind, files = formats.FORMATS[job.format], locate(job.model)
    _check_out(out, job.format, files)
    source = Model(files, allow_code)
    model, card = _as_one(files, source.name, allow_code)
    splits = _images(job, card)
    if siblings := [str(file) for file in map(sibling_of, files) if file]:
        card = card.model_copy(update={"has_sibling": True})
        logger.info(
            f"This is the net for probes. "
            f"Templates need {format_list(siblings)}, so export that too."
        )
    # One sibling alone has no accuracy.
    alone = not card.has_sibling and not files[0].name.endswith(".template.keras")

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=out.parent) as folder:
        draft = Path(folder, out.name)
        try:
            if job.int8:
                tflite_file.write(model, card, draft, _sample(splits["train"], CALIBRATION_IMAGES))
            else:
                kind.write(model, card, draft)
            exported = Model([LocalPath(draft)], allow_code)
        except Exception as error:
            cause = " ".join(str(error).split())
            raise TrainingError(
                f"{card.name} does not convert to {job.format}: {cause:.400}"
            ) from error
        result = _compare(source, exported, splits, alone)
        if not result["difference"] <= (1 if job.int8 else TOLERANCE):
            raise TrainingError(
                f"As {job.format}, {card.name} differs by {result['difference']:.2g} in a "
                "probability, so nothing was written. Try another format."
            )
        if out.is_dir():
            shutil.rmtree(out)
        draft.replace(out)
    if "validation" in result:
        lost = result["source"]["validation"]["accuracy"] - result["validation"]["accuracy"]
        if lost > 0.01:
            logger.warning(f"the export has lost {100 * lost:.1f} points of validation accuracy.")
    return {"model": card.name, "format": job.format, "int8": job.int8, "path": str(out)} | result


def _check_out(out: Path, name: str, sources: list[StoragePath]) -> None:
    suffix = formats.FORMATS[name].SUFFIX
    if suffix and out.suffix != suffix:
        raise InputError(f"The name of a {name} file must end in {suffix}, unlike {out}.")
    if out.resolve() in [Path(str(source)).resolve() for source in sources]:
        raise InputError(f"{out} is the model itself. Choose another --out.")
    if out.exists() and (suffix or not out.is_dir() or any(out.iterdir())):
        own = formats.FORMATS[name].read_card(out)
        if not own or run_of(str(out)):
            raise InputError(f"{out} exists, and is no earlier export. Choose another --out.")


def _as_one(files: list[StoragePath], name: str, allow_code: bool) -> tuple[KerasModel, Card]:
    """A lone peer, or a graph that does what `Model` does with several."""
    models = []
    for file in files:
        with file.local() as path:
            if formats.of(path) is not keras_file:
                raise InputError(f"{file} is itself an export. Export from the run folder.")
            card = formats.card_of(path)
            models.append(keras_file.load(path, card, allow_code))
    if len(models) == 1:
        return models[0], card
    layers, images = keras.layers, keras.Input(card.shape, dtype="uint8", name="images")
    outputs = [
        keras.Model(m.input, m.output, name=f"peer{i}")(images) for i, m in enumerate(models)
    ]
    mean = layers.Average()([output["probabilities"] for output in outputs])
    logits = layers.Identity(name="logits")(keras.ops.log(keras.ops.maximum(mean, 1e-30)))
    joined = layers.Concatenate()([layers.UnitNormalization()(o["embedding"]) for o in outputs])
    ends = {
        "probabilities": layers.Softmax()(logits),
        "embedding": layers.Identity(name="embedding")(joined),
    }
    return keras.Model(images, ends), card.model_copy(
        update={"name": name, "net": "ensemble", "stages": []}
    )


def _images(job: Export, card: Card) -> dict[str, data.Split]:
    run = run_of(job.model)
    try:
        if job.data:
            return data.splits_for(
                job.data, card.classes, card.preprocessing, card.seed, card.hold_out
            )
        if run:
            return data.of_run(run.config(), run.run_summary().fingerprint).splits()
        problem = "A model file does not say where its images are."
    except InputError as error:
        if job.data:
            raise
        problem = str(error)
    if job.int8:
        raise InputError(f"{problem} int8 needs training images to calibrate on: give --data.")
    logger.info(f"{problem} The check uses random images.")
    return {}


def _sample(split: data.Split, most: int) -> np.ndarray:
    return split.read(np.sort(np.random.default_rng(0).permutation(len(split))[:most]))


def _compare(
    source: Model, exported: Model, splits: dict[str, data.Split], alone: bool
) -> dict[str, Any]:
    if splits:
        images = _sample(splits["validation"], COMPARED_IMAGES)
    else:
        images = np.random.default_rng(0).integers(0, 256, (16, *source.shape), np.uint8)
    before, after = source.probabilities(images), exported.probabilities(images)
    scored = {name: split for name, split in splits.items() if alone and name != "train"}

    def measure(model: Model) -> dict[str, Any]:
        scores = {name: model.metrics(split) for name, split in scored.items()}
        return {"bytes": model.bytes, "latency_ms": model.latency_ms()} | scores

    return {
        "compared": len(images),
        "difference": float(np.abs(before - after).max()),
        "agreement": float((before.argmax(1) == after.argmax(1)).mean()),
        "source": measure(source),
    } | measure(exported)
