"""Services as users see them."""

from __future__ import annotations

from datetime import datetime
from enum import StrEnum

from msgspec import Struct


class InstanceState(StrEnum):
    # For a service that it comes `after`, or for its socket.
    WAITING = "waiting"
    # Its process exists, and is not ready yet.
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    # It has ended, and starts again after a pause.
    BACKOFF = "backoff"
    STOPPED = "stopped"


class InstanceInfo(Struct, frozen=True, kw_only=True):
    """During a rolling restart two instances have one `number`."""

    number: int
    state: InstanceState
    pid: int | None = None
    started: datetime | None = None
    uptime: float | None = None
    # Resident bytes of its whole process tree.
    memory: int | None = None
    # How often it ended by itself, or was replaced for failing its probes.
    restarts: int = 0
    # In words, such as "exited with status 1".
    last_exit: str | None = None
    # Negative for a signal.
    last_exit_code: int | None = None
    last_exit_at: datetime | None = None


class ServiceInfo(Struct, frozen=True, kw_only=True):
    name: str
    # How many instances there should be: 0 if an operator has stopped it.
    count: int
    instances: list[InstanceInfo]
    listen: str | None = None
    # What is wrong with it. This is also among the node's problems.
    error: str | None = None
    # An operator's stop or scale that overrules the config, or what it waits for.
    note: str | None = None
    is_restarting: bool = False
    # Whether callers other than the node's owner may restart it.
    remote_restart: bool = False


class ServiceOutput(Struct):
    """`cursor` asks for what follows `data`, of which there are `remaining` bytes so far."""

    data: bytes
    cursor: str
    remaining: int
