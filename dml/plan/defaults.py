"""The defaults that follow from other keys of a recipe, and from the number of images."""

import logging
from collections.abc import Mapping
from typing import Any

from dml import losses, nets
from dml.config import Config, Peer, plugins
from dml.data import Dataset
from dml.losses.codistil import most_images
from dml.nets.base import RETRAINING
from dml.system import hardware

logger = logging.getLogger(__name__)

DEFAULT_EPOCHS = 30
FEW_IMAGES, EPOCHS_ON_FEW = 20_000, 60  # new nets are still improving fast after 30 epochs on these
MAX_DECAY, DECAY_PER_EPOCH = 0.3, 17.0  # AdamW's weight decay, and that times the steps of an epoch
DEFAULT_EMBEDDING = 128

RawSampler = dict[str, Any]


def apply_defaults(config: Config) -> Config:
    """Returns `config` with what its losses and its peers' starts imply."""
    config = apply_loss_defaults(config)
    peers = [
        peer.model_copy(
            update={
                "seed": index if peer.seed is None else peer.seed,
                "optimizer": _default_rate(peer, config) | peer.optimizer,
            }
        )
        for index, peer in enumerate(config.peers)
    ]
    update: dict[str, Any] = {"peers": peers, "baseline": config.has_twins}
    if config.precision == "auto":
        update["precision"] = "bfloat16" if hardware.has_fast_bfloat16() else "float32"
    return config.model_copy(update=update)


def apply_data_defaults(config: Config, images: int) -> Config:
    """Returns `config` with the length and the optimizer that suit so many training images.

    Built-in nets that start from random weights get AdamW. A recipe that names a rule or a weight
    decay means what it says, and is left alone.
    """
    from_scratch = all(map(is_new, config.peers))
    update: dict[str, Any] = {}
    if not (config.steps or config.time or config.epochs):
        update["epochs"] = (
            EPOCHS_ON_FEW if from_scratch and images <= FEW_IMAGES else DEFAULT_EPOCHS
        )
    blocks = [config.optimizer, *(peer.optimizer for peer in config.peers)]
    if from_scratch and not any({"name", "weight_decay"} & set(block) for block in blocks):
        update["optimizer"] = from_scratch_optimizer(images // config.batch_size) | config.optimizer
    return config.model_copy(update=update)


def from_scratch_optimizer(steps_per_epoch: int) -> dict[str, Any]:
    """Returns AdamW, with a decay that falls as an epoch grows.

    Weights then fade over the same number of epochs on any data (Wang and Aitchison 2024).
    """
    decay = min(MAX_DECAY, DECAY_PER_EPOCH / steps_per_epoch)
    return {"name": "adamw", "weight_decay": float(f"{decay:.2g}")}


def with_mutual_default(config: Config, dataset: Dataset) -> Config:
    """Returns `config` with codistillation, if a peer is pretrained or images lack labels.

    Equal peers keep the live loss. Where there are teachers, they label the images.
    """
    images = len(dataset.train) + len(dataset.unlabelled or ())
    differ = len({(peer.net, peer.init) for peer in config.peers}) > 1
    has_pretrained = differ and any(map(is_pretrained, config.peers))
    is_open = "mutual" not in config.model_fields_set and config.data.version not in (1, 2)
    can = images <= most_images(len(dataset.classes)) and not dataset.holds_out_identities
    is_of_use = has_pretrained or (dataset.unlabelled and not config.teachers)
    if is_open and can and is_of_use:
        return config.model_copy(update={"mutual": {"codistil": {}}})
    return config


def apply_loss_defaults(config: Config) -> Config:
    """Returns `config` with the sampler, embedding and transfer losses that suit its heads."""
    task_losses = losses.task_losses(config.loss)
    plain = all(loss.classifier == "plain" for loss in task_losses.values())
    defaults: dict[str, Any] = {}
    if not losses.leader(task_losses):  # there are no logits to compare
        defaults = {"mutual": {"rkd": {}}, "distill": {"rkd": {}}}
    elif not plain:  # the default was tuned on plain logits only
        defaults = {"mutual": {"kl": {}}}
    if config.data.hold_out == "identities" and config.data.version not in (1, 2):
        defaults["mutual"] = {"distances": {}}
    update = {key: value for key, value in defaults.items() if key not in config.model_fields_set}
    if config.embedding is None:
        update["embedding"] = 0 if plain else DEFAULT_EMBEDDING
    if needs := sampler_needs(config, task_losses):
        choices = min(needs.values(), key=len)
        asked = (choice for choice in choices if choice["name"] == config.sampler.get("name"))
        update["sampler"] = next(asked, choices[0]) | config.sampler
        if "name" not in config.sampler:
            logger.info(f"Batches come from the {choices[0]['name']} sampler.")
    return config.model_copy(update=update)


def sampler_needs(
    config: Config, task_losses: Mapping[str, losses.TaskLoss]
) -> dict[str, list[RawSampler]]:
    """Returns, for each part of the run that cannot use every sampler, those that it can use."""
    needs = {f"The {name} loss": loss.samplers() for name, loss in task_losses.items()}
    if config.siblings:
        needs["siblings"] = [{"name": "pairs"}]
    return {part: choices for part, choices in needs.items() if choices}


def is_pretrained(peer: Peer) -> bool:
    """Returns whether a peer starts from published weights."""
    return bool(peer.init_weights) or nets.find(peer.net).is_always_pretrained


def is_new(peer: Peer) -> bool:
    """Returns whether a built-in net starts from random weights."""
    return not (peer.init_model or is_pretrained(peer) or plugins.is_reference(peer.net))


def _default_rate(peer: Peer, config: Config) -> dict[str, float]:
    """Weights that have already learned something get a lower rate than fresh ones."""
    if "learning_rate" in config.optimizer:
        return {}
    if is_pretrained(peer):
        return {"learning_rate": nets.find(peer.net).fine_tuning.learning_rate}
    return {"learning_rate": RETRAINING.learning_rate} if peer.init_model else {}
