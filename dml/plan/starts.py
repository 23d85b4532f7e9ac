"""Starts nets from pretrained weights on photos, with the defaults that suit such a fine-tune."""

import logging
import math
from typing import Any

from dml import data, nets
from dml.config import Config, Peer
from dml.config.schema import LENGTH_KEYS, RANDOM
from dml.data import Dataset
from dml.data.defaults.choice import side_from_scratch
from dml.nets.base import FEW_IMAGES, KEPT_START, SHORT_RUN_OPTIMIZER
from dml.plan.defaults import DEFAULT_EPOCHS, from_scratch_optimizer, is_new, is_pretrained
from dml.plan.schedule import MAX_STEPS_UNSAVED

logger = logging.getLogger(__name__)

PRETRAINED = "pretrained"
SIDE = 160  # of the photos that a fine-tune sees
MANY_IMAGES = 10_000  # up to which early stages stay frozen, and batches are small
BATCH_SIZE = 32
MANY_UNLABELLED = 5  # for each labelled image, from which three quarters of a batch are those
# A fine-tune sees so many images, within these numbers of epochs.
IMAGES, MIN_EPOCHS, MAX_EPOCHS = 20_000, 5, 60
NEW_NET_IMAGES = 140_000  # that a net from random weights sees beside it
VALIDATIONS = 5


def photo_side(config: Config) -> int | None:
    """Returns the side that photos default to, or None if it is that for new nets."""
    if any(map(is_pretrained, config.peers)):
        return data.IMAGENET_SIDE
    may_start = _asked(config) != RANDOM and any(_weights_for(p, None) for p in config.peers)
    return SIDE if may_start else None


def with_starts(config: Config, dataset: Dataset, asked: Config) -> Config:
    """Returns `config` with its `init` decided, and with that of each peer which has weights.

    `asked` is the config before the data's defaults were filled in.
    """
    init = _asked(config) or (PRETRAINED if dataset.may_show_scenes else RANDOM)
    config = config.model_copy(update={"init": init})
    if init == RANDOM:
        return config
    peers = [_started(peer, config, dataset) for peer in config.peers]
    config = config.model_copy(update={"peers": peers})
    if not any(map(is_pretrained, peers)):
        return config
    if dataset.has_photos and not asked.data.image_size:
        peers = [_at_own_size(peer, dataset) for peer in peers]
    config = config.model_copy(update=_batch_size(config, dataset, asked) | {"peers": peers})
    peers = [_with_optimizer(peer, config, dataset) for peer in peers]
    return config.model_copy(update=_length(config, dataset) | {"peers": peers})


def download_starts(config: Config) -> None:
    """Fetches the weights on the hub that peers start from, or names both cures.

    Keras's own are fetched as their net is built, since that starts TensorFlow.
    """
    for source in {peer.init_from_hub for peer in config.peers if config.init == PRETRAINED}:
        try:
            if source:
                nets.hub.files.fetch(source, nets.hub.files.WEIGHTS)
        except nets.hub.Unavailable as error:
            cure = "Or start from random weights, with --init random."
            raise nets.hub.Unavailable(f"{error} {cure}") from error


def _asked(config: Config) -> str | None:
    """A run that was begun before pretrained starts goes on as it began."""
    return config.init or (RANDOM if config.data.version in (1, 2) else None)


def _weights_for(peer: Peer, images: int | None) -> nets.Net | None:
    """Returns the net with weights that a peer which names no start stands for, if there is one."""
    if peer.init or is_pretrained(peer):
        return None
    family = nets.FAMILIES.get(peer.net.lower())
    net = nets.find(family.with_weights(images) if family else peer.net)
    return net if net.pretrained else None


def _started(peer: Peer, config: Config, dataset: Dataset) -> Peer:
    if not ((net := _weights_for(peer, len(dataset.train))) and net.pretrained):
        return peer
    if net.name != peer.net:
        logger.info(f"With pretrained weights, '{peer.net}' is {net.name}.")
    tuning = net.training
    is_own_rule = {"name", "weight_decay"} & {*config.optimizer, *peer.optimizer}
    short_rate = tuning.rate_for(len(dataset.classes))
    rate = {"learning_rate": tuning.learning_rate if is_own_rule else short_rate}
    optimizer = ({} if "learning_rate" in config.optimizer else rate) | peer.optimizer
    update = {"net": net.name, "init": net.pretrained.source, "optimizer": optimizer}
    return peer.model_copy(update=update)


def _at_own_size(peer: Peer, dataset: Dataset) -> Peer:
    """Gives a new net the smaller images that it would have alone."""
    size = dataset.size_for(side_from_scratch(len(dataset.train)))
    is_smaller = is_new(peer) and not peer.image_size and size < dataset.shape[:2]
    return peer.model_copy(update={"image_size": size}) if is_smaller else peer


def _batch_size(config: Config, dataset: Dataset, asked: Config) -> dict[str, int]:
    """A short fine-tune gains more from twice the steps than it loses in speed."""
    is_free = "batch_size" not in asked.model_fields_set and not config.sampler
    is_short = len(dataset.train) <= MANY_IMAGES and not any(map(is_new, config.peers))
    if not (is_free and is_short):
        return {}
    is_mostly_unlabelled = len(dataset.unlabelled or ()) >= MANY_UNLABELLED * len(dataset.train)
    if is_mostly_unlabelled and "unlabelled_ratio" not in asked.model_fields_set:
        return {"batch_size": min(BATCH_SIZE // 2, config.batch_size), "unlabelled_ratio": 3}
    return {"batch_size": min(BATCH_SIZE, config.batch_size)}


def _with_optimizer(peer: Peer, config: Config, dataset: Dataset) -> Peer:
    """A recipe that names a rule or a weight decay means what it says, and is left alone."""
    given, images = {*config.optimizer, *peer.optimizer}, len(dataset.train)
    defaults: dict[str, Any] = {}
    if is_new(peer):
        defaults = from_scratch_optimizer(max(images // config.batch_size, 1))
    elif is_pretrained(peer):
        defaults, net = SHORT_RUN_OPTIMIZER, nets.find(peer.net)
        if images <= MANY_IMAGES and not (peer.sparsity or config.align or config.siblings):
            defaults = defaults | {"multipliers": net.training.frozen()}
    if given & {"name", "weight_decay"}:
        return peer
    defaults = {key: value for key, value in defaults.items() if key not in given}
    return peer.model_copy(update={"optimizer": defaults | peer.optimizer})


def _length(config: Config, dataset: Dataset) -> dict[str, Any]:
    """Returns the steps, and how often to validate and save, which costs much in a short run."""
    unlabelled = len(dataset.unlabelled or ())
    images, per_epoch = len(dataset.train) + unlabelled, len(dataset.train) // config.batch_size
    has_new_net, update = any(map(is_new, config.peers)), dict[str, Any]()
    is_all_pretrained = all(map(is_pretrained, config.peers))
    if is_all_pretrained and images < FEW_IMAGES and "keep_start" not in config.model_fields_set:
        update["keep_start"] = KEPT_START
    if config.time:
        return update
    if not any(getattr(config, key) for key in LENGTH_KEYS):
        seen = min(max(IMAGES, MIN_EPOCHS * images), MAX_EPOCHS * images)
        if has_new_net:
            seen = min(max(NEW_NET_IMAGES, DEFAULT_EPOCHS * images), MAX_EPOCHS * images)
        in_a_step = config.batch_size * (1 + bool(unlabelled) * config.unlabelled_ratio)
        update["epochs"] = math.ceil(seen / in_a_step / per_epoch)
    steps = config.steps or (config.epochs or update["epochs"]) * per_epoch
    every = config.validate_every or per_epoch * math.ceil(steps / per_epoch / VALIDATIONS)
    saved = config.checkpoint_every or min(every, MAX_STEPS_UNSAVED)
    return update | {"validate_every": every, "checkpoint_every": saved}
