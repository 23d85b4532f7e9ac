"""Whether a cluster could ever hold the workers. Ray would wait for them for ever."""

import math

import ray

from dml.errors import InputError


def gpus_per_worker(workers: int, asked: int | None) -> int:
    nodes = [(node["Resources"], 1.0) for node in ray.nodes() if node["Alive"]]
    if autoscaling := ray._private.state.state.get_cluster_config():
        groups = [
            (dict(group.resources), group.max_count if group.max_count >= 0 else math.inf)
            for group in autoscaling.node_group_configs
        ]
        return check([nodes, groups], workers, asked)
    return check([nodes], workers, asked)


def check(
    views: list[list[tuple[dict[str, float], float]]], workers: int, asked: int | None
) -> int:
    """A view lists each kind of node's resources and how many there are, or may become."""
    has_gpus = any(node.get("GPU") and count for view in views for node, count in view)
    gpus = int(has_gpus) if asked is None else asked

    def room(node: dict[str, float]) -> float:
        return min(node.get("CPU", 0) // 1, node.get("GPU", 0) // gpus if gpus else math.inf)

    most = max(sum(room(node) * count for node, count in view if room(node)) for view in views)
    if most < workers:
        each = f"a CPU and {gpus} GPU{'s' * (gpus > 1)}" if gpus else "a CPU"
        none = "" if has_gpus or not gpus else " It has no GPU."
        raise InputError(
            f"The cluster has room for {most:.0f} workers with {each} each, not {workers}.{none} "
            "Lower --workers or --gpus-per-worker."
        )
    return gpus


def waiting() -> bool:
    groups = ray.util.placement_group_table().values()
    return any(group["state"] in ("PENDING", "RESCHEDULING") for group in groups)
