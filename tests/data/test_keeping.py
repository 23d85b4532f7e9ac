"""A run's defaults for photos follow its training images."""

import numpy as np
import pytest

from dml.data import as_stored, prepare
from dml.report.plan import aligned, describe_augmentation
from tests.data import pictures

BLUE, GREEN = (0, 60, 255), (0, 255, 60)


@pytest.fixture
def with_lamps(tmp_path):
    """Writes photos whose class is the colour of a lamp in a corner."""

    def with_lamps(*sizes):
        random = np.random.default_rng(0)
        for number in range(48):
            size = sizes[number // 2 % len(sizes)]
            image = pictures.photo(random, size)
            left, top = (int(random.choice([0, side - 12])) for side in size)
            image.paste([BLUE, GREEN][number % 2], (left, top, left + 12, top + 12))
            (tmp_path / "xy"[number % 2]).mkdir(exist_ok=True)
            image.save(tmp_path / "xy"[number % 2] / f"{number}.bmp")
        return tmp_path

    return with_lamps


@pytest.mark.parametrize(
    ("sizes", "spec", "shape"),
    [
        ([(176, 99)], {}, (72, 128)),
        ([(99, 176)], {}, (128, 72)),
        ([(99, 132)], {}, (96, 96)),
        ([(132, 99)], {"image_size": 64}, (64, 64)),
        ([(176, 99), (99, 176), *3 * [(99, 99)]], {}, (96, 96)),
    ],
)
def test_photos_are_shown_whole_where_their_ends_count(sizes, spec, shape, with_lamps, load, said):
    data = load(with_lamps(*sizes), **spec)
    assert data.shape[:2] == data.spec.image_size == shape and data.spec.augment["crop"] == 0.9
    assert any("Photos are shown whole, since" in text for text in said)
    assert not any("cropping" in text for text in said)
    for split in data.splits().values():
        corners = split.read(np.arange(len(split)))[:, [0, 0, -1, -1], [0, -1, 0, -1]]
        lamps = np.array([BLUE, GREEN])[split.labels, None]
        assert (corners == lamps).all(axis=2).any(axis=1).all()
    assert prepare(data.spec, 0, False).spec == data.spec


def test_an_audit_sees_the_ends_too(with_lamps):
    data = as_stored(str(with_lamps((176, 99))), None)
    assert data.train.shape == (72, 128, 3) and data.validation is None


def test_a_crop_that_is_asked_for_stays(with_lamps, load):
    data = load(with_lamps((176, 99)), resize="crop", augment={"crop": 0.5})
    assert (data.shape, data.spec.resize, data.spec.augment["crop"]) == ((96, 96, 3), "crop", 0.5)


def test_a_run_says_what_it_decided_and_what_is_set_wins(npz, load, said):
    random, labels = np.random.default_rng(0), np.arange(40) % 2
    images = [pictures.photo(random, (96, 96)) for _ in labels]
    for image, label in zip(images, labels.tolist(), strict=True):
        image.paste(BLUE, (20 + 36 * label, 38, 40 + 36 * label, 58))
    source = npz(x=np.stack(images), y=labels)
    data = load(source)
    assert data.has_photos and not data.spec.augment["flip"]
    assert any("no flip, since a mirror image of '0' looks like '1'" in text for text in said)
    lines = aligned({"Augmentation": describe_augmentation(data.augmentation)})
    assert lines[1] == 16 * " " + "no flip, since a mirror image of '0' looks like '1'"
    assert prepare(data.spec, 0, False).augmentation == data.augmentation
    for augment in ({"flip": True}, "natural"):
        assert load(source, augment=augment).spec.augment["flip"]


def test_an_earlier_version_keeps_its_defaults(with_lamps, load):
    data = load(with_lamps((176, 99)), version=2)
    assert (data.shape, data.spec.resize, data.spec.augment["crop"]) == ((96, 96, 3), "crop", 0.35)
