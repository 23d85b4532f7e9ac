"""A cohort: its members, who learns from whom, and so each member's loss."""

from collections.abc import Mapping
from dataclasses import dataclass

from dml import losses, plugins
from dml.backend import Tensor, tf
from dml.config import Config
from dml.data import Dataset
from dml.errors import InputError
from dml.losses import Outputs, Transfer
from dml.training.member import Member
from dml.training.plan import TWIN


@dataclass(frozen=True)
class Edge:
    """One transfer loss of a member, and the names of those it listens to."""

    term: str
    transfer: Transfer
    targets: list[str]


class Cohort:
    def __init__(self, config: Config, dataset: Dataset) -> None:
        """Build it from a resolved config, inside the scope of the strategy."""
        self.peers = [Member(str(peer.name), peer, config, dataset) for peer in config.peers]
        self.twins = {
            str(peer.name): Member(TWIN.format(peer.name), peer, config, dataset)
            for peer in config.peers
            if config.baseline
        }
        self.members = [*self.peers, *self.twins.values()]
        self._task = losses.task_losses(config.loss)
        self._others = {
            peer.name: [other.name for other in self.peers if other is not peer]
            for peer in self.peers
        }
        mutual = losses.transfers(config.mutual, "mutual")
        self._edges = {
            name: [Edge(f"mutual_{kind}", loss, others) for kind, loss in mutual.items() if others]
            for name, others in self._others.items()
        }
        for peer in self.peers:
            _check_saves(peer)

    def terms(
        self, member: Member, outputs: Mapping[str, Outputs], labels: Tensor, epoch: Tensor
    ) -> dict[str, Tensor]:
        """The named scalars that add up to the member's loss."""
        own = outputs[member.name]
        terms = {
            name: loss.weight * value
            for loss in self._task.values()
            for name, value in loss.terms(own, labels).items()
        }
        for edge in self._edges.get(member.name, []):
            targets = [outputs[name] for name in edge.targets]
            terms[edge.term] = edge.transfer.towards(own, targets, labels, epoch)
        terms["l2"] = member.optimizer.penalty()
        if added := member.network.losses:  # regularisers in the user's own net
            terms["layers"] = tf.add_n([tf.cast(loss, tf.float32) for loss in added])
        return terms

    def divergences(self, member: Member, outputs: Mapping[str, Outputs]) -> dict[str, Tensor]:
        """KL(other ‖ member) at temperature 1, to watch."""
        own = outputs[member.name].logits
        others = self._others.get(member.name, [])
        return {name: losses.kl_divergence(outputs[name].logits, own) for name in others}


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
