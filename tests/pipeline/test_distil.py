"""`dml distil`, with a tiny teacher in the hub's cache and no network."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.stats import binomtest

import dml
from dml import distiller, pipeline
from dml.distiller import Request, precision, students, timing
from dml.distiller.allocation import ImageCounts
from dml.distiller.design import count_images
from dml.distiller.trial_export import TrialFile, trial_export
from dml.export.limits import Limits
from dml.export.targets.micro.arena import Arena
from dml.launch import Setup
from dml.nets import find, hub
from dml.runs.storage import LocalPath
from dml.system import clock
from dml.system.backend import tf
from dml.tracking.mlflow_run import MlflowRun
from dml.tracking.pictures import mirror
from tests import fake_hub, helpers
from tests.data import pictures
from tests.helpers import LINEAR, MAPS, cli, refusal, summary

SHORT = "dml.plan.time_budget.SECONDS_TO_FINISH"  # a huge value leaves each stage the fewest steps


@pytest.fixture(scope="module")
def distilled(shapes, new_store, tmp_path_factory):
    """The arguments and the output of one whole command. Do not change its folder."""
    root = tmp_path_factory.mktemp("distilled")
    more = helpers.write_shapes(root / "more", [("train", 10)], seed=1)
    arguments = ["--data", shapes, "--unlabelled", more, "--teacher", fake_hub.transformer()]
    arguments += ["--nets", MAPS, "--max-size", "9kB", "--max-ram", "20kB", "--time", "10m"]
    arguments += ["--tracking-uri", new_store(root / "mlflow.db")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SHORT, 1e6)
        patch.setattr("dml.training.step.trial.MAX_TRIAL_STEPS", 3)
        output = cli("distil", *arguments, "--out", root / "out")
    assert output.exit_code == 0, output.output
    return root / "out", arguments, output


def tflite_labels(file, images):
    serve = tf.lite.Interpreter(str(file)).get_signature_runner()
    int8 = (np.array(images, int) - 128).astype(np.int8)
    return np.array([serve(images=image[None])["probabilities"].argmax() for image in int8])


@pytest.mark.slow
@pytest.mark.xdist_group("distilled")
def test_the_result_is_measured_on_the_file_that_ships(distilled, shapes):
    out, _, output = distilled
    result, files = summary(out)["result"], sorted(shapes.glob("test/*/*.png"))
    labels = np.array([helpers.CLASSES.index(file.parent.name) for file in files])
    predicted = tflite_labels(out / result["file"], [np.asarray(Image.open(f)) for f in files])
    alone = dml.load(out / "alone").evaluate(shapes)["accuracy"]

    assert result["test"]["accuracy"] == pytest.approx(np.mean(predicted == labels))
    assert result["size_bytes"] == (out / "model.tflite").stat().st_size <= 9000
    assert result["baseline"]["test"]["accuracy"] == alone
    assert result["baseline"]["gain"] == pytest.approx(result["test"]["accuracy"] - alone)
    low, high = result["baseline"]["interval"]
    assert low < result["baseline"]["gain"] < high
    assert result["teacher"]["test"]["accuracy"] > 0.5
    for text in (output.stdout, (out / "report.html").read_text()):
        assert f"{result['test']['accuracy']:.1%}" in text
        assert ("no gain" if result["shipped"] == "baseline" else f"{100 * low:+.1f} to") in text
    headline = result["headline"]
    wilson = binomtest(int(np.sum(predicted == labels)), 45).proportion_ci(method="wilson")
    assert (headline["split"], headline["score"]) == ("test", result["test"]["accuracy"])
    assert headline["interval"] == pytest.approx(list(wilson))
    assert output.stdout.startswith(f"model.tflite has {headline['score']:.1%} accuracy (95%")
    with zipfile.ZipFile(out / "model.tflite") as archive:
        assert json.loads(archive.read("dml.json"))["headline"] == headline
        assert archive.read("labels.txt").decode().split() == helpers.CLASSES
    _, parent, children = helpers.mlflow_runs(out)
    assert parent.data.metrics["headline/low"] == headline["interval"][0]
    assert output.stdout.splitlines()[0] in parent.data.tags["mlflow.note.content"]
    assert set(children) == {"teachers", "alone", "student", "deliver"}
    assert children["deliver"].data.metrics["test/accuracy"] == result["test"]["accuracy"]


@pytest.mark.slow
@pytest.mark.xdist_group("distilled")
def test_a_limit_on_ram_delivers_what_firmware_needs(distilled, shapes, monkeypatch):
    out, arguments, output = distilled
    result, header = summary(out)["result"], (out / "model.h").read_text()
    assert (result["target"], result["integer_only"]) == ("micro", True)
    assert f"_ARENA_BYTES {result['arena_bytes']}\n" in header and result["arena_bytes"] <= 20_000
    size = (out / "model.tflite").stat().st_size
    assert f"_DATA_BYTES {size}\n" in header and (out / "model_test.c").exists()
    files = sorted(shapes.glob("test/*/*.png"))
    for model in (out, out / "model.onnx", out / "model.tflite"):
        known = np.mean([answer["known"] for answer in dml.load(model).predict(files)])
        assert known == pytest.approx(result["known"], abs=0.1)
    assert f"It calls {known:.1%} of the test images known" in output.stdout
    taught = f"It learned from {arguments[5]}, whose licence is not known"
    assert taught in (out / "report.html").read_text()

    client, _, children = helpers.mlflow_runs(out)
    remote = MlflowRun(client, client.create_run(children["deliver"].info.experiment_id))
    monkeypatch.setattr("dml.tracking.pictures.are_allowed", lambda client, run: False)
    mirror(remote, [LocalPath(out / name) for name in result["companions"]])
    assert {file.path for file in client.list_artifacts(remote.id)} == {"model.c", "model.h"}
    client.delete_run(remote.id)


@pytest.mark.slow
@pytest.mark.xdist_group("distilled")
def test_the_report_and_mlflow_ship_the_file_and_no_stage(distilled, shapes):
    out = distilled[0]
    weak = helpers.train(nets=LINEAR, data=shapes, steps=1, optimizer={"learning_rate": 1e-9})
    cli("report", weak.folder, out, "--out", "both.html")

    wrong = round(45 * (1 - dml.load(out / "model.tflite").evaluate(shapes)["accuracy"]))
    for file in (out / "report.html", Path("both.html")):
        page = file.read_text()
        assert re.findall("<h2>Ship (.*)</h2>", page) == ["model.tflite"]
        assert '<bdi>model.tflite</bdi> <span class="badge">ship' in page
        assert f"It gets {wrong} of the 45" in page.split("coverage, for <bdi>model.tflite")[1]
    client, parent, _ = helpers.mlflow_runs(out)
    runs = client.search_runs([parent.info.experiment_id])
    assert [r.data.tags["dml.ship"] for r in runs if "dml.ship" in r.data.tags] == ["model.tflite"]
    assert sum("Ship " in r.data.tags.get("mlflow.note.content", "") for r in runs) == 1
    result = summary(out)["result"]
    assert parent.data.metrics["test/accuracy"] == pytest.approx(result["test"]["accuracy"])
    assert parent.data.params["data"] and parent.data.tags["dml.target"] == "micro"
    assert "model.tflite" in [each.path for each in client.list_artifacts(parent.info.run_id)]
    assert "was not measured" not in (out / "report.html").read_text()
    assert distilled[2].stderr.count("Plan\n") == 1
    assert max(len(line) for line in distilled[2].stdout.splitlines() if "─" in line) <= 80


@pytest.mark.slow
@pytest.mark.xdist_group("distilled")
def test_the_folder_is_a_model_in_every_command_wherever_it_is_moved(distilled, shapes):
    shutil.copytree(distilled[0], "moved")
    image = shapes / "test/down/0.png"
    expected = dml.load("moved/model.onnx").probabilities([image])
    np.testing.assert_allclose(dml.load("moved").probabilities([image]), expected, atol=1e-5)
    for command in (
        ("predict", "moved", image),
        ("evaluate", "moved", "--data", shapes),
        ("export", "moved", "--format", "keras", "--out", "again.keras"),
        ("train", "--nets", LINEAR, "--teacher", "moved", "--data", shapes, "--dry-run"),
        ("report", "moved"),
    ):
        assert cli(*command).exit_code == 0, command
    assert "Ship model.tflite" in Path("moved/report.html").read_text()


@pytest.mark.slow
@pytest.mark.xdist_group("distilled")
def test_it_resumes_and_its_pipeline_can_be_edited(distilled):
    out, arguments, first = distilled
    shutil.copytree(out, "out")
    arguments = [*arguments[:-1], "none", "--out", "out"]
    arguments[1] = shutil.copytree(arguments[1], "moved photos")
    Path("out/model.onnx").unlink()

    again = cli("distill", *arguments)

    assert again.stderr.count("it is skipped") == 4 and Path("out/model.onnx").exists()
    assert again.stdout.splitlines()[-6:] == first.stdout.splitlines()[-6:]
    options = {"unlabelled": arguments[3], "teacher": arguments[5], "nets": MAPS, "time": "10m"}
    run = dml.distil(
        arguments[1], max_size="9kB", max_ram="20kB", out="out", tracking_uri="none", **options
    )
    assert run.summary["result"] == summary(out)["result"]
    assert "--seed was 0" in refusal("distil", *arguments, "--seed", 1)
    raw = yaml.safe_load(Path("out/pipeline.yaml").read_text())
    raw["stages"]["deliver"]["deliver"]["max_size"] = "10kB"
    Path("out/pipeline.yaml").write_text(yaml.safe_dump(raw, sort_keys=False))
    edited = cli("run", "out/pipeline.yaml", "--out=out", "--tracking-uri=none", "--allow-code")
    assert edited.stderr.count("it is skipped") == 3, edited.output
    assert summary("out")["current"] == ["teachers", "alone", "student", "deliver+1"]


@pytest.mark.slow
def test_with_no_network_it_offers_mutual_learning_and_that_needs_none(shapes):
    message = refusal("distil", "--data", shapes)
    assert "hf download facebook/dinov2-small" in message and "--teacher none" in message
    assert not list(Path().glob("runs/*"))

    flags = ("--teacher=none", "--no-pretrained")
    plan = cli("distil", "--data", shapes, *flags, "--max-size=150kB", "--dry-run").stdout
    sizes = re.findall(r"resnet8 from its own first weights, ([\d.]+) kB", plan)
    assert len(sizes) == 2 and float(sizes[0]) <= 150 and "learn from each other" in plan


@pytest.mark.slow
def test_limits_and_times_that_cannot_be_met_are_refused_before_anything_is_stored(shapes):
    command = ("distil", "--data", shapes, "--teacher", "none", "--nets", LINEAR, "--out", "out")
    message = refusal(*command, "--max-size", "1kB", "--max-ram", "1kB")
    least = re.search(r"No net keeps to 1 kB.* would do is (--max-size \w+ --max-ram \w+)", message)
    assert "of RAM" in cli(*command, *least[1].split(), "--dry-run").stdout
    assert re.search(r"too short.* at least --time \d+", refusal(*command, "--time", "5s"))
    assert "as in 500kB or 1MB" in refusal(*command, "--max-size", "1")
    assert "Students" in cli(*command, "--dry-run").stdout
    assert not Path("out").exists()


@pytest.fixture(scope="module")
def photo_folder(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for index in range(30):
        (folder := root / "ab"[index % 2]).mkdir(exist_ok=True)
        pictures.photo(random, (200, 170)).save(folder / f"{index}.jpg")
    return root


@pytest.fixture(scope="module")
def photo_data(photo_folder):
    return helpers.resolved(nets=f"{LINEAR},{LINEAR}", data=str(photo_folder), baseline=True)[1]


@pytest.fixture
def photos(photo_folder, photo_data):
    """The data set of 30 photos, which the test's folder has as `photos`."""
    Path("photos").symlink_to(photo_folder)
    return photo_data


@pytest.mark.slow
def test_a_trial_file_is_as_large_as_the_trained_one(shapes, trained):
    dataset = helpers.resolved(nets=LINEAR, data=str(shapes))[1]
    trial = trial_export("resnet8", (12, 12), dataset, Limits(target="integer"))
    flags = ("--target", "integer", "--out", "m.tflite", "--json")
    size = json.loads(cli("export", f"{trained.folder}:big", *flags).stdout)["bytes"]
    assert 0.9 * trial.size_bytes < size <= trial.size_bytes


@pytest.fixture
def made_up_files(monkeypatch):
    sizes = {"mobilenetv3_large": 3.4, "mobilenetv3_small": 1.1, "mobilenetv3_small_075": 0.8}
    sizes["mobilenetv3_small_050"] = 0.4

    def made_up_file(net, size, dataset, limits):
        width, area = find(net).width, size[0] * size[1]
        if "minimal" in net:
            megabytes = 0.02 + 1.2e-6 * np.interp(
                width, *zip(*find(net).parameter_counts.items(), strict=True)
            )
        else:
            megabytes = sizes.get(net) or 5 * (width / 100) ** 2
        arena = Arena(7 * area, int(15_000 + 90_000 * megabytes))
        return TrialFile(int(megabytes * 1e6), megabytes * area / 128**2, arena)

    monkeypatch.setattr(students, "trial_export", made_up_file)
    monkeypatch.setattr("dml.system.hardware.has_fast_bfloat16", lambda: False)
    monkeypatch.setattr(students, "plainly_fitting", lambda net, dataset, limits: None)
    monkeypatch.setattr(timing, "time_net", lambda student, dataset: timing.NetTiming(0.5, 1e-4))


@pytest.mark.usefixtures("made_up_files")
@pytest.mark.parametrize(
    ("limits", "asked", "expected"),
    [
        ({"max_size": "1MB"}, None, ("mobilenetv3_minimal", 224)),
        ({"max_size": "5MB"}, None, ("mobilenetv3_minimal", 224)),
        ({"max_size": "5MB", "target": "phone"}, None, ("mobilenetv3_large", 224)),
        ({"max_size": "2MB", "target": "phone"}, None, ("mobilenetv3_minimal", 224)),
        ({"max_size": "1MB"}, "resnet", ("resnet10_040", 160)),
        ({"max_size": "300kB"}, "mobilenet", ("mobilenetv3_minimal9", 224)),
        ({"max_size": "550kB"}, "mobilenetv3_small", ("mobilenetv3_small_050", 224)),
        ({"max_size": "300kB", "max_ram": "200kB"}, None, ("mobilenetv3_minimal9", 144)),
        ({"max_size": "100kB", "max_ram": "100kB"}, None, ("mobilenetv3_minimal7_060", 96)),
        ({"max_size": "1MB", "max_ram": "100kB"}, None, ("mobilenetv3_minimal9_075", 96)),
        ({"max_latency": "0.5ms"}, None, ("mobilenetv3_minimal", 112)),
    ],
)
def test_the_largest_net_that_fits_is_chosen(photos, monkeypatch, limits, asked, expected):
    monkeypatch.setattr(students, "download_problem", lambda net, init: None)
    search = students.StudentSearch(photos, Request.of(data="photos", nets=asked, **limits).limits)
    student = search.best_fitting(asked)
    assert (student.net, search.largest_side(student)) == expected


@pytest.mark.usefixtures("made_up_files", "photos")
def test_a_net_that_integers_ruin_is_refused_for_a_target_that_needs_them():
    flags = ("--teacher=none", "--nets=mobilenetv3_small", "--max-ram=1MB")
    assert "ruins mobilenetv3_small" in refusal("distil", "--data", "photos", *flags)


def test_a_backbone_sees_every_photo_first_if_all_splits_are_drawn(photos):
    sizes = [len(split) for split in (photos.train, photos.validation, photos.test)]
    assert count_images(photos) == ImageCounts(*sizes, grouped=30)


@pytest.mark.usefixtures("made_up_files")
def test_cached_weights_are_used_when_those_of_a_larger_net_cannot_be_had(photos, monkeypatch):
    def fetch(source, file):
        if "mobilenetv3_small_075" not in source:
            raise hub.Unavailable("offline")
        Path(file).write_text("{}")
        return Path(file)

    monkeypatch.setattr(hub.files, "fetch", fetch)
    search = students.StudentSearch(photos, Limits.parse({"max_size": "2MB", "target": "phone"}))
    student = search.best_fitting("mobilenetv3_small")
    assert student.net == "mobilenetv3_small_075"
    assert student.init == "hf://timm/mobilenetv3_small_075.lamb_in1k"


@pytest.mark.usefixtures("made_up_files", "photos")
@pytest.mark.parametrize("flags", [(), ("--nets", "mobilenet"), ("--max-size", "300kB")])
def test_a_student_starts_from_random_weights_only_when_that_is_asked_for(flags):
    command = ("distil", "--data", "photos", "--teacher", "none", "--dry-run", *flags)
    message = refusal(*command)
    assert "hf download timm/" in message and "--no-pretrained" in message
    assert "from its own first weights" in cli(*command, "--no-pretrained").stdout


@pytest.fixture
def generated(made_up_files, photos, monkeypatch):
    """A function that gives the configs of the two stages that a command would train."""
    monkeypatch.setattr(students, "download_problem", lambda net, init: None)
    monkeypatch.setattr("dml.pipeline.runner.run", lambda *arguments, budget: None)

    def generate(settings, **options):
        request = Request.of(data="photos", teacher="none", settings=settings, **options)
        distiller.distil(request, "out", Setup(tracking_uri="none"), print, clock.now())
        stages = pipeline.read("out/pipeline.yaml", [], Setup(tracking_uri="none"))
        return [named.stage.config for named in stages[1:3]]

    return generate


def test_settings_reach_both_stages_through_the_pipeline_file(generated):
    settings = {"data.image_size": "48x80", "data.augment.flip": False, "data.validation": 0.3}
    settings |= {"optimizer.learning_rate": 0.5, "steps": 7, "mutual.kl.weight": 9}
    settings |= {"peers.1.seed": 5, "stages.alone.train.batch_size": 4}

    alone, student = generated(settings, nets="resnet10_010", pretrained=False)

    for config in (alone, student):
        assert (config.data.image_size, config.data.validation) == ((48, 80), 0.3)
        assert config.data.augment["flip"] is False and config.data.augment["jitter"] == 0.1
        assert {peer.optimizer["learning_rate"] for peer in config.peers} == {0.5}
        assert (config.steps, config.time) == (7, None)
    assert not alone.mutual and student.mutual["kl"]["weight"] == 9
    assert (alone.batch_size, student.peers[1].seed) == (4, 5)
    with pytest.raises(dml.InputError, match="--set steps was 7"):
        generated(settings | {"steps": 8}, nets="resnet10_010", pretrained=False)


def test_classes_that_mirror_each_other_are_not_flipped_in_any_stage(generated):
    Path("photos").unlink()
    random = np.random.default_rng(0)
    for index in range(160):
        photo = pictures.photo(random, (128, 128))
        side, left = [("left", 5), ("right", 83)][index % 2]
        photo.paste((0, 60, 255), (left, 30, left + 40, 100))
        (folder := Path("photos", side)).mkdir(parents=True, exist_ok=True)
        photo.save(folder / f"{random.integers(1 << 40):x}.jpg")
    for config in generated({}, nets="resnet10_010", pretrained=False):
        assert config.data.augment["preset"] == "natural" and not config.data.augment["flip"]


def test_both_fine_tunes_start_from_a_fitted_head_and_only_the_students_knows_the_teachers(
    generated, monkeypatch
):
    monkeypatch.setattr("dml.pipeline.parsing._check", lambda stages, setup: None)
    alone, student = generated(
        {"data.validation": 0.2},
        test_data=str(helpers.write_shapes(Path("test"), [("test", 2)], ["a", "b"])),
    )
    assert [peer.init for peer in (*alone.peers, *student.peers)] == [
        "teachers:alone",
        "teachers",
        "hf://timm/tf_mobilenetv3_small_minimal_100.in1k",
    ]
    assert alone.peers[0].optimizer == student.peers[0].optimizer
    assert alone.data.augment == student.data.augment


@pytest.mark.parametrize(
    ("is_native", "seconds", "expected"),
    [(True, 0.5, "bfloat16"), (True, 0.95, "float32"), (False, 0.5, "float32")],
)
def test_bfloat16_is_used_where_it_proves_faster(
    generated, monkeypatch, is_native, seconds, expected
):
    timings = {"float32": 1, "bfloat16": seconds}
    monkeypatch.setattr("dml.system.hardware.has_fast_bfloat16", lambda: is_native)
    monkeypatch.setattr(
        precision, "time_step", lambda _, __, kind: precision.StepTiming(0, timings[kind])
    )
    configs = generated({}, nets="resnet10_010", pretrained=False)
    assert [config.precision for config in configs] == [expected, expected]


def test_a_step_can_be_timed_in_both_precisions(photos):
    student = students.Student(helpers.NORMED, None, 12, TrialFile(1, 1))
    for kind in ("float32", "bfloat16"):
        assert 0 < precision.time_step(student, photos, kind).image < np.inf


def test_a_named_augmentation_is_not_made_stronger(generated):
    alone, _ = generated({"data.augment": "none"}, nets="resnet10_010", pretrained=False)
    assert alone.data.augment == {"preset": "none"}


@pytest.mark.usefixtures("made_up_files", "photos")
@pytest.mark.parametrize(
    ("setting", "expected"),
    [("seed=1", "as --seed"), ("data.imagesize=3", "data.image_size"), ("epoch=3", "epochs")],
)
def test_a_wrong_setting_is_refused(setting, expected):
    flags = ("--teacher", "none", "--no-pretrained", "--set", setting)
    assert expected in refusal("distil", "--data", "photos", *flags)


def test_nets_share_a_size_that_each_can_take_on_narrow_images():
    pixels = np.random.default_rng(0).integers(0, 256, (30, 10, 100, 3), np.uint8)
    source = dml.data.cache_arrays({"x_train": pixels, "y_train": np.arange(30) % 2})
    dataset = helpers.resolved(nets=LINEAR, data=source)[1]
    file = TrialFile(1, 1)
    pair = [students.Student(net, "weights", 96, file) for net in ("mobilenetv3_small", "resnet8")]
    sides = students.StudentSearch(dataset, Limits()).shared_sides(pair)
    assert min(dataset.size_for(sides[-1])) >= 32
