"""A cohort: the members that train, and the teachers that they learn from."""

import copy
from collections.abc import Mapping

import numpy as np

from dml import teachers
from dml.config import plugins
from dml.errors import InputError, cause_text
from dml.losses import Outputs
from dml.models.network import as_outputs
from dml.plan.plan import Plan
from dml.system.backend import Tensor
from dml.system.paths import DiskFull
from dml.system.random_state import seeded
from dml.training.cohort.initial_nets import build_peers, build_twins
from dml.training.cohort.member import Member
from dml.training.cohort.pace import set_paces
from dml.training.cohort.teacher_passes import prepare_teachers
from dml.training.cohort.trunk import SharedTrunk

PEERS = "all"  # the name of the peers' part, which no member can have


class Cohort:
    """Builds every model of a plan. Create it inside the scope of the towers' strategy.

    Args:
        allow_code: Whether input models may run the Python functions that they name.
        stored: The outcome of `prepare_teachers`. Without it, that is called here.

    Attributes:
        members: The peers and then their twins, in the order of `plan.members`.
        peers: The members that learn from each other or from teachers.
        twins: The member that trains alone as each peer's baseline, by the peer's name.
        trunk: The stages that the peers share, if they share any.
        teachers: The frozen models, in the order of `plan.teachers`.
        live_teachers: Those that run on every batch.
        stored_teachers: Those whose outputs come with each batch.
        seed: Seeds the global generators while the cohort is built and its step is traced.
    """

    def __init__(
        self,
        plan: Plan,
        allow_code: bool = False,
        stored: Mapping[str, teachers.StoredTeacher] | None = None,
    ) -> None:
        stored = prepare_teachers(plan, allow_code) if stored is None else stored
        self.seed, self.task = plan.members[0].seed, plan.task
        self.classes, self.labelled_images = len(plan.dataset.classes), len(plan.dataset.train)
        with seeded(self.seed):  # Keras also draws from them when it opens a model
            peer_nets = build_peers(plan, allow_code)
            self.trunk = SharedTrunk(peer_nets, plan.shared_stages) if plan.shared_stages else None
            nets = peer_nets | build_twins(plan, peer_nets)
            self.teachers = [
                stored.get(source.name)
                or teachers.load(source, plan.dataset, allow_code, plan.teachers_need_classes)
                for source in plan.teachers
            ]
            self.live_teachers = [t for t in self.teachers if isinstance(t, teachers.TeacherModel)]
            self.stored_teachers = list(stored.values())
            width = sum(teacher.classes + teacher.width for teacher in self.stored_teachers)
            shapes = {name: as_outputs(net.networks[0].output) for name, net in nets.items()}
            shapes |= self.teach(np.zeros((1, *plan.dataset.shape), np.uint8), np.zeros((1, width)))
            members = {
                member.name: Member(
                    member, plan, nets[member.name], shapes, None if member.twin_of else self.trunk
                )
                for member in plan.members
            }
        self.members = list(members.values())
        self.peers = [members[peer.name] for peer in plan.peers]
        self.twins = {twin.twin_of: members[twin.name] for twin in plan.members if twin.twin_of}
        for peer in self.peers:
            _check_saves(peer)
        set_paces(plan, self.peers)
        for name, twin in self.twins.items():
            twin.every = members[name].every

    def parts(self) -> list[tuple[str, "Cohort"]]:
        """Returns cohorts of the very same models: `PEERS` for each pace, and then each twin."""
        parts = []
        for every in sorted({peer.every for peer in self.peers}):
            parts.append((PEERS, part := copy.copy(self)))
            part.members = part.peers = [peer for peer in self.peers if peer.every == every]
            part.twins = {}
        for peer, twin in self.twins.items():
            parts.append((twin.name, alone := copy.copy(self)))
            alone.members, alone.twins, alone.peers, alone.trunk = [twin], {peer: twin}, [], None
            alone.teachers, alone.live_teachers, alone.stored_teachers = [], [], []
        return parts

    def teach(self, images: Tensor, targets: Tensor) -> dict[str, Outputs]:
        """Returns each teacher's outputs, by its name.

        Args:
            images: uint8 [b, h, w, c].
            targets: What is stored for those images, as in `Batch.targets`.
        """
        outputs = {teacher.name: teacher.infer(images) for teacher in self.live_teachers}
        for teacher in self.stored_teachers:
            classes, end = teacher.classes, teacher.classes + teacher.width
            logits, embedding = targets[:, :classes], targets[:, classes:end]
            outputs[teacher.name] = Outputs(logits, embedding, known_classes=teacher.known_classes)
            targets = targets[:, end:]
        return outputs

    def forward(
        self, labelled: Tensor, all_images: Tensor, step: Tensor, shard: Tensor
    ) -> dict[str, Outputs]:
        """Runs every member in training mode, and returns its outputs by its name.

        Args:
            labelled: The labelled images, which are all that a twin sees.
            all_images: The labelled images and then the unlabelled ones, which a peer sees.
            shard: Which part of the global batch this is, counting over towers and micro-batches.
        """
        for member in self.members:
            member.net.seed_dropout(member.seed, step, shard)
        if self.trunk:
            outputs = self.trunk.forward(all_images)
        else:
            outputs = {peer.name: peer.net.forward(all_images) for peer in self.peers}
        outputs |= {twin.name: twin.net.forward(labelled) for twin in self.twins.values()}
        return {m.name: m.objective.with_logits(outputs[m.name], step) for m in self.members}

    def divergences(self, member: Member, outputs: Mapping[str, Outputs]) -> dict[str, Tensor]:
        """Returns a peer's KL(other ‖ peer) to each other peer and teacher, for the curves."""
        if member not in self.peers:
            return {}
        others = [peer.name for peer in self.peers if peer is not member]
        others += [teacher.name for teacher in self.teachers if teacher.classifies]
        divergences = {}
        for name in others:
            known = outputs[name].known_classes
            target, own = (outputs[n].for_classes(known).logits for n in (name, member.name))
            divergences[f"kl_to_{name}"] = self.task.divergence(target, own)
        return divergences


def _check_saves(member: Member) -> None:
    """Refuses a user's net that Keras cannot save, which would else fail after its training."""
    if not plugins.is_reference(member.card.net):
        return
    try:
        member.model_bytes()
    except DiskFull:
        raise
    except Exception as error:
        raise InputError(
            f"Keras cannot save {member.card.net}. Give its own layers a get_config method. "
            f"({cause_text(error)})"
        ) from error
