from pathlib import Path

import pytest
import yaml

import dml
from dml.config import recipe
from dml.errors import InputError
from dml.plan.blocks import Blocks
from dml.plan.defaults import apply_data_defaults
from tests.helpers import refusal, resolved

CLEAN = "peers: [resnet8, resnet20]\noptimizer:\n  learning_rate: 0.001\n"


def read(content, allow_code=False):
    Path("r.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return recipe.make_config(recipe.read("r.yaml", allow_code), {})


def test_settings_beat_flags_which_beat_the_recipe():
    raw = {"seed": 1, "batch_size": 8, "epochs": 3, "peers": ["a"], "data": {"image_size": 9}}
    flags = {"seed": 2, "batch_size": 4, "steps": 5, "data": "here", "nets": "b,c"}
    config = recipe.make_config(raw, flags, ["seed=3", "peers.1.optimizer.learning_rate=1e-3"])
    assert (config.seed, config.batch_size, config.epochs, config.steps) == (3, 4, None, 5)
    assert (config.data.source, config.data.image_size) == ("here", (9, 9))
    assert [(p.net, p.optimizer) for p in config.peers] == [
        ("b", {}),
        ("c", {"learning_rate": 1e-3}),
    ]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("[resnet8, resnet20]", "resnet8, resnet20"),
        f"# A title\n---\n\n{CLEAN}\n\n",
    ],
)
def test_a_recipe_saved_another_way_means_the_same(content):
    assert read(content) == read(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("epoch: 3", "Unknown key 'epoch'. Did you mean 'epochs'"),
        ("Epochs: 3", "Did you mean 'epochs'"),
        ("data: {imagesize: 3}", "Did you mean 'data.image_size'"),
        ("peers: [{net: a, nmae: b}]", "Did you mean 'peers.0.name'"),
        ("epochs: 0", "epochs: Input should be greater than 0"),
        ("epochs: 1\nsteps: 1", "not both"),
        ("seed: 1\nseed: 2", "line 2: the key 'seed' is given twice"),
        ("data:\n\tsource: a", "line 2: .* Indent with spaces"),
        ("- resnet8", "not a recipe"),
        ("", "is empty"),
        ("data:\xa0\n  source: a", "no-break spaces"),
        ("data: café".encode("cp1252"), "UTF-8"),
        ("peers: [{net: a, name: ../up}]", "cannot be a name"),
        ("peers: [os:getcwd]", "--allow-code"),
        ("loss: {'os:getcwd': {}}", "--allow-code"),
        ("seed: !!python/object/apply:os.getpid []", "constructor"),
        ("a: &a [*a]", "nested more than"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_recipe_names_the_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_names_that_look_like_other_things_stay_text():
    config = read(
        "data: 2024-01-02\nseed: 010\nsteps: 20_000\nbaseline: yes\n"
        "teachers: [{path: t, classes: [no, 010, 7, 1_2, 12:30]}]"
    )
    assert (config.data.source, config.seed, config.steps) == ("2024-01-02", 10, 20_000)
    assert config.baseline and config.teachers[0].classes == ["no", "010", "7", "1_2", "12:30"]


def test_a_quoted_number_resolves_to_the_number(shapes):
    quoted, plain = (
        resolved(**read(f"{text}data: {shapes}").model_dump())[0]
        for text in (CLEAN.replace("0.001", "'0.001'"), CLEAN)
    )
    assert quoted == plain


def test_aliases_and_merges_work():
    config = read("peers: [&a {net: resnet8, seed: 1}, *a, {<<: *a, seed: 2}]")
    assert [(peer.net, peer.seed) for peer in config.peers] == [("resnet8", s) for s in (1, 1, 2)]


@pytest.mark.parametrize("key", ["peers.0", "'[peers]'", "loss.theirs:f"])
def test_a_stage_cannot_name_a_function_through_a_dotted_key(key):
    Path("theirs.py").write_text("open('ran', 'w')")
    stage = f"{{steps: 1, {key}: {'{}' if 'loss' in key else 'theirs:f'}}}"
    Path("p.yaml").write_text(f"peers: [resnet8]\nstages: {{a: {{train: {stage}}}}}")
    assert "nest keys" in refusal("run", "p.yaml", "--tracking-uri", "none")
    assert not Path("ran").exists()


def test_a_resolved_config_is_a_recipe_for_itself(shapes):
    peers = ["resnet", {"net": "inception_v3", "optimizer": "sgd"}]
    config, _ = resolved(data=str(shapes), peers=peers, augment="strong", baseline=True)
    again, _ = resolved(**read(yaml.safe_dump(config.model_dump(mode="json"))).model_dump())
    assert again == config


@pytest.mark.parametrize(
    ("keys", "images", "expected"),
    [
        ({}, 3_600, (60, "adamw", 0.3)),
        ({}, 45_000, (30, "adamw", 0.024)),
        ({"optimizer": {"learning_rate": 0.1}, "epochs": 5}, 500, (5, "adamw", 0.3)),
        ({"optimizer": {"weight_decay": 1e-4}}, 500, (60, "adam", 1e-4)),
        ({"optimizer": "adamw"}, 500, (60, "adamw", 0.004)),
        ({"peers": [{"net": "resnet8", "init": "runs/earlier"}]}, 500, (30, "adam", 4e-5)),
    ],
)
def test_the_length_and_the_optimizer_follow_the_number_of_images(keys, images, expected):
    config = apply_data_defaults(dml.Config.parse({"peers": "resnet8"} | keys), images)
    rule = Blocks.parse(config).optimizer
    assert (config.epochs, rule.name, rule.weight_decay) == expected
