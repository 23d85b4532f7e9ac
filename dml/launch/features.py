"""Runs the teachers before the splits are drawn, so that their features can group the photos."""

import functools
from collections.abc import Sequence

import numpy as np

from dml.cluster.pool import pool_of
from dml.data import Dataset
from dml.data.batching.pool import Pool
from dml.data.groups.scenes import SceneFeatures
from dml.launch.setup import Setup
from dml.plan import DatasetCache
from dml.plan.time_budget import check_pass_fits
from dml.system import clock, hardware
from dml.teachers import TeacherPass, TeacherSource
from dml.training import devices


def datasets_for(setup: Setup) -> DatasetCache:
    """Returns the cache of data sets for a command that trains."""
    return DatasetCache(functools.partial(_features, setup))


def _features(
    setup: Setup, sources: Sequence[TeacherSource], time: float | None, dataset: Dataset
) -> list[SceneFeatures]:
    """Returns each one's embeddings of the training photos. Its pass finds them in the cache."""
    if not dataset.may_show_scenes:
        return []
    devices.set_up(hardware.cores(), setup.gpus_here)
    if (workers := setup.ray_workers()) and workers.address:
        time = None  # this machine's speed says nothing of the cluster's
    with pool_of(workers) as pool:
        return [_of_one(source, dataset, setup.allow_code, time, pool) for source in sources]


def _of_one(
    source: TeacherSource, dataset: Dataset, allow_code: bool, time: float | None, pool: Pool | None
) -> SceneFeatures:
    source = source.with_keys(views=1).checked([]).with_defaults(dataset)
    work = TeacherPass(source, dataset, 0, allow_code, needs_classes=False, pool=pool)
    features = work.features(dataset.train)
    if time and (missing := np.sum(~features.is_known)):
        check_pass_fits(missing * work.seconds_per_image(), time, clock.now() + time)
    activity = f"Grouping the photos with {source.block.path}"
    features.compute(work.opened, np.arange(len(dataset.train)), activity)
    return SceneFeatures(features.values, source.scene_cosine)
