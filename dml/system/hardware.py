"""What this machine has to compute on."""

import contextlib
import functools
import math
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dml.system.backend import tf

FIRST_WITH_BFLOAT16 = (8, 0)  # the compute capability of NVIDIA's Ampere
CORES_VARIABLE = "DML_CORES"  # the share of a process that has others of its kind beside it
CALLS_TO_COMPILE = 4
CGROUP = Path("/sys/fs/cgroup")


def cores() -> int:
    """Returns the number of processor cores that this process may use."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    share = os.environ.get(CORES_VARIABLE, "")
    limits = count, cpu_quota(CGROUP), int(share) if share.isdecimal() else None
    return min(filter(None, limits), default=1)


@functools.cache
def cpu_quota(cgroup: Path) -> int | None:
    """Returns the cores that a container's quota allows, which its affinity mask does not show."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, and v1
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / n).read_text() for n in names).split())
            return math.ceil(quota / period) if quota > 0 else None
    return None


def describe_devices(gpus: int | None) -> str:
    """Returns in words the first `gpus` GPUs (None for all), or without any the processor."""
    used = tf.config.list_physical_devices("GPU")[:gpus]
    if not used:
        return "the CPU, with 1 core" if cores() == 1 else f"the CPU, with {cores()} cores"
    details = map(tf.config.experimental.get_device_details, used)
    return ", ".join(detail.get("device_name", "a GPU") for detail in details)


def has_nvidia_driver() -> bool:
    """Returns whether NVIDIA's driver is here, without loading TensorFlow."""
    return Path("/dev/nvidiactl").exists() or shutil.which("nvidia-smi") is not None


def has_fast_bfloat16() -> bool:
    """Returns whether the GPUs, or without any the processor, compute in bfloat16 natively."""
    if has_nvidia_driver() and (gpus := tf.config.list_physical_devices("GPU")):
        details = map(tf.config.experimental.get_device_details, gpus)
        return all(d.get("compute_capability", ()) >= FIRST_WITH_BFLOAT16 for d in details)
    return bool({"avx512_bf16", "amx_bf16"} & _processor_flags())


def warm_up(call: Callable[[], object]) -> None:
    """Makes the calls that must precede a timing. XLA compiles a graph only once it is repeated."""
    for _ in range(CALLS_TO_COMPILE if has_nvidia_driver() else 1):
        call()


def without_lone_image(images: np.ndarray) -> np.ndarray:
    """Repeats the image of a batch of one, on processors that run two faster than one.

    With AVX2 and no AVX-512, TensorFlow's oneDNN takes up to 100 times as long over a lone image.
    """
    is_slow = "avx2" in _processor_flags() and "avx512f" not in _processor_flags()
    return np.concatenate([images, images]) if is_slow and len(images) == 1 else images


@functools.cache
def _processor_flags() -> set[str]:
    info = Path("/proc/cpuinfo")
    return set(info.read_text().split()) if info.exists() else set()
