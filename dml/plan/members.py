"""Chooses each peer's net and name, and lays out who learns from whom."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dml import losses, nets
from dml.config import Config, Peer
from dml.data import Dataset
from dml.errors import InputError
from dml.models.card import HeadSpec
from dml.plan.blocks import Blocks
from dml.plan.defaults import is_pretrained
from dml.plan.plan import Edge, MemberPlan, SameTimeTwin

logger = logging.getLogger(__name__)


def choose_nets_and_names(config: Config, dataset: Dataset) -> Config:
    """Returns `config` with a net in place of each family, and a name for each peer and teacher."""
    peers = [_with_net(peer, index, dataset) for index, peer in enumerate(config.peers)]
    teachers = [
        teacher.model_copy(update={"name": teacher.name or f"teacher-{index}"})
        for index, teacher in enumerate(config.teachers)
    ]
    names = [str(peer.name) for peer in peers]
    if config.baseline:
        names += [_twin_name(name) for name in names]
    if config.baseline_time:
        names += [_same_time_name(str(peer.name)) for peer in peers]
    names += [str(teacher.name) for teacher in teachers]
    name, count = Counter(name.lower() for name in names).most_common(1)[0]
    if count > 1:
        raise InputError(f"Two members are called '{name}'. Give each its own name.")
    return config.model_copy(update={"peers": peers, "teachers": teachers})


def plan_members(config: Config, blocks: Blocks, dataset: Dataset) -> tuple[MemberPlan, ...]:
    """Returns the peers of a config whose nets and names are chosen, and then their twins."""
    leader = losses.leader(blocks.loss)
    classifier = blocks.loss[leader].classifier if leader else None
    head = HeadSpec(
        align=config.align, embedding=config.embedding or 0, classifier=classifier or "fitted"
    )
    teachers = [str(teacher.name) for teacher in config.teachers]
    peers = []
    for peer, own_blocks in zip(config.peers, blocks.peers, strict=True):
        others = [str(other.name) for other in config.peers if other is not peer]
        edges = _edges("mutual", blocks.mutual, others, bool(dataset.unlabelled))
        edges += _edges("distill", own_blocks.distill, teachers)
        member = MemberPlan(
            name=str(peer.name),
            net=peer.net,
            image_size=peer.image_size or dataset.shape[:2],
            head=head,
            seed=_member_seed(config.seed, peer.seed or 0),
            pretrained=_published_weights(peer),
            init=peer.init_model,
            init_only=tuple(peer.init_only),
            sparsity=peer.sparsity,
            optimizer=own_blocks.optimizer.for_examples(len(dataset.train)),
            task_losses=blocks.loss,
            edges=edges,
        )
        peers.append(member)
    if not config.baseline:
        return tuple(peers)
    twins = [replace(p, name=_twin_name(p.name), edges=(), twin_of=p.name) for p in peers]
    return (*peers, *twins)


def plan_same_time_twins(members: Sequence[MemberPlan]) -> tuple[SameTimeTwin, ...]:
    """Returns one for each group of the twins among `members` that differ only in their seeds."""
    twins = [member for member in members if member.twin_of]
    kinds = [replace(twin, name="", seed=0, twin_of=None) for twin in twins]
    planned = []
    for index, (twin, kind) in enumerate(zip(twins, kinds, strict=True)):
        if kinds.index(kind) == index:
            alike = (other for other, its in zip(twins, kinds, strict=True) if its == kind)
            member = replace(twin, name=_same_time_name(str(twin.twin_of)), twin_of=None)
            planned.append(SameTimeTwin(member, tuple(str(t.twin_of) for t in alike), twin.name))
    return tuple(planned)


def _with_net(peer: Peer, index: int, dataset: Dataset) -> Peer:
    height, width = peer.image_size or dataset.shape[:2]
    net = nets.find(peer.net, (height, width), None if is_pretrained(peer) else len(dataset.train))
    if net.name != peer.net:
        logger.info(f"For {height}x{width} images, '{peer.net}' is {net.name}.")
    size = peer.image_size
    if min(height, width) < net.min_size:
        size = max(height, net.min_size), max(width, net.min_size)
        logger.info(
            f"{net.name} needs larger images, so it sees them scaled to {size[0]}x{size[1]}."
        )
    if peer.init_only and not peer.init_model:
        raise InputError("init_only picks weights of an earlier model. Name that in init.")
    label = re.sub(r"[^\w.-]", "_", re.split(r"[:/]", net.name)[-1])[:60]
    name = peer.name or f"{label}-{index}"
    return peer.model_copy(update={"net": net.name, "image_size": size, "name": name})


def _published_weights(peer: Peer) -> nets.Pretrained | None:
    return nets.find(peer.net).weights_from(peer.init_weights) if peer.init_weights else None


def _edges(
    block: str,
    transfer_losses: Mapping[str, losses.TransferLoss],
    targets: Sequence[str],
    has_unlabelled: bool = False,
) -> tuple[Edge, ...]:
    return tuple(
        Edge(f"{block}_{name.replace(':', '.')}", loss, tuple(targets))
        for name, loss in transfer_losses.items()
        if targets or (loss.is_stored and has_unlabelled)  # a lone peer teaches itself
    )


def _twin_name(peer: str) -> str:
    return f"{peer}-alone"


def _same_time_name(peer: str) -> str:
    return f"{peer}-same-time"


def _member_seed(run_seed: int, peer_seed: int) -> int:
    """Combines the two seeds into one of 30 bits, which leaves room to count up from it."""
    return int(np.random.SeedSequence([run_seed, peer_seed]).generate_state(1)[0] >> 2)
