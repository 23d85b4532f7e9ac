"""Tell each worker where the others are.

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
    host = ray.util.get_node_ip_address()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, 0), family=family) as server:
        return f"{f'[{host}]' if ':' in host else host}:{server.getsockname()[1]}"


def _introduce(addresses: list[str], rank: int) -> None:
    task = {"type": "worker", "index": rank}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})


class _Backend(Backend):
    def on_start(self, worker_group: Any, backend_config: BackendConfig) -> None:
        addresses = worker_group.execute(_free_address)
        for rank in range(len(addresses)):
            worker_group.execute_single(rank, _introduce, addresses, rank)


@dataclass
class Rendezvous(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend
