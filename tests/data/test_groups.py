"""Copies, frames and scenes are found, and images that merely look alike are left apart."""

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images
from sklearn.metrics import adjusted_rand_score

from dml.data import Preprocessing, locate
from dml.data.groups import Groups, scenes
from dml.data.groups.linkage import joined

PHOTOS = [Image.fromarray(photo) for photo in load_sample_images().images]


def picture(random, side=96):
    """A picture that is like no other: smooth colours, with part of a real photo over them."""
    cells = Image.fromarray(random.integers(0, 256, (7, 7, 3), np.uint8))
    left, top = random.integers(0, 300, 2)
    part = PHOTOS[random.integers(2)].crop((left, top, left + 120, top + 120))
    return Image.blend(cells.resize((side, side), Image.BICUBIC), part.resize((side, side)), 0.3)


def groups_of(root, images):
    """Saves {path: image}, and returns the groups in that order."""
    for path, image in images.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / path, quality=60)
    (subset,) = locate(str(root)).read().values()
    rows = {subset.reader.name(row): index for index, row in enumerate(subset.rows)}
    return Groups.of([subset], Preprocessing((8, 8, 3))).ids[[rows[str(root / p)] for p in images]]


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_encoded_resized_and_cropped_copies_are_one_group(tmp_path, mode):
    random, images = np.random.default_rng(0), {}
    for number in range(30):
        first = picture(random).convert(mode)
        left, top = random.integers(0, 10, 2)
        copies = [
            first,
            first,
            first.resize((50, 60)),
            first.crop((left, top, left + 86, top + 86)),
        ]
        for copy, ending in zip(copies, ["png", "jpg", "webp", "jpg"], strict=True):
            images[f"{'ab'[number % 2]}/{random.bytes(4).hex()}x.{ending}"] = copy
    assert adjusted_rand_score(np.arange(120) // 4, groups_of(tmp_path, images)) == 1


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("{token}x.jpg", 1),  # only the pictures tell
        ("IMG_{count}.jpg", 4),
        ("take{clip}_{frame}.jpg", 14),  # too fast to align
        ("take{clip}/{frame:04}.jpg", 14),
        ("take{clip}/img/{frame}.jpg", 14),
        ("take{clip}_{frame}_cam1.jpg", 14),
        ("take{clip}_mp4-{frame}_jpg.rf.{token}{token}{token}{token}.jpg", 14),
    ],
)
def test_the_frames_of_a_clip_are_one_group(tmp_path, name, step):
    random, images = np.random.default_rng(1), {}
    for clip in range(12):
        tint = Image.new("RGB", (240, 240), tuple(random.integers(0, 256, 3).tolist()))
        scene = Image.blend(picture(random, 240), tint, 0.5)
        for frame in range(12):
            fields = {"clip": clip, "frame": frame, "count": 12 * clip + frame}
            path = f"{'ab'[clip % 2]}/" + name.format(token=random.bytes(4).hex(), **fields)
            images[path] = scene.crop((step * frame, 70, step * frame + 80, 150))
    assert adjusted_rand_score(np.arange(144) // 12, groups_of(tmp_path, images)) == 1


@pytest.mark.parametrize("clips", [8, 1])
def test_a_clip_whose_label_changes_is_one_group_unless_it_is_all_the_data(tmp_path, clips):
    random, images, count = np.random.default_rng(1), {}, 120 // clips
    for clip in range(clips):
        scene = picture(random, 200)
        for frame in range(count):
            view = scene.crop((frame, 9, frame + 80, 89))
            images[f"{'ab'[2 * frame // count]}/take{clip}_{frame}.jpg"] = view
    expected = np.arange(120) // min(count, 60)
    assert adjusted_rand_score(expected, groups_of(tmp_path, images)) == 1


def test_roboflow_s_versions_of_a_photo_are_one_group(tmp_path):
    random, images = np.random.default_rng(0), {}
    for number in range(12):
        photo = picture(random)
        for turn in range(3):
            name = f"{'ab'[number % 2]}/p{number}_jpg.rf.{random.bytes(16).hex()}.jpg"
            images[name] = photo.rotate(90 * turn)
    assert adjusted_rand_score(np.arange(36) // 3, groups_of(tmp_path, images)) == 1


def test_numbered_photos_that_are_unrelated_stay_apart(tmp_path):
    random = np.random.default_rng(2)
    images = {
        f"{c}/site{s}_{n}.jpg": picture(random) for c in "ab" for s in (1, 2) for n in range(20)
    }
    assert len(set(groups_of(tmp_path, images))) == 80


def test_parts_under_a_fixed_camera_stay_apart_and_their_copies_do_not(tmp_path):
    random, images = np.random.default_rng(3), {}
    products = [picture(random) for _ in range(3)]
    for number in range(90):
        part = Image.blend(products[number % 3], picture(random), 0.2)
        images[f"{'ab'[number % 2]}/{random.bytes(4).hex()}x.png"] = part
    images["b/again.jpg"] = part
    ids = groups_of(tmp_path, images)
    assert len(set(ids)) == 90 and ids[-1] == ids[-2]


def test_handwritten_digits_stay_apart(npz):
    digits = load_digits()
    subsets = locate(str(npz(x=np.uint8(15 * digits.images[:600]), y=digits.target[:600]))).read()
    assert len(set(Groups.of([subsets["train"]], Preprocessing((8, 8, 1))).ids)) >= 595


def features_of(random, scene_weight, class_weight):
    """Ten classes of four scenes, with five photos of each."""
    labels, truth = np.arange(200) // 20, np.arange(200) // 5
    classes, places, noise = (random.normal(size=(count, 64)) for count in (10, 40, 200))
    return class_weight * classes[labels] + scene_weight * places[truth] + noise, labels, truth


def test_scenes_are_found_by_their_features():
    features, labels, truth = features_of(np.random.default_rng(0), 3, 2)
    ids = joined(np.arange(200), scenes.links(features, labels, np.arange(200)))
    assert adjusted_rand_score(truth, ids) == 1


def test_independent_photos_stay_apart_and_no_scene_swallows_a_class():
    def sizes(class_weight):
        features, labels, _ = features_of(np.random.default_rng(0), 0, class_weight)
        return np.bincount(joined(np.arange(200), scenes.links(features, labels, np.arange(200))))

    assert sizes(0.7).max() == 1
    assert sizes(5).max() <= 10


def test_a_further_teacher_makes_only_small_groups():
    labels, ids = np.arange(120) // 60, np.arange(120)
    random = np.random.default_rng(0)
    features = np.repeat(random.normal(size=(6, 32)), 20, axis=0) + 0.1 * random.normal(
        size=(120, 32)
    )
    first, further = (
        np.bincount(joined(ids, scenes.links(features, labels, ids, is_first=is_first))).max()
        for is_first in (True, False)
    )
    assert first == 20 and 1 < further <= 8
