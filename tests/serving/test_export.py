"""Each file is opened here with its runtime's own calls, and not through dml."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dml
from dml.backend import keras, tf
from tests.helpers import CLASSES, LINEAR, cli, refusal, train


def from_keras(path, image):
    return keras.saving.load_model(path)(image), zipfile.ZipFile(path).read("dml.json")


def from_savedmodel(path, image):
    model = tf.saved_model.load(path)
    return model.serve(image), Path(path, "assets.extra/dml.json").read_text()


def from_onnx(path, image):
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(None, {"images": image}), strict=True))
    return outputs, session.get_modelmeta().custom_metadata_map["dml"]


def from_tflite(path, image):
    outputs = tf.lite.Interpreter(path).get_signature_runner()(images=image)
    return outputs, zipfile.ZipFile(path).read("dml.json")


def export(model, kind, *more):
    out = "saved" if kind == "savedmodel" else f"model.{kind}"
    result = cli("export", model, "--format", kind, "--out", out, "--json", *more)
    assert result.exit_code == 0, result.output
    return out, json.loads(result.stdout)


@pytest.mark.parametrize("kind", ["keras", "savedmodel", "onnx", "tflite"])
@pytest.mark.parametrize("member", ["small", pytest.param("all", marks=pytest.mark.slow)])
def test_an_export_takes_uint8_and_knows_its_classes(trained, shapes, kind, member):
    model, image = f"{trained.folder}:{member}", np.asarray(Image.open(shapes / "test/down/0.png"))

    out, result = export(model, kind)

    outputs, card = globals()[f"from_{kind}"](out, image[None])
    assert set(outputs) == {"probabilities", "embedding"}
    expected = dml.load(model).probabilities([image])
    np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-5)
    np.testing.assert_allclose(dml.load(out).probabilities([image]), expected, atol=1e-5)
    assert json.loads(card)["classes"] == CLASSES
    assert result["difference"] < 1e-5 and result["latency_ms"] > 0
    assert result["test"]["accuracy"] == result["source"]["test"]["accuracy"]


@pytest.mark.slow
def test_int8_is_smaller_and_nearly_the_same(trained):
    out, result = export(f"{trained.folder}:big", "tflite", "--int8")
    tensors = tf.lite.Interpreter(out).get_tensor_details()
    kernels = [t for t in tensors if tuple(t["shape"]) == (64, 3, 3, 64)]
    assert {kernel["dtype"] for kernel in kernels} == {np.int8}
    assert 0 < result["difference"] < 0.1
    assert (
        result["bytes"] == Path(out).stat().st_size < 2 * trained.summary["peers"][0]["parameters"]
    )


def test_an_exported_savedmodel_teaches(trained, shapes):
    out, result = export(f"{trained.folder}:small", "savedmodel")
    run = train(nets=LINEAR, data=shapes, teacher=out)
    assert run.summary["teachers"][0]["test"] == pytest.approx(result["test"], abs=1e-5)


def test_a_file_that_differs_from_its_source_is_not_delivered(trained, monkeypatch):
    from dml.serving.formats import keras_file

    write = keras_file.write

    def faulty(model, card, path):
        model.set_weights([weight / 2 for weight in model.get_weights()])
        write(model, card, path)

    monkeypatch.setattr(keras_file, "write", faulty)
    result = cli("export", f"{trained.folder}:small", "--format", "keras", "--out", "m.keras")
    assert result.exit_code == 1 and "differs by" in result.stderr
    assert not list(Path().iterdir())


def test_mistakes_are_refused_and_nothing_is_overwritten(trained):
    Path("photos").mkdir()
    Path("photos/mine.png").write_text("mine")
    lone = shutil.copy(f"{trained.folder}/models/small.keras", "lone.keras")

    def message(model, kind, out, *more):
        return refusal("export", model, "--format", kind, "--out", out, *more)

    assert "no earlier export" in message(lone, "savedmodel", "photos")
    Path("theirs.keras").write_text("theirs")
    for other in ("theirs.keras", f"{trained.folder}/models/big.keras"):
        assert "no earlier export" in message(lone, "keras", other)
    assert "is the model itself" in message(lone, "keras", lone)
    assert "must end in .onnx" in message(lone, "onnx", "model.bin")
    assert "tflite format only" in message(lone, "onnx", "model.onnx", "--int8")
    assert "give --data" in message(lone, "tflite", "model.tflite", "--int8")
    assert Path("photos/mine.png").exists()
