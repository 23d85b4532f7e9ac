"""Our step alone, on a fixed batch."""

import sys

from benchmarks.speed import turns
from dml import data
from dml.config import recipe
from dml.plan import resolve
from dml.plan.schedule import StepSchedule
from dml.training import devices
from dml.training.cohort import Cohort
from dml.training.train_step import TrainStep

flags = {"data": sys.argv[1], "nets": turns.nets()}
plan = resolve(recipe.make_config({}, flags))
config, dataset = plan.recipe, plan.dataset
towers = devices.local_towers(None)
batches = data.Batches(dataset, turns.BATCH, plan.seed, plan.sampler)
step = TrainStep(Cohort(config, dataset), towers, StepSchedule.of(config, batches.steps_per_epoch))
batch = batches.at(0, towers.rows(turns.BATCH))
turns.serve(lambda: step(0, batch, False))
