"""How much more of the machine's memory this process can use, under whichever limit is nearest."""

import contextlib
import ctypes
import gc
import platform
import resource
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

CGROUPS = Path("/sys/fs/cgroup")


class _CgroupFiles(NamedTuple):
    """What one version of Linux's control groups calls its memory figures."""

    mount: str
    limit: str
    usage: str
    reclaimable: str  # a line of memory.stat: cached files, which give way


_VERSIONS = (
    _CgroupFiles("", "memory.max", "memory.current", "inactive_file"),
    _CgroupFiles("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def available_bytes() -> int:
    """Returns the least of what the machine, its container and `ulimit` leave to this process."""
    return min(psutil.virtual_memory().available, *_left_by_cgroups(), *_left_by_ulimit(), 2**62)


def release() -> None:
    """Hands freed memory back to the system, which the allocator would keep for later steps."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _left_by_ulimit() -> Iterator[int]:
    usage = psutil.Process().memory_info()
    used = {resource.RLIMIT_AS: usage.vms, resource.RLIMIT_DATA: getattr(usage, "data", 0)}
    for kind, used_bytes in used.items():
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            yield limit - used_bytes


def _left_by_cgroups() -> Iterator[int]:
    """Yields what is left under each control group of this process that has a memory limit."""
    for group in _own_cgroups():
        for files in _VERSIONS:
            folder = CGROUPS / files.mount / group
            with contextlib.suppress(OSError, ValueError):  # no such group, or its limit is "max"
                limit, usage = (int((folder / f).read_text()) for f in (files.limit, files.usage))
                counters = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield limit - usage + int(counters[files.reclaimable])


def _own_cgroups() -> set[Path]:
    """Returns the groups that hold this process, and those above them, as relative paths."""
    groups = set()
    with contextlib.suppress(OSError):  # not Linux
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", "memory"):
                group = Path(path.lstrip("/"))
                groups |= {group, *group.parents}
    return groups
