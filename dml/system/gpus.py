"""Which GPUs TensorFlow can use, and why it may not see or cannot use the others."""

import importlib.metadata
import os
import re
import subprocess
import sys
from collections.abc import Mapping

from dml.errors import InputError
from dml.system.backend import tf
from dml.system.hardware import has_nvidia_driver

# From this release on, cuDNN needs this compute capability.
STRICT_CUDNN, LEAST_CAPABILITY = (9, 11), (7, 5)
DROPPED_CARDS = "Pascal and Volta cards, such as the P100 and the V100"
CUDNN_PACKAGE = "nvidia-cudnn-cu12"
RAY_JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # which Ray sets for a job's command
_LIST_GPUS = "import tensorflow; tensorflow.config.list_physical_devices('GPU')"
_ABOUT_GPUS = re.compile(r"cuda|cuInit|dlopen|dynamic library|GPU", re.IGNORECASE)
_TROUBLE = re.compile(r"could not|cannot|fail|error|ignoring", re.IGNORECASE)
MAX_REASONS = 4


def require(count: int) -> None:
    """Raises an `InputError` that names the cause, unless the first `count` GPUs can be used."""
    present = tf.config.list_physical_devices("GPU")
    if count > len(present):
        cure = "Lower --gpus-per-worker, or install the gpu extra and NVIDIA's driver."
        reason = unused_warning() or cure
        raise InputError(f"TensorFlow sees {len(present)} GPUs here, not {count}. {reason}")
    for gpu in present[:count]:
        details = tf.config.experimental.get_device_details(gpu)
        if problem := card_problem(details, cudnn_version()):
            raise InputError(problem)


def given_by_ray(environment: Mapping[str, str], has_driver: bool) -> int:
    """Returns how many GPUs a Ray job's command must have. Nobody watches a job for a warning."""
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    if RAY_JOB_VARIABLE not in environment or visible in ("", "-1"):
        return 0
    return len(visible.split(",")) if visible else int(has_driver)


def card_problem(details: Mapping[str, object], cudnn: str | None) -> str | None:
    """Says why a version of cuDNN cannot run the card with TensorFlow's `details`, if it cannot."""
    capability = details.get("compute_capability")
    is_strict = cudnn and tuple(map(int, cudnn.split(".")[:2])) >= STRICT_CUDNN
    if not (is_strict and isinstance(capability, tuple) and capability < LEAST_CAPABILITY):
        return None
    return (
        f"cuDNN {cudnn} cannot run the {details.get('device_name', 'GPU')}, since it has dropped "
        f"{DROPPED_CARDS}. Run pip install '{CUDNN_PACKAGE}<9.11', or leave the card out of "
        "CUDA_VISIBLE_DEVICES."
    )


def cudnn_version() -> str | None:
    """Returns that of the cuDNN which pip has installed, if it has any."""
    try:
        return importlib.metadata.version(CUDNN_PACKAGE)
    except importlib.metadata.PackageNotFoundError:
        return None


def unused_warning() -> str | None:
    """Says why TensorFlow sees no GPU and what to do, if a driver is here and none was hidden."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or not has_nvidia_driver() or tf.config.list_physical_devices("GPU"):
        return None
    return (
        "This machine has NVIDIA's driver, but TensorFlow sees no GPU, which leaves the CPU. "
        f"TensorFlow says: {_tensorflows_reason()} Install CUDA's libraries with the gpu extra, as "
        "in pip install '.[gpu]', and check that nvidia-smi lists a GPU. A container also needs "
        "--gpus all. To use the CPU on purpose, set CUDA_VISIBLE_DEVICES=-1."
    )


def _tensorflows_reason() -> str:
    """TensorFlow gives its reason only once, in a log that dml hides, so a new process asks it."""
    verbose = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    log = subprocess.run(
        [sys.executable, "-P", "-c", _LIST_GPUS],
        env=os.environ | verbose,
        capture_output=True,
        errors="replace",
    ).stderr
    messages = (line.split("] ", 1)[-1].strip() for line in log.splitlines())
    reasons = [text for text in messages if _ABOUT_GPUS.search(text) and _TROUBLE.search(text)]
    quoted = [f'"{text[:300]}"' for text in dict.fromkeys(reasons)][:MAX_REASONS]
    return f"{', '.join(quoted) or 'nothing, so this may be a build without CUDA'}."
