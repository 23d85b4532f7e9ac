"""Each block has one kind of teacher, and a new kind needs nothing but its class."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax

import dml
from dml import teachers
from dml.config import Teacher
from dml.teachers import sources
from dml.training.cohort.teacher_passes import prepare_teachers
from tests import helpers


@pytest.mark.parametrize(
    ("block", "kind", "gives_logits"),
    [
        ({"path": "hf://owner/model"}, sources.HubBackbone, False),
        ({"path": "model.ONNX"}, sources.OnnxFile, True),
        ({"path": "model.tflite", "outputs": "embedding"}, sources.TfliteFile, False),
        ({"path": "outputs.npz"}, sources.Table, True),
        ({"path": "model.ckpt", "net": "slim/vgg_a"}, sources.SlimCheckpoint, True),
        ({"path": "model.h5"}, sources.TensorFlowFile, True),
    ],
)
def test_a_block_alone_tells_the_kind(block, kind, gives_logits):
    source = teachers.source_of(Teacher.parse(block))
    assert type(source) is kind and ("logits" in source.gives) == gives_logits


def test_a_block_of_two_kinds_is_refused():
    with pytest.raises(
        dml.InputError, match=r"both a TF-Slim .*'net'.* and a backbone from the hub"
    ):
        teachers.source_of(Teacher(path="hf://owner/model", net="slim/vgg_a"))


def test_the_documented_new_kind_teaches(shapes, monkeypatch):
    page = (helpers.ROOT / "CONTRIBUTING.md").read_text()
    module = {}
    exec(re.search(r"# dml/teachers/sources/matrix.py\n(.*?)```", page, re.DOTALL)[1], module)
    monkeypatch.setattr(sources, "SOURCES", {*sources.SOURCES, module["MatrixFile"]})
    matrix = np.random.default_rng(0).normal(size=(12 * 12 * 3, 3))
    np.save("matrix.npy", matrix)
    block = {"path": "matrix.npy", "normalise": "unit"}

    plan = helpers.planned(nets=helpers.LINEAR, data=str(shapes), teachers=[block])

    split, rows = plan.dataset.test, np.arange(8)
    actual = prepare_teachers(plan, False)["teacher-0"].outputs(split, rows).logits
    expected = split.read(rows).reshape(8, -1) / 255 @ matrix
    np.testing.assert_allclose(log_softmax(actual, 1), log_softmax(expected, 1), atol=1e-3)
    assert plan.teachers[0].block.path == str(Path("matrix.npy").absolute())
