"""Teachers whose outputs are stored: hub backbones, ONNX and TFLite files, tables and runs."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from onnx import helper, numpy_helper
from scipy.special import log_softmax, softmax

import dml
from dml import data
from dml.data.batching.views import Views
from dml.system.backend import keras, tf
from dml.training.cohort.cohort import Cohort
from dml.training.cohort.teacher_passes import prepare_teachers
from tests import fake_hub, helpers
from tests.helpers import CLASSES, LINEAR, MAPS, labels_of, last_checkpoint, planned, refusal, train

pytestmark = pytest.mark.usefixtures("own_cache")
UNTRACKED = ("train", "--nets", LINEAR, "--tracking-uri", "none")
TORCH_MEAN, TORCH_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def stored(shapes, teacher, **keys):
    plan = planned(**{"nets": LINEAR, "data": str(shapes), "teachers": [teacher]} | keys)
    return plan, prepare_teachers(plan, False)["teacher-0"]


def everything(split):
    return split.read(np.arange(len(split)))


def logits_for(teacher, split):
    return log_softmax(teacher.outputs(split, np.arange(len(split))).logits, axis=1)


@pytest.fixture(scope="module")
def pytorch_model(shapes):
    """A linear classifier of flat NCHW images with PyTorch's normalisation, as kernel and bias."""
    from sklearn.linear_model import LogisticRegression

    split = helpers.resolved(nets=LINEAR, data=str(shapes))[1].train
    fitted = LogisticRegression(C=0.01).fit(as_pytorch(everything(split)), split.labels)
    return fitted.coef_.T.astype("f4"), fitted.intercept_.astype("f4")


def as_pytorch(images):
    return ((images / 255 - TORCH_MEAN) / TORCH_STD).transpose(0, 3, 1, 2).reshape(len(images), -1)


def write_onnx(kernel, bias):
    nodes = [
        helper.make_node("Flatten", ["input"], ["flat"]),
        helper.make_node("Gemm", ["flat", "kernel", "bias"], ["output"]),
    ]
    ends = [("input", [1, 3, 12, 12]), ("output", [1, len(bias)])]
    source, target = ([helper.make_tensor_value_info(n, 1, shape)] for n, shape in ends)
    weights = [numpy_helper.from_array(kernel, "kernel"), numpy_helper.from_array(bias, "bias")]
    graph = helper.make_graph(nodes, "model", source, target, weights)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), "model.onnx")
    return "model.onnx"


@pytest.mark.slow
def test_stored_outputs_teach_as_the_teacher_does_on_every_batch(shapes, trained):
    keys = {"nets": MAPS, "data": shapes, "unlabelled": shapes, "augment": "none", "accumulate": 2}
    keys |= {"teacher": f"{trained.folder}:small", "distill": "kl"}
    live, once = (train(teacher_views=views, **keys) for views in (0, 1))
    helpers.assert_same_arrays(last_checkpoint(once.folder), last_checkpoint(live.folder), 1e-3)
    for split in ("validation", "test"):
        ours, theirs = (run.summary["teachers"][0][split] for run in (once, live))
        assert ours == pytest.approx(theirs, abs=1e-4)


@pytest.mark.slow
def test_a_backbone_gets_a_head_opens_once_for_a_size_and_can_be_tested_on_a_sample(shapes, capsys):
    teacher = {"path": fake_hub.transformer(), "image_size": 12}
    keys = {"data": shapes, "teachers": [teacher], "distill": "kl,embedding"}
    first = train(nets=LINEAR, **keys)
    assert first.summary["teachers"][0]["test"]["accuracy"] > 0.6
    assert "Opening the teacher" in capsys.readouterr().err

    second = train(nets=MAPS, **keys)
    assert "Opening the teacher" not in capsys.readouterr().err
    assert second.summary["teachers"] == first.summary["teachers"]

    sampled = teacher | {"image_size": 16, "max_test_images": 7}
    (summary,) = train(nets=LINEAR, **keys | {"teachers": [sampled]}).summary["teachers"]
    assert "Opening the teacher" in capsys.readouterr().err
    assert summary["test_images"] == 7
    assert 7 * summary["test"]["accuracy"] == pytest.approx(round(7 * summary["test"]["accuracy"]))


def test_a_backbone_on_every_batch_has_the_same_head(shapes):
    """It runs in float, and the stored pass in int8."""
    teacher = {"path": fake_hub.transformer(), "image_size": 12}
    plan, once = stored(shapes, teacher)
    live = Cohort(planned(nets=LINEAR, data=str(shapes), teachers=[teacher | {"views": 0}]))
    actual = live.teachers[0].infer(everything(plan.dataset.test)).logits
    differences = np.abs(softmax(actual, 1) - np.exp(logits_for(once, plan.dataset.test)))
    assert differences.mean() < 0.01 and differences.max() < 0.1


def test_other_labels_get_another_head_from_the_same_embeddings(shapes, capsys):
    teacher = {"path": fake_hub.transformer(), "image_size": 12}
    dataset = helpers.resolved(nets=LINEAR, data=str(shapes))[1]
    arrays = {"x_train": everything(dataset.train), "x_val": everything(dataset.test)}
    arrays |= {"y_val": dataset.test.labels}
    accuracies = []
    for shift in (0, 1):
        source = data.cache_arrays(arrays | {"y_train": (dataset.train.labels + shift) % 3})
        plan, once = stored(source, teacher)
        predicted = logits_for(once, plan.dataset.validation).argmax(axis=1)
        accuracies.append(np.mean(predicted == arrays["y_val"]))
    assert accuracies[0] > 0.6 and accuracies[1] < 0.3


def test_a_crop_learns_from_the_view_that_overlaps_it_most(shapes, trained):
    block = {"path": f"{trained.folder}:small", "views": 4}
    plan, teacher = stored(shapes, block, augment={"preset": "none", "crop": 0.2})
    split, indices = plan.dataset.train, np.arange(20)
    views = Views(split, split.preprocessing, 4, 0.2, plan.recipe.split_seed)
    model, seen = dml.load(block["path"]), set()
    for view in range(4):
        boxes = views._boxes[indices, view] + 0.001
        actual = softmax(teacher.outputs(split, indices, boxes).logits, axis=1)
        images = views.read(indices, view)
        np.testing.assert_allclose(actual, model.probabilities(images), atol=2e-2)
        seen.add(images.tobytes())
    assert len(seen) == 4


def test_mixed_images_get_mixed_targets(shapes):
    """The table's teacher knows every label, so its probabilities must be the mixed labels."""
    files = sorted(shapes.rglob("*.png"))
    one_hot = np.eye(3)[[CLASSES.index(file.parent.name) for file in files]]
    np.savez("t.npz", paths=list(map(str, files)), logits=30 * one_hot, embeddings=one_hot)
    plan, teacher = stored(shapes, "t.npz", augment={"mixup": 1, "cutmix": 1})

    batch = data.Batches(plan.dataset, 32, 0, target_sources=[teacher.targets]).at(3)

    assert (labels_of(batch, 3).max(axis=1) < 0.9).any()
    np.testing.assert_allclose(softmax(batch.targets[:, :3], 1), labels_of(batch, 3), atol=1e-5)
    np.testing.assert_allclose(batch.targets[:, 3:], labels_of(batch, 3), atol=1e-5)


def test_a_pytorch_model_teaches_through_onnx_with_no_settings(shapes, pytorch_model, said):
    kernel, bias = pytorch_model
    plan, teacher = stored(shapes, write_onnx(kernel, bias))
    expected = log_softmax(as_pytorch(everything(plan.dataset.test)) @ kernel + bias, axis=1)
    np.testing.assert_allclose(logits_for(teacher, plan.dataset.test), expected, atol=1e-4)
    assert teacher.parameters == kernel.size + 3
    assert any("'normalise: imagenet'" in message for message in said)


def test_an_onnx_backbone_gets_a_head(shapes):
    kernel = np.random.default_rng(0).normal(size=(432, 40)).astype("f4")
    run = train(nets=LINEAR, data=shapes, teacher=write_onnx(kernel, kernel[0]))
    assert run.summary["teachers"][0]["test"]["accuracy"] > 0.8


def test_a_fully_quantised_tflite_file_teaches(shapes, pytorch_model):
    kernel, bias = pytorch_model
    layers = [keras.layers.Permute((3, 1, 2)), keras.layers.Flatten(), keras.layers.Dense(3)]
    model = keras.Sequential([keras.Input((12, 12, 3), 1), *layers])
    model.set_weights([kernel, bias])
    images = everything(helpers.resolved(nets=LINEAR, data=str(shapes))[1].test)
    inputs = ((images / 255 - TORCH_MEAN) / TORCH_STD).astype("f4")
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None]] for image in inputs)
    converter.inference_input_type = converter.inference_output_type = tf.int8
    Path("model.tflite").write_bytes(converter.convert())

    plan, teacher = stored(shapes, {"path": "model.tflite", "normalise": "imagenet"})

    expected = softmax(as_pytorch(images) @ kernel + bias, axis=1)
    np.testing.assert_allclose(np.exp(logits_for(teacher, plan.dataset.test)), expected, atol=0.03)


@pytest.mark.parametrize("root", ["", "./", "/another/machine/", "C:\\photos\\"])
def test_a_table_is_matched_by_the_ends_of_its_paths_and_by_class_names(shapes, root):
    files = sorted(shapes.rglob("*.png"), reverse=True)
    separator = "\\" if "\\" in root else "/"
    paths = [root + separator.join(file.relative_to(shapes).parts) for file in files]
    logits = np.random.default_rng(0).normal(size=(len(files), 4))
    np.savez("t.npz", paths=paths, logits=logits, classes=["other", *reversed(CLASSES)])

    plan, teacher = stored(shapes, "t.npz")

    split = plan.dataset.train
    rows = [files.index(Path(split.name(index))) for index in range(len(split))]
    expected = log_softmax(logits[rows][:, [3, 2, 1]], axis=1)
    np.testing.assert_allclose(logits_for(teacher, split), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda paths: {"paths": [p for p in paths if "test/" not in p]}, "no row of its own for"),
        (lambda paths: {"paths": [Path(p).name for p in paths]}, "enough of the path"),
        (lambda paths: {"paths": np.array(paths, object)}, "holds Python objects"),
        (lambda paths: {"paths": paths, "logits": np.zeros((2, 3))}, "a row of numbers for each"),
        (lambda paths: {"files": paths}, "needs paths"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(shapes, change, message):
    arrays = change([str(file.relative_to(shapes)) for file in shapes.rglob("*.png")])
    np.savez("t.npz", **{"logits": np.zeros((len(next(iter(arrays.values()))), 3))} | arrays)
    assert message in refusal(*UNTRACKED, "--data", shapes, "--teacher", "t.npz")


def test_what_cannot_teach_as_asked_is_refused(shapes, pytorch_model):
    command = (*UNTRACKED, "--data", shapes)
    Path("model.pt").write_bytes(b"a pickle")
    Path("broken.onnx").write_bytes(b"no model")
    assert "Export the model to ONNX" in refusal(*command, "--teacher", "model.pt")
    assert "Cannot open" in refusal(*command, "--teacher", "broken.onnx")
    assert "needs a --teacher" in refusal(*command, "--teacher-views", 2)
    on_every_batch = ("--teacher", write_onnx(*pytorch_model), "--teacher-views", 0)
    assert "cannot run on every batch" in refusal(*command, *on_every_batch)


@pytest.mark.slow
def test_a_run_resumes_exactly_after_the_cache_is_lost(shapes, own_cache):
    teacher = {"path": fake_hub.transformer(), "image_size": 12, "views": 2}
    keys = {"nets": MAPS, "data": shapes, "teachers": [teacher], "distill": "kl,embedding"}
    keys |= {"augment": {"crop": 0.5, "mixup": 0.4}, "checkpoint_every": 3, "out": "run"}
    unbroken = last_checkpoint(train(**keys).folder)
    helpers.interrupt("run")
    shutil.rmtree(own_cache)

    assert train(**keys).summary["resumed_from"] == 3

    helpers.assert_same_arrays(last_checkpoint("run"), unbroken)
    assert yaml.safe_load(Path("run/config.yaml").read_text())["teachers"][0]["views"] == 2


def test_tokens_are_pooled_and_weights_beside_an_onnx_file_count_as_its_content(shapes):
    shape = numpy_helper.from_array(np.array([1, 36, 12]), "shape")
    source = helper.make_tensor_value_info("input", 1, [1, 12, 12, 3])
    target = helper.make_tensor_value_info("last_hidden_state", 1, [1, 36, 12])
    node = helper.make_node("Reshape", ["input", "shape"], ["last_hidden_state"])
    graph = helper.make_graph([node], "model", [source], [target], [shape])
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), "model.onnx")

    plan, teacher = stored(shapes, {"path": "model.onnx", "normalise": "none"})

    expected = everything(plan.dataset.test).reshape(-1, 36, 12).mean(axis=1)
    actual = teacher.outputs(plan.dataset.test, np.arange(45)).embedding
    np.testing.assert_allclose(actual, expected, rtol=1e-3)
    Path("model.onnx.data").write_bytes(b"weights")
    assert planned(nets=LINEAR, data=str(shapes), teacher="model.onnx").inputs != plan.inputs
