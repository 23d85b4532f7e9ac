"""Check a config against its data and fill in every value, all before TensorFlow is loaded."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from dml import data, losses, nets, optim
from dml.config import Config, Peer, flatten
from dml.errors import InputError, unknown
from dml.events import Say
from dml.options import Options

DEFAULT_EPOCHS = 30
FINE_TUNING_RATE = 3e-4
TWIN = "{}-alone"
# These may change when a run resumes. The data is compared by its fingerprint instead.
_FREE_KEYS = ("checkpoint_every", "keep_checkpoints", "data.source", "data.test")


def resolve(config: Config, say: Say) -> tuple[Config, data.Dataset]:
    """The config with nothing left to a default, and its data. Resolving again changes nothing."""
    if not config.peers:
        raise InputError("Name the nets to train, as in --nets resnet,inception.")
    for index, peer in enumerate(config.peers):  # mistakes here should not wait for a long scan
        nets.find(peer.net, (32, 32))
        optim.rule(config.optimizer, {}, "optimizer")
        optim.rule(config.optimizer, peer.optimizer, f"peers.{index}.optimizer")
    blocks = {
        "optimizer": optim.rule(config.optimizer, {}, "optimizer").model_dump(),
        "loss": _spelled_out(losses.task_losses(config.loss)),
        "mutual": _spelled_out(losses.transfers(config.mutual, "mutual")),
    }
    if config.baseline and not (len(config.peers) > 1 and config.mutual):
        raise InputError(
            "--baseline compares learning together with learning alone, but here every peer "
            "learns alone. Add a second net, or drop --baseline."
        )

    spec = config.data
    if not spec.image_size and all(peer.image_size for peer in config.peers):
        largest = max(peer.image_size for peer in config.peers if peer.image_size)
        spec = spec.model_copy(update={"image_size": largest})
    dataset = data.prepare(spec, config.seed, config.baseline, say)

    batch_size = min(config.batch_size, len(dataset.train))
    if batch_size < config.batch_size:
        say(f"There are only {batch_size} training images, so that is the batch size.")
    peers = [_peer(config, index, dataset, say) for index in range(len(config.peers))]
    resolved = blocks | {
        "data": dataset.spec,
        "peers": _named(peers, config.baseline),
        "epochs": None if config.steps else config.epochs or DEFAULT_EPOCHS,
        "batch_size": batch_size,
    }
    return config.model_copy(update=resolved), dataset


def changes(before: Config, after: Config) -> list[str]:
    """The differences between two resolved configs that would affect training."""
    old, new = (flatten(config.model_dump(mode="json")) for config in (before, after))
    return [
        f"{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}"
        for key in old | new
        if old.get(key) != new.get(key) and key not in _FREE_KEYS
    ]


def _spelled_out(entries: Mapping[str, Options]) -> dict[str, Any]:
    return {name: entry.model_dump() for name, entry in entries.items()}


def _peer(config: Config, index: int, dataset: data.Dataset, say: Say) -> Peer:
    peer = config.peers[index]
    height, width = peer.image_size or dataset.shape[:2]
    net = nets.find(peer.net, (height, width))
    if net.name != peer.net:
        say(f"For {height}x{width} images, '{peer.net}' is {net.name}.")
    size = peer.image_size
    if min(height, width) < net.min_size:
        size = max(height, net.min_size), max(width, net.min_size)
        say(f"{net.name} needs larger images, so it sees them scaled to {size[0]}x{size[1]}.")

    own = dict(peer.optimizer)
    if peer.init:
        if peer.init != "imagenet":
            raise unknown("init", peer.init, ["imagenet"])
        if not net.pretrained:
            raise InputError(f"{net.name} has no ImageNet weights. `dml nets` shows which do.")
        if "learning_rate" not in config.optimizer:
            own.setdefault("learning_rate", FINE_TUNING_RATE)
    # Only what differs is spelled out, so a change to the shared block still reaches this peer.
    shared = optim.rule(config.optimizer, {}, "optimizer").model_dump()
    full = optim.rule(config.optimizer, own, "optimizer").model_dump()
    own = {key: value for key, value in full.items() if key in own or key not in shared}
    seed = index if peer.seed is None else peer.seed
    return peer.model_copy(
        update={"net": net.name, "image_size": size, "optimizer": own, "seed": seed}
    )


def _named(peers: list[Peer], baseline: bool) -> list[Peer]:
    named = []
    for index, peer in enumerate(peers):
        label = re.sub(r"[^\w.-]", "_", re.split(r"[:/]", peer.net)[-1])[:60]
        named.append(peer.model_copy(update={"name": peer.name or f"{label}-{index}"}))
    names = [str(peer.name) for peer in named]
    names += [TWIN.format(name) for name in names if baseline]
    name, count = Counter(name.lower() for name in names).most_common(1)[0]
    if count > 1:
        raise InputError(f"Two peers are called '{name}'. Give each its own name.")
    return named
