"""Finds the models that went into each member, so that its card can name their licences."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from dml import nets
from dml.inference.locate import locate
from dml.models import formats
from dml.plan.plan import MemberPlan
from dml.runs.licences import Licence
from dml.teachers import TeacherSource


def with_licences(
    members: Sequence[MemberPlan], teachers: Sequence[TeacherSource]
) -> tuple[MemberPlan, ...]:
    """Returns the members with their `licences`. What a peer knows, it teaches its fellow peers."""
    starts = {member.name: of_start(member) for member in members}
    taught = {teacher.name: teacher.licences() for teacher in teachers}
    completed = []
    for member in members:
        names = (name for edge in member.edges for name in edge.targets)
        found = combined(
            starts[member.name], (x for name in names for x in (starts | taught)[name])
        )
        completed.append(replace(member, licences=tuple(found)))
    return tuple(completed)


def combined(start: Iterable[Licence], taught: Iterable[Licence]) -> list[Licence]:
    """Returns the licences of a model's start and of those that it learned from, each once."""
    found = {each.model: each for each in start}
    for each in taught:
        found.setdefault(each.model, each.model_copy(update={"role": "teacher"}))
    return list(found.values())


def of_start(member: MemberPlan) -> list[Licence]:
    """Returns the licences of the weights that a member starts from."""
    if member.init:
        with locate(member.init)[0].local() as path:
            return formats.card_of(path).licences
    net = nets.find(member.net, member.image_size)
    if not (weights := member.pretrained or (net.pretrained if net.is_always_pretrained else None)):
        return []
    if nets.hub.is_hub_name(weights.source):
        return [nets.hub.provenance(weights.source, weights.licence)]
    return [Licence(role="start", model=f"Keras's ImageNet {net.name}", licence=weights.licence)]
