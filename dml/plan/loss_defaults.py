"""What the chosen heads need of the rest of a run. Settled before the data is read."""

import logging
from typing import Any

from dml import data, extras, losses
from dml.config import Config
from dml.errors import InputError
from dml.losses.base import OnLogits

logger = logging.getLogger(__name__)

DEFAULT_EMBEDDING = 128


def apply_loss_defaults(config: Config) -> Config:
    """The config with its sampler, embedding, transfer losses and mixup made to fit its heads."""
    heads = losses.task_losses(config.loss)
    if set(heads) <= {"center", "island", "norm"}:
        raise InputError(
            f"{' and '.join(heads)} alone would draw all embeddings to one point. "
            f"Add a head that separates the classes, as in --loss softmax,{','.join(heads)}."
        )
    plain = all(head.classifier == "plain" for head in heads.values())
    sampler = _sampler(config, heads)
    settled: dict[str, Any] = {"sampler": sampler}
    if config.embedding is None:
        settled["embedding"] = 0 if plain else DEFAULT_EMBEDDING
    if not losses.leader(heads):
        settled |= _without_logits(config)
    elif not plain and "mutual" not in config.model_fields_set:
        settled["mutual"] = {"kl": {}}  # the default was tuned on plain logits only

    whole = [f"the {name} loss" for name, head in heads.items() if not head.takes_mixup]
    whole += ["siblings"] if config.siblings else []
    if whole and data.Augmentation.resolve(config.data.augment, "none").mixes_images:
        logger.info(f"Mixup and CutMix are off, since {whole[0]} must see unmixed images.")
        augment = config.data.augment | {"mixup": 0, "cutmix": 0}
        settled["data"] = config.data.model_copy(update={"augment": augment})
    if config.siblings and (not config.data.template or config.data.unlabelled):
        raise InputError(
            "siblings must know each image's side. Give data.template a pattern such as 'id*', "
            "and no unlabelled images."
        )
    if sampler["name"] == "episodes" and config.accumulate > 1:
        raise InputError("An episode is one whole batch, so it cannot go with accumulate.")
    if config.tensorboard.histograms_every:
        extras.require("tensorboard", "tensorboard", "tensorboard.histograms_every")
    return config.model_copy(update=settled)


def _sampler(config: Config, heads: dict[str, losses.TaskLoss]) -> dict[str, Any]:
    wishes = {f"The {name} loss": own for name, head in heads.items() if (own := head.samplers())}
    if config.siblings:
        wishes["siblings"] = [{"name": "pairs"}]
    narrowest: list[dict[str, Any]] = min(wishes.values(), key=len, default=[{}])
    asked = (wish for wish in narrowest if wish.get("name") == config.sampler.get("name"))
    sampler = data.sampler(next(asked, narrowest[0]) | config.sampler).model_dump()
    for who, own in wishes.items():
        if not any(wish.items() <= sampler.items() for wish in own):
            choices = " or ".join(", ".join(f"{k}: {v}" for k, v in wish.items()) for wish in own)
            raise InputError(
                f"{who} cannot use the {sampler['name']} sampler as it is set here. "
                f"It needs {choices.replace('name: ', '')}."
            )
    if wishes and "name" not in config.sampler:
        logger.info(f"Batches come from the {sampler['name']} sampler.")
    return sampler


def _without_logits(config: Config) -> dict[str, Any]:
    blocks: dict[str, Any] = {
        name: getattr(config, name) if name in config.model_fields_set else {"rkd": {}}
        for name in ("mutual", "distill")
    }
    given = [*blocks.items(), *(("distill", peer.distill or {}) for peer in config.peers)]
    for block, raw in given:
        for name, loss in losses.transfers(raw, block).items():
            if isinstance(loss, OnLogits):
                raise InputError(
                    f"{block}.{name} compares class logits, and no head here has any. "
                    "Use rkd, hint or attention, or add a head such as cosine."
                )
    return blocks
