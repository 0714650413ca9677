"""Reaping the orphans that a worker adopts from its jobs' subprocesses."""

from __future__ import annotations

import gc
import os
import subprocess
import sys


def reap() -> None:
    if not _zombie():
        return
    # A status that we took would read as 0 to its owner, so owners collect first.
    owned = {
        child.pid
        for child in gc.get_referrers(subprocess.Popen)
        if isinstance(child, subprocess.Popen) and child.poll() is None
    }
    if multiprocessing := sys.modules.get("multiprocessing"):
        owned |= {child.pid for child in multiprocessing.active_children()}
    while (pid := _zombie()) and pid not in owned:
        os.waitpid(pid, os.WNOHANG)


def _zombie() -> int | None:
    try:
        found = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return None
    return found.si_pid if found else None
