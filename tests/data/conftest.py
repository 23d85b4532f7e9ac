import numpy as np
import pytest
from PIL import Image

from dml import config
from dml.data import Batches, prepare


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("DML_CACHE", str(path))
    return path


@pytest.fixture
def load():
    def load(source, seed=0, need_test=False, **spec):
        return prepare(config.Data(source=str(source), **spec), seed, need_test)

    return load


@pytest.fixture
def batches(npz, load):
    """Batches of `images`, each of which is its own class."""

    def batches(images, augment, size=None, seed=0):
        labels = np.arange(len(images))
        data = load(npz(x=images, y=labels, x_val=images, y_val=labels), augment=augment)
        return Batches(data, size or len(images), seed)

    return batches


@pytest.fixture
def tree(tmp_path):
    """Write {folder: count} distinct PNG files under one root, and return the root."""
    random = np.random.default_rng(0)

    def tree(counts, shape=(6, 8, 3)):
        for folder, count in counts.items():
            (tmp_path / "set" / folder).mkdir(parents=True, exist_ok=True)
            for n in range(count):
                image = Image.fromarray(random.integers(0, 256, shape, np.uint8))
                image.save(tmp_path / "set" / folder / f"{n}.png")
        return tmp_path / "set"

    return tree


@pytest.fixture
def npz(tmp_path):
    def npz(save=np.savez, **arrays):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npz"
        save(path, **arrays)
        return path

    return npz
