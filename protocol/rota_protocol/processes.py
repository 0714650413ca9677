"""Finding and signalling processes without ever hitting a pid that has been reused."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

# The variable that all descendants of one `rota serve` inherit, with a value that no other has.
MARK = "ROTA_NODE"

_PR_SET_CHILD_SUBREAPER = 36
_FREEZE_ROUNDS = 5
_LINUX = sys.platform == "linux"


@functools.cache
def boot_id() -> int:
    if _LINUX:
        return int(Path("/proc/sys/kernel/random/boot_id").read_text().replace("-", "")[:16], 16)
    import psutil

    return int(psutil.boot_time())


def start_ticks(pid: int) -> int | None:
    """With the boot id and the pid, this names one process for ever, whatever the wall clock does."""
    if _LINUX:
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
                return int(stat.read(4096).rpartition(b")")[2].split()[19])
        except (FileNotFoundError, ProcessLookupError):
            return None
    import psutil

    try:
        return int(psutil.Process(pid).create_time() * 100)
    except psutil.Error:
        return None


def ticks_now() -> int:
    """What `start_ticks` would give for a process that started now."""
    if sys.platform == "linux":
        return int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK"))
    return int(time.time() * 100)


def find(pid: int, ticks: int) -> psutil.Process | None:
    import psutil

    try:
        process = psutil.Process(pid)
    except psutil.Error:
        return None
    return process if start_ticks(pid) == ticks else None


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant whose own parent dies, so none can slip away."""
    if _LINUX:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def children() -> list[psutil.Process]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return []  # the usual case, for one system call and without a scan of /proc
    import psutil

    return psutil.Process().children()


def marked(prefix: str) -> list[psutil.Process]:
    """Those whose mark begins so, except this process and its ancestors."""
    import psutil

    spared = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid not in spared and process.environ().get(MARK, "").startswith(prefix):
                found.append(process)
    return found


def with_descendants(roots: Iterable[psutil.Process]) -> list[psutil.Process]:
    import psutil

    found: dict[psutil.Process, None] = {}
    for root in roots:
        if root not in found:  # each root costs a scan of all processes
            with contextlib.suppress(psutil.Error):
                found |= dict.fromkeys([root, *root.children(recursive=True)])
    return list(found)


def is_alive(process: psutil.Process) -> bool:
    import psutil

    try:
        # A process whose first thread has ended shows as a zombie while its other threads still run.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False


def send(process: psutil.Process, number: int) -> None:
    import psutil

    with contextlib.suppress(psutil.Error, ProcessLookupError, PermissionError):
        try:
            handle = os.pidfd_open(process.pid)
        except (AttributeError, OSError):  # before Linux 5.3, elsewhere, or the process is gone
            process.send_signal(number)
            return
        try:
            if process.is_running():
                signal.pidfd_send_signal(handle, number)
        finally:
            os.close(handle)


def kill_all(roots: Callable[[], Iterable[psutil.Process]]) -> int:
    """Kills those trees, and whatever they fork meanwhile. Returns how many processes that was, once all are dead."""
    killed: set[psutil.Process] = set()
    # All are frozen first. A parent that saw its child die would go on to its next step, or report a failure.
    for _ in range(_FREEZE_ROUNDS):
        if not (fresh := [p for p in with_descendants(roots()) if p not in killed and is_alive(p)]):
            break
        for process in fresh:
            send(process, signal.SIGSTOP)
        killed.update(fresh)
    pause_s = 0.001
    while living := [process for process in {*with_descendants(roots()), *killed} if is_alive(process)]:
        for process in living:
            send(process, signal.SIGKILL)
        killed.update(living)
        time.sleep(pause_s := min(2 * pause_s, 0.5))
    return len(killed)


def end_node(mark: str, work_folder: Path) -> None:
    """For each child of a supervisor that has died: kills all the others, and all that they started."""
    with contextlib.ExitStack() as exits:
        try:  # one at a time, or two would freeze each other
            exits.callback(os.close, lock := os.open(work_folder, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError:  # the home is gone, so each sees to its own
            kill_all(children)
        else:
            kill_all(lambda: [*marked(mark), *children()])


def describe_exit(code: int) -> str:
    """`code` is as subprocess gives it: negative for a signal."""
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    return f"was killed by {name}"
