import hashlib
import shutil
from pathlib import Path

import pytest

from tests.formats.release_1 import ORIGINAL_ROOT, STORED


@pytest.fixture
def moved():
    """A copy of `release-1/` in the current folder. The paths that it stores lead nowhere."""
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


@pytest.fixture
def in_place(moved):
    """A copy of `release-1/` as the release would have written it in the current folder."""

    def prune_key():  # the one stored hash that depends on a path
        return hashlib.sha256(Path("prune-key.json").read_bytes()).hexdigest()[:32]

    original_key = prune_key()
    for file in [*Path().rglob("*.json"), *Path().rglob("*.yaml")]:
        file.write_text(file.read_text().replace(ORIGINAL_ROOT, str(Path.cwd())))
    summary = Path("pipeline/summary.json")
    summary.write_text(summary.read_text().replace(original_key, prune_key()))
