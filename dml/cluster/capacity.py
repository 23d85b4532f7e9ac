"""Checks that a cluster could ever hold the workers. Ray would wait for room for ever."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import ray

from dml.errors import InputError


@dataclass(frozen=True)
class NodeGroup:
    """Nodes of one kind. `count` is how many there are or may become, and may be infinite."""

    cpus: float
    gpus: float
    count: float

    def room(self, gpus_per_worker: int) -> float:
        """Returns how many workers fit on these nodes. Each needs a CPU beside its GPUs."""
        per_node = self.cpus // 1
        if gpus_per_worker:
            per_node = min(per_node, self.gpus // gpus_per_worker)
        return per_node * self.count if per_node else 0  # 0 times infinity is NaN


def node_groups() -> tuple[list[NodeGroup], list[NodeGroup]]:
    """Returns the running nodes of the joined cluster, and those of its largest autoscaled form."""
    running = [_node_group(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
    autoscaled = []
    if autoscaler := ray._private.state.state.get_cluster_config():
        for group in autoscaler.node_group_configs:
            count = group.max_count if group.max_count >= 0 else math.inf
            autoscaled.append(_node_group(dict(group.resources), count))
    return running, autoscaled


def _node_group(resources: dict[str, float], count: float) -> NodeGroup:
    return NodeGroup(cpus=resources.get("CPU", 0), gpus=resources.get("GPU", 0), count=count)


def check(
    workers: int,
    requested_gpus: int | None,
    running: Sequence[NodeGroup],
    autoscaled: Sequence[NodeGroup] = (),
) -> int:
    """Refuses workers that fit neither on the cluster as it is nor as it may become.

    Args:
        requested_gpus: The GPUs of each. None means one, if the cluster has or can get any.
        autoscaled: The nodes of the largest cluster that the autoscaler may make.

    Returns:
        The number of GPUs that each worker gets.
    """
    has_gpus = any(group.gpus and group.count for group in [*running, *autoscaled])
    gpus = int(has_gpus) if requested_gpus is None else requested_gpus
    room = max(sum(group.room(gpus) for group in groups) for groups in (running, autoscaled))
    if room < workers:
        needs = {0: "a CPU", 1: "a CPU and 1 GPU"}.get(gpus, f"a CPU and {gpus} GPUs")
        remark = " It has no GPU." if gpus and not has_gpus else ""
        raise InputError(
            f"The cluster has room for {room:.0f} workers with {needs} each, not {workers}."
            f"{remark} Lower --workers or --gpus-per-worker."
        )
    return gpus


def is_waiting_for_room() -> bool:
    """Returns whether any request for a group of workers is still unmet."""
    groups = ray.util.placement_group_table().values()
    return any(group["state"] in ("PENDING", "RESCHEDULING") for group in groups)


def cpus_of_this_node() -> int:
    """Returns the CPUs that Ray counts on the node of this process."""
    node_id = ray.get_runtime_context().get_node_id()
    node = next(node for node in ray.nodes() if node["NodeID"] == node_id)
    return int(node["Resources"]["CPU"])
