"""A teacher from the hub groups the photos before they are split, and runs on each only once."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml

from dml import data
from dml.data.groups import scenes
from dml.inference.locate import run_of
from dml.teachers.features import Features
from tests import fake_hub, helpers
from tests.data.test_splits import write


@pytest.mark.slow
def test_all_stages_split_by_the_teachers_features_and_its_pass_is_not_repeated(
    own_cache, monkeypatch
):
    write(write(Path("set"), "a", range(20)), "b", range(20))
    seen, compute = Counter(), Features.compute

    def counted(self, *given):
        was_known = self.is_known.copy()
        compute(self, *given)
        seen.update(self._digests[self.is_known & ~was_known].tolist())

    monkeypatch.setattr(Features, "compute", counted)
    monkeypatch.setattr(scenes, "MIN_COSINE", -1)  # so that a random teacher finds some groups
    teacher = {"path": fake_hub.transformer(), "image_size": 12}
    pipeline = {
        "data": {"source": "set", "image_size": 12, "augment": "natural"},
        "peers": [helpers.LINEAR],
        "steps": 1,
        "batch_size": 8,
        "stages": {"alone": {"train": {}}, "student": {"distil": {"teachers": [teacher]}}},
    }
    Path("pipeline.yaml").write_text(yaml.safe_dump(pipeline, sort_keys=False))
    result = helpers.cli("run", "pipeline.yaml", "--out=out", "--allow-code", "--tracking-uri=none")

    assert result.exit_code == 0, result.output
    assert len(seen) == 40 and set(seen.values()) == {1}
    alone, student = (data.of_run(run_of(f"out/{stage}")) for stage in pipeline["stages"])
    assert alone.fingerprint == student.fingerprint
    assert len(np.unique(alone.train.groups)) < len(alone.train)
    assert not set(alone.train.groups) & set(alone.validation.groups)
    assert set(seen.values()) == {1}  # reopening a run needs no teacher
