import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import dml
from dml.runs.events import Saved
from dml.runs.folder import RunFolder
from dml.runs.storage import LocalPath, storage_path
from dml.training.devices.towers import Towers
from dml.training.trainer import Trainer
from tests import helpers
from tests.helpers import LINEAR, NORMED, assert_same_arrays, last_checkpoint, train


def weights_of(folder, member):
    arrays = last_checkpoint(folder)
    return {k.split("/", 1)[1]: v for k, v in arrays.items() if k.startswith(f"{member}/")}


def curve(folder, member, metric):
    records = map(json.loads, Path(folder, "history.jsonl").read_text().splitlines())
    own = [r for r in records if r["member"] == member and metric in r["metrics"]]
    return {record["step"]: record["metrics"][metric] for record in own}


@pytest.mark.slow
def test_a_twin_equals_the_same_net_trained_alone(shapes):
    common = {"data": shapes, "augment": "strong", "average": 0.9, "steps": 10}
    both = train(nets=[NORMED, NORMED], baseline=True, **common)
    alone = train(peers=[{"net": NORMED, "seed": 1}], **common)

    twin = weights_of(both.folder, "normed-1-alone")
    assert_same_arrays(twin, weights_of(alone.folder, "normed-0"))
    scores = both.summary["peers"][1]["baseline"]["test"]
    assert scores == pytest.approx(alone.summary["peers"][0]["test"], abs=1e-6)
    kernel = "weights/conv2d/kernel"
    assert not np.allclose(twin[kernel], weights_of(both.folder, "normed-1")[kernel])


@pytest.mark.slow
def test_peers_of_mixed_sizes_have_their_own_optimizers(shapes):
    own = {"name": "sgd", "learning_rate": 0.5, "schedule": {"name": "step", "every": 1}}
    peers = [{"net": LINEAR, "optimizer": own, "image_size": 6}, "inception"]
    run = train(peers=peers, data=shapes, epochs=2, optimizer={"schedule": "constant"})

    assert run.summary["peers"][0]["parameters"] == (6 * 6 * 3 + 1) * 3
    assert curve(run.folder, "linear-0", "train/learning_rate") == {6: 0.5, 12: 0.05}
    inception = "inception_v1_small-1"
    assert curve(run.folder, inception, "train/learning_rate") == {6: 0.01, 12: 0.01}
    terms = ("softmax", "auxiliary", "mutual_kl", "l2")
    total = sum(curve(run.folder, inception, f"train/loss_{term}")[12] for term in terms)
    assert curve(run.folder, inception, "train/loss")[12] == pytest.approx(total)


def test_the_saved_model_is_the_best_on_validation_data(shapes):
    # So high a rate makes the validation curve jump about.
    optimizer = {"learning_rate": 3, "schedule": "constant", "weight_decay": 1}
    keys = {"steps": 12, "validate_every": 1, "average": 0, "select": "best"}
    run = train(nets=LINEAR, data=shapes, optimizer=optimizer, **keys)
    peer = run.summary["peers"][0]
    accuracy, loss = (curve(run.folder, peer["name"], f"val/{m}") for m in ("accuracy", "loss"))

    assert peer["best_step"] == max(accuracy, key=lambda s: (accuracy[s], -loss[s])) < 12
    assert peer["validation"]["accuracy"] == accuracy[peer["best_step"]]
    assert peer["validation"]["loss"] <= loss[peer["best_step"]]  # it is calibrated
    assert dml.load(run).evaluate(shapes)["loss"] == pytest.approx(peer["test"]["loss"], rel=1e-4)


def test_the_averaged_weights_are_what_is_saved(shapes):
    run = train(nets=NORMED, data=shapes, average=0.99)
    arrays = weights_of(run.folder, "normed-0")
    names = [key.removeprefix("best/") for key in arrays if key.startswith("best/")]
    assert len(names) == 7
    for name in names:
        np.testing.assert_array_equal(arrays[f"best/{name}"], arrays[f"average/{name}"])
        assert not np.allclose(arrays[f"best/{name}"], arrays[f"weights/{name}"])


def test_a_nan_names_the_peer_and_the_step_and_keeps_the_last_checkpoint(shapes):
    wild = {"name": "sgd", "learning_rate": 1e4, "weight_decay": 1, "schedule": "constant"}
    peers = [LINEAR, {"net": LINEAR, "name": "wild", "optimizer": wild}]
    with pytest.raises(dml.TrainingError, match=r"of wild is NaN or infinite at step 6\..*step 4"):
        train(peers=peers, data=shapes, steps=30, checkpoint_every=2, out="run")
    assert helpers.summary("run")["status"] == "failed"
    assert all(np.isfinite(array).all() for array in last_checkpoint("run").values())


class TestResume:
    KEYS = {"nets": [NORMED, LINEAR], "steps": 14, "checkpoint_every": 4, "average": 0.9}

    @pytest.fixture(scope="class")
    @classmethod
    def whole(cls, shapes, tmp_path_factory):
        return train(data=shapes, out=tmp_path_factory.mktemp("whole"), **cls.KEYS)

    @pytest.fixture
    def broken(self, whole):
        """As if killed after the checkpoint of step 12."""
        shutil.copytree(whole.folder, "run")
        shutil.rmtree("run/models")
        shutil.rmtree("run/checkpoints/step-000000014")
        Path("run/summary.json").write_text(json.dumps(whole.summary | {"status": "running"}))
        return Path("run/checkpoints/step-000000012")

    def test_only_the_last_few_checkpoints_are_kept(self, whole):
        kept = sorted(path.name for path in Path(whole.folder, "checkpoints").iterdir())
        assert kept == ["step-000000008", "step-000000012", "step-000000014"]

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("file", "content", "step"),
        [
            ("normed-0.npz", b"PK", 8),
            ("linear-1.npz", None, 8),
            ("checkpoint.json", b"{", 8),
            ("checkpoint.json", None, 8),
            ("../step-000000014/normed-0.npz", b"half a save", 12),
        ],
    )
    def test_a_damaged_checkpoint_is_passed_over(self, whole, broken, shapes, file, content, step):
        path = (broken / file).resolve()
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content) if content else path.unlink()

        run = train(data=shapes, out="run", **self.KEYS)

        assert run.summary["resumed_from"] == step
        assert run.summary["peers"] == whole.summary["peers"]
        assert_same_arrays(last_checkpoint("run"), last_checkpoint(whole.folder))
        losses = (curve(folder, "normed-0", "train/loss") for folder in ("run", whole.folder))
        assert next(losses) == next(losses)

    @pytest.mark.slow
    def test_the_user_hears_of_the_damage(self, broken, shapes, capsys):
        (broken / "normed-0.npz").write_bytes(b"")
        train(data=shapes, out="run", **self.KEYS)
        assert "step-000000012 is damaged (normed-0.npz has the wrong" in capsys.readouterr().err

    @pytest.mark.parametrize("full", ["history.jsonl", "checkpoint.json"])
    def test_a_full_disk_leaves_the_checkpoint_before(self, whole, shapes, monkeypatch, full):
        plan = helpers.planned(data=str(shapes), batch_size=16, **self.KEYS)

        def write(file, content, really=LocalPath.write):
            if file.name == full:
                Path(str(file)).with_name(f".{full}.draft").symlink_to("/dev/full")
            really(file, content)

        def append(file, offset, content, really=LocalPath.write_after):
            really(file, offset, content[:20])  # the disk fills in the middle of a line
            Path("/dev/full").write_bytes(content)

        def fill_the_disk(event):
            if event == Saved(4):
                monkeypatch.setattr(LocalPath, "write", write)
                if full == "history.jsonl":
                    monkeypatch.setattr(LocalPath, "write_after", append)
                filled.append(True)
            if filled:
                loop._recorder._written = float("inf")  # so that the save is the next to write

        filled, sound = [], (LocalPath.write, LocalPath.write_after)
        loop = Trainer(plan, RunFolder(storage_path("run")), Towers(), fill_the_disk)
        with pytest.raises(dml.TrainingError, match=r"No space left on device.*from step 4"):
            loop.fit()
        monkeypatch.setattr(LocalPath, "write", sound[0])
        monkeypatch.setattr(LocalPath, "write_after", sound[1])
        assert [path.name for path in Path("run/checkpoints").iterdir()] == ["step-000000004"]

        loop = Trainer(plan, RunFolder(storage_path("run")), Towers(), lambda event: None)
        assert loop.done == 4
        loop.fit()
        assert_same_arrays(last_checkpoint("run"), last_checkpoint(whole.folder))


def test_metrics_are_read_for_many_steps_at_once_and_a_nan_keeps_its_step(shapes, monkeypatch):
    from dml.training.record import recorder
    from dml.training.step import train_step

    fetched, fetch = [], train_step.TrainStep.fetch
    monkeypatch.setattr(recorder.Recorder, "is_progress_due", lambda self: False)
    monkeypatch.setattr(
        train_step.TrainStep,
        "fetch",
        lambda s, steps: fetched.append(len(steps)) or fetch(s, steps),
    )
    optimizer = {"name": "sgd", "learning_rate": 1e30, "schedule": "constant"}
    with pytest.raises(dml.TrainingError, match=r"at step 2\. .* No checkpoint was saved"):
        train(nets=LINEAR, data=shapes, steps=12, optimizer=optimizer, out="run")
    assert fetched == [6] and not list(Path("run").glob("checkpoints/*"))


def test_slow_input_is_measured_and_warned_of(shapes, monkeypatch, capsys):
    from dml.training.record import timer

    add_step = timer.RunTimer.add_step  # each step is booked as 4 s, of which it waited 3
    monkeypatch.setattr(timer.RunTimer, "add_step", lambda self, *_: add_step(self, 4, 3))
    run = train(nets=LINEAR, data=shapes, epochs=7)
    assert run.summary["input_wait"] == curve(run.folder, None, "input_wait")[42] == 0.75
    assert capsys.readouterr().err.count("waited for images 75% of the time") == 1


@pytest.mark.slow
def test_a_deterministic_run_learns_the_same_in_two_processes(shapes):
    options = ["--nets", NORMED, "--data", shapes, "--steps", 3, "--tracking-uri", "none"]
    for out in ("a", "b"):
        assert (
            helpers.run("train", *options, "--set", "deterministic=true", "--out", out).returncode
            == 0
        )
    assert_same_arrays(last_checkpoint("a"), last_checkpoint("b"))


def test_keep_start_saves_a_mix_of_the_first_and_the_last_weights(shapes):
    def saved(**keys):
        run = train(nets=[NORMED], data=shapes, steps=6, average=0, select="last", **keys)
        return weights_of(run.folder, "normed-0")

    kernel = "conv2d/kernel"
    start = saved(optimizer={"learning_rate": 1e-12})[f"best/{kernel}"]
    last, mixed = saved()[f"best/{kernel}"], saved(keep_start=0.25)[f"best/{kernel}"]
    assert np.abs(last - start).max() > 1e-3
    np.testing.assert_allclose(mixed, 0.75 * last + 0.25 * start, atol=1e-6)
