"""The `deliver` stage, which ships the best model that keeps to the limits, with its evidence."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dml import teachers
from dml.data import Split
from dml.errors import InputError, TrainingError
from dml.evaluation import stored_predictions
from dml.evaluation.comparison import is_better_by_a_margin
from dml.evaluation.stored_predictions import SplitPredictions
from dml.export import check
from dml.export.graph import Source
from dml.export.limits import MICRO, PHONE, Limits
from dml.export.targets import TARGETS, Target
from dml.export.targets.micro import firmware
from dml.inference.locate import locate
from dml.launch import Setup
from dml.models import formats
from dml.models.card import replace_in_zip
from dml.pipeline import choice, model_labels
from dml.pipeline.compared_runs import Candidate, ComparedRuns, Role
from dml.pipeline.stages.base import Context, Work, stage_key, written_locally
from dml.report import report_data
from dml.report.page_files import page_output
from dml.runs.folder import RunFolder
from dml.runs.outputs import Output
from dml.runs.storage import LocalPath, StoragePath
from dml.runs.summary import Delivery, StageRecord, TeacherSummary
from dml.system import logs
from dml.system.scratch import scratch_folder

logger = logging.getLogger(__name__)

TFLITE_FILE, ONNX_FILE = "model.tflite", "model.onnx"
REPORT_FILE, KERAS_FILE = "report.html", "model.keras"


class Deliver(Limits):
    """A stage that exports the best model of the stages that it names, or else the teacher.

    The test images choose nothing, and only measure the outcome.

    Attributes:
        model: The stage of the student.
        baseline: The stage of the net trained alone.
        frozen: A `teach` stage. With one, whichever of the others have not run are done without.
        earlier: The folder of a student from an earlier pass, which competes with this one.
    """

    model: str
    baseline: str | None = None
    frozen: str | None = None
    earlier: str | None = None

    @property
    def writer(self) -> Target:
        """The target of its int8 file."""
        return TARGETS[self.device or PHONE]

    def uses(self) -> list[str]:
        return [name for name in (self.model, self.baseline, self.frozen) if name]

    def check(self, setup: Setup) -> None:
        if any(set(name) & set(":/") for name in [*self.uses(), self.earlier or ""]):
            raise InputError("deliver takes the names of stages, and chooses their best peers.")
        if not (self.baseline or self.frozen):
            raise InputError("deliver needs a 'baseline' or a 'frozen' stage, to measure a gain.")

    def check_destination(self, pipeline: RunFolder) -> None:
        """Refuses to go on if the user has put files of their own where these are published."""
        page_output(pipeline.report_file, "report")
        for name in (TFLITE_FILE, ONNX_FILE):
            Output(pipeline.root / name, "export", lambda path: bool(formats.card_of(path)))
        for name in self.writer.companions(TFLITE_FILE):
            Output(pipeline.root / name, "export", self.writer.wrote)

    def prepare(self, context: Context, attempts: Sequence[StageRecord]) -> Work:
        compared = self._runs(context)

        def run(folder: StoragePath) -> dict[str, Any]:
            runs = ComparedRuns(compared, context.setup)
            with written_locally(folder) as scratch:
                return self._deliver(runs, scratch, context, folder.name).model_dump(mode="json")

        digests = [teachers.digest(f"{each}:all") for _, each in compared]
        inputs: list[Any] = [digests, self.max_size, self.max_latency]
        if self.device:  # only then, so that stages which were stored before keep their keys
            inputs += [self.device, self.max_ram]
        key = stage_key("deliver", inputs)
        # An earlier release finished the stage with a file that was too slow, and that is not kept.
        finished = [each for each in attempts if each.key == key and each.status == "finished"]
        if finished and not self.allows_latency(finished[0].result["latency_ms"]):
            key = stage_key("deliver", [*inputs, "within the limits"])
        return Work(key, run)

    def has_nothing_new(self, context: Context) -> bool:
        """Returns whether the student of an earlier pass is the only one, so its result stands."""
        return bool(self.earlier) and self.model not in context.done

    def _runs(self, context: Context) -> list[tuple[Role, RunFolder]]:
        """Returns the runs that compete, with the one that is expected to win first."""
        named: dict[Role, str | None] = {
            "student": self.model,
            "baseline": self.baseline,
            "frozen": self.frozen,
        }
        required = [self.frozen] if self.frozen else self.uses()
        if not set(required) <= set(context.done):
            raise InputError("The model and the baseline of deliver must be stages that train.")
        folders = {
            role: context.done[name].folder for role, name in named.items() if name in context.done
        }
        runs = [(role, context.pipeline.stage(folder)) for role, folder in folders.items()]
        if self.frozen and not runs[-1][1].run_summary().is_teaching:
            raise InputError(
                f"The 'frozen' of deliver must be a teach stage, unlike {self.frozen}."
            )
        earlier = context.pipeline.stage(self.earlier) if self.earlier else None
        fingerprint = runs[0][1].run_summary().fingerprint
        if (
            earlier
            and earlier.summary_file.exists()
            and earlier.run_summary().fingerprint == fingerprint
        ):
            runs.insert("student" in folders, ("student", earlier))
        return runs

    def _deliver(
        self, runs: ComparedRuns, scratch: Path, context: Context, folder: str
    ) -> Delivery:
        """Chooses, exports and measures, and then writes the predictions and the report."""
        best = choice.best_trained(runs)
        file, keras_file = scratch / TFLITE_FILE, f"{folder}/{KERAS_FILE}"
        if won := self._export_teacher(runs, scratch, best):
            (source, exported, shipped), role, model = won, "teacher", keras_file
            parameters, without_test = shipped.parameters, (shipped.alone or shipped).headline
        else:
            role, model, parameters = best.role, best.relative_path, best.peer.parameters
            source, exported = self._export_int8(runs, role, best.path, scratch)
            without_test = runs.cross_validated(best)
        if not runs.dataset.test:  # the float files have no figure of their own either
            source = replace(source, graph=source.graph.with_card(headline=without_test))
            replace_in_zip(scratch / KERAS_FILE, source.graph.card)
        logger.log(logs.PROGRESS, f"Converting the {role} model to {ONNX_FILE}.")
        TARGETS["onnx"].export(source, scratch / ONNX_FILE, _splits(runs, source))

        logger.log(logs.PROGRESS, "Measuring the file.")
        card, by_split = runs.measure(file, without_test)
        exported |= self.writer.within_limits(file, self)  # its card has grown
        self.writer.write_companions(file, runs.splits(card.preprocessing)["train"])
        student = best if best.role == "student" else runs.of_role("student")
        frozen, test = runs.of_role("frozen"), by_split.get("test")
        rounds = [each.folder for each in context.done.values() if each.kind == "teach"]
        teaching = context.pipeline.stage(rounds[-1]) if rounds else None
        teacher, cohort = runs.teachers(teaching)
        record = context.done.get(self.model)
        delivery = Delivery(
            headline=card.headline,
            file=TFLITE_FILE,
            size_bytes=exported["bytes"],
            latency_ms=exported["latency_ms"],
            latency_range_ms=exported["latency_range_ms"],
            target=self.writer.name,
            integer_only=exported["integer_only"],
            arena_bytes=exported.get("arena_bytes"),
            operators=exported.get("operators"),
            on_device=exported.get("on_device"),
            known=runs.share_known(file),
            licences=card.licences,
            companions=self.writer.companions(TFLITE_FILE),
            validation=exported.get("validation", {}),
            test=test.metrics() if test else {},
            shipped=role,  # type: ignore[arg-type]
            model=model,
            keras_file=keras_file,
            parameters=parameters,
            image_size=card.shape[:2],
            test_images=len(runs.dataset.test or ()),
            learned_from=runs.learned_from(),
            student=student.described() if student else None,
            frozen=frozen.described() if frozen else None,
            baseline=runs.baseline(best, test),
            teacher=(record and record.result.get("unused_teacher")) or teacher,
            cohort=cohort,
            model_labels=model_labels.write(runs, teaching, scratch) if teaching else None,
            imbalanced=runs.summary.imbalanced,
            warnings=runs.warnings(exported),
            task=runs.task.name,
            selected_by=runs.metric,
        )

        predictions = {
            name: SplitPredictions.of(runs.dataset.splits()[name], {TFLITE_FILE: of_file})
            for name, of_file in by_split.items()
        }
        stored_predictions.write(RunFolder(LocalPath(scratch)), predictions)
        with logs.quiet():
            reports = [
                report_data.gather(each.run, runs.allow_code) for each in runs.candidates[::-1]
            ]
        report_data.add_delivery(
            context.pipeline, reports, delivery, predictions, LocalPath(scratch)
        )
        from dml.report import page  # which loads Matplotlib, and would delay every first step

        (scratch / REPORT_FILE).write_bytes(page.render(reports[::-1]))
        return delivery

    def _export_teacher(
        self, runs: ComparedRuns, scratch: Path, best: Candidate
    ) -> tuple[Source, dict[str, Any], TeacherSummary] | None:
        """Exports a teacher, if its int8 file keeps to the limits and is better than `best`."""
        if not (found := choice.teacher_that_may_win(runs, best, self)):
            return None
        (teacher, summary), dataset = found, runs.dataset
        with scratch_folder() as folder:
            path, head = folder / KERAS_FILE, teachers.head_for(teacher, dataset)
            teacher.write_model(
                path, dataset, runs.config.split_seed, head.kernel_and_bias() if head else None
            )
            runs.complete(path)
            try:
                source, exported = self._export_int8(runs, "teacher", str(path), scratch)
            except (InputError, TrainingError) as error:
                logger.info(f"The teacher cannot be delivered. {error}")
                return None
        if dataset.validation:
            of_file = runs.measure(scratch / TFLITE_FILE, None)[1]["validation"]
            of_best = runs.predictions(best.run, best.peer.name, "validation")
            if not is_better_by_a_margin(of_file, of_best, runs.metric):
                logger.info("As an int8 file, the teacher loses its lead.")
                return None
        card, _ = runs.measure(scratch / KERAS_FILE, None)  # the ONNX file inherits its headline
        return (
            replace(source, graph=source.graph.with_card(headline=card.headline)),
            exported,
            summary,
        )

    def _export_int8(
        self, runs: ComparedRuns, role: str, model: str, scratch: Path
    ) -> tuple[Source, dict[str, Any]]:
        """Writes a model's float Keras file with its familiarity, and from that its int8 file.

        Returns:
            The float model, and the int8 file's costs with validation scores before and after.
        """
        logger.log(logs.PROGRESS, f"Converting the {role} model to {TFLITE_FILE}.")
        source, path = Source.open(locate(model), runs.allow_code), scratch / TFLITE_FILE
        splits = _splits(runs, source)
        source = source.with_familiarity(
            splits, scratch / KERAS_FILE, runs.unlabelled(source.model.preprocessing)
        )
        file, comparison = self.writer.export(source, path, splits, int8=True)
        scores = {"source": check.scores(source.model, splits)} | check.scores(file, splits)
        return source, comparison | scores | self.writer.within_limits(path, self)


def _splits(runs: ComparedRuns, source: Source) -> dict[str, Split]:
    """Returns the splits to calibrate and check a model on, which leaves out the test images."""
    splits = runs.splits(source.model.preprocessing)
    return {name: splits[name] for name in splits if name != "test"}


def publish(pipeline: RunFolder, record: StageRecord) -> Delivery:
    """Copies a finished stage's files to the top of its pipeline's folder. Returns its result."""
    delivery = Delivery.model_validate(record.result)
    for name in TARGETS[MICRO].companions(TFLITE_FILE):  # they may be of an earlier model
        if (file := pipeline.root / name).exists() and firmware.is_own(file.read()):
            file.remove()
    names = [TFLITE_FILE, ONNX_FILE, REPORT_FILE, *delivery.companions]
    if labels := delivery.model_labels:
        if _is_edited(pipeline, labels.file):
            logger.info(f"{labels.file} was edited, so the new one stays in {record.folder}.")
            labels = labels.model_copy(update={"file": f"{record.folder}/{labels.file}"})
            delivery = delivery.model_copy(update={"model_labels": labels})
        else:
            names.append(labels.file)
    for name in names:
        (pipeline.root / name).write((pipeline.root / record.folder / name).read())
    return delivery


def _is_edited(pipeline: RunFolder, name: str) -> bool:
    """Returns whether a file at the top of the folder is no stage's copy of it."""
    if not (file := pipeline.root / name).exists():
        return False
    copies = (pipeline.root / stage / name for stage in pipeline.root.children())
    return not any(copy.exists() and copy.read() == file.read() for copy in copies)
