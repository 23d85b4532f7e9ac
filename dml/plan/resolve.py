"""Check a config against its data and fill in every value, all before TensorFlow is loaded."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from dml import data, logs, losses, nets, optim
from dml.config import Config, Peer, flatten
from dml.config.options import Options
from dml.errors import InputError
from dml.losses.base import OnLogits
from dml.nets import hub
from dml.plan.loss_defaults import apply_loss_defaults

logger = logging.getLogger(__name__)

DEFAULT_EPOCHS = 30
PRETRAINED_RATE = 3e-4
CONTINUING_RATE = 3e-3
TWIN = "{}-alone"
# These may change when a run resumes. Data and teachers are compared by their content instead.
_FREE_KEYS = (
    r"checkpoint_every|keep_checkpoints|tensorboard\..*"
    r"|data\.(source|test|unlabelled)|teachers\.\d+\.path"
)


def resolve(config: Config) -> tuple[Config, data.Dataset]:
    """The config with nothing left to a default, and its data. Resolving again changes nothing."""
    if not config.peers:
        raise InputError("Name the nets to train, as in --nets resnet,inception.")
    for index, peer in enumerate(config.peers):  # mistakes here should not wait for a long scan
        nets.find(peer.net, (32, 32))
        optim.rule(config.optimizer, {}, "optimizer")
        optim.rule(config.optimizer, peer.optimizer, f"peers.{index}.optimizer")
    config = apply_loss_defaults(config)
    blocks = {
        "optimizer": optim.rule(config.optimizer, {}, "optimizer").model_dump(),
        "loss": _spelled_out(losses.task_losses(config.loss)),
        "mutual": _spelled_out(losses.transfers(config.mutual, "mutual")),
        "distill": _spelled_out(losses.transfers(config.distill, "distill")),
    }
    used = [("mutual", config.mutual)] if len(config.peers) > 1 else []
    used += [("distill", distill_of(peer, config)) for peer in config.peers]
    transfers = [
        (f"{block}.{name}", loss)
        for block, raw in used
        for name, loss in losses.transfers(raw, block).items()
        if block == "mutual" or config.teachers
    ]
    if not config.teachers and any(peer.distill for peer in config.peers):
        raise InputError("A peer has a 'distill' block, and there is no teacher. Add --teacher.")
    for asked, what in ((config.baseline, "--baseline"), (config.data.unlabelled, "unlabelled")):
        if asked and not transfers:
            raise InputError(
                f"{what} is of use only where a peer learns from another model, and here none "
                "does. Add a second net or a teacher, or drop it."
            )

    spec = config.data
    if not spec.image_size and all(peer.image_size for peer in config.peers):
        largest = max(peer.image_size for peer in config.peers if peer.image_size)
        spec = spec.model_copy(update={"image_size": largest})
    dataset = data.prepare(spec, config.split_seed, config.baseline)

    for name, loss in transfers:
        if len(dataset.classes) < loss.least_classes():
            raise InputError(
                f"With two classes, {name} as set here gives no gradient. Use plain kl."
            )

    batch_size = min(config.batch_size, len(dataset.train))
    if batch_size < config.batch_size:
        logger.info(f"There are only {batch_size} training images, so that is the batch size.")
    data.sampler(config.sampler).build(dataset.train, batch_size, config.seed)
    _check_micro_batches(config, dataset, batch_size // config.accumulate)
    peers = [_peer(config, index, dataset) for index in range(len(config.peers))]
    resolved = blocks | {
        "data": dataset.spec,
        **_named(peers, config),
        "epochs": None if config.steps else config.epochs or DEFAULT_EPOCHS,
        "batch_size": batch_size,
    }
    return config.model_copy(update=resolved), dataset


def distill_of(peer: Peer, config: Config) -> dict[str, Any]:
    return config.distill if peer.distill is None else peer.distill


def needs_teachers_classes(config: Config) -> bool:
    """Whether any student compares its logits with the teachers'."""
    blocks = (losses.transfers(distill_of(peer, config), "distill") for peer in config.peers)
    return any(isinstance(loss, OnLogits) for block in blocks for loss in block.values())


def changes(before: Config, after: Config) -> list[str]:
    """The differences between two resolved configs that would affect training."""
    old, new = resume_key(before), resume_key(after)
    return [
        f"{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}"
        for key in old | new
        if old.get(key) != new.get(key)
    ]


def resume_key(config: Config) -> dict[str, Any]:
    """The dotted keys and values that affect training."""
    values = flatten(config.model_dump(mode="json"))
    values |= {f"peers.{i}.distill": "{}" for i, p in enumerate(config.peers) if p.distill == {}}
    return {key: value for key, value in values.items() if not re.fullmatch(_FREE_KEYS, key)}


def _check_micro_batches(config: Config, dataset: data.Dataset, size: int) -> None:
    """A head that compares images sees one micro-batch at a time."""
    heads = [name for name, head in losses.task_losses(config.loss).items() if head.samplers()]
    if heads and config.accumulate > 1:
        try:
            with logs.quiet():
                data.sampler(config.sampler).build(dataset.train, size, config.seed)
        except InputError as error:
            raise InputError(
                f"With accumulate, the {heads[0]} loss sees {size} images at a time. {error} "
                "Lower accumulate, or raise the batch size."
            ) from None


def _spelled_out(entries: Mapping[str, Options]) -> dict[str, Any]:
    return {name: entry.model_dump() for name, entry in entries.items()}


def _peer(config: Config, index: int, dataset: data.Dataset) -> Peer:
    peer = config.peers[index]
    height, width = peer.image_size or dataset.shape[:2]
    net = nets.find(peer.net, (height, width), None if peer.init else len(dataset.train))
    if net.name != peer.net:
        logger.info(f"For {height}x{width} images, '{peer.net}' is {net.name}.")
    size = peer.image_size
    if min(height, width) < net.min_size:
        size = max(height, net.min_size), max(width, net.min_size)
        logger.info(
            f"{net.name} needs larger images, so it sees them scaled to {size[0]}x{size[1]}."
        )

    own = dict(peer.optimizer)
    if peer.init == "imagenet" and not net.pretrained:
        raise InputError(f"{net.name} has no ImageNet weights. `dml nets` shows which do.")
    if peer.init_only and peer.init in (None, "imagenet"):
        raise InputError("init_only picks weights of an earlier model. Name that in init.")
    if "learning_rate" not in config.optimizer:
        if peer.init == "imagenet" or net.name.startswith(hub.PREFIX):
            own.setdefault("learning_rate", PRETRAINED_RATE)
        elif peer.init:
            own.setdefault("learning_rate", CONTINUING_RATE)
    # Only what differs is spelled out, so a change to the shared block still reaches this peer.
    shared = optim.rule(config.optimizer, {}, "optimizer").model_dump()
    full = optim.rule(config.optimizer, own, "optimizer").model_dump()
    if full["name"] != shared["name"]:
        shared = {key: value for key, value in shared.items() if key in optim.Rule.model_fields}
    own = {k: value for k, value in full.items() if k in own or (k, value) not in shared.items()}
    distill = peer.distill and _spelled_out(losses.transfers(peer.distill, "distill"))
    seed = index if peer.seed is None else peer.seed
    return peer.model_copy(
        update={
            "net": net.name,
            "image_size": size,
            "optimizer": own,
            "seed": seed,
            "distill": distill,
        }
    )


def _named(peers: list[Peer], config: Config) -> dict[str, Any]:
    named = []
    for index, peer in enumerate(peers):
        label = re.sub(r"[^\w.-]", "_", re.split(r"[:/]", peer.net)[-1])[:60]
        named.append(peer.model_copy(update={"name": peer.name or f"{label}-{index}"}))
    names = [str(peer.name) for peer in named]
    names += [TWIN.format(name) for name in names if config.baseline]
    teachers = [
        teacher.model_copy(update={"name": teacher.name or f"teacher-{index}"})
        for index, teacher in enumerate(config.teachers)
    ]
    names += [str(teacher.name) for teacher in teachers]
    name, count = Counter(name.lower() for name in names).most_common(1)[0]
    if count > 1:
        raise InputError(f"Two members are called '{name}'. Give each its own name.")
    return {"peers": named, "teachers": teachers}
