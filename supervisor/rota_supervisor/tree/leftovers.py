"""Ending the processes of a node whose supervisor was killed.

Two things prove that a process is that node's: the mark that all its descendants inherit in their
environment, and a pid with its start time in a journal of this boot.
"""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

from rota_protocol import processes
from rota_protocol.home import Home
from rota_protocol.journal import Journal

if TYPE_CHECKING:
    import psutil

MARK = "ROTA_NODE"


def new_mark(home_id: str) -> str:
    return f"{home_id}:{os.urandom(6).hex()}"


def end_earlier_nodes(home: Home, home_id: str) -> int:
    """For the holder of the home's lock. Returns how many processes it ended."""
    recorded: list[psutil.Process] = []
    for path in home.work.glob("*.journal"):
        if journal := Journal.find(path):
            recorded += filter(None, (processes.find(*identity) for identity in journal.recorded_processes()))
            journal.close()
    return processes.kill_all(lambda: [*recorded, *_marked(f"{home_id}:")])


def end_own_node() -> None:
    processes.kill_all(lambda: _marked(os.environ[MARK]))


def _marked(prefix: str) -> list[psutil.Process]:
    import psutil

    spared = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid not in spared and process.environ().get(MARK, "").startswith(prefix):
                found.append(process)
    return found
