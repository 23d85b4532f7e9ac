"""Hub models as nets, and as the first weights of built-in nets."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.special import erf, softmax

import dml
from dml.models.card import HeadSpec
from dml.models.network import build_network
from dml.nets import find, hub
from dml.nets.hub import files, int8_transformer, transformer
from dml.system.backend import keras, tf
from dml.teachers import TeacherPass
from tests import fake_hub
from tests.data import pictures
from tests.fake_hub import DEPTH, GRID, HEADS, PATCH, WIDTH
from tests.helpers import LINEAR, cli, planned, refusal, train

RESNET = "hf://timm/resnet18.a1_in1k"


def reference_embedding(kind, image):
    """The papers' forward pass for one image of the pretrained size, written out in NumPy."""
    weights = fake_hub.weights_of(kind)
    norm1, norm2, expand, project = fake_hub.LAYER_NAMES[kind]

    def dense(name, x):
        kernel = weights[f"{name}.weight"]
        return x @ kernel.reshape(len(kernel), -1).T + weights[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    pixels = ((image / 255 - fake_hub.MEAN) / fake_hub.DEVIATION).transpose(2, 0, 1)
    corners = PATCH * np.array(list(np.ndindex(GRID, GRID)))
    patches = np.stack([pixels[:, y : y + PATCH, x : x + PATCH].ravel() for y, x in corners])
    x = dense("embeddings.patch_embeddings.projection", patches)
    x = np.concatenate([weights["embeddings.cls_token"][0], x])
    x += weights["embeddings.position_embeddings"][0]
    for block in (f"encoder.layer.{index}" for index in range(DEPTH)):
        y = norm(f"{block}.{norm1}", x)
        roles = [dense(f"{block}.attention.attention.{n}", y) for n in ("query", "key", "value")]
        heads = zip(*(np.split(role, HEADS, axis=1) for role in roles), strict=True)
        y = np.hstack([softmax(q @ k.T / np.sqrt(WIDTH / HEADS), axis=1) @ v for q, k, v in heads])
        y = dense(f"{block}.attention.output.dense", y)
        x = x + y * weights.get(f"{block}.layer_scale1.lambda1", 1)
        y = dense(f"{block}.{expand}", norm(f"{block}.{norm2}", x))
        y = dense(f"{block}.{project}", y * (1 + erf(y / np.sqrt(2))) / 2)
        x = x + y * weights.get(f"{block}.layer_scale2.lambda1", 1)
    x = norm("layernorm", x)
    return np.concatenate([x[0], x[1:].mean(axis=0)])


@pytest.mark.parametrize("kind", ["dinov2", "vit"])
def test_a_transformer_computes_the_papers_forward_pass(kind):
    images = np.random.default_rng(0).integers(0, 256, (2, 12, 12, 3), np.uint8)
    network = build_network(fake_hub.transformer(kind), (12, 12, 3), 2, HeadSpec())
    expected = [reference_embedding(kind, image) for image in images]
    np.testing.assert_allclose(network(images)["embedding"], expected, atol=2e-4)


@pytest.mark.parametrize("kind", ["dinov2", "vit"])
def test_a_transformer_in_int8_is_close_to_it_whatever_its_batch(kind):
    images = np.random.default_rng(0).integers(0, 256, (3, 12, 12, 3), np.uint8)
    embed, _ = int8_transformer.embedder(fake_hub.transformer(kind), (12, 12))
    expected = np.array([reference_embedding(kind, image) for image in images])
    errors = np.linalg.norm(embed(images) - expected, axis=1)
    assert (errors < 0.2 * np.linalg.norm(expected - expected.mean(axis=0), axis=1)).all()
    np.testing.assert_array_equal(embed(images[1:2]), embed(images)[1:2])


@pytest.mark.slow
def test_a_transformer_trains_at_any_size_and_exports(shapes):
    run = train(nets=fake_hub.transformer(), data=shapes, image_size="18x9", steps=2)
    images = np.random.default_rng(0).integers(0, 256, (3, 18, 9, 3), np.uint8)
    for kind in ("onnx", "tflite"):
        result = cli("export", run.folder, "--format", kind, "--out", f"model.{kind}")
        assert result.exit_code == 0, result.output
        np.testing.assert_allclose(
            dml.load(f"model.{kind}").embeddings(images),
            dml.load(run).embeddings(images),
            atol=1e-4,
        )


@pytest.mark.parametrize("flag", ["--nets", "--teacher"])
@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("giant", {"model_type": "dinov2", "use_swiglu_ffn": True}, "do not use GELU"),
        ("absent", None, "hf download tests/absent"),
        ("a/b", None, "Write hf://OWNER/MODEL"),
    ],
)
def test_a_model_that_cannot_work_is_refused_in_a_line(flag, name, config, message):
    model = fake_hub.publish(name, config) if config else f"hf://tests/{name}"
    assert message in refusal("train", "--nets", LINEAR, flag, model, "--data", "not-read-yet")


def test_only_fitting_weights_are_inherited(shapes):
    source = fake_hub.publish("resnet50", {"architecture": "resnet50"})
    with pytest.raises(dml.InputError, match=r"cannot start from .* Name hf://timm/resnet18"):
        planned(peers=[{"net": "resnet10_025", "init": source}], data=str(shapes))
    with pytest.raises(dml.InputError, match="resnet8 has no ImageNet weights"):
        planned(peers=[{"net": "resnet8", "init": "imagenet"}], data=str(shapes))


def test_another_source_brings_its_own_record_and_the_net_its_rate(shapes):
    settings = {"mean": [0.5] * 3, "std": [0.25] * 3, "input_size": [3, 160, 160], "license": "mit"}
    source = fake_hub.publish("resnet34", {"architecture": "resnet34", "pretrained_cfg": settings})
    peers = [{"net": "resnet10_025", "init": source}, {"net": "resnet50", "init": "imagenet"}]
    inheriting, whole, transformer = planned(
        peers=[*peers, fake_hub.transformer()], data=str(shapes)
    ).peers

    weights = inheriting.pretrained
    assert (weights.source, weights.image_size, weights.licence) == (source, 160, "mit")
    np.testing.assert_allclose(weights.normalisation, [[4 / 255] * 3, [-2] * 3])
    assert whole.pretrained.is_whole and not weights.is_whole
    rates = [peer.optimizer.learning_rate for peer in (inheriting, whole, transformer)]
    assert rates == [3e-3, 3e-4, 2e-5]


def inherited(net, side):
    return build_network(net, (side, side, 3), 2, HeadSpec(), pretrained=find(net).pretrained)


def photos(side):
    random = np.random.default_rng(0)
    return np.stack([pictures.photo(random, (side, side)) for _ in range(4)])


@pytest.mark.hub
def test_a_resnet_of_full_width_inherits_the_whole_function():
    """The stem pads with grey where timm's pads with the mean colour, which is a small change."""
    images = photos(160)
    theirs = build_network(RESNET, (160, 160, 3), 2, HeadSpec())(images)["embedding"]
    ours = inherited("resnet18", 160)(images)["embedding"]
    assert np.corrcoef(np.ravel(ours), np.ravel(theirs))[0, 1] > 0.98


@pytest.mark.hub
def test_a_narrow_resnet_keeps_the_strongest_channels_along_each_residual_path():
    network, weights = inherited("resnet10_025", 32), files.read_weights(RESNET)
    norms = {"stage2_block1_shortcut_bn": "downsample.1", "stage2_block1_conv2_bn": "bn2"}
    scales = {ours: weights[f"layer2.0.{theirs}.weight"] for ours, theirs in norms.items()}
    strongest = np.sort(np.argsort(-sum(np.square(list(scales.values()))))[:32])
    for ours, scale in scales.items():
        np.testing.assert_array_equal(network.get_layer(ours).gamma, scale[strongest])


@pytest.mark.hub
def test_a_mobilenet_inherits_the_function_that_keras_hub_builds():
    import keras_hub

    source = find("mobilenetv3_small_050").pretrained.source
    try:
        folder = files.fetch(source, files.WEIGHTS).parent
    except files.Unavailable:
        pytest.skip(f"The hub does not give {source} here.")
    settings = files.read_json(source)["pretrained_cfg"]
    # On an odd side, TensorFlow pads the stem as PyTorch does.
    images, backbone = photos(129), keras_hub.models.Backbone.from_preset(str(folder))
    theirs = keras.ops.mean(backbone((images / 255 - settings["mean"]) / settings["std"]), (1, 2))
    ours = inherited("mobilenetv3_small_050", 129)(images)["embedding"]
    assert np.corrcoef(np.ravel(ours), np.ravel(theirs))[0, 1] > 0.95


def minimal_net_by_hand(tensors, x):
    """The pooled features of timm's minimalistic MobileNetV3, from its tensors' names alone."""

    def layer(x, conv, norm, stride=1):
        kernel = tensors[f"{conv}.weight"].transpose(2, 3, 1, 0)
        if conv.endswith("dw"):
            x = tf.nn.depthwise_conv2d(x, kernel.swapaxes(2, 3), (1, stride, stride, 1), "SAME")
        else:
            x = tf.nn.conv2d(x, kernel, stride, "SAME")
        keys = ("running_mean", "running_var", "bias", "weight")
        return tf.nn.batch_normalization(x, *(tensors[f"{norm}.{key}"] for key in keys), 1e-3)

    x = tf.nn.relu(layer(x, "conv_stem", "bn1", 2))
    for block in sorted({key[:10] for key in tensors if "conv_dw" in key}):
        stride = 2 if block.endswith("0") and block != "blocks.3.0" else 1
        convs = (
            ["conv_dw", "conv_pw"] if block == "blocks.0.0" else ["conv_pw", "conv_dw", "conv_pwl"]
        )
        y = x
        for number, conv in enumerate(convs, 1):
            y = layer(y, f"{block}.{conv}", f"{block}.bn{number}", stride if "dw" in conv else 1)
            y = y if conv == convs[-1] else tf.nn.relu(y)
        x = x + y if x.shape == y.shape else y
    return tf.reduce_mean(tf.nn.relu(layer(x, "blocks.5.0.conv", "blocks.5.0.bn1")), (1, 2))


@pytest.mark.hub
def test_the_minimalistic_mobilenet_inherits_timms_function_and_its_forms_their_parts():
    source = find("mobilenetv3_minimal").pretrained.source
    try:
        tensors = files.read_weights(source)
    except files.Unavailable:
        pytest.skip(f"The hub does not give {source} here.")
    images, whole = photos(96), inherited("mobilenetv3_minimal", 96)
    theirs = minimal_net_by_hand(tensors, np.float32(images / 127.5 - 1))
    np.testing.assert_allclose(whole(images)["embedding"], theirs, atol=1e-3)

    def activations(network, layer):
        return keras.Model(network.input, network.get_layer(layer).output)(images).numpy()

    # The last layers of a form of four blocks are a quarter of the channels of the fifth.
    all_channels = activations(whole, "stage3_block2_depthwise_relu").reshape(-1, 240)
    kept = activations(inherited("mobilenetv3_minimal4_025", 96), "final_depthwise_relu")
    distances = np.abs(kept.reshape(-1, 64, 1) - all_channels[:, None]).max(axis=0)
    assert distances.min(axis=1).max() < 1e-3 and len(set(distances.argmin(axis=1))) == 64
    assert kept.std(axis=(0, 1, 2)).mean() > all_channels.std(axis=0).mean()


def test_positions_are_resized_as_pytorch_resizes_them():
    """The expected values are from `torch.nn.functional.interpolate(mode="bicubic")`."""
    positions = np.array([[0.0], [1], [4], [0], [1], [4], [0], [1], [4]])
    expected = [-0.0718, 0.3101, 2.1909, 4.2153]
    np.testing.assert_allclose(transformer._interpolate(positions, 1, 4)[:, 0], expected, atol=1e-4)


@pytest.mark.parametrize("architecture", ["efficientnetv2_rw_s", "convnext_tiny"])
def test_a_net_that_cannot_be_built_rightly_is_shown_the_way_through_onnx(architecture):
    name = fake_hub.publish(architecture, {"architecture": architecture})
    with pytest.raises(
        dml.InputError, match=rf'(?s)"hf-hub:tests/{architecture}@main".*teacher\.onnx'
    ):
        hub.describe(name)


def test_a_preset_of_keras_has_a_commit_without_safetensors():
    name = fake_hub.publish("preset", {"class_name": "ResNetBackbone"})
    hub.files.fetch(name, "config.json").with_name("model.safetensors").unlink(missing_ok=True)
    assert hub.provenance(name).revision == "0" * 40


def test_a_revision_chooses_the_weights_and_is_recorded(shapes, monkeypatch):
    name, commit = fake_hub.transformer(), "1" * 40
    first = hub.files.fetch(name, "config.json").parent
    other = Path(shutil.copytree(first, first.with_name(commit), dirs_exist_ok=True))
    (first.parents[1] / "refs/v2").write_text(commit)
    (other / "preprocessor_config.json").write_text('{"do_normalize": false, "image_mean": 9}')
    assert hub.describe(f"{name}@v2").normalisation == ((1 / 255,) * 3, (0,) * 3)
    for asked, expected in ((name, "0" * 40), (f"{name}@v2", commit)):
        (peer,) = planned(peers=[asked], data=str(shapes)).peers
        assert [each.revision for each in peer.licences] == [expected]
    plans = [
        planned(peers=["resnet8"], teachers=[each], data=str(shapes))
        for each in (name, f"{name}@v2")
    ]
    passes = [TeacherPass(plan.teachers[0], plan.dataset, 0, False, False) for plan in plans]
    old, new = (work.embeddings_of_all([plans[0].dataset.train]) for work in passes)
    assert not np.allclose(old, new)  # though the weights are the same
    monkeypatch.setitem(hub.files.commits_to_read, name, commit)  # as on a worker
    assert hub.files.commit(name) == commit
