"""Turns a `Config` into a `Plan`: fills in every default, reads the data and checks it all."""

import logging
from dataclasses import replace

from dml import data, nets, tasks, teachers
from dml.config import Config
from dml.errors import InputError
from dml.plan import checks, inits, inputs
from dml.plan.blocks import Blocks
from dml.plan.class_weights import class_weights, with_balanced_batches
from dml.plan.datasets import DatasetCache
from dml.plan.defaults import apply_data_defaults, apply_defaults, with_mutual_default
from dml.plan.licences import with_licences
from dml.plan.members import choose_nets_and_names, plan_members, plan_same_time_twins
from dml.plan.plan import Plan
from dml.plan.schedule import StepSchedule
from dml.plan.starts import download_starts, with_starts

logger = logging.getLogger(__name__)

MIN_MICRO_BATCH = 4  # images; batch norm learns poorly from fewer


def resolve(
    config: Config, datasets: DatasetCache | None = None, fetch: inputs.Fetch | None = str
) -> Plan:
    """Returns the plan of a run. Resolving the plan's own `recipe` gives the same plan again.

    Args:
        datasets: The data sets that this command has read before.
        fetch: Downloads a teacher or an init that lies elsewhere than in a folder. With None they
            are not looked at, as they may not exist yet, and the plan cannot be trained.

    Raises:
        InputError: The settings, the data or an input model cannot work.
    """
    if not config.peers:
        raise InputError("Name the nets to train, as in --nets resnet,inception.")
    for peer in config.peers:  # an unknown name should not wait for a long scan
        nets.find(peer.net, (32, 32))
    for source in teachers.pretrained(config.teachers):
        source.checked([])
    config = apply_defaults(inits.follow_inits(config, fetch) if fetch else config)
    blocks = Blocks.parse(config)
    checks.check_settings(config, blocks)

    dataset = (datasets or DatasetCache()).read(config, fetch)
    dataset = _without_unusable_mixing(dataset, config, blocks)
    if "loss" not in config.model_fields_set:
        config = config.model_copy(update={"loss": {tasks.of_data(dataset).DEFAULT_LOSS: {}}})
    batch_size = min(config.batch_size, len(dataset.train))
    if batch_size < config.batch_size:
        logger.info(f"There are only {batch_size} training images, so that is the batch size.")
    decided = config.model_copy(update={"data": dataset.spec, "batch_size": batch_size})
    config = with_starts(decided, dataset, config)
    config = with_mutual_default(config, dataset)
    config = with_balanced_batches(apply_data_defaults(config, len(dataset.train)), dataset)
    blocks = Blocks.parse(config)
    checks.check_against_data(config, blocks, dataset)
    config = choose_nets_and_names(config, dataset)

    need_classes = blocks.compares_logits_with_teachers
    if fetch:
        download_starts(config)
        sources = [inputs.find_teacher(t, dataset, need_classes, fetch) for t in config.teachers]
        config = config.model_copy(update={"teachers": [source.block for source in sources]})
    else:
        sources = list(map(teachers.source_of, config.teachers))
    digests = inputs.input_digests(config, sources, dataset) if fetch else {}  # which downloads
    members = plan_members(config, blocks, dataset)
    if fetch:
        members = with_licences(members, sources)
    return Plan(
        dataset=dataset,
        schedule=StepSchedule.of(config, len(dataset.train) // config.batch_size),
        time=config.time,
        deadline=None,
        may_overrun=False,
        class_weights=class_weights(config, blocks, dataset),
        batch_size=config.batch_size,
        micro_batch_counts=_micro_batch_counts(config, blocks),
        sampler=blocks.sampler,
        members=members,
        same_time_twins=plan_same_time_twins(members) if config.baseline_time else (),
        shared_stages=config.shared_stages if len(config.peers) > 1 else 0,
        teachers=tuple(sources),
        teachers_need_classes=need_classes,
        inputs=digests,
        warnings=(*dataset.warnings, *inputs.leak_warnings(config, sources, dataset))
        if fetch
        else (),
        recipe=blocks.spell_out(config),
    )


def _without_unusable_mixing(dataset: data.Dataset, config: Config, blocks: Blocks) -> data.Dataset:
    """Turns the mixing of images off where a part of the run needs one class for each image."""
    objectors = [f"the {name} loss" for name, loss in blocks.loss.items() if not loss.takes_mixup]
    if config.siblings:
        objectors.append("siblings")
    if not objectors or not dataset.augmentation.mixes_images:
        return dataset
    logger.info(f"Mixup and CutMix are off, since {objectors[0]} must see unmixed images.")
    augmentation = dataset.augmentation.without_mixing()
    spec = dataset.spec.model_copy(update={"augment": augmentation.to_recipe()})
    return replace(dataset, spec=spec, augmentation=augmentation)


def _micro_batch_counts(config: Config, blocks: Blocks) -> tuple[int, ...]:
    """Only the user may split the batch of a head that compares images, as that changes it."""
    if blocks.sampler.name == "episodes" or any(loss.samplers() for loss in blocks.loss.values()):
        return (config.accumulate,)
    larger = range(config.accumulate + 1, config.batch_size // MIN_MICRO_BATCH + 1)
    return (config.accumulate, *(count for count in larger if config.batch_size % count == 0))
