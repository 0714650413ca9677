"""Measuring and ending the processes that the benchmark started."""

import contextlib
import ctypes
import subprocess
import time
from collections.abc import Iterable

import psutil


def tree(process: subprocess.Popen) -> list[psutil.Process]:
    if process.poll() is not None:
        return []
    root = psutil.Process(process.pid)
    return [root, *root.children(recursive=True)]


def end(process: subprocess.Popen, grace_s: float = 0) -> None:
    """Asks the process to stop, and after the grace kills it and whatever it had started."""
    members = tree(process)
    if grace_s:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(grace_s)
    for member in members:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def rss_mb(processes: Iterable[psutil.Process]) -> float:
    """The plain sum, which counts a shared library once for each process and so errs on the high side."""
    return sum(process.memory_info().rss for process in processes) / 1e6


def pss_mb(processes: Iterable[psutil.Process]) -> float:
    """Each shared page is divided among the processes that map it, so that sums can be compared."""
    return sum(process.memory_full_info().pss for process in processes) / 1e6


def cpu_s(processes: Iterable[psutil.Process]) -> float:
    """By each process's CPU clock: the 10 ms ticks of /proc are too coarse for an idle node."""
    total = 0.0
    clock = ctypes.c_int()
    for process in processes:
        if ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)):
            raise ProcessLookupError(process.pid)
        total += time.clock_gettime(clock.value)
    return total
