"""Input past a limit is refused by the real command, in a process that has little memory."""

import os
import resource
import struct
import subprocess
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import DML

CAP = 512 * 2**20  # bytes of heap and other private memory


def refusal_under_cap(*arguments):
    result = subprocess.run(
        [*DML, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # which reserves memory for each core
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP)),
    )
    assert result.returncode == 2 and result.stderr.count("\n") == 1, result.stderr
    return result.stderr


def black_png(side):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + zlib.crc32(kind + body).to_bytes(4)

    header = struct.pack(">2I5B", side, side, 8, 6, 0, 0, 0)
    first_row = zlib.compress(bytes(4 * side + 1))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", first_row)


@pytest.mark.parametrize("side", [12_248, 100_000])
def test_pixels_of_a_file(side):
    Path("set/a").mkdir(parents=True)
    Path("set/a/huge.png").write_bytes(black_png(side))
    assert "limit of 150,000,000 pixels" in refusal_under_cap("data", "set")


def test_an_array_that_claims_more_than_it_holds():
    np.savez("set.npz", y=[0])
    with zipfile.ZipFile("set.npz", "a") as archive, archive.open("x.npy", "w") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (1, 10**5, 10**5)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "Save it again" in refusal_under_cap("data", "set.npz")


@pytest.mark.parametrize("labels", [np.arange(1_000_001), ["a" * 256]], ids=["count", "name"])
def test_classes(labels):
    np.savez("set.npz", x=np.zeros((len(labels), 1, 1), np.uint8), y=labels)
    assert "limit of 1,000,000 classes" in refusal_under_cap("data", "set.npz")


def aliases(template):
    levels = (f"a{n + 1}: &a{n + 1} {template % (f'*a{n},' * 9)}\n" for n in range(12))
    return "a0: &a0 {x: 1}\n" + "".join(levels)


RECIPES = {
    "bytes": ("#" * (2**20 + 1), "larger than a recipe can be"),
    "depth": ("a: " + "[" * 20 + "1" + "]" * 20, "nested more than 20 deep"),
    "great depth": ("a: " + "[" * 10**6, "nested more than 20 deep"),
    "values": ("a: [" + "1," * 500_000 + "]", "more than 100,000 values"),
    "aliases": (aliases("[%s]"), "more than 100,000 values"),
    "merges": (aliases("{<<: [%s]}"), "more than 100,000 values"),
    "aliases as a key": (aliases("[%s]") + "? *a12\n: 1", "more than 100,000 values"),
    "peers": ("peers: " + "resnet8," * 65, "at most 64 items"),
    "teachers": ("teachers: [" + "a," * 65 + "]", "at most 64 items"),
    "side": ("data: {image_size: 4097}", "less than or equal to 4096"),
}


@pytest.mark.parametrize("limit", RECIPES)
def test_recipes(limit):
    text, message = RECIPES[limit]
    Path("r.yaml").write_text(text)
    assert message in refusal_under_cap("train", "r.yaml", "--tracking-uri", "none")
