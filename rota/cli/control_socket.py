"""Asking the supervisor itself, which answers its owner even while the scheduler is down."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from rota_protocol.errors import Unavailable
from rota_protocol.system.home import Home

if TYPE_CHECKING:
    from rota_supervisor.messages import Answer, Children, Command


def ask_supervisor(home: Home, command: Command, timeout_s: float | None = None) -> Answer:
    from rota_supervisor.tree import control

    connection = control.connect(home)
    connection.send(command)
    for answer in connection.wait(timeout_s):
        return answer
    raise Unavailable(f"the node in {home.path} did not answer")


def describe_children(home: Home) -> Children | None:
    from rota_supervisor.messages import Describe

    with contextlib.suppress(Unavailable):
        return ask_supervisor(home, Describe(), 2.0).children
    return None
