"""What the gateways' processes share: starting, exiting on request, and a limit on what they log."""

from __future__ import annotations

import asyncio
import logging
import socket
import sys
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass

from rota_protocol.errors import Refused
from rota_protocol.messages.launch import Quit
from rota_protocol.system import signals
from rota_protocol.system.framed_socket import FramedSocket
from rota_supervisor import logs
from rota_supervisor.messages import Health, LaunchGateway

# Less than the time that the supervisor gives a child to exit before it kills it.
SHUTDOWN_TIMEOUT_S = 4

_LINES_PER_PERIOD = 10
_LOG_PERIOD_S = 60.0


class SupervisorLink:
    """The gateway's end of its link."""

    def __init__(self, link: FramedSocket[LaunchGateway | Quit], has_quit_arrived: bool) -> None:
        self._link = link
        self._has_quit_arrived = has_quit_arrived

    def report(self, health: Health) -> None:
        self._link.send(health)

    async def wait_for_exit_request(self) -> None:
        """Returns when the supervisor has asked the gateway to quit, or has died."""
        loop = asyncio.get_running_loop()
        is_readable = asyncio.Event()
        link = self._link
        loop.add_reader(link.fileno(), is_readable.set)
        while not (self._has_quit_arrived or link.receive() or link.ended):
            await is_readable.wait()
            is_readable.clear()
        loop.remove_reader(link.fileno())


def run_gateway(serve: Callable[[LaunchGateway, SupervisorLink], Coroutine[None, None, None]]) -> int:
    """Returns the exit status. The process's one argument is the descriptor of its link to the supervisor."""
    # systemd signals every process of a node, and a gateway must keep serving through the drain that follows.
    signals.ignore(*signals.FOR_THE_NODE, *signals.IGNORED)
    link: FramedSocket[LaunchGateway | Quit] = FramedSocket(
        socket.socket(fileno=int(sys.argv[1])), LaunchGateway | Quit
    )
    match link.wait():
        case [LaunchGateway() as launch, *rest]:
            logs.configure(launch.config)
            for name in ("asyncio", "uvicorn.error", "rota.web", "rota.job_table"):
                logging.getLogger(name).addFilter(LogLimit())
            try:
                asyncio.run(serve(launch, SupervisorLink(link, has_quit_arrived=bool(rest))))
            except Refused as error:
                link.send(Health(str(error)))
                link.flush(block=True)
                return 2
    return 0


@dataclass
class _Period:
    ends_at: float
    lines: int = 0


class LogLimit(logging.Filter):
    """Outsiders decide how often a request or a row is bad, so each line of code may log only now and then."""

    def __init__(self) -> None:
        super().__init__()
        self._periods: dict[tuple[str, int], _Period] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        now = time.monotonic()
        place = (record.pathname, record.lineno)
        period = self._periods.get(place)
        if period is None or now >= period.ends_at:
            if period and period.lines > _LINES_PER_PERIOD:
                _append(record, f"{period.lines - _LINES_PER_PERIOD} earlier lines like this were left out")
            period = self._periods[place] = _Period(now + _LOG_PERIOD_S)
        period.lines += 1
        if period.lines == _LINES_PER_PERIOD:
            _append(record, "more lines like this are left out for up to a minute")
        return period.lines <= _LINES_PER_PERIOD


def _append(record: logging.LogRecord, remark: str) -> None:
    record.msg = f"{record.getMessage()} ({remark})"
    record.args = ()
