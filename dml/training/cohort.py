"""A cohort: its members, who learns from whom, and so each member's loss."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dml import logs, losses, teachers
from dml.backend import Tensor, Variable, tf
from dml.config import Config, plugins
from dml.data import Dataset
from dml.errors import InputError
from dml.losses import Outputs, Transfer
from dml.plan.blocks import Blocks
from dml.plan.schedule import StepSchedule
from dml.training.member import Member


@dataclass(frozen=True)
class Edge:
    """One transfer loss of a member, and those it listens to, with its variables for each."""

    term: str
    transfer: Transfer
    targets: dict[str, list[Variable]]


class Cohort:
    def __init__(self, config: Config, dataset: Dataset, allow_code: bool = False) -> None:
        """Build it from a resolved config, inside the scope of the strategy."""
        self.peers = [Member(str(p.name), p, config, dataset, allow_code) for p in config.peers]
        with logs.quiet():
            self.twins = {
                str(p.name): Member(f"{p.name}-alone", p, config, dataset, allow_code)
                for p in config.peers
                if config.baseline
            }
        self.members = [*self.peers, *self.twins.values()]
        named = Blocks.parse(config).compares_logits_with_teachers
        self.teachers = [teachers.load(t, dataset, allow_code, named) for t in config.teachers]
        self._edges = self._connect(config, dataset)
        for member in self.members:
            edges = self._edges.get(member.name, [])
            member.build_optimizer(
                [v for edge in edges for own in edge.targets.values() for v in own]
            )
        for peer in self.peers:
            _check_saves(peer)

    def forward(
        self, images: Tensor, unlabelled: Tensor, step: Tensor, share: Tensor
    ) -> dict[str, Outputs]:
        """The students' outputs, on the labelled rows and then the others. Twins see the first."""
        both = tf.concat([images, unlabelled], axis=0)
        outputs = {peer.name: peer.forward(both, step, share) for peer in self.peers}
        return outputs | {
            twin.name: twin.forward(images, step, share) for twin in self.twins.values()
        }

    def teach(self, images: Tensor, unlabelled: Tensor) -> dict[str, Outputs]:
        both = tf.concat([images, unlabelled], axis=0)
        return {teacher.name: teacher.infer(both) for teacher in self.teachers}

    def terms(
        self,
        member: Member,
        outputs: Mapping[str, Outputs],
        labels: Tensor,
        step: Tensor,
        clock: StepSchedule,
    ) -> dict[str, Tensor]:
        """The named scalars that add up to the member's loss."""
        own, labelled = outputs[member.name], labels.shape[0]
        terms = member.heads.terms(own.map(lambda rows: rows[:labelled]), labels, step)
        labels = tf.pad(labels, [(0, own.logits.shape[0] - labelled), (0, 0)])
        epoch = tf.cast(step, tf.float32) / clock.steps_per_epoch
        for edge in self._edges.get(member.name, []):
            targets = [(outputs[name], variables) for name, variables in edge.targets.items()]
            terms[edge.term] = edge.transfer.towards(own, targets, labels, epoch, clock.epochs)
        terms["l2"] = member.optimizer.penalty()
        added = [loss for network in member.trunks.networks for loss in network.losses]
        if added:  # regularisers in the user's own net
            terms["layers"] = tf.add_n([tf.cast(loss, tf.float32) for loss in added])
        return terms

    def divergences(self, member: Member, outputs: Mapping[str, Outputs]) -> dict[str, Tensor]:
        """KL(other ‖ member) at temperature 1, to watch."""
        if member not in self.peers:
            return {}
        others = [peer.name for peer in self.peers if peer is not member]
        others += [teacher.name for teacher in self.teachers if teacher.classifies]
        own = outputs[member.name].logits
        return {name: losses.kl_divergence(outputs[name].logits, own) for name in others}

    def _connect(self, config: Config, dataset: Dataset) -> dict[str, list[Edge]]:
        shapes = {peer.name: peer.shapes() for peer in self.peers}
        image = np.zeros((1, *dataset.shape), np.uint8)
        shapes |= {teacher.name: teacher.infer(image) for teacher in self.teachers}

        def edges(
            peer: Member, block: str, raw: Mapping[str, Any], targets: Sequence[str]
        ) -> list[Edge]:
            made = []
            for kind, loss in losses.transfers(raw, block).items():
                own = {}
                for name in targets:
                    try:
                        own[name] = loss.variables(shapes[peer.name], shapes[name], peer.random)
                    except InputError as error:
                        raise InputError(f"{peer.name} cannot learn from {name}: {error}") from None
                made += [Edge(f"{block}_{kind}", loss, own)] if own else []
            return made

        return {
            peer.name: edges(
                peer, "mutual", config.mutual, [p.name for p in self.peers if p is not peer]
            )
            + edges(
                peer,
                "distill",
                config.distill if block.distill is None else block.distill,
                [teacher.name for teacher in self.teachers],
            )
            for peer, block in zip(self.peers, config.peers, strict=True)
        }


def _check_saves(member: Member) -> None:
    """A net that Keras cannot save should fail now, and not when its training is over."""
    if plugins.is_reference(member.card.net):
        try:
            member.model_bytes()
        except Exception as error:
            raise InputError(
                f"Keras cannot save {member.card.net}. Give its own layers a get_config method. "
                f"({' '.join(str(error).split()):.200})"
            ) from error
