"""Sets up this process's processors and GPUs for training."""

import contextlib
import ctypes
import functools
import os
import platform

from dml.backend import tf
from dml.errors import InputError
from dml.training.towers import Towers

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def cores() -> int:
    """Returns the number of processor cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def describe(gpus: int | None) -> str:
    """Returns in words what `local_towers` would train on."""
    used = tf.config.list_physical_devices("GPU")[:gpus]
    if not used:
        return "the CPU, with 1 core" if cores() == 1 else f"the CPU, with {cores()} cores"
    details = map(tf.config.experimental.get_device_details, used)
    return ", ".join(detail.get("device_name", "a GPU") for detail in details)


def local_towers(gpus: int | None) -> Towers:
    """Returns a tower for each of `gpus` local GPUs (None for all), or else one on the CPU."""
    gpus = set_up(cores(), gpus)
    return mirrored("GPU", gpus) if gpus > 1 else Towers()


@functools.cache
def mirrored(kind: str, count: int) -> Towers:
    """Returns towers on `count` local devices of a kind.

    They are made once, since a second strategy would reuse the first one's collective keys.
    """
    return Towers(tf.distribute.MirroredStrategy([f"{kind}:{index}" for index in range(count)]))


def set_up(threads: int, gpus: int | None) -> int:
    """Gives TensorFlow its threads and `gpus` GPUs (None for all). Returns how many that are."""
    tune_cpu(threads)
    present = tf.config.list_physical_devices("GPU")
    if gpus and gpus > len(present):
        raise InputError(
            f"TensorFlow sees {len(present)} GPUs here, not {gpus}. Lower --gpus-per-worker, "
            "or install the gpu extra and NVIDIA's driver."
        )
    used = present[:gpus]
    with contextlib.suppress(RuntimeError):  # the user's own code has already set them up
        tf.config.set_visible_devices(used, "GPU")
        for gpu in used:
            tf.config.experimental.set_memory_growth(gpu, True)
    if used:  # on CPUs XLA is slower than oneDNN
        tf.config.optimizer.set_jit("autoclustering")
    return len(used)


def tune_cpu(threads: int) -> None:
    """Sets the memory allocator and TensorFlow's threads for training.

    The threads stay as they are once TensorFlow has run an op, or where the user has chosen them.
    The choice must not depend on the cohort: threads change the order of sums, and a twin has to
    equal the same net trained alone.
    """
    if platform.libc_ver()[0] == "glibc":  # else each step maps and zeroes its activations anew
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    if {"TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"} & set(os.environ):
        return
    with contextlib.suppress(RuntimeError):
        # On two cores, whole ops side by side beat splitting each op.
        tf.config.threading.set_intra_op_parallelism_threads(1 if threads <= 2 else threads)
        tf.config.threading.set_inter_op_parallelism_threads(threads)
