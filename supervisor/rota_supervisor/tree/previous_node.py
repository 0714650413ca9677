"""Ending the processes of a node whose supervisor was killed.

Two things prove that a process is that node's: the mark that all its descendants inherit in their
environment, and a pid with its start time that a journal or a service's record gives for this boot.
"""

from __future__ import annotations

import os

from rota_protocol.journal.reader import Journal
from rota_protocol.system import processes
from rota_protocol.system.home import Home


def new_mark(home_id: str) -> str:
    return f"{home_id}:{os.urandom(6).hex()}"


def end_earlier_nodes(home: Home, home_id: str) -> int:
    """For the holder of the home's lock. Returns how many processes it ended."""
    recorded = processes.recorded(home.work)
    for path in home.work.glob("*.journal"):
        if journal := Journal.find(path):
            recorded += filter(None, (processes.find(*identity) for identity in journal.recorded_processes()))
            journal.close()
    ended = processes.kill_all(lambda: [*recorded, *processes.marked(f"{home_id}:")])
    processes.forget_recorded(home.work)
    return ended


def end_own_node() -> None:
    processes.end_node(os.environ[processes.MARK], Home(os.environ["ROTA_HOME"]).work)
