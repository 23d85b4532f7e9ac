"""`dml export`: finds a model and its images, has a target convert it, and moves it in place."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from dml import data
from dml.errors import InputError, unknown
from dml.evaluation.headline import measure_headline
from dml.export import check
from dml.export.graph import Source
from dml.export.limits import Limits
from dml.export.targets import TARGETS, Target
from dml.inference.locate import announced, run_of
from dml.inference.model import Model
from dml.models import raw_input
from dml.models.card import Card, replace_in_zip
from dml.runs.headline import Headline
from dml.runs.outputs import Output
from dml.runs.storage import LocalPath, StoragePath
from dml.system.paths import naming_a_full_disk, replace_atomically
from dml.system.scratch import scratch_folder

logger = logging.getLogger(__name__)

Splits = dict[str, data.Split]


class Export(Limits):
    """The options of `dml export`, and of a pipeline's `export` stage.

    Attributes:
        format: The kind of file. A `target` stands for its own format, with `int8`.
        int8: Whether to quantise weights and activations.
        native_size: Whether the file takes the peer's own `image_size`, and not the run's.
        uint8_input: Whether the file of a model for 16-bit images takes uint8, as all others do.
        data: The images to calibrate and check on. The default is the run's own.
    """

    model: str
    format: str | None = None
    int8: bool = False
    native_size: bool = False
    uint8_input: bool = False
    data: str | None = None

    @property
    def writer(self) -> Target:
        """The entry of `TARGETS` that the options name."""
        return TARGETS[str(self.device or self.format)]

    @property
    def is_for_a_device(self) -> bool:
        """Whether the file is as `dml distil` ships it: int8, and with a familiarity."""
        return bool(self.device) or self.writer.integer_only

    @property
    def quantises(self) -> bool:
        """Whether the file is int8."""
        return self.int8 or self.is_for_a_device

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        if not (self.format or self.device):
            raise InputError("Give a format such as onnx, or a target such as micro.")
        if self.format and self.format not in TARGETS:
            raise unknown("format", self.format, TARGETS)
        if self.device and self.format not in (None, "tflite", self.device):
            raise InputError(f"The target {self.device} has its own format, and not {self.format}.")
        if self.int8 and not self.writer.quantises:
            names = [n for n, each in TARGETS.items() if each.quantises and not each.integer_only]
            raise InputError(f"int8 goes with the {' or '.join(names)} format only.")
        if self.describe() and not self.quantises:
            raise InputError("Limits are for an int8 file. Give a target too.")
        return self


def export(options: Export, out: Path, allow_code: bool) -> dict[str, Any]:
    """Writes a model for a target, and returns what `dml export --json` prints.

    The file or folder `out` appears only once it has passed its check.
    """
    files = announced(options.model, allow_code)
    _check_destination(out, options.writer, files)
    source = Source.open(files, allow_code)
    splits = _read_splits(options, source.graph.card)
    out.parent.mkdir(parents=True, exist_ok=True)
    with naming_a_full_disk(out.parent), scratch_folder(out.parent) as scratch:
        result = _write(options, source, splits, scratch / out.name)
        drafts = {draft: out.with_name(draft.name) for draft in scratch.iterdir()}
        for path in drafts.values():  # a file may have appeared during the work
            _check_place(path, options.writer)
        for draft, path in drafts.items():
            replace_atomically(draft, path)
    check.warn_of_losses(result, card := source.graph.card)
    header = {"model": source.model.name, "format": options.writer.name, "int8": options.quantises}
    header |= {"task": card.task.name, "metric": card.metric}
    return header | {"path": str(out), "companions": options.writer.companions(out.name)} | result


def _write(options: Export, original: Source, splits: Splits, path: Path) -> dict[str, Any]:
    """Writes the file with a headline of its own, and measures it and the original."""
    target, card = options.writer, original.graph.card
    source = original.at_native_size() if options.native_size else original
    is_resized = source.model.shape != original.model.shape
    file_splits = _read_splits(options, source.graph.card) if is_resized and splits else splits
    headline_of = partial(_headline, splits=file_splits, card=card, given_data=options.data)

    if not options.quantises and (is_resized or len(source.peers) > 1):
        source = replace(source, graph=source.graph.with_card(headline=headline_of(source.model)))
    if options.is_for_a_device and file_splits and card.hold_out == "images":
        with scratch_folder() as folder:
            source = source.with_familiarity(file_splits, folder / "model.keras")
    file, result = target.export(
        source, path, file_splits, int8=options.quantises, uint8_input=options.uint8_input
    )
    if options.quantises and (headline := headline_of(file)):
        replace_in_zip(path, file.cards[0].model_copy(update={"headline": headline}))
        file = target.open(path)
    costs = target.within_limits(path, options) if options.describe() else target.costs(path, file)
    if target.companions(path.name):
        target.write_companions(path, file_splits["train"])

    if options.native_size:
        logger.info("The export takes images of {}x{}, and does not resize.".format(*file.shape))
    if file.cards[0].raw_input:
        logger.info(f"The export's input is not uint8. {raw_input.describe(file.cards[0])}")
    if original.is_one_sibling:  # which alone has no accuracy
        splits = file_splits = {}
    of_source = check.costs(original.model) | check.scores(original.model, splits)
    return result | {"source": of_source} | costs | check.scores(file, file_splits)


def _check_destination(out: Path, target: Target, sources: Sequence[StoragePath]) -> None:
    """Refuses a name that does not fit the target, and a place that is taken."""
    suffix = target.file_format.SUFFIX
    if suffix and out.suffix != suffix:
        raise InputError(f"The name of a {target.name} file must end in {suffix}, unlike {out}.")
    if out.resolve() in [Path(str(source)).resolve() for source in sources]:
        raise InputError(f"{out} is the model itself. Choose another --out.")
    for name in (out.name, *target.companions(out.name)):
        _check_place(out.with_name(name), target)


def _check_place(out: Path, target: Target) -> None:
    """Refuses to replace anything but an earlier export. A run's own model is none."""

    def is_earlier(path: Path) -> bool:
        return target.wrote(path) and (path.is_dir() or not run_of(str(path)))

    Output(LocalPath(out), "export", is_earlier)


def _read_splits(options: Export, card: Card) -> Splits:
    """Returns the data, prepared as `card` says. It is empty where none is known or needed."""
    if options.data:
        return data.splits_for(options.data, card.classes, card.preprocessing, card.origin)
    problem = "A model file does not say where its images are."
    if run := run_of(options.model):
        try:
            splits = data.of_run(run).splits().items()
            return {name: split.prepared_as(card.preprocessing) for name, split in splits}
        except InputError as error:
            problem = str(error)
    if options.quantises:
        raise InputError(f"{problem} int8 needs training images to calibrate on: give --data.")
    logger.info(f"{problem} The check uses random images.")
    return {}


def _headline(model: Model, splits: Splits, card: Card, given_data: str | None) -> Headline | None:
    """Measures an ensemble, a resized peer or an int8 file, by the metric of its peer's `card`.

    The images are its run's held-out ones, or the test images of `given_data`. A validation split
    that was drawn from that may hold training images, so it gives no headline.
    """
    held_out = {name: split for name, split in splits.items() if name != "train"}
    provenance = card.headline.provenance if card.headline else ""
    if given_data:
        held_out.pop("validation", None)
        provenance = f"from {Path(given_data).name}"
    if not held_out or card.hold_out == "identities":
        return None
    predictions = {name: model.predictions(split) for name, split in held_out.items()}
    return measure_headline(predictions, card.metric, provenance)
