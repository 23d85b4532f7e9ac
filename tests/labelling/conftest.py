import shutil

import pytest

from dml.labelling.session import Session
from dml.labelling.source import find
from dml.teachers.sources import backbones
from tests import fake_hub, helpers


@pytest.fixture
def photos(tmp_path):
    """120 shapes in one folder. A file's name starts with its class."""
    helpers.write_shapes(tmp_path, [("drawn", 40)])
    (folder := tmp_path / "photos").mkdir()
    for file in tmp_path.glob("drawn/*/*.png"):
        file.rename(folder / f"{file.parent.name}-{file.name}")
    shutil.rmtree(tmp_path / "drawn")
    return folder


@pytest.fixture
def sit(monkeypatch):
    """Opens a session, whose tiny backbone sees the shapes at their own size."""
    monkeypatch.setattr("dml.teachers.sources.backbone.TRANSFORMER_SIDES", (12,))
    monkeypatch.setattr("dml.labelling.photos.LEAST_SIDE", 12)

    def opened(source, out="labels.csv", task=None, classes=()):
        found = find(str(source), out, task, no_labels=False, only_reads=False)
        session = Session(found, backbones([fake_hub.transformer()]), classes)
        session.read_all()
        return session

    return opened
