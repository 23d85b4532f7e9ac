"""The processors and GPUs that share a batch. This module sets up those of one process."""

import contextlib
import ctypes
import functools
import logging
import os
import platform

from dml.system import gpus as gpus_module
from dml.system.backend import tf
from dml.system.hardware import cores, has_nvidia_driver
from dml.training.devices.towers import Towers

logger = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def local_towers(gpus: int | None, deterministic: bool = False) -> Towers:
    """Returns a tower for each of `gpus` local GPUs (None for all), or else one on the CPU."""
    gpus = set_up(cores(), gpus, deterministic)
    return mirrored("GPU", gpus) if gpus > 1 else Towers()


@functools.cache
def mirrored(kind: str, count: int) -> Towers:
    """Returns towers on `count` local devices of a kind.

    They are made once, since a second strategy would reuse the first one's collective keys.
    """
    return Towers(tf.distribute.MirroredStrategy([f"{kind}:{index}" for index in range(count)]))


def set_up(threads: int, gpus: int | None, deterministic: bool = False) -> int:
    """Gives TensorFlow its threads and its GPUs, and returns the number of those.

    Args:
        threads: The cores that this process should use.
        gpus: The number of GPUs to use, or None for all.
        deterministic: Whether ops must give the same bits every time. TensorFlow keeps that
            setting until the process ends.
    """
    tune_cpu(threads)
    present = tf.config.list_physical_devices("GPU")
    if gpus != 0:
        expected = gpus_module.given_by_ray(os.environ, has_nvidia_driver())
        gpus_module.require(gpus or max(len(present), expected))
        if warning := gpus_module.unused_warning():
            logger.warning(warning)
    used = present[:gpus]
    with contextlib.suppress(RuntimeError):  # the user's own code has already set them up
        tf.config.set_visible_devices(used, "GPU")
    if deterministic:
        tf.config.experimental.enable_op_determinism()
    if used:  # on CPUs XLA is slower than oneDNN, and it has no deterministic MaxPool gradient
        tf.config.optimizer.set_jit(False if deterministic else "autoclustering")
    return len(used)


def tune_cpu(threads: int, for_one_net: bool = False) -> None:
    """Sets the memory allocator and TensorFlow's threads for training.

    The threads stay as they are once they have been chosen, here or by the user, or TensorFlow has
    run an op. In `dml train` the choice must not depend on the cohort: threads change the order of
    sums, and a twin has to equal the same net trained alone.

    Args:
        for_one_net: Whether nets mostly step one at a time, as they do on photos.
    """
    if platform.libc_ver()[0] == "glibc":  # else each step maps and zeroes its activations anew
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    if {"TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"} & set(os.environ):
        return
    if tf.config.threading.get_intra_op_parallelism_threads():
        return
    with contextlib.suppress(RuntimeError):
        # On two cores, several nets do best with whole ops side by side. One has few such ops, and
        # splitting each made a step of mobilenetv3_minimal 1.5 times as fast.
        is_split = threads > 2 or for_one_net
        tf.config.threading.set_intra_op_parallelism_threads(threads if is_split else 1)
        tf.config.threading.set_inter_op_parallelism_threads(threads)
