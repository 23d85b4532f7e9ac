"""Teachers that run on every batch: runs, Keras files, SavedModels and TF-Slim checkpoints."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax

import dml
from dml import losses, teachers
from dml.config import Teacher, recipe
from dml.evaluation.held_out import Matches
from dml.system.backend import keras, tf
from tests import helpers
from tests.helpers import CLASSES, LINEAR, MAPS, assert_same_arrays, cli, last_checkpoint, train


@pytest.fixture(scope="module")
def dataset(shapes):
    return helpers.resolved(nets=LINEAR, data=str(shapes))[1]


def scores(dataset, allow_code=False, count=8, **block):
    """A teacher's log-probabilities for the first test images."""
    teacher = teachers.resolve(Teacher.parse(block), dataset.classes)
    frozen = teachers.load(teacher, dataset, allow_code)
    return log_softmax(frozen.infer(dataset.test.read(np.arange(count))).logits, axis=1)


def foreign(softmax, size=6, outputs=4):
    keras.utils.set_random_seed(0)
    dense = keras.layers.Dense(outputs, "softmax" if softmax else None)
    return keras.Sequential([keras.Input((size, size, 3)), keras.layers.Flatten(), dense])


@pytest.mark.parametrize("member", ["small", "all"])
def test_a_peer_and_a_whole_run_teach_what_they_predict(trained, dataset, member):
    model = f"{trained.folder}:{member}"
    expected = dml.load(model).probabilities(dataset.test.read(np.arange(8)))
    np.testing.assert_allclose(np.exp(scores(dataset, path=model)), expected, atol=1e-5)


@pytest.mark.parametrize("softmax", [False, True])
@pytest.mark.parametrize("path", ["model.keras", "saved"])
def test_a_foreign_model_has_its_own_size_scale_and_classes_and_one_softmax(dataset, path, softmax):
    model = foreign(softmax)
    model.save(path) if "." in path else model.export(path, verbose=False)
    Path("labels.txt").write_bytes(
        "0:other\r\n2:across\r\n1:square\r\n\r\n3:down\r\n".encode("utf-8-sig")
    )

    actual = scores(dataset, path=path, classes="labels.txt", normalise="unit")

    small = tf.image.resize(dataset.test.read(np.arange(8)), (6, 6), antialias=True).numpy()
    kernel, bias = model.get_weights()
    logits = (small / 255).reshape(8, -1) @ kernel + bias
    np.testing.assert_allclose(actual, log_softmax(logits[:, [2, 3, 1]], axis=1), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("net", ["resnet_v1_50", "inception_v1", "vgg_a"])
def test_a_slim_checkpoint_gives_the_logits_of_the_graph_that_wrote_it(dataset, net):
    import tf_slim
    from tf_slim.nets import inception, resnet_v1, vgg

    from dml.teachers.sources import slim

    def theirs(images):
        if net == "vgg_a":
            with tf_slim.arg_scope(vgg.vgg_arg_scope()):
                return vgg.vgg_a(images, 3, is_training=False)[0]
        if net == "inception_v1":
            scope, build = inception.inception_v1_arg_scope(), inception.inception_v1
        else:
            scope, build = resnet_v1.resnet_arg_scope(), resnet_v1.resnet_v1_50
        for defaults in scope.values():  # these collections no longer work
            for options in (defaults, defaults.get("normalizer_params", {})):
                options.update({"updates_collections": None} if "decay" in options else {})
        with tf_slim.arg_scope(scope):
            return tf.reshape(build(images, 3, is_training=False)[0], (-1, 3))

    size = 32 if net == "resnet_v1_50" else 224
    dataset = replace(dataset, train=dataset.train.sample(2))  # on which a teacher is tried
    images = tf.image.resize(dataset.test.read(np.arange(2)), (size, size)) / 127.5 - 1
    graph = slim.wrap(theirs, (size, size, 3))
    variables = {v.name.removesuffix(":0"): v for v in graph.graph.variables}
    random = np.random.default_rng(0)
    for name, variable in variables.items():
        if net != "resnet_v1_50" and name.endswith("weights"):  # their own start is too small
            spread = (2 / np.prod(variable.shape[:3])) ** 0.5
            variable.assign(spread * random.standard_normal(variable.shape, "float32"))
        if "moving" in name:
            variable.assign(variable + random.uniform(0, 0.1, variable.shape).astype("float32"))
    tf.compat.v1.train.Saver(variables).save(None, "slim/model.ckpt")
    expected = log_softmax(graph(images), axis=1)

    block = {"path": "slim/model.ckpt", "image_size": size, "normalise": "inception"}
    assert np.ptp(expected, axis=0).max() > 1e-3
    np.testing.assert_allclose(
        scores(dataset, count=2, net=f"slim/{net}", **block), expected, rtol=1e-4, atol=1e-5
    )
    with pytest.raises(dml.InputError, match="does not say what net"):
        scores(dataset, **block)
    with pytest.raises(dml.InputError, match="not a checkpoint of slim/resnet_v2_50"):
        scores(dataset, net="slim/resnet_v2_50", **block)


def test_files_that_would_run_code_need_consent(dataset):
    layers = [keras.Input((12, 12, 3)), keras.layers.Lambda(lambda x: x[:, 0, 0], (3,))]
    keras.Sequential(layers).save("lambda.keras")
    module = tf.Module()

    @tf.function(input_signature=[tf.TensorSpec((None, 12, 12, 3))])
    def serve(x):
        tf.io.write_file("written.txt", "text")
        return x[:, 0, 0]

    tf.saved_model.save(module, "writer", serve)
    for path in ("lambda.keras", "writer"):
        with pytest.raises(dml.InputError, match="--allow-code"):
            scores(dataset, path=path)
        assert not Path("written.txt").exists()
        assert scores(dataset, allow_code=True, path=path).shape == (8, 3)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"classes": ["a", "b", "square", "c"]}, "has other classes.* but not across, down"),
        ({"classes": ["Across", "down", "square", "b"]}, "has other classes.* but not across"),
        ({}, "4 outputs, for 3 classes"),
        ({"classes": [*CLASSES, "x"], "outputs": "probabilities"}, "do not lie between 0 and 1"),
        ({"classes": [*CLASSES, "x"], "image_size": 9}, "fails on 9x9 images"),
        ({"classes": [*CLASSES, "x"]}, r"% on the validation images, near chance \(33.3%"),
    ],
)
def test_an_unfit_teacher_is_refused(shapes, block, message):
    model = foreign(softmax=False)
    model.set_weights([0 * weight - 1 for weight in model.get_weights()])
    model.save("model.keras")
    with pytest.raises(dml.InputError, match=message):
        train(nets=LINEAR, data=shapes, teachers=[{"path": "model.keras", **block}], out="run")
    assert not Path("run").exists()


@pytest.mark.slow
def test_teachers_are_measured_listed_apart_and_noticed_when_they_change(trained, shapes):
    shutil.copy(f"{trained.folder}/models/big.keras", "teacher.keras")
    command = [
        "train",
        "--nets",
        LINEAR,
        "--data",
        shapes,
        "--steps",
        4,
        "--baseline",
        "--out",
        "run",
    ]
    command += ["--teacher", "teacher.keras", "--teacher", f"{trained.folder}:all"]
    command += ["--transfer", "kl,dkd", "--tracking-uri", "none"]

    result = cli(*command)

    big, first = trained.summary["peers"][0], helpers.summary("run")["teachers"][0]
    assert first["test"] == pytest.approx(big["test"], abs=1e-5)
    assert result.stderr.index("teacher-0 gets") < result.stderr.index("Training linear-0")
    assert "teacher-1 (frozen)" in result.stdout
    assert "train/loss_distill_dkd" in Path("run/history.jsonl").read_text()
    shutil.copy(f"{trained.folder}/models/small.keras", "teacher.keras")
    assert "the teacher teacher-0 has changed" in helpers.refusal(*command)


@pytest.mark.slow
@pytest.mark.parametrize("hold_out", ["images", "identities"])
def test_only_a_transfer_on_logits_needs_the_teachers_classes(trained, people, hold_out):
    foreign(softmax=False).save("unnamed.keras")
    keys = {"nets": LINEAR, "data": {"source": people, "hold_out": hold_out, "validation": 0.4}}
    keys |= {"teachers": [f"{trained.folder}:small", "unnamed.keras"], "steps": 2}
    with pytest.raises(dml.InputError, match=r"has other classes.*--transfer rkd"):
        train(**keys)

    run = train(transfer="rkd", **keys)

    split = helpers.resolved(transfer="rkd", **keys)[1].validation
    rows = dml.load(keys["teachers"][0]).embeddings(split.read(np.arange(len(split))))
    expected = Matches.of(rows, split.labels, None).metrics()
    assert run.summary["teachers"][0]["validation"] == pytest.approx(expected, abs=1e-3)
    history = Path(run.folder, "history.jsonl").read_text()
    assert "loss_distill_rkd" in history and "kl_to" not in history


@pytest.mark.slow
def test_a_logged_model_teaches_and_predicts(trained, shapes):
    uri = trained.summary["mlflow"]["tracking_uri"]
    model = helpers.mlflow_runs(trained.folder)[2]["small"].data.tags["dml.model"]
    run = train(nets=LINEAR, data=shapes, teacher=model, tracking_uri=uri)
    expected = trained.summary["peers"][1]["test"]
    assert run.summary["teachers"][0]["test"] == pytest.approx(expected, abs=1e-5)
    assert dml.load(model, tracking_uri=uri).name == "small"


@pytest.mark.slow
def test_every_loss_from_teachers_and_between_peers_is_the_same_on_two_towers(trained, shapes):
    every = {name: {"weight": 0.05} for name in losses.TRANSFERS if name != "codistil"}
    keys = {"peers": [{"net": MAPS}, {"net": MAPS, "distill": {}}], "mutual": every}
    keys |= {"teachers": [f"{trained.folder}:big"], "distill": every}
    keys |= {"data": {"source": str(shapes), "unlabelled": str(shapes)}}
    keys |= {"steps": 8, "batch_size": 8, "augment": "strong", "optimizer": {"name": "sgd"}}
    one = train(**keys)
    helpers.fit_on_towers("two", **keys)

    arrays = last_checkpoint(one.folder)
    assert_same_arrays(last_checkpoint("two"), arrays, atol=1e-5)
    assert np.abs(arrays["maps-0/transfer/mutual_hint/maps-1/bias"]).max() > 0  # it starts at zero


@pytest.mark.slow
def test_unlabelled_images_feed_the_transfer_loss_only(trained, shapes):
    np.savez("more.npz", x=np.random.default_rng(0).integers(0, 256, (5, 9, 9), np.uint8))
    keys = {"nets": LINEAR, "data": shapes, "teacher": f"{trained.folder}:small"}

    def learned(weight, **more):
        run = train(distill={"kl": {"weight": weight}}, **keys, **more)
        return last_checkpoint(run.folder)["linear-0/weights/dense/kernel"]

    np.testing.assert_allclose(learned(0, unlabelled="more.npz"), learned(0), atol=1e-6)
    assert not np.allclose(learned(1, unlabelled="more.npz"), learned(1), atol=1e-3)


def test_held_out_splits_are_never_used_as_unlabelled_images(shapes):
    _, dataset = helpers.resolved(nets=[LINEAR] * 2, data=str(shapes), unlabelled=str(shapes))
    assert len(dataset.unlabelled) == len(dataset.train) == 120 - len(dataset.validation)

    np.savez(
        "all.npz",
        x=np.random.default_rng(0).integers(0, 256, (50, 8, 8), "uint8"),
        y=np.arange(50) % 2,
    )
    for source in (str(shapes / "train"), "all.npz"):
        _, data = helpers.resolved(nets=[LINEAR] * 2, data=source, unlabelled=source, baseline=True)
        used, trained = ({s.name(i) for i in range(len(s))} for s in (data.unlabelled, data.train))
        assert used == trained


@pytest.mark.slow
def test_a_teacher_is_not_tested_on_its_images_or_else_is_pointed_out(shapes, monkeypatch):
    command = ["train", "--nets", LINEAR, "--data", shapes / "train", "--steps", 2]
    command += ["--tracking-uri", "none"]
    cli(*command, "--out", "plain")
    cli(*command, "--out", "careful", "--test-data", shapes / "train")
    for teacher in ("plain", "careful"):
        table = cli(*command, "--teacher", teacher, "--baseline", "--out", f"{teacher}-2").stdout
        assert "verdict" in table and "are flattered" not in table
        first, second = (helpers.summary(run)["images"] for run in (teacher, f"{teacher}-2"))
        assert second["train"] == first["train"]

    shutil.copy("plain/models/linear-0.keras", "alone.keras")
    monkeypatch.setenv("DML_CACHE", "another machine")
    assert "are flattered" in cli(*command, "--teacher", "alone.keras", "--baseline").stdout
    from_init = cli(*command, "--set=peers.0.init=alone.keras", "--test-data", command[4])
    assert "The init of" in from_init.stdout


def test_drawing_a_test_split_leaves_the_validation_images_as_they_were(shapes):
    keys = {"nets": [LINEAR] * 2, "data": str(shapes / "train")}
    splits = (helpers.resolved(baseline=on, **keys)[1].validation for on in (False, True))
    plain, with_test = ([split.name(i) for i in range(len(split))] for split in splits)
    assert plain == with_test


def test_the_defaults_for_teachers_follow_what_was_typed(trained, shapes):
    settings = [f"teachers=[{trained.folder}]"]
    assert list(recipe.make_config({}, {"transfer": "dkd"}, settings).distill) == ["dkd"]
    for typed, weight in (("no", 9), ("off", 9), ("yes", 90)):
        assert losses.transfers({"kl": {"standardise": typed}}, "distill")["kl"].weight == weight

    keys = {"data": shapes, "teacher": f"{trained.folder}:small", "out": "run"}
    train(peers=[{"net": LINEAR}], **keys)
    with pytest.raises(dml.InputError, match=r"peers.0.distill was not set"):
        train(peers=[{"net": LINEAR, "distill": {}}], **keys)
