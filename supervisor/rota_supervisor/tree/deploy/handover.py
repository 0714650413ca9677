"""Replacing the supervisor's program by exec, with its pid, its children and its sockets.

The next program may be of another version, so these records only grow, as messages do.
"""

from __future__ import annotations

import contextlib
import os
import signal
import tempfile
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from rota_protocol import version
from rota_protocol.errors import Refused
from rota_protocol.system import signals
from rota_protocol.system.framed_socket import FramedSocketState
from rota_protocol.system.home import Home
from rota_protocol.version import Version
from rota_supervisor import logs
from rota_supervisor.config.toml_file import Source
from rota_supervisor.messages import LeaseEnd
from rota_supervisor.tree.children.single_child import SingleChildState
from rota_supervisor.tree.children.workers import WorkersState
from rota_supervisor.tree.deploy.deploys import DeploysState
from rota_supervisor.tree.deploy.installation import Installation, StartCommand, with_search_path
from rota_supervisor.tree.lock_and_sockets import LockAndSocketsState
from rota_supervisor.tree.services.services import ServicesState

FLAG = "--handover="
_LOG_FLUSH_TIMEOUT_S = 0.2


class Origin(Struct, frozen=True):
    """What stays the same through every restart of a node."""

    home: str
    source: Source
    start: StartCommand
    started: float
    mark: str
    # The user's soft limit on descriptors.
    open_files: int
    watches: bool = False


class Program(Struct, frozen=True):
    """`destination` is where the start command led when this installation was started."""

    installation: Installation
    destination: str


class Handover(Struct):
    version: Version
    origin: Origin
    sender: Program
    lock_and_sockets: LockAndSocketsState
    workers: WorkersState
    scheduler: SingleChildState
    gateways: dict[str, SingleChildState]
    deploys: DeploysState
    control: list[FramedSocketState]
    embedder: FramedSocketState | None
    lease: LeaseEnd | None
    # Pid and start ticks of the children that are not the node's own.
    foreign_processes: list[tuple[int, int]]
    generation: int
    # Set when the node is handed back, because the program that it was handed to could not go on.
    returns_to: Program | None = None
    failure: str | None = None
    services: ServicesState = field(default_factory=ServicesState)
    deploy_error: str | None = None


class _Preamble(Struct):
    version: Version


def decode(data: bytes) -> Handover:
    if conflict := version.conflict_with(msgspec.msgpack.decode(data, type=_Preamble).version):
        raise Refused(conflict)
    return msgspec.msgpack.decode(data, type=Handover)


def read(fd: int) -> bytes:
    with open(fd, "rb") as file:
        file.seek(0)
        return file.read()


def hand_on(state: Handover, signals_fd: int) -> None:
    """To wherever the start command leads now. Returns only by raising OSError, having changed nothing."""
    start = state.origin.start
    _exec(start.program, start.search_path, state, signals_fd)


def hand_back(state: Handover, to: Program, failure: str, signals_fd: int) -> None:
    state = msgspec.structs.replace(state, returns_to=to, failure=failure)
    command = to.installation.command("rota")
    search_path = to.installation.search_path
    _exec(command, search_path, state, signals_fd)


def _exec(program: list[str], search_path: str | None, state: Handover, signals_fd: int) -> None:
    start = state.origin.start
    with (
        tempfile.TemporaryFile(dir=Home(state.origin.home).work) as file,
        signals.blocked(signal.valid_signals()),
    ):
        _raise_again(signals_fd)
        file.write(msgspec.msgpack.encode(state))
        file.flush()
        fds = [file.fileno(), *_descriptors(state)]
        try:
            for fd in fds:
                os.set_inheritable(fd, True)
            os.chdir(start.existing_folder())
            logs.flush(_LOG_FLUSH_TIMEOUT_S)
            command = [*program, *start.arguments, f"{FLAG}{file.fileno()}"]
            os.execve(command[0], command, with_search_path(dict(os.environ), search_path))
        finally:
            for fd in fds:
                os.set_inheritable(fd, False)


def _raise_again(signals_fd: int) -> None:
    """Signals that the loop has not seen yet stay pending through the exec, since all are blocked."""
    with contextlib.suppress(BlockingIOError):
        for number in os.read(signals_fd, 4096):
            os.kill(os.getpid(), number)


def _descriptors(value: Any) -> Iterator[int]:
    """Every field of the state whose name is `fd` or ends in `_fd` is a descriptor to keep open."""
    if isinstance(value, Struct):
        for name, member in msgspec.structs.asdict(value).items():
            if isinstance(member, int) and f"_{name}".endswith("_fd"):
                yield member
            else:
                yield from _descriptors(member)
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _descriptors(item)
