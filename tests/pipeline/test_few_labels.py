"""`dml distil` with a handful of labels, at any time, with tiny backbones in the hub's cache."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import dml
from dml import data, teachers
from dml.config import Data, Teacher
from dml.distiller import held_out
from dml.distiller.start import Earlier
from dml.runs.folder import RunFolder
from dml.runs.storage import storage_path
from dml.system import logs
from dml.teachers import features
from dml.teachers.sources.cohort import Targets
from tests import fake_hub, helpers
from tests.helpers import LINEAR, PLAIN, cli, refusal, summary


@pytest.fixture(scope="module", autouse=True)
def _fewest_steps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dml.plan.time_budget.SECONDS_TO_FINISH", 1e6)
        patch.setattr("dml.training.step.trial.MAX_TRIAL_STEPS", 3)
        yield


def write_manifest(root, labels, unlabelled=30, classes=helpers.CLASSES):
    """A table in which only the first images of each class have their label."""
    helpers.write_shapes(root, [("images", labels + unlabelled)], classes)
    rows = (
        f"images/{name}/{n}.png,{name if n < labels else ''}"
        for name in classes
        for n in range(labels + unlabelled)
    )
    (root / "labels.csv").write_text("\n".join(["path,label", *rows]))
    return root / "labels.csv"


def arguments(source, out, time="10m"):
    teachers = (f"--teacher={fake_hub.transformer(kind)}" for kind in ("dinov2", "vit"))
    sizes = (f"--set=teachers.{index}.image_size=12" for index in (0, 1))
    flags = ("--nets", PLAIN, "--max-size", "12kB", "--time", time, "--out", out)
    return "distil", "--data", source, *teachers, *sizes, *flags


def pressing_ctrl_c(moment):
    """Presses it once, at the first progress message that starts with `moment`."""
    pressed = []

    def press(message):
        if message.startswith(moment) and not pressed:
            pressed.append(signal.raise_signal(signal.SIGINT))

    return logs.listening(press, logs.PROGRESS)


@pytest.fixture(scope="module")
def few(tmp_path_factory, new_store):
    """The folder, the manifest and the output of a command with three labels in a class."""
    root = tmp_path_factory.mktemp("few")
    manifest, store = write_manifest(root / "photos", 3), new_store(root / "mlflow.db")
    output = cli(*arguments(manifest, root / "out"), "--tracking-uri", store)
    assert output.exit_code == 0, output.output
    return root / "out", manifest, output


@pytest.mark.slow
def test_every_label_trains_and_the_headline_is_cross_validated(few):
    out, _, output = few
    assert summary(out / "student")["images"] == {"train": 9}
    headline = summary(out)["result"]["headline"]
    low, high = headline["interval"]
    assert (headline["split"], headline["images"]) == ("cross_validation", 9) and high - low > 0.25
    assert "cross-validation" in output.stdout.splitlines()[0]
    assert dml.load(out / "model.tflite").cards[0].headline.model_dump(mode="json") == headline
    assert "cross-validation" in (out / "report.html").read_text()


@pytest.mark.slow
def test_each_teacher_is_a_peer_in_mlflow_with_its_figures_alone_and_together(few):
    _, _, children = helpers.mlflow_runs(few[0] / "teachers")
    teachers = summary(few[0] / "teachers")["teachers"]
    assert len(teachers) == 2 and sum(each["weight"] for each in teachers) == pytest.approx(1)
    for each in teachers:
        metrics = children[each["name"]].data.metrics
        assert (metrics["weight"], metrics["images_seen"]) == (each["weight"], 99)
        assert metrics["cross_validation/accuracy"] == each["cross_validation"]["accuracy"]
        alone = each["alone"]["cross_validation"]["accuracy"]
        assert metrics["alone/cross_validation/accuracy"] == alone


@pytest.mark.slow
def test_what_ships_follows_the_teachers_no_worse_than_the_frozen_net(few):
    out = few[0]
    run = RunFolder(storage_path(str(out / "student")))
    unlabelled = data.of_run(run, with_unlabelled=True).unlabelled
    targets = Targets.read(storage_path(str(out / "teachers/cohort.targets")))
    wanted = targets.logits[targets.rows_of(unlabelled)].argmax(axis=1)
    images = unlabelled.read(np.arange(90))
    shipped, student = (
        np.mean(dml.load(model).probabilities(images).argmax(axis=1) == wanted)
        for model in (out, out / "student")
    )
    floor = summary(out / "teachers")["peers"][0]["agreement"]
    assert shipped >= max(student, floor) - 0.02


@pytest.mark.slow
def test_more_time_goes_on_and_less_is_refused(few, progress):
    shutil.copytree(few[0], "out")
    assert "--time was" in refusal(*arguments(few[1], "out", "5m"))

    assert cli(*arguments(few[1], "out", "20m"), "--tracking-uri=none").exit_code == 0

    assert summary("out")["current"][1] == "student+1" and summary("out")["status"] == "finished"
    assert not [line for line in progress if line.startswith("Running hf://")]


@pytest.mark.slow
def test_a_model_names_only_the_teachers_that_it_learned_from(few):
    alone, frozen = (dml.load(f"{few[0]}/teachers{name}").cards[0] for name in (":alone", ""))
    assert alone.licences == [] and [each.role for each in frozen.licences] == 2 * ["teacher"]


@pytest.mark.slow
def test_ctrl_c_before_any_new_student_keeps_the_result(few):
    shutil.copytree(few[0], "out")
    result = summary("out")["result"] | {"shipped": "student", "model": "student"}
    Path("out/summary.json").write_text(json.dumps(summary("out") | {"result": result}))

    with pressing_ctrl_c("Running the frozen"):
        stopped = cli(*arguments(few[1], "out", "20m"), "--tracking-uri=none")

    assert (stopped.exit_code, summary("out")["result"]) == (130, result), stopped.output


def test_a_new_plan_keeps_the_teachers_sizes_and_the_splits():
    source = teachers.source_of(Teacher(path=fake_hub.transformer("dinov2")))
    before = {source.block.path: Teacher(path=source.block.path, image_size=140, groups=False)}
    kept = Earlier(None, before, is_same_folder=True).as_before(source)
    assert source.sides and (kept.block.image_size, kept.sides) == ((140, 140), ())
    assert [Earlier(None, before, same).groups(source, True) for same in (1, 0)] == [False, True]


@pytest.mark.slow
def test_a_teacher_that_had_no_time_is_named_in_the_warnings(own_cache, monkeypatch):
    monkeypatch.setattr("dml.training.teaching.passes.GRACE_SECONDS", -1e6)
    output = cli(*arguments(write_manifest(Path("photos"), 2), "out"), "--tracking-uri=none")
    warnings = summary("out")["result"]["warnings"]
    assert sum("so it is left out" in warning for warning in warnings) == 2, output.output
    assert summary("out")["result"]["shipped"] == "frozen" and "only 10 steps" in output.stdout


def test_one_patient_in_each_class_stays_a_group_if_no_split_is_drawn():
    helpers.write_shapes(Path(), [("images", 3)])
    rows = [f"images/{c}/{n}.png,{c},p{c}" for c in helpers.CLASSES for n in range(3)]
    Path("labels.csv").write_text("\n".join(["path,label,who", *rows]))
    dataset = data.prepare(Data(source="labels.csv", group="who", validation=0), 0, need_test=False)
    assert len(set(dataset.train.groups)) == 3


def test_parquet_rows_with_no_label_are_unlabelled_images():
    helpers.write_shapes(Path(), [("images", 4)])
    files = sorted(Path("images").glob("*/*"))
    labels = [None if file.stem == "3" else file.parent.name for file in files]
    images = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    pyarrow.parquet.write_table(pyarrow.table({"image": images, "label": labels}), "all.parquet")
    spec = Data(source="all.parquet", unlabelled="all.parquet", validation=0)
    dataset = data.prepare(spec, 0, need_test=False)
    assert (len(dataset.train), len(dataset.unlabelled)) == (9, 3)


@pytest.mark.slow
def test_from_takes_a_new_class_and_runs_the_teachers_only_on_its_images(own_cache, monkeypatch):
    first = write_manifest(Path("before").absolute(), 1, 5, helpers.CLASSES[:2])
    output = cli(*arguments(first, "first"), "--tracking-uri=none")
    assert "headline" not in summary("first")["result"], output.output
    assert output.stdout.startswith("model.tflite could not be measured")
    grown, counts, compute = (
        write_manifest(Path("after").absolute(), 1, 5),
        [],
        features.Features.compute,
    )

    def counting(self, *given):
        before = self.is_known.sum()
        compute(self, *given)
        counts.append(self.is_known.sum() - before)

    monkeypatch.setattr(features.Features, "compute", counting)
    output = cli(*arguments(grown, "second"), "--from", "first", "--tracking-uri=none")

    assert counts[-2:] == [6, 6] and dml.load("second").classes == helpers.CLASSES
    assert f"weight tensors from {Path('first').absolute()}" in output.stderr


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["Running hf://", "Timing a few steps"])
def test_ctrl_c_delivers_the_best_model_so_far_and_the_same_command_goes_on(own_cache, moment):
    command = (*arguments(write_manifest(Path("photos"), 2), "out"), "--tracking-uri=none")
    with pressing_ctrl_c(moment):
        stopped = cli(*command)

    assert (stopped.exit_code, summary("out")["status"]) == (130, "interrupted"), stopped.output
    assert "goes on from there" in stopped.stderr and stopped.stdout.startswith("model.tflite has")
    assert dml.load("out/model.tflite").classes == helpers.CLASSES
    if moment.startswith("Running"):
        assert cli(*command).exit_code == 0 and summary("out")["result"]["student"]
        assert {each["images_seen"] for each in summary("out")["result"]["cohort"]} == {96}


def test_train_uses_blank_rows_only_as_unlabelled_images():
    manifest = str(write_manifest(Path("photos").absolute(), 10, 4))
    block = {"source": manifest, "validation": 0}
    assert len(helpers.resolved(nets=LINEAR, data=block)[1].train) == 30
    _, dataset = helpers.resolved(nets=f"{LINEAR},{LINEAR}", data=block | {"unlabelled": manifest})
    names = [dataset.unlabelled.name(n) for n in range(len(dataset.unlabelled))]
    assert sorted(int(Path(name).stem) for name in names) == sorted(3 * [10, 11, 12, 13])


@pytest.mark.parametrize(
    ("labels", "needs_both", "expected"),
    [
        (6, True, (False, 0)),
        (60, True, (True, 0.1)),
        (499, False, (False, 0)),
        (500, False, (True, 0)),
        (2000, False, (True, 0.1)),
    ],
)
def test_a_split_is_kept_back_only_if_it_can_say_something(labels, needs_both, expected):
    pixels = np.random.default_rng(0).integers(0, 256, (labels, 4, 4, 3), np.uint8)
    source = data.cache_arrays({"x_train": pixels, "y_train": np.arange(labels) % 3})
    train = data.locate(source).read()["train"]
    spec = held_out.with_splits(Data(source=source), train, needs_both, [])
    assert (bool(spec.test), spec.validation) == expected
    asked = held_out.with_splits(Data(source=source, validation=0.3), train, needs_both, [])
    assert asked.validation == 0.3
