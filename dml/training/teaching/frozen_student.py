"""The first peer of a `teach` stage, with the weights that it starts from."""

import functools
from dataclasses import replace

from dml.config import plugins
from dml.models.card import HeadSpec
from dml.models.network import build_network
from dml.plan import Plan
from dml.system.backend import Model, collector_paused
from dml.teachers.sources import backbone
from dml.teachers.sources.base import OpenTeacher


def frozen_name(plan: Plan) -> str:
    """Returns the name of the first peer's frozen form, which is the run's one peer."""
    return f"{plan.peers[0].name}-frozen"


class FrozenStudent:
    """Builds the net at its first use, here or on a worker.

    Attributes:
        member: Its plan, under the name of the run's one peer.
    """

    def __init__(self, plan: Plan) -> None:
        peer, self._plan = plan.peers[0], plan
        head = HeadSpec(classifier="fitted" if plugins.is_reference(peer.net) else "plain")
        self.member = replace(peer, name=frozen_name(plan), head=head)

    def __reduce__(self) -> tuple[object, ...]:
        return FrozenStudent, (self._plan,)

    @functools.cached_property
    def network(self) -> Model:
        member, dataset = self.member, self._plan.dataset
        keys = {key: getattr(member, key) for key in ("image_size", "pretrained", "seed")}
        with collector_paused():
            return build_network(
                member.net, dataset.shape, len(dataset.classes), member.head, **keys
            )

    def opened(self) -> OpenTeacher:
        """Returns it as a teacher, ready to run."""
        return self._model

    @functools.cached_property
    def _model(self) -> OpenTeacher:
        preprocessing = self._plan.dataset.preprocessing
        with collector_paused():
            return backbone.frozen(self.member.net, self.network, preprocessing).traced()
