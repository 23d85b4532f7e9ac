"""Today's product still accepts and gives every name that release 1 did. It may offer more.

`release-1.json` is the record, which `make_release_1.py` took from the release.
"""

import copy
import importlib
import inspect
import json
from pathlib import Path

import pytest

import dml
from tests.formats import json_outputs
from tests.formats.release_1 import STORED
from tests.helpers import CLASSES, LINEAR, cli, refusal

RELEASED = json.loads(STORED.with_suffix(".json").read_text())
MISTYPED = "mistyped"


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_a_command_takes_its_arguments(name):
    def forms(arguments):  # whether each is optional or repeats, whatever it is called
        return [(word.startswith("["), "..." in word) for word in arguments]

    released = forms(RELEASED["commands"][name]["arguments"])
    usage = json_outputs.succeed(name, "--help").split("\n\n")[0]
    today = forms(usage.partition("[OPTIONS]")[2].split())
    assert today[: len(released)] == released
    assert all(optional for optional, _ in today[len(released) :])


@pytest.mark.parametrize("name", sorted(set(RELEASED["commands"]) - {"compat"}))
def test_a_command_takes_its_flags(name):
    """All flags are parsed before `--help` is acted on, so no command runs."""
    command = RELEASED["commands"][name]
    flags = [*(f"{flag}=1" for flag in command["flags"]), *command["switches"]]
    for flag in flags:
        assert json_outputs.succeed(name, flag, "--help").startswith("Usage:"), flag
    assert cli(name, f"--{MISTYPED}=1", "--help").exit_code == 2


@pytest.mark.parametrize("script", ["train", "eval"])
def test_compat_takes_its_flags(script):
    flags = [
        f"{flag}=1" for flag in RELEASED["compat_flags"] + RELEASED["commands"]["compat"]["flags"]
    ]
    flags.append("--dataset_dir=")  # the last value counts, and an empty one ends the command
    assert "Give --dataset_dir" in refusal("compat", script, *flags)
    assert MISTYPED in refusal("compat", script, *flags, f"--{MISTYPED}=1")


@pytest.fixture
def complaint(moved):
    """A function that returns why a pipeline stage is refused, or None if it is accepted.

    A pipeline is checked whole before it starts. So nothing trains if a last stage names a model
    that does not exist, and if that is the complaint, the stage before it has passed.
    """
    Path("slim.ckpt.index").touch()
    import keras

    layers = [keras.Input((12, 12, 3)), keras.layers.Flatten(), keras.layers.Dense(3)]
    keras.Sequential(layers).save("foreign.keras")

    def check(kind, block):
        shared = {"data": "data/shapes", "batch_size": 8}
        last = {"export": {"model": "no/such.keras", "format": "keras"}}
        stages = {"first": {kind: block}, "last": last}
        Path("check.yaml").write_text(json.dumps(shared | {"stages": stages}))
        flags = ["--out=out", "--allow-code", "--tracking-uri=sqlite:///mlflow.db"]
        message = refusal("run", "check.yaml", *flags)
        return None if "no/such.keras" in message else message

    return check


def recipe_with(case, value):
    """Returns a recipe of two peers that has `value` at the case's dotted key."""
    recipe = {"peers": [{"net": LINEAR}, {"net": LINEAR}]} | copy.deepcopy(case["beside"])
    if not case["key"]:
        return recipe | value
    *parents, last = case["key"].split(".", 1 if ":" in case["key"] else -1)
    block = recipe
    for part in parents:
        block = block[int(part)] if part.isdecimal() else block.setdefault(part, {})
    block[int(last) if last.isdecimal() else last] = value
    return recipe


@pytest.mark.parametrize("label", RELEASED["recipes"])
def test_a_recipe_takes_its_keys_and_names(complaint, label):
    case = RELEASED["recipes"][label]
    for value in case["values"]:
        assert complaint("train", recipe_with(case, value)) is None, value

    value = case["values"][0]
    wrong = value | {MISTYPED: 1} if isinstance(value, dict) else MISTYPED
    assert MISTYPED in complaint("train", recipe_with(case, wrong))


@pytest.mark.parametrize("kind", RELEASED["stages"])
def test_a_pipeline_stage_takes_its_keys(complaint, kind):
    blocks = RELEASED["stages"][kind]
    for block in blocks:
        assert complaint(kind, block) is None, block
    assert MISTYPED in complaint(kind, blocks[0] | {MISTYPED: 1})


@pytest.mark.slow
@pytest.mark.parametrize("source", RELEASED["json"])
def test_json_has_its_keys_with_values_of_the_same_kind(in_place, source):
    outputs = json_outputs.SOURCES[source]()
    for name, released in RELEASED["json"][source].items():
        today = json_outputs.key_kinds(outputs[name])
        assert released.keys() - today.keys() == set(), name
        kinds = {path: kind for path, kind in released.items() if kind}
        assert {path: today[path] for path in kinds} == kinds, name


def test_the_package_has_its_names():
    assert set(RELEASED["names"]) <= set(dml.__all__)
    for name in RELEASED["names"]:
        assert callable(getattr(dml, name))


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_a_function_takes_its_arguments(name):
    released = RELEASED["signatures"][name]
    owner = dml.Model if name.startswith("Model.") else dml
    signature = inspect.signature(getattr(owner, name.removeprefix("Model.")))

    assert list(signature.parameters)[: len(released["positional"])] == released["positional"]
    assert set(released["keyword"]) <= set(signature.parameters)
    signature.bind(*released["positional"], **dict.fromkeys(released["keyword"]))
    signature.bind(**dict.fromkeys(released["required"]))


@pytest.mark.parametrize("name", RELEASED["fields"])
def test_a_block_of_a_recipe_has_its_fields(name):
    assert set(RELEASED["fields"][name]) <= set(getattr(dml, name).model_fields)


def test_a_model_has_its_attributes(moved):
    model = dml.load(dml.Run("teacher", {}))
    assert isinstance(model, dml.Model)
    assert (model.name, model.classes) == ("normed-0", CLASSES)


def test_the_names_in_stored_files_can_be_imported():
    import keras

    assert callable(importlib.import_module("dml.tracking.served")._load_pyfunc)
    warp = importlib.import_module("dml.nets.align").Warp
    assert keras.saving.get_registered_object("dml>Warp") is warp
