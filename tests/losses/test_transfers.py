"""Each transfer loss against NumPy in float64, written from its formula."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate
from scipy.spatial.distance import cdist
from scipy.special import expit, huber, softmax
from scipy.stats import entropy, pearsonr, zscore

import dml
from dml import losses
from dml.config import flatten
from dml.system.backend import tf
from tests import helpers

ROWS = 6
seeds = st.integers(0, 999)


def outputs(seed, classes=5, width=4, sides=(4, 2)):
    random = np.random.default_rng(seed)
    shapes = [(ROWS, classes), (ROWS, width), *((ROWS, side, side, width) for side in sides)]
    logits, embedding, *stages = (tf.constant(random.normal(0, 2, s), "float32") for s in shapes)
    return losses.Outputs(logits, embedding, tuple(stages))


def exact(tensor):
    return np.float64(tensor)


def edge(name, student, target, **options):
    options = losses.transfers({name: {"weight": 1, "ramp_up": 0} | options}, "mutual")[name]
    context = losses.LossContext(student, ROWS, 1, np.random.default_rng(0))
    return losses.EdgeLoss(options, context, {"target": target})


def loss(name, student, target, labels=None, **options):
    labels = np.zeros(student.logits.shape) if labels is None else labels
    return edge(name, student, target, **options)(student, {"target": target}, batch_of(labels))


def batch_of(labels):
    return losses.LossBatch(tf.constant(labels, tf.float32), tf.range(ROWS, dtype=tf.int64), 0, 0)


def reference_dkd(student, target, label, t=4, alpha=1, beta=8):
    p, q = softmax(target / t), softmax(student / t)
    binary = entropy([p[label], 1 - p[label]], [q[label], 1 - q[label]])
    return t**2 * (alpha * binary + beta * entropy(np.delete(p, label), np.delete(q, label)))


@given(seeds)
def test_standardised_kl(seed):
    student, target = outputs(seed), outputs(seed + 1)
    p, q = (softmax(zscore(exact(o.logits), axis=1) / 2, axis=1) for o in (target, student))
    actual = loss("kl", student, target, standardise=True, temperature=2)
    assert float(actual) == pytest.approx(4 * entropy(p, q, axis=1).mean(), rel=1e-4)


@given(seeds, st.integers(2, 6))
def test_dkd_with_plain_mixed_and_missing_labels_and_with_two_classes(seed, classes):
    student, target = outputs(seed, classes), outputs(seed + 1, classes)
    labels = np.eye(classes)[np.arange(ROWS) % classes]
    labels[0, :2], labels[1] = (0.7, 0.3), 0
    shares = labels.copy()
    shares[1, np.argmax(target.logits[1])] = 1
    expected = sum(
        shares[row, k] * reference_dkd(exact(student.logits)[row], exact(target.logits)[row], k)
        for row, k in np.argwhere(shares)
    )
    assert float(loss("dkd", student, target, labels)) == pytest.approx(expected / ROWS, rel=1e-3)


@given(seeds)
def test_dist(seed):
    student, target = outputs(seed), outputs(seed + 1)
    p, q = (softmax(exact(o.logits) / 4, axis=1) for o in (student, target))
    expected = 16 * sum(1 - pearsonr(p, q, axis=axis).statistic.mean() for axis in (0, 1))
    assert float(loss("dist", student, target)) == pytest.approx(expected, rel=1e-4)


@given(seeds)
def test_rkd(seed):
    def relations(x):
        distances = cdist(x, x)
        cosines = np.zeros((ROWS,) * 3)
        for i, j, k in itertools.product(range(ROWS), repeat=3):
            if i not in (j, k):
                cosines[i, j, k] = (x[j] - x[i]) @ (x[k] - x[i]) / distances[i, j] / distances[i, k]
        return distances / distances[distances > 0].mean(), cosines

    student, target = outputs(seed), outputs(seed + 1, width=7)
    ours, theirs = (relations(exact(o.embedding)) for o in (student, target))
    expected = 25 * huber(1, ours[0] - theirs[0]).mean() + 50 * huber(1, ours[1] - theirs[1]).mean()
    assert float(loss("rkd", student, target)) == pytest.approx(expected, rel=1e-3)


def test_hint_projects_the_last_stage_onto_the_target_stage_of_its_size():
    student, target = outputs(0), outputs(1, width=7, sides=(4, 2, 1))
    kernel = edge("hint", student, target).pairs["target"].variables["kernel"]
    expected = np.mean((exact(student.stages[1]) @ exact(kernel) - exact(target.stages[1])) ** 2)
    assert float(loss("hint", student, target)) == pytest.approx(expected, rel=1e-5)


def test_attention_pairs_stages_by_size():
    def unit(energy):
        return energy / np.linalg.norm(energy, axis=(1, 2), keepdims=True)

    student, target = outputs(0, sides=(4, 2)), outputs(1, width=7, sides=(16, 4))
    ours, theirs = ([np.mean(exact(s) ** 2, axis=3) for s in o.stages] for o in (student, target))
    pooled = theirs[1].reshape(ROWS, 2, 2, 2, 2).mean(axis=(2, 4))
    expected = sum(
        np.mean((unit(a) - unit(b)) ** 2) for a, b in [(ours[0], theirs[1]), (ours[1], pooled)]
    )
    assert float(loss("attention", student, target)) == pytest.approx(expected, rel=1e-5)


def test_crd_is_the_papers_critic_and_moves_its_banks():
    def unit(rows):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    student, target, t, size = outputs(0), outputs(1, width=7), 0.5, 8
    contrast = edge("crd", student, target, size=size, temperature=t)
    crd, classes = contrast.pairs["target"], np.array([0, 0, 1, 1, 2, 3])
    crd.variables["classes"].assign(classes)
    values = {name: exact(variable) for name, variable in crd.variables.items()}
    sides = {"student": student, "target": target}
    fresh = {s: unit(exact(o.embedding) @ values[f"{s}/kernel"]) for s, o in sides.items()}
    partition = ROWS * np.exp(1 / (2 * size * t**2))

    expected = 0
    for row, (anchor, other) in itertools.product(range(ROWS), itertools.permutations(sides)):
        negatives = values[f"{other}/bank"][classes != classes[row]]
        p = np.exp(np.vstack([fresh[other][row], negatives]) @ fresh[anchor][row] / t) / partition
        critic = p / (p + len(negatives) / ROWS)  # equation 19
        expected -= np.log(critic[0]) + np.log(1 - critic[1:]).sum()
    batch = batch_of(np.eye(5)[classes])
    actual = contrast(student, {"target": target}, batch)
    assert float(actual) == pytest.approx(expected / ROWS, rel=1e-4)

    crd.after_step(crd.record(student, target, batch), 0)
    for side in sides:
        moved = unit(values[f"{side}/bank"] + fresh[side])
        np.testing.assert_allclose(crd.variables[f"{side}/bank"], moved, atol=1e-5)


def test_review_kd_fuses_from_deep_to_shallow_and_compares_at_several_scales():
    student, target = outputs(0), outputs(1, width=7)
    variables = edge("review_kd", student, target).pairs["target"].variables

    def convolve(name, maps):
        kernels = np.moveaxis(exact(variables[f"{name}/kernel"]), 3, 0)
        maps = np.pad(maps, [(0, 0), *[(kernels.shape[1] // 2,) * 2] * 2, (0, 0)])
        maps = np.concatenate([correlate(maps, k[None], "valid") for k in kernels], axis=3)
        if name.endswith("attend"):
            return maps
        return (maps - maps.mean((0, 1, 2))) / np.sqrt(maps.var((0, 1, 2)) + 1e-5)

    def pooled(maps, side):
        cell = maps.shape[1] // side
        return maps.reshape(ROWS, side, cell, side, cell, -1).mean(axis=(2, 4))

    ours, theirs = (
        [exact(o.embedding)[:, None, None], *map(exact, o.stages[::-1])] for o in (student, target)
    )
    expected, deeper = 0, None
    for level, (own, other) in enumerate(zip(ours, theirs, strict=True)):
        fused = convolve(f"{level}/reduce", own)
        if level:
            deeper = deeper.repeat(2, axis=1).repeat(2, axis=2)
            gates = expit(convolve(f"{level}/attend", np.concatenate([fused, deeper], axis=3)))
            fused = gates[..., :1] * fused + gates[..., 1:] * deeper
        error = convolve(f"{level}/expand", fused) - other / np.sqrt(np.mean(other**2))
        squares = [np.mean(pooled(error, side) ** 2) for side in (4, 2, 1)[2 - level :]]
        expected += np.average(squares, weights=[1, 0.5, 0.25][: level + 1])
        deeper = fused
    assert float(loss("review_kd", student, target)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("scale", [0, 1, 300])
@pytest.mark.parametrize(
    ("name", "options"), [*((name, {}) for name in losses.TRANSFERS), ("kl", {"standardise": True})]
)
def test_gradients_are_finite_and_stop_at_the_target(name, options, scale):
    """With equal rows, all-zero outputs and huge logits."""
    student, target = (
        outputs(seed).map(lambda x: tf.Variable(scale * tf.gather(x, [0, 0, 1, 2, 3, 4])))
        for seed in (0, 1)
    )
    with tf.GradientTape() as tape:
        value = loss(name, student, target, **options)
    sides = [[o.logits, o.embedding, *o.stages] for o in (student, target)]
    ours, theirs = tape.gradient(value, sides)
    reached = [gradient for gradient in ours if gradient is not None]
    assert reached and all(np.isfinite(x).all() for x in [value, *reached])
    assert theirs == [None] * 4


def test_published_weights_are_converted_to_a_task_weight_of_one():
    assert losses.transfers({"kl": {}}, "distill")["kl"].weight == pytest.approx(0.9 / 0.1)
    assert losses.transfers({"kl": {"standardise": True}}, "distill")["kl"].weight == 9 / 0.1


@pytest.mark.parametrize(
    ("keys", "block", "expected"),
    [
        ({}, "mutual.kl", (3, 2, "all")),
        ({"transfer": "kl"}, "mutual.kl", (1, 1, 0)),  # the paper's method
        ({"loss": "am"}, "mutual.kl", (1, 1, 0)),
        ({"transfer": "dkd"}, "mutual.dkd", (4, 0.1, "all")),
        ({"transfer": "dist"}, "mutual.dist", (4, 0.1, "all")),
        ({"distill": "dkd"}, "distill.dkd", (4, 0.25, 1)),
        ({"distill": "dist"}, "distill.dist", (4, 2, 0)),
    ],
)
def test_documented_defaults_reach_the_resolved_recipe(shapes, keys, block, expected):
    config, _ = helpers.resolved(nets="resnet8,resnet8", data=str(shapes), **keys)
    values = flatten(config.model_dump())
    assert tuple(values[f"{block}.{k}"] for k in ("temperature", "weight", "ramp_up")) == expected


@pytest.mark.parametrize("mutual", ["dist", {"kl": {"standardise": True}}])
def test_what_has_no_gradient_with_two_classes_is_refused(tmp_path, mutual):
    data = helpers.write_shapes(tmp_path, classes=["a", "b"])
    with pytest.raises(dml.InputError, match="With two classes"):
        helpers.planned(nets="resnet8,resnet8", data=str(data), mutual=mutual)


def test_embedding_is_the_unexplained_part_of_the_targets_variance():
    from sklearn.linear_model import LinearRegression
    from sklearn.metrics import r2_score

    random = np.random.default_rng(0)
    student = random.normal(3, 2, (20, 4)).astype("f4")
    target = (student @ random.normal(size=(4, 6)) + random.normal(size=(20, 6))).astype("f4")
    ours, theirs = (losses.Outputs(x, tf.constant(x)) for x in (student, target))
    options = losses.transfers({"embedding": {}}, "distill")["embedding"]
    loss = options.build(losses.LossContext(ours, 20, 1.0, random), theirs)
    assert float(loss.pair_loss(ours, theirs, None)) == pytest.approx(1)

    fitted = LinearRegression().fit(student, target)
    loss.variables["kernel"].assign(
        fitted.coef_.T * np.sqrt(student.var(0).mean() / target.var(0).mean())
    )

    explained = r2_score(target, fitted.predict(student), multioutput="variance_weighted")
    assert float(loss.pair_loss(ours, theirs, None)) == pytest.approx(1 - explained, rel=1e-3)


@given(seeds)
def test_distances_compares_each_images_neighbours(seed):
    student, target = outputs(seed), outputs(seed + 1, width=7)

    def neighbours(rows):
        cosines = 1 - cdist(exact(rows), exact(rows), "cosine")
        return softmax(8 * cosines[~np.eye(ROWS, dtype=bool)].reshape(ROWS, -1), axis=1)

    expected = entropy(neighbours(target.embedding), neighbours(student.embedding), axis=1).mean()
    assert float(loss("distances", student, target)) == pytest.approx(expected, rel=1e-3)


@given(seeds)
def test_codistil_weighs_each_stored_answer_and_ignores_the_live_peer(seed):
    student, stored = outputs(seed), outputs(seed + 1, width=128)
    heard, own = np.arange(ROWS, dtype="f4"), edge("codistil", student, outputs(seed + 2))
    values = {"logits": stored.logits, "embeddings": stored.embedding, "heard": heard, "need": 0.5}
    for name, value in values.items():
        own.pairs["cohort"].variables[name].assign(value)
    answers = entropy(*(softmax(exact(each.logits), axis=1) for each in (stored, student)), axis=1)
    expected = (heard * answers).mean() + 6 * 0.5 * np.square(exact(stored.embedding)).mean()
    found = own(student, {}, batch_of(np.zeros((ROWS, 5))))
    assert float(found) == pytest.approx(expected, rel=1e-3)
