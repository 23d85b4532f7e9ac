"""Decides on which batches each peer steps, so that a slow one does not hold up a quick one.

The cost is counted and not timed, so that a seed gives the same run on every machine.
"""

import logging
import math
from collections.abc import Sequence

from dml.plan import Plan
from dml.system.backend import keras
from dml.system.private_api import all_layers
from dml.training.cohort.member import Member

logger = logging.getLogger(__name__)

MAX_EVERY = 16
MIN_STEPS = 100  # that a slow peer keeps of a run whose length is given
NEW_NET_SHARE = 2  # a net from random weights gets so many times the time of one with a start
# On a CPU, writing one value of a feature map takes about as long as so many multiply-adds.
OUTPUT_COST = 300
BACKWARD_COST = 2  # against the forward pass


def set_paces(plan: Plan, peers: Sequence[Member]) -> None:
    """Gives each peer its `every`. Peers that read each other's live outputs step together."""
    live = [e for peer in plan.peers for e in peer.edges if e.term.startswith("mutual_")]
    if len(peers) < 2 or plan.shared_stages or not (live and all(e.loss.is_stored for e in live)):
        return
    shares = (1 if planned.has_start else NEW_NET_SHARE for planned in plan.peers)
    costs = [step_cost(peer) / share for peer, share in zip(peers, shares, strict=True)]
    steps = MAX_EVERY * MIN_STEPS if plan.time else plan.schedule.steps
    most = min(max(steps // MIN_STEPS, 1), MAX_EVERY)
    for peer, block, cost in zip(peers, plan.recipe.peers, costs, strict=True):
        ratio = cost / min(costs) if min(costs) else 1
        peer.every = block.every or min(round(ratio), most)
    least = min(peer.every for peer in peers)
    for peer in peers:
        # No batch is read for nothing, and every peer steps again after the first.
        peer.every = min(round(peer.every / least), max(steps // 2, 1))
        if peer.every > 1:
            logger.info(f"{peer.name} takes one batch in {peer.every}, to leave the others time.")


def step_cost(member: Member) -> float:
    """Returns the work of training on one image, in multiply-adds."""
    trained = {id(variable) for variable in member.optimizer.variables}
    cost, has_gradient = 0.0, False
    for layer in all_layers(member.networks[0]):
        kernel = getattr(layer, "kernel", None)
        if isinstance(layer, keras.Model) or not isinstance(kernel, keras.Variable):
            continue
        has_gradient |= id(kernel.value) in trained
        *sides, channels = (size or 1 for size in layer.output.shape[1:])
        own = math.prod(sides) * (math.prod(kernel.shape) + OUTPUT_COST * channels)
        cost += own * (1 + BACKWARD_COST * has_gradient)
    return cost
