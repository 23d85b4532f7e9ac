import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dml
from dml.inference import embeddings_file
from dml.models import formats
from dml.system.backend import keras
from tests import helpers
from tests.helpers import CLASSES, cli, refusal
from tests.report.test_report import Page


@pytest.fixture
def run(trained):
    """A copy to write to, which MLflow does not know."""
    shutil.copytree(trained.folder, "run")
    Path("run/summary.json").write_text(json.dumps(trained.summary | {"mlflow": None}))
    return "run"


def output(*arguments):
    result = cli(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def by_keras(file, paths):
    images = np.stack([Image.open(path) for path in paths])
    raw = keras.saving.load_model(file)(images)["embedding"].numpy()
    return raw / np.linalg.norm(raw, axis=1, keepdims=True)


def rewrite(source, target, change):
    model = keras.saving.load_model(source)
    model.set_weights([change(weight) for weight in model.get_weights()])
    formats.keras_file.write(model, formats.card_of(Path(source)), Path(target))


def test_embed_concatenates_the_peers_with_equal_weight(trained, shapes):
    assert cli("embed", f"{trained.folder}:all", shapes, "--out", "new/e.npz").exit_code == 0
    with np.load("new/e.npz", allow_pickle=False) as arrays:
        paths, embeddings = arrays["paths"], arrays["embeddings"]
    peers = [by_keras(f"{trained.folder}/models/{name}.keras", paths) for name in ("big", "small")]
    assert sorted(paths) == sorted(map(str, shapes.rglob("*.png")))
    np.testing.assert_allclose(embeddings, np.hstack(peers) / np.sqrt(2), atol=1e-5)


def test_an_unreadable_file_is_skipped_and_shifts_no_row(trained, shapes):
    model, photos = f"{trained.folder}:small", shutil.copytree(shapes / "test/down", "photos")
    Path("photos/1.png").write_bytes(b"")
    assert "1 unreadable of 15" in cli("embed", model, photos, "--out", "e.npz").stderr
    with np.load("e.npz") as arrays:
        expected = by_keras(f"{trained.folder}/models/small.keras", arrays["paths"])
        np.testing.assert_allclose(arrays["embeddings"], expected, atol=1e-5)
    with pytest.warns(UserWarning, match="1 unreadable of 15"):
        assert len(dml.load(model).predict(photos)) == len(expected) == 14


def test_a_sibling_net_embeds_the_templates(run, shapes):
    probe_net, template_net = "run/models/small.keras", "run/models/small.template.keras"
    paths = sorted(shapes.glob("test/*/1.png"))
    np.testing.assert_allclose(
        dml.load("run:small").embeddings(paths, template=True),
        by_keras(probe_net, paths),
        atol=1e-5,
    )
    rewrite(probe_net, template_net, lambda weight: weight[::-1])
    probes, templates = by_keras(probe_net, paths), by_keras(template_net, paths)
    assert not np.allclose(probes, templates, atol=0.01)

    cli("embed", "run:small", *paths, "--template", "--out", "e.npz")
    np.testing.assert_allclose(np.load("e.npz")["embeddings"], templates, atol=1e-5)
    for path in paths:
        Path("known", path.parent.name).mkdir(parents=True)
        shutil.copy(path, Path("known", path.parent.name))
    nearest = output("identify", "run:small", paths[0], "--gallery", "known")[0]["nearest"]
    expected = dict(zip(CLASSES, templates @ probes[0], strict=True))
    assert {n["identity"]: n["similarity"] for n in nearest} == pytest.approx(expected, abs=1e-5)

    others = sorted(set(shapes.glob("test/*/*.png")) - set(paths))
    best = (by_keras(probe_net, others) @ templates.T).argmax(axis=1)
    result = dml.load(probe_net).evaluate(shapes, protocol="retrieval", template="*/1.PNG")
    assert result["rank1"] == np.mean(best == np.arange(42) // 14)


def test_weights_that_diverged_give_no_score(run, shapes):
    rewrite("run/models/small.keras", "broken.keras", lambda weight: weight * np.nan)
    message = refusal("evaluate", "broken.keras", "--data", shapes, "--protocol", "retrieval")
    assert "not finite for 45 of 45" in message


def test_identify_says_unknown_below_the_threshold(trained, shapes):
    command = [
        "identify",
        f"{trained.folder}:small",
        shapes / "test",
        "--gallery",
        shapes / "train",
    ]
    answers = output(*command, "--top", 2)
    assert np.mean([Path(a["path"]).parent.name == a["identity"] for a in answers]) > 0.8
    assert {len(answer["nearest"]) for answer in answers} == {2}
    best = np.array([answer["nearest"][0]["similarity"] for answer in answers])
    lines = cli(*command, "--threshold", np.median(best)).stdout.splitlines()
    assert [line.split("\t")[1] == "unknown" for line in lines] == list(best < np.median(best))
    assert "from -1 to 1" in refusal(*command, "--threshold", 80)
    assert "between 0 and 1" in refusal(*command, "--far", 5)
    assert "only one of" in refusal(*command, "--closed-set", "--threshold", 0.5)


@pytest.mark.slow
def test_identify_calls_a_stranger_unknown_by_default(trained, shapes):
    """A classifier's card has no held-out scores, so they come from its run, or its export."""
    model = f"{trained.folder}:big"
    shutil.copytree(shapes / "train/down", "known/down")
    assert cli("export", model, "--format=keras", "--out=exported.keras").exit_code == 0

    def named(model, *flags):
        result = cli("identify", model, shapes / "test", "--gallery=known", "--json", *flags)
        answers = json.loads(result.stdout)
        shares = np.reshape([answer["identity"] == "down" for answer in answers], (3, 15)).mean(1)
        return dict(zip(CLASSES, shares, strict=True)), answers[0]["threshold"], result.stderr

    shares, threshold, said = named(model)
    assert shares["down"] > 0.8 and shares["across"] + shares["square"] < 0.2
    assert f"below a cosine of {threshold:.4f}" in said
    assert "40 images of one identity and the model's validation images of" in said
    assert named("exported.keras")[1] == pytest.approx(threshold, abs=1e-4)
    assert named(model, "--closed-set")[:2] == (dict.fromkeys(CLASSES, 1), None)


def test_group_compares_with_folders_where_there_are_several(trained, shapes):
    command = ["group", f"{trained.folder}:small", "--groups", 3]
    result = output(*command, shapes / "test")
    groups = np.array([image["group"] for image in result["images"]]).reshape(3, 15)
    assert result["purity"] == sum((groups == k).sum(axis=1).max() for k in range(3)) / 45 > 0.5
    assert output(*command, shapes / "test/down")["nmi"] is None
    assert "1 images cannot fill 3 groups" in refusal(*command, shapes / "test/down/0.png")


@pytest.mark.slow
def test_results_reach_the_run_folder_mlflow_and_the_report(trained, shapes):
    shutil.copytree(trained.folder, "run")
    data = shutil.copytree(shapes / "test", "<i>data $x^{")
    results = [
        output("evaluate", model, "--data", data, "--protocol", protocol)
        for model, protocol in [
            ("run:all", "retrieval"),
            ("run:small", "retrieval"),
            ("run:small", "verification"),
            ("run:small", "identification"),
            ("run:small", "retrieval"),
        ]
    ]
    table = cli("evaluate", "run:small", "--data", data, "--protocol", "few-shot", "--ways", 3)
    assert "small (one peer)" in table.stdout and "3-way 1-shot" in table.stdout
    assert [result["concatenated"] for result in results[:2]] == [True, False]

    files = sorted(Path("run/evaluations").iterdir())
    assert sorted(file.suffix for file in files) == [".json"] * 5 + [".png"] * 4
    assert json.loads(files[0].read_text()) == {"format": 1} | results[0]
    client, parent, _ = helpers.mlflow_runs("run")
    assert parent.data.metrics[f"{files[0].stem}/map"] == results[0]["map"]
    logged = client.list_artifacts(parent.info.run_id, "evaluations")
    assert {Path(file.path).name for file in logged} == {file.name for file in files}

    Path("run/evaluations/later.json").write_text('{"format": 99}')
    page = Page(cli("report", "run").stdout.strip())
    text = " ".join(page.text.split())
    assert f"big+small (concatenated) {results[0]['map']:.2%}" in text
    assert f"small (one peer) {results[2]['eer']:.2%}" in text
    assert "<i>data" in page.text and "i" not in page.tags and "from a newer dml" in page.text


def test_another_file_of_a_peer_keeps_its_results_apart(run, shapes):
    shutil.copy("run/models/small.keras", "run/models/small.template.keras")
    for model in ("run:small", "run/models/small.keras", "run/models/small.template.keras"):
        output("evaluate", model, "--data", shapes, "--protocol", "retrieval")
    stored = [json.loads(file.read_text()) for file in Path("run/evaluations").glob("*.json")]
    assert sorted(result["model"] for result in stored) == ["small", "small.template.keras"]


def test_results_go_to_a_server_only_if_the_user_names_it(run, shapes):
    uri = f"http://127.0.0.1:{helpers.free_port()}"
    tracked = {"mlflow": {"tracking_uri": uri, "run_id": "1"}}
    Path("run/summary.json").write_text(json.dumps(helpers.summary(run) | tracked))
    command = ["evaluate", "run:small", "--data", shapes, "--protocol", "retrieval"]
    said = cli(*command).stderr
    assert f"add --tracking-uri {uri}" in said and "Cannot log" not in said
    assert f"Cannot log evaluations to {uri}" in cli(*command, "--tracking-uri", uri).stderr


def test_a_result_needs_no_place_to_be_stored(run, shapes):
    Path("run/evaluations").write_text("Unlike a read-only folder, this stops root too.")
    for model in ("run:small", shutil.copy("run/models/small.keras", "lone.keras")):
        result = cli("evaluate", model, "--data", shapes, "--protocol", "retrieval")
        assert result.exit_code == 0 and "mAP" in result.stdout
        assert ("not saved" in result.stderr) == (model == "run:small")


def test_a_pipeline_stage_takes_a_protocol(run, shapes):
    def command(ways):
        stage = {"model": "run:small", "protocol": "few-shot", "options": {"ways": ways}}
        pipeline = {"data": str(shapes), "stages": {"score": {"evaluate": stage}}}
        Path("p.yaml").write_text(json.dumps(pipeline))
        return "run", "p.yaml", "--out", "out", "--tracking-uri", "none"

    assert "need 4 identities" in refusal(*command(4)) and not Path("out").exists()
    assert "3-way" in cli(*command(3)).stdout and "2-way" in cli(*command(2)).stdout
    assert "skipped" in cli(*command(2)).stderr
    assert len(list(Path("run/evaluations").iterdir())) == 2


def test_an_unmarked_file_is_of_embed_only_if_it_lacks_no_readable_image(shapes):
    first, second = map(str, sorted(shapes.glob("test/*/*.png"))[:2])
    Path("broken.png").write_text("no")
    np.savez("old.npz", paths=[first], embeddings=np.eye(1, 4, dtype=np.float32))
    assert embeddings_file.is_earlier(Path("old.npz"), [first, "broken.png"], 4)
    assert not embeddings_file.is_earlier(Path("old.npz"), [first, second], 4)
