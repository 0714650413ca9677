"""Reaping the orphans that a worker adopts from its jobs' subprocesses."""

from __future__ import annotations

import contextlib
import gc
import os
import subprocess
import sys

from rota_protocol.system import processes


def reap(before_ticks: int | None = None) -> None:
    """While runs are executing, give the start of the oldest: a child that is newer may be awaited by its run."""

    def next_child() -> int | None:
        pid = processes.unreaped_child()
        if pid and before_ticks is not None and (processes.start_ticks(pid) or before_ticks) >= before_ticks:
            return None
        return pid

    if not next_child():
        return
    # A `Popen` whose child we reaped would report status 0, so children that have an owner are left to it.
    owned = {
        child.pid
        for child in gc.get_referrers(subprocess.Popen)
        # One that another thread is still making has no pid, and cannot be polled.
        if isinstance(child, subprocess.Popen) and getattr(child, "pid", None) and child.poll() is None
    }
    if multiprocessing := sys.modules.get("multiprocessing"):
        owned |= {child.pid for child in multiprocessing.active_children()}
    while (pid := next_child()) and pid not in owned:
        owned.add(pid)  # gevent's `waitpid` leaves a child that it watches to its own loop
        with contextlib.suppress(ChildProcessError):  # a job's thread has reaped it first
            os.waitpid(pid, os.WNOHANG)
