"""The defaults that follow from other keys of a recipe. None of them needs the data."""

import logging
from collections.abc import Mapping
from typing import Any

from dml import hardware, losses
from dml.config import Config, Peer
from dml.nets import hub

logger = logging.getLogger(__name__)

DEFAULT_EPOCHS = 30
DEFAULT_EMBEDDING = 128
PRETRAINED_RATE = 3e-4
TRANSFORMER_RATE = 2e-5
CONTINUING_RATE = 3e-3

RawSampler = dict[str, Any]


def apply_defaults(config: Config) -> Config:
    """Returns `config` with its length, and with what its losses and its peers' starts imply."""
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
    epochs = None if config.steps or config.time else config.epochs or DEFAULT_EPOCHS
    update: dict[str, Any] = {"peers": peers, "epochs": epochs, "baseline": config.has_twins}
    if config.precision == "auto":
        update["precision"] = "bfloat16" if hardware.has_fast_bfloat16() else "float32"
    return config.model_copy(update=update)


def apply_loss_defaults(config: Config) -> Config:
    """Returns `config` with the sampler, embedding and transfer losses that suit its heads."""
    task_losses = losses.task_losses(config.loss)
    plain = all(loss.classifier == "plain" for loss in task_losses.values())
    defaults: dict[str, Any] = {}
    if not losses.leader(task_losses):  # there are no logits to compare
        defaults = {"mutual": {"rkd": {}}, "distill": {"rkd": {}}}
    elif not plain:  # the default was tuned on plain logits only
        defaults = {"mutual": {"kl": {}}}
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
    config: Config, task_losses: Mapping[str, losses.TaskLossOptions]
) -> dict[str, list[RawSampler]]:
    """Returns, for each part of the run that cannot use every sampler, those that it can use."""
    needs = {f"The {name} loss": loss.samplers() for name, loss in task_losses.items()}
    if config.siblings:
        needs["siblings"] = [{"name": "pairs"}]
    return {part: choices for part, choices in needs.items() if choices}


def is_pretrained(peer: Peer) -> bool:
    """Returns whether a peer starts from published weights."""
    return peer.init == "imagenet" or hub.is_hub_name(peer.net) or hub.is_hub_name(peer.init)


def _default_rate(peer: Peer, config: Config) -> dict[str, float]:
    """Weights that have already learned something get a lower rate than fresh ones."""
    if "learning_rate" in config.optimizer:
        return {}
    if hub.is_hub_name(peer.net) and hub.is_transformer(peer.net):
        return {"learning_rate": TRANSFORMER_RATE}
    if is_pretrained(peer) and not peer.init_from_hub:
        return {"learning_rate": PRETRAINED_RATE}
    return {"learning_rate": CONTINUING_RATE} if peer.init else {}
