"""How much of the machine this process may use, within its affinity and its container's limits."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
# For each version of cgroups: the limit, the usage, and the line of `memory.stat` for cache that can be dropped.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            # A missing file is of the other version, and a word in place of a number means no limit.
            with contextlib.suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                usable = min(usable, math.ceil(quota / period)) if quota > 0 else usable
    return usable


def free_memory() -> int:
    """Bytes that can be taken before the machine swaps or the container is out of memory."""
    import psutil

    free = psutil.virtual_memory().available
    for folder in _cgroups("memory"):
        for limit, usage, cache in _MEMORY_FILES:
            with contextlib.suppress(OSError, ValueError):
                left = int((folder / limit).read_text()) - int((folder / usage).read_text())
                stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                free = min(free, left + int(stat.get(cache, 0)))
    return free


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, whose limits hold too."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root = _CGROUPS / (controller if controllers else "")
                own = Path(path.lstrip("/"))
                yield from (root / folder for folder in (own, *own.parents))
