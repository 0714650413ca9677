"""Finding and signalling processes without ever hitting a pid that has been reused.

A process that this account may not read, as under `hidepid`, is treated as absent.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from pathlib import Path
from time import sleep  # bound before an app can patch it: gevent's own would switch to a job's greenlets
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import psutil

# The variable that all descendants of one `rota serve` inherit, with a value that no other has.
MARK = "ROTA_NODE"

_PR_SET_CHILD_SUBREAPER = 36
_FREEZE_ROUNDS = 5
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_RECORD_SUFFIX = ".process"
_LINUX = sys.platform == "linux"
# macOS has `os.waitid` only from Python 3.13.
_HAS_WAITID = hasattr(os, "waitid")


@functools.cache
def boot_id() -> int:
    if _LINUX:
        return int(Path("/proc/sys/kernel/random/boot_id").read_text().replace("-", "")[:16], 16)
    import psutil

    return int(psutil.boot_time())


class _ProcessStat(NamedTuple):
    parent: int
    ticks: int
    resident_bytes: int


def _read_stat(pid: int) -> _ProcessStat | None:
    if _LINUX:
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
                fields = stat.read(4096).rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return None
        return (
            _ProcessStat(int(fields[1]), int(fields[19]), int(fields[21]) * _PAGE_BYTES) if fields else None
        )
    import psutil

    try:
        process = psutil.Process(pid)
        return _ProcessStat(process.ppid(), int(process.create_time() * 100), process.memory_info().rss)
    except psutil.Error:
        return None


def _process_table() -> dict[int, _ProcessStat]:
    """Every process, by pid. psutil's `children` and `parents` would raise at the first that cannot be read."""
    import psutil

    return {pid: entry for pid in psutil.pids() if (entry := _read_stat(pid))}


def start_ticks(pid: int) -> int | None:
    """With the boot id and the pid, this names one process for ever, whatever the wall clock does."""
    entry = _read_stat(pid)
    return entry.ticks if entry else None


def session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid) if pid else None
    except OSError:
        return None


def ticks_now() -> int:
    """What `start_ticks` would give for a process that started now."""
    if _LINUX:
        clock = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
        return int(time.clock_gettime(clock) * os.sysconf("SC_CLK_TCK"))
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


def _peek_at_children() -> int | None:
    """The pid of a child that has ended, or 0 if none has, or None if there is no child. It reaps nothing."""
    try:
        found = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return None
    return found.si_pid if found else 0


def children(but: Container[int] = ()) -> list[psutil.Process]:
    if _HAS_WAITID and _peek_at_children() is None:
        return []  # the usual case, for one system call and without a scan of all processes
    own = os.getpid()
    found = (
        find(pid, entry.ticks)
        for pid, entry in _process_table().items()
        if entry.parent == own and pid not in but
    )
    return [child for child in found if child]


def unreaped_child() -> int | None:
    """The pid of a child that has ended, and whose status is still to be collected."""
    if _HAS_WAITID:
        return _peek_at_children() or None
    return next((child.pid for child in children() if not is_alive(child)), None)


def has_unreaped_child() -> bool:
    return unreaped_child() is not None


def marked(prefix: str) -> list[psutil.Process]:
    """The processes whose `MARK` variable begins with `prefix`, except this process and its ancestors."""
    import psutil

    spared = {os.getpid()}
    ancestor = os.getppid()
    while ancestor not in spared:
        spared.add(ancestor)
        if entry := _read_stat(ancestor):
            ancestor = entry.parent
    found = []
    for pid in set(psutil.pids()) - spared:
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(MARK, "").startswith(prefix):
                found.append(process)
    return found


def with_descendants(roots: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Each process comes once, and before its children, also where one root descends from another."""
    if not (candidates := list(roots)):
        return []
    table = _process_table()
    # A root that is still there after the scan is the process that the scan saw under its pid.
    given = {root.pid: root for root in candidates if root.pid in table and _exists(root)}
    children_of: defaultdict[int, list[int]] = defaultdict(list)
    for pid, entry in table.items():
        # One that is older than its parent was the child of an earlier process with that pid.
        if entry.parent in table and entry.ticks >= table[entry.parent].ticks:
            children_of[entry.parent].append(pid)

    def walk(tops: list[int]) -> dict[int, None]:
        seen = dict.fromkeys(tops)
        queue = list(tops)
        for parent in queue:
            queue += (fresh := [pid for pid in children_of[parent] if pid not in seen])
            seen |= dict.fromkeys(fresh)
        return seen

    inner = walk([child for pid in given for child in children_of[pid]])
    ordered = walk([pid for pid in given if pid not in inner])
    found = (given.get(pid) or find(pid, table[pid].ticks) for pid in ordered)
    return [process for process in found if process]


def resident_bytes(roots: Iterable[int]) -> dict[int, int]:
    """By each of these pids, the memory of that process and its descendants."""
    table = _process_table()
    return {
        root: sum(table[pid].resident_bytes for pid in tree) for root, tree in _trees(table, roots).items()
    }


def tree_of(root: int) -> list[int]:
    """Pids to read from, and not to signal: any may be another process's by then."""
    return _trees(_process_table(), [root]).get(root, [])


def _trees(table: dict[int, _ProcessStat], roots: Iterable[int]) -> dict[int, list[int]]:
    children_of: defaultdict[int, list[int]] = defaultdict(list)
    for pid, entry in table.items():
        children_of[entry.parent].append(pid)
    trees = {root: [root] for root in roots if root in table}
    for tree in trees.values():
        for pid in tree:
            tree += children_of.pop(pid, ())
    return trees


def record(work_folder: Path, pid: int) -> str:
    """Notes a child for `recorded`, and returns the file. A program can wipe its mark, as nginx does."""
    path = work_folder / f"{pid}.{start_ticks(pid) or 0}.{boot_id()}{_RECORD_SUFFIX}"
    with contextlib.suppress(OSError):
        path.touch()
    return str(path)


def forget_recorded(work_folder: Path) -> None:
    for path in work_folder.glob(f"*{_RECORD_SUFFIX}"):
        path.unlink(missing_ok=True)


def recorded(work_folder: Path) -> list[psutil.Process]:
    names = (path.name.split(".") for path in work_folder.glob(f"*.*.{boot_id()}{_RECORD_SUFFIX}"))
    found = (find(int(pid), int(ticks)) for pid, ticks, *_ in names if (pid + ticks).isdecimal())
    return [process for process in found if process]


def _exists(process: psutil.Process) -> bool:
    import psutil

    try:
        return process.is_running()
    except psutil.Error:
        return False


def is_alive(process: psutil.Process) -> bool:
    import psutil

    try:
        # A process whose first thread has ended shows as a zombie while its other threads still run.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False


def send(process: psutil.Process, number: int) -> bool:
    """False if this account may not signal it."""
    import psutil

    try:
        if not _send_by_handle(process, number):
            process.send_signal(number)
    except (psutil.AccessDenied, PermissionError):
        return False
    except (psutil.Error, ProcessLookupError):
        pass
    return True


def _send_by_handle(process: psutil.Process, number: int) -> bool:
    try:
        send_to = signal.pidfd_send_signal
        handle = os.pidfd_open(process.pid)
    except (AttributeError, OSError):  # before Linux 5.3, elsewhere, or the process is gone
        return False
    try:
        if process.is_running():
            send_to(handle, number)
    finally:
        os.close(handle)
    return True


def kill_all(roots: Callable[[], Iterable[psutil.Process]], await_forbidden: bool = False) -> int:
    """Kills those trees, and whatever they fork meanwhile. Returns how many processes that was, once all are dead.

    One that this account may not signal is left out, unless `await_forbidden` says to wait until it ends by itself.
    """
    killed: set[psutil.Process] = set()
    left_out: set[psutil.Process] = set()
    # All are frozen first. A parent that saw its child die would go on to its next step, or report a failure.
    for _ in range(_FREEZE_ROUNDS):
        if not (fresh := [p for p in with_descendants(roots()) if p not in killed and is_alive(p)]):
            break
        for process in fresh:
            send(process, signal.SIGSTOP)
        killed.update(fresh)
    pause_s = 0.001
    while living := list(filter(is_alive, {*with_descendants(roots()), *killed} - left_out)):
        for process in living:
            if not send(process, signal.SIGKILL) and not await_forbidden:
                left_out.add(process)
        killed.update(living)
        sleep(pause_s := min(2 * pause_s, 0.5))
    return len(killed - left_out)


def end_node(mark: str, work_folder: Path) -> None:
    """For each child of a supervisor that has died: kills all the others, and all that they started."""
    with contextlib.ExitStack() as exits:
        # The lock lets one process do this at a time. Two at once would stop each other with SIGSTOP.
        try:
            exits.callback(os.close, lock := os.open(work_folder, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_EX)
        # The home is gone, so there is nothing to lock. Each process kills only its own children.
        except OSError:
            kill_all(children)
        else:
            kill_all(lambda: [*marked(mark), *recorded(work_folder), *children()])


def describe_exit(code: int) -> str:
    """`code` is as subprocess gives it: negative for a signal."""
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    return f"was killed by {name}"
