"""`dml audit` on data in which every fault was planted."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.neighbors import NearestNeighbors

from dml.audit import similar
from dml.data.groups import neighbours
from dml.evaluation.similarity import l2_normalise
from dml.tasks.label_noise import NoisyClassModel
from dml.teachers import features as teacher_features
from tests import browser, fake_hub, helpers


def clusters(count, classes=6, width=24, spread=0.8):
    random = np.random.default_rng(0)
    labels = np.arange(count) % classes
    features = random.normal(size=(classes, width))[labels] + random.normal(
        0, spread, (count, width)
    )
    return np.float32(features), labels


@pytest.mark.parametrize("noise", [0, 0.1, 0.3])
def test_changed_labels_are_found_with_their_true_class(noise):
    features, truth = clusters(1200)
    random = np.random.default_rng(1)
    changed = random.random(1200) < noise
    labels = (truth + changed * random.integers(1, 6, 1200)) % 6
    issues = NoisyClassModel(features, labels).likely_wrong()
    found = [row for row, _ in issues]
    assert changed[found].sum() >= 0.97 * changed.sum() and (~changed[found]).sum() <= 3
    assert sum(guess.labels[0] != truth[row] for row, guess in issues) <= 4


def test_a_lower_bar_only_makes_the_ranking_longer():
    features, labels = clusters(600, spread=2)
    labels[:60] = (labels[:60] + 1) % 6
    model = NoisyClassModel(features, labels)
    listed, further = ([row for row, _ in model.likely_wrong(least)] for least in (0.5, 0.01))
    assert further[: len(listed)] == listed
    assert sum(row < 60 for row in further) > sum(row < 60 for row in listed)


def test_features_that_say_nothing_accuse_no_label():
    features, labels = clusters(600, spread=1000)
    assert len(NoisyClassModel(features, labels).likely_wrong()) <= 6


@pytest.mark.parametrize(("count", "least_found"), [(3, 1), (300, 1), (9000, 0.9)])
def test_neighbours_against_brute_force(count, least_found):
    vectors, wanted = l2_normalise(clusters(count, 200, spread=0.3)[0]), min(5, count - 1)
    positions, cosines = neighbours.nearest(vectors, 5)
    _, exact = NearestNeighbors(n_neighbors=wanted).fit(vectors).kneighbors()
    shared = [len({*a} & {*b}) for a, b in zip(positions[:, :wanted], exact, strict=True)]
    assert np.mean(shared) >= least_found * wanted - 1e-9
    assert np.isinf(cosines[:, wanted:]).all()
    np.testing.assert_allclose(
        cosines[:, 0], (vectors * vectors[positions[:, 0]]).sum(1), atol=1e-5
    )


def test_a_point_far_from_every_cluster_is_the_one_outlier():
    features, _ = clusters(300, spread=0.3)
    features[17] = -features.mean(axis=0)
    assert similar.outliers(l2_normalise(features))[0].tolist() == [17]


def test_picks_start_with_the_least_margin_and_skip_look_alikes():
    features = np.float32(np.eye(3)[[0, 0, 1, 2]])
    assert similar.varied_picks(np.array([0.2, 0.1, 0.9, 0.3]), features, 2) == [1, 3]


@pytest.fixture(scope="module")
def planted(shapes, tmp_path_factory):
    root = tmp_path_factory.mktemp("planted")
    shutil.copytree(shapes, root / "data")
    (root / "data/train/across/0.png").rename(root / "data/train/down/<b>wrong.png")
    original = Image.open(root / "data/train/square/1.png")
    original.save(root / "data/test/square/copy.jpg", quality=97, subsampling=0)
    helpers.write_shapes(root / "more", [("images", 3)], seed=5)
    return root


def test_the_command_finds_what_was_planted_and_changes_no_file(planted, trained):
    before = {path: path.stat().st_mtime_ns for path in planted.rglob("*")}
    options = ["--unlabelled", planted / "more", "--teacher", f"{trained.folder}:small", "--json"]
    found = json.loads(helpers.cli("audit", "--data", planted / "data", *options).stdout)

    (issue,) = found["label_issues"]
    assert issue.pop("wrong") >= issue.pop("confidence") > 0.5
    wrong = str(planted / "data/train/down/<b>wrong.png")
    assert issue == {"path": wrong, "label": "down", "suggested": "across"}
    (group,) = found["duplicates"]
    assert {Path(path).name for path in group} == {"1.png", "copy.jpg"}
    assert found["to_label"] and all("/more/" in entry["path"] for entry in found["to_label"])
    assert before == {path: path.stat().st_mtime_ns for path in planted.rglob("*")}
    assert not list(Path().iterdir())


def test_what_training_would_refuse_or_leave_out_is_audited(shapes, trained):
    shutil.copytree(shapes, "data")
    Path("data/test/sqaure").mkdir()
    Path("data/test/square/0.png").rename("data/test/sqaure/0.png")
    Path("more").mkdir()
    shutil.copy("data/test/down/1.png", "more/leak.png")
    shutil.copy("data/train/down/2.png", "more/known.png")
    Path("more/broken.png").write_text("no")
    options = ["--unlabelled", "more", "--teacher", f"{trained.folder}:small", "--json"]
    result = helpers.cli("audit", "--data", "data", *options)

    found = json.loads(result.stdout)
    assert found["images"] == {"labelled": len(list(shapes.rglob("*.png"))), "unlabelled": 2}
    assert "classes have no training image: sqaure" in result.stderr
    groups = sorted(sorted(Path(path).name for path in group) for group in found["duplicates"])
    assert groups == [["1.png", "leak.png"], ["2.png", "known.png"]]
    assert "broken.png is left out" in result.stderr
    assert [Path(each["path"]).name for each in found["unreadable"]] == ["broken.png"]


@pytest.mark.slow
def test_only_a_new_image_goes_through_the_teacher_and_the_best_copy_is_first(shapes, monkeypatch):
    shutil.copytree(shapes, "data")
    command = ("audit", "--data", "data", "--teacher", fake_hub.transformer())
    assert helpers.cli(*command).exit_code == 0
    Image.open("data/train/square/1.png").resize((48, 48)).save("data/train/square/large.png")
    seen, embedded = [], teacher_features._embedded
    monkeypatch.setattr(
        teacher_features, "_embedded", lambda *given: seen.extend(given[2]) or embedded(*given)
    )
    (group,) = json.loads(helpers.cli(*command, "--json").stdout)["duplicates"]
    assert len(seen) == 1 and [Path(path).name for path in group] == ["large.png", "1.png"]


@pytest.mark.slow
@browser.needs_chromium
def test_the_page_shows_the_pictures_with_their_paths(planted, trained):
    result = helpers.cli(
        "audit", "--data", planted / "data", "--teacher", f"{trained.folder}:small"
    )
    assert "of which 1 cross splits" in result.stdout and "model-labelled" in result.stdout
    with browser.opened(Path("audit.html").absolute().as_uri(), 390) as page:
        browser.assert_readable(page)
        assert "train/down/<b>wrong.png" in page.locator("figure").first.inner_text()
        assert page.locator("figure img").first.evaluate("image => image.naturalWidth") == 12
        assert "12 × 12 pixels" in page.inner_text(".group")
        page.locator("figure").first.click()
        assert page.locator("figure img").first.bounding_box()["width"] == 390
