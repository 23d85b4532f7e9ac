"""Our step alone, on a fixed batch."""

import sys

from benchmarks.speed import turns
from dml import data, recipe
from dml.training import devices, plan
from dml.training.clock import Clock
from dml.training.cohort import Cohort
from dml.training.step import Step

flags = {"data": sys.argv[1], "nets": turns.nets()}
config, dataset = plan.resolve(recipe.make_config({}, flags), lambda _: None)
towers = devices.local_towers(None)
batches = data.Batches(dataset, turns.BATCH, config.seed, config.sampler)
step = Step(Cohort(config, dataset), towers, Clock.of(config, batches.steps_per_epoch))
batch = batches.at(0, towers.rows(turns.BATCH))
turns.serve(lambda: step(0, batch, False))
