"""The `integer` and `micro` files, in the runtimes and compilers that they are for."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import dml
from dml.system.backend import tf
from tests import browser, helpers
from tests.data import pictures
from tests.helpers import cli, refusal

pytestmark = pytest.mark.slow

LABELS = ['a "b" \\ ??(', "größe", "x */ y"]  # in the order of their folders' names
SIDE = 48
# The newest version of each operator that both tflite-runtime 2.14 and the GPU delegate have.
NEWEST = {"ADD": 2, "CONV_2D": 5, "DEPTHWISE_CONV_2D": 6, "DEQUANTIZE": 3, "FULLY_CONNECTED": 9}
NEWEST |= {"MEAN": 2, "MUL": 3, "QUANTIZE": 2, "SOFTMAX": 2}
IN_MICRO = """
import sys, numpy as np
from tflite_micro.python.tflite_micro.runtime import Interpreter
model = Interpreter.from_file(sys.argv[1], arena_size=int(sys.argv[2]))
rows = []
for image in np.load("in.npy"):
    model.set_input(image[None], 0)
    model.invoke()
    rows.append(np.hstack([model.get_output(0)[0], model.get_output(1)[0]]))
np.save("out.npy", rows)
"""
FIRMWARE = r"""
#include <stdio.h>
#include "my_model.h"
static void save(const char *name, const void *data, size_t size) {
  FILE *file = fopen(name, "wb");
  fwrite(data, 1, size, file);
  fclose(file);
}
int main(void) {
  save("data", my_model_data, MY_MODEL_DATA_BYTES);
  save("image", my_model_test_image, MY_MODEL_INPUT_BYTES);
  save("expected", my_model_test_probabilities, MY_MODEL_CLASSES);
  printf("%d %d %d %d %g %d %g %d\n", (int)((uintptr_t)my_model_data % 16), MY_MODEL_ARENA_BYTES,
         MY_MODEL_INPUT_HEIGHT, MY_MODEL_INPUT_CHANNELS, MY_MODEL_INPUT_SCALE,
         MY_MODEL_INPUT_ZERO_POINT, MY_MODEL_FAMILIARITY_THRESHOLD, my_model_test_familiarity[0]);
  for (int i = 0; i < MY_MODEL_CLASSES; i++) puts(my_model_labels[i]);
  return 0;
}
"""


def export(model, out, *flags):
    result = cli("export", model, "--out", out, "--json", *flags)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """A small MobileNet that has learned the shapes, and its two files."""
    root = tmp_path_factory.mktemp("devices")
    helpers.write_shapes(root / "images", [("train", 40), ("test", 15), ("val", 15)], "012")
    for split in ("train", "test", "val"):  # a label that no folder's name can hold
        rows = [(f"{p}", LABELS[int(p.parent.name)]) for p in root.glob(f"images/{split}/*/*")]
        text = "".join(f"{json.dumps({'path': p, 'label': x, 'split': split})}\n" for p, x in rows)
        with (root / "data.jsonl").open("a") as manifest:
            manifest.write(text)
    data = {"source": root / "data.jsonl", "image_size": SIDE, "augment": "none"}
    run = helpers.train(nets="mobilenetv3_minimal4_025", data=data, steps=60, out=root / "run")
    micro, integer = root / "micro/my-model.tflite", root / "model.tflite"
    result = export(run.folder, micro, "--max-ram", "50kB")
    export(run.folder, integer, "--target", "integer")
    files = sorted(root.glob("images/test/*/*"))
    pixels = np.stack(
        [Image.open(f).resize((SIDE, SIDE), Image.Resampling.BILINEAR) for f in files]
    )
    return SimpleNamespace(**locals())


def in_litert(file, images):
    interpreter = Interpreter(str(file))
    interpreter.allocate_tensors()
    rows = []
    for image in images:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image[None])
        interpreter.invoke()
        outputs = [interpreter.get_tensor(x["index"])[0] for x in interpreter.get_output_details()]
        rows.append(np.hstack(outputs))
    return np.array(rows)


def in_micro(file, arena, images):
    """Both outputs side by side, or None if the file does not run in that arena."""
    pytest.importorskip("tflite_micro")
    np.save("in.npy", images)
    done = subprocess.run([sys.executable, "-c", IN_MICRO, file, str(arena)], capture_output=True)
    return None if done.returncode else np.load("out.npy")


def as_int8(pixels):
    return (pixels.astype(int) - 128).astype(np.int8)


def test_micro_and_litert_give_the_very_same_numbers_within_the_stated_arena(case):
    noise = np.random.default_rng(0).integers(0, 256, (5, SIDE, SIDE, 3))
    images, arena = as_int8(np.vstack([case.pixels, noise])), case.result["arena_bytes"]

    outputs = in_micro(case.micro, arena, images)

    np.testing.assert_array_equal(outputs[:, :3], in_litert(case.micro, images)[:, :3])
    assert in_micro(case.micro, int(arena / 1.1), images[:1]) is None
    assert case.result["on_device"]["agreement"] == 1
    expected = dml.load(case.run).probabilities(case.pixels)
    assert np.ptp(expected, axis=0).min() > 0.5
    np.testing.assert_allclose((outputs[:-5, :3] + 128.0) / 256, expected, atol=0.05)
    np.testing.assert_allclose(dml.load(case.micro).probabilities(case.pixels), expected, atol=0.05)


def test_the_arena_of_a_resnet_is_right_too(trained, shapes):
    result = export(f"{trained.folder}:big", "m.tflite", "--target=micro")
    image = as_int8(np.asarray(Image.open(shapes / "test/down/0.png")))[None]
    assert in_micro("m.tflite", result["arena_bytes"], image) is not None
    assert in_micro("m.tflite", int(result["arena_bytes"] / 1.1), image) is None


def test_vela_leaves_no_operator_on_the_cpu(case):
    pytest.importorskip("ethosu.vela")
    command = [
        sys.executable,
        "-m",
        "ethosu.vela",
        case.micro,
        "--accelerator-config=ethos-u55-128",
    ]
    assert "CPU operators = 0 " in subprocess.check_output(command, text=True)


@pytest.mark.parametrize("compiler", ["cc -std=c11 -x c", "c++ -std=c++11 -x c++"])
def test_the_c_sources_hold_the_file_its_labels_and_a_true_test_image(case, compiler):
    if not shutil.which(compiler.split()[0]):
        pytest.skip("needs a compiler")
    Path("main.c").write_text(FIRMWARE)
    folder, flags = case.micro.parent, ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    sources = ["main.c", folder / "my_model.c", folder / "my_model_test.c"]
    subprocess.run([*compiler.split(), *flags, "-I", folder, *sources, "-o", "main"], check=True)

    numbers, *labels = subprocess.check_output("./main", encoding="utf-8").splitlines()

    card = json.loads(zipfile.ZipFile(case.micro).read("dml.json"))
    *numbers, familiarity = map(float, numbers.split())
    arena = case.result["arena_bytes"]
    assert numbers == [0, arena, SIDE, 3, 1, -128, card["familiarity_threshold"]]
    assert labels == LABELS and Path("data").read_bytes() == case.micro.read_bytes()
    (outputs,) = in_micro(case.micro, arena, np.fromfile("image", "i1").reshape(1, SIDE, SIDE, 3))
    assert outputs.tolist() == [*np.fromfile("expected", "i1"), familiarity]
    listed = re.findall(r"\(\); /\* (\w+)", (folder / "my_model.h").read_text())
    used = {op["op_name"] for op in Interpreter(str(case.micro))._get_ops_details()}
    assert listed == sorted(used) == case.result["operators"]


def test_the_default_file_has_only_old_integer_operators_and_aligned_buffers(case, capsys):
    flat = schema.Model.GetRootAs(case.integer.read_bytes())
    model = schema.ModelT.InitFromObj(flat)
    names = {code: name for name, code in vars(schema.BuiltinOperator).items()}
    for code in model.operatorCodes:
        assert code.version <= NEWEST[names[code.builtinCode]]
    graph = model.subgraphs[0]
    floats = [n for n, x in enumerate(graph.tensors) if x.type == schema.TensorType.FLOAT32]
    assert sorted(floats) == sorted(graph.outputs)
    dense = [len(x.quantization.scale) for x in graph.tensors if len(x.shape) == 2 and x.type == 9]
    assert set(dense) == {1}
    buffers = [flat.Buffers(index) for index in range(flat.BuffersLength())]
    assert {b._tab.Vector(b._tab.Offset(4)) % 16 for b in buffers if b.DataLength()} == {0}
    tf.lite.experimental.Analyzer.analyze(str(case.integer), gpu_compatibility=True)
    assert "looks compatible with GPU delegate" in capsys.readouterr().out
    expected = dml.load(case.run).probabilities(case.pixels)
    np.testing.assert_allclose(in_litert(case.integer, case.pixels)[:, :3], expected, atol=0.05)


@pytest.mark.parametrize("kind", ["integer", "micro"])
def test_photos_are_none_of_the_shapes(case, kind):
    file, random = getattr(case, kind), np.random.default_rng(0)
    photos = [pictures.photo(random, (SIDE, SIDE)) for _ in range(10)]
    own, others = (dml.load(file).predict(images) for images in (case.files, photos))
    assert np.mean([answer["known"] for answer in own]) > 0.8
    assert not any(answer["known"] for answer in others)
    photos[0].save("photo.png")
    rows = cli("predict", file, "photo.png", "--csv", "--top-k=1").stdout.splitlines()
    assert rows[0] == "path,label,probability,label_1,probability_1,known"
    assert rows[1].endswith(',"false"')


@browser.needs_chromium
def test_the_server_and_its_page_say_when_a_photo_is_none_of_these(case):
    pictures.photo(np.random.default_rng(0)).save("photo.png")
    url = f"http://127.0.0.1:{(port := helpers.free_port())}"
    with helpers.started([*helpers.DML, "serve", case.integer, "--port", port]) as server:
        helpers.wait_for(lambda: helpers.answers(f"{url}/health"), server)
        (answer,) = requests.post(f"{url}/predict", Path("photo.png").read_bytes()).json()
        with browser.opened(url, 390) as page:
            page.set_input_files("input", "photo.png")
            page.wait_for_selector(".row")
            assert page.inner_text("h2").startswith("None of these")
    assert answer["known"] is False


def test_the_second_output_and_the_card_say_what_known_says(case):
    threshold = json.loads(zipfile.ZipFile(case.integer).read("dml.json"))["familiarity_threshold"]
    images = np.vstack([case.pixels, 255 - case.pixels[:5]])
    known = [answer["known"] for answer in dml.load(case.integer).predict(images)]
    assert (
        known == list(in_litert(case.integer, images)[:, 3] >= threshold) and len(set(known)) == 2
    )


def test_a_file_over_its_ram_is_not_written(case):
    result = cli("export", case.run.folder, "--max-ram=20kB", "--out=m.tflite")
    assert result.exit_code == 1 and "over the limit of 20 kB" in result.stderr
    assert not list(Path().iterdir())


def test_mistakes_are_refused_and_no_source_of_the_user_is_replaced(case):
    def message(*flags):
        return refusal("export", case.run.folder, "--out=m.tflite", *flags)

    Path("m.h").write_text("mine")
    assert "m.h exists" in message("--target=micro")
    assert "Did you mean 'micro'" in message("--target=mikro")
    assert "for the target micro" in message("--target=phone", "--max-ram=1MB")
    assert "has its own format" in message("--target=micro", "--format=onnx")
    assert "Give a format" in message()
    assert [path.name for path in Path().iterdir()] == ["m.h"]


def test_a_net_with_an_operator_that_micro_lacks_is_refused_before_it_is_trained(shapes):
    flags = ("--teacher=none", "--nets=tests.tiny:with_elu", "--target=micro", "--out=out")
    assert re.search("needs .*ELU", refusal("distil", "--data", shapes, *flags))
    assert not Path("out").exists()
