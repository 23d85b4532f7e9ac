"""The nets for photos, beside timm's ResNet and from a folder of photos to an exported file."""

import json

import numpy as np
import pytest

import dml
from dml.nets import NETS
from dml.system.backend import keras
from tests.data import pictures
from tests.helpers import cli, train


@pytest.mark.hub
def test_resnet18_with_timms_weights_computes_what_timms_does():
    hub = pytest.importorskip("huggingface_hub")
    from safetensors.numpy import load_file

    name = "timm/resnet18.a1_in1k"
    tensors = load_file(hub.hf_hub_download(name, "model.safetensors"))
    images = keras.Input((96, 64, 3))
    model = keras.Model(images, NETS["resnet18"].build(images, 10, False).stages[-1])

    def copy(ours, conv, norm):
        model.get_layer(ours).set_weights([tensors[f"{conv}.weight"].transpose(2, 3, 1, 0)])
        keys = ("weight", "bias", "running_mean", "running_var")
        model.get_layer(f"{ours}_bn").set_weights([tensors[f"{norm}.{key}"] for key in keys])

    copy("stem_conv", "conv1", "bn1")
    for stage, block in np.ndindex(4, 2):
        ours, theirs = f"stage{stage + 1}_block{block + 1}", f"layer{stage + 1}.{block}"
        copy(f"{ours}_conv1", f"{theirs}.conv1", f"{theirs}.bn1")
        copy(f"{ours}_conv2", f"{theirs}.conv2", f"{theirs}.bn2")
        if stage > 0 and block == 0:
            copy(f"{ours}_shortcut", f"{theirs}.downsample.0", f"{theirs}.downsample.1")

    reference = pytest.importorskip("keras_hub").models.Backbone.from_preset(f"hf://{name}")
    pixels = np.random.default_rng(0).normal(size=(2, 96, 64, 3)).astype("float32")
    np.testing.assert_allclose(model(pixels), reference(pixels), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("net", ["resnet10_025", "inception_v1_lite_025", "mobilenet_v1_025"])
def test_a_net_trains_on_photos_and_its_exports_crop_them_alike(net, tmp_path):
    pytest.importorskip("onnxruntime")
    random = np.random.default_rng(0)
    for index in range(12):
        (folder := tmp_path / "photos" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        pictures.photo(random, (160, 96)).save(folder / f"{index}.png")
    run = train(
        nets=net,
        data={"source": tmp_path / "photos", "resize": "crop"},
        init="random",
        steps=3,
        batch_size=8,
    )
    photo = np.asarray(pictures.photo(random, (160, 96)))
    expected = dml.load(run.folder).embeddings([photo[:, 32:128]])

    for kind, flags, tolerance in (("onnx", [], 1e-4), ("tflite", ["--int8"], 0.1)):
        out = tmp_path / f"model.{kind}"
        result = cli("export", run.folder, "--format", kind, "--out", out, "--json", *flags)
        assert result.exit_code == 0, result.output
        assert json.loads(result.stdout)["difference"] < tolerance
        error = np.linalg.norm(dml.load(out).embeddings([photo]) - expected) / np.linalg.norm(
            expected
        )
        assert error < tolerance
