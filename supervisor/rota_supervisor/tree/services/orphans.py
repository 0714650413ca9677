"""Which instance an orphan belongs to, and ending what an instance leaves behind."""

from __future__ import annotations

import contextlib
import math
import time
from collections import defaultdict

import psutil

from rota_protocol.system import processes
from rota_supervisor.tree.children.child_processes import ChildProcesses
from rota_supervisor.tree.services.instance import Instance

_SWEEP_EVERY_S = 0.005


def by_instance(
    adopted: list[psutil.Process], instances: list[Instance]
) -> dict[Instance, list[psutil.Process]]:
    """A process is an instance's by its parent, its session or its mark. Those that must be killed are left out."""
    living = [instance for instance in instances if not instance.must_be_killed]
    by_session = {instance.state.pid: instance for instance in living}
    by_mark = {instance.state.mark: instance for instance in living}
    by_pid: dict[int, Instance] = {}
    found = defaultdict(list)
    for process in adopted if living else ():
        with contextlib.suppress(psutil.Error, OSError):
            owner = by_pid.get(process.ppid()) or by_session.get(processes.session_of(process.pid) or 0)
            if owner := owner or by_mark.get(process.environ().get(processes.MARK, "")):
                by_pid[process.pid] = owner
                found[owner].append(process)
    return found


def sweep(child_processes: ChildProcesses, instances: list[Instance]) -> float:
    """Closes each stopping instance whose processes have all ended. Returns when to look again."""
    ended = [
        instance for instance in instances if instance.is_stopping and instance.state.exit_code is not None
    ]
    if not ended:
        return math.inf
    adopted = child_processes.adopted()
    owned = by_instance(adopted, instances)
    # An orphan that shows no owner may be one of these instances', so they are not gone while it lives.
    has_unowned = len(adopted) > sum(map(len, owned.values()))
    is_killing = has_unowned and bool(child_processes.kill_orphans() - child_processes.unkillable())
    for instance in ended:
        instance.note_rest(owned.get(instance, []))
        if instance not in owned and not is_killing:
            instance.close()
    return time.monotonic() + _SWEEP_EVERY_S if is_killing else math.inf
