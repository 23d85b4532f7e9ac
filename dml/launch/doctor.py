"""What `dml doctor` finds out about an installation. It holds no secret, so it can be shared."""

import importlib.metadata
import os
import platform
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from dml.data.cache.folder import cache_root
from dml.errors import InputError
from dml.report.cache import cache_lines
from dml.report.plan import aligned
from dml.system import gpus, hardware
from dml.system.backend import tf
from dml.tracking import store
from dml.training.devices.self_test import check_devices

PACKAGES = ("dml", "tensorflow", "keras", "numpy", "ray", "mlflow", "onnxruntime", "ai-edge-litert")
CUDA_PACKAGES = ("nvidia-cuda-runtime-cu12", "nvidia-cudnn-cu12", "nvidia-nccl-cu12")
VARIABLES = ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH")


class Finding(NamedTuple):
    """One line of the report, and whether it names something that must be mended."""

    line: str
    is_fault: bool = False


def findings(tracking_uri: str | None, seconds: float) -> Iterator[Finding]:
    """Yields the report's lines as they become known, the quick ones first."""
    yield Finding("Versions")
    versions = {"Python": f"{platform.python_version()} on {platform.platform()}"}
    versions |= {name: _version(name) or "not installed" for name in PACKAGES}
    versions["CUDA"] = ", ".join(
        f"{name} {_version(name)}" for name in CUDA_PACKAGES if _version(name)
    )
    yield from map(Finding, aligned(versions))
    yield from _cache()
    yield from _tracking(store.choose(tracking_uri))
    yield from _devices()
    yield Finding(f"Training two small peers for {seconds:g} s on each device")
    for result in check_devices(seconds):
        verdict = "ok" if result.passed else "FAILED"
        (line,) = aligned({result.device: f"{verdict}: {result.text}"})
        yield Finding(line, not result.passed)


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _cache() -> Iterator[Finding]:
    yield Finding(f"Cache: {cache_root()}")
    try:
        yield from map(Finding, cache_lines()[1:])
        cache_root().mkdir(0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_root()).close()
    except OSError as error:
        yield Finding(f"  FAILED: it cannot be written ({error.strerror}). Set DML_CACHE.", True)
    except InputError as error:
        yield Finding(f"  FAILED: {error}", True)


def _tracking(uri: str) -> Iterator[Finding]:
    yield Finding(f"Tracking: {store.redact(uri)}")
    if store.is_absent(uri):
        yield Finding("  It is off." if uri == store.OFF else "  The first run will create it.")
        return
    try:
        with store.using(uri):
            store.connect(uri).search_experiments(max_results=1)
        yield Finding("  ok: it answers")
    except Exception as error:  # each kind of store has errors of its own
        yield Finding(f"  FAILED: {store.explain(error, uri)}", True)


def _devices() -> Iterator[Finding]:
    yield Finding("Devices")
    rows = {"CPU": hardware.describe_devices(0).removeprefix("the CPU, with ")}
    for index, gpu in enumerate(tf.config.list_physical_devices("GPU")):
        details = tf.config.experimental.get_device_details(gpu)
        capability = ".".join(map(str, details.get("compute_capability", ())))
        rows[f"GPU:{index}"] = f"{details.get('device_name')}, compute capability {capability}"
    rows["NVIDIA driver"] = "present" if hardware.has_nvidia_driver() else "none"
    rows["Old cards"] = f"the pinned cuDNN drops {gpus.DROPPED_CARDS}"
    rows["bfloat16"] = "native" if hardware.has_fast_bfloat16() else "not native"
    yield from map(Finding, aligned(rows))
    yield from (Finding(f"  {name}={os.environ[name]}") for name in VARIABLES if name in os.environ)
    for gpu in tf.config.list_physical_devices("GPU"):
        details = tf.config.experimental.get_device_details(gpu)
        if problem := gpus.card_problem(details, gpus.cudnn_version()):
            yield Finding(f"  FAILED: {problem}", True)
    if warning := gpus.unused_warning():
        yield Finding(f"  FAILED: {warning}", True)
