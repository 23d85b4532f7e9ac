"""Tells each worker where the others are, in the `TF_CONFIG` variable that TensorFlow reads.

Ray's own `TensorflowTrainer` does this too, but it imports TensorFlow in the driver, in the
controller and in the workers. That is slow, and in the workers it comes too early for oneDNN.
"""

import json
import os
import socket
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig


def _free_address() -> str:
    """Returns a HOST:PORT of this worker's node on which nothing listens."""
    host = ray.util.get_node_ip_address()
    is_ipv6 = ":" in host
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    with socket.create_server((host, 0), family=family) as server:
        port = server.getsockname()[1]
    return f"[{host}]:{port}" if is_ipv6 else f"{host}:{port}"


def _set_tf_config(addresses: list[str], rank: int) -> None:
    task = {"type": "worker", "index": rank}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})


class _Backend(Backend):
    def on_start(self, worker_group: Any, backend_config: BackendConfig) -> None:
        addresses = worker_group.execute(_free_address)
        for rank in range(len(addresses)):
            worker_group.execute_single(rank, _set_tf_config, addresses, rank)


@dataclass
class Rendezvous(BackendConfig):
    """A Ray Train backend that sets `TF_CONFIG` in each worker, and does nothing else."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend
