"""Runs, jobs and nodes as users see them, and the one table of legal state changes."""

from __future__ import annotations

from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct, field, structs

from rota_protocol.messages.services import ServiceInfo


class State(StrEnum):
    SCHEDULED = "scheduled"
    BLOCKED = "blocked"
    READY = "ready"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Status(StrEnum):
    ACTIVE = "active"
    TERMINATING = "terminating"
    INACTIVE = "inactive"


WAITING = frozenset({State.SCHEDULED, State.BLOCKED, State.READY})
FINAL = frozenset({State.SUCCEEDED, State.FAILED, State.CANCELLED})

# None stands for a run that is not in the store: not yet submitted, or pruned.
TRANSITIONS: dict[State | None, frozenset[State | None]] = {
    None: WAITING,
    State.SCHEDULED: frozenset({State.SCHEDULED, State.BLOCKED, State.READY, State.CANCELLED}),
    State.BLOCKED: frozenset({State.SCHEDULED, State.READY, State.CANCELLED}),
    State.READY: frozenset({State.SCHEDULED, State.BLOCKED, State.RUNNING, State.CANCELLED}),
    State.RUNNING: FINAL | WAITING,
    State.SUCCEEDED: frozenset({None}),
    State.FAILED: frozenset({State.SCHEDULED, None}),
    State.CANCELLED: frozenset({State.SCHEDULED, None}),
}


class ErrorInfo(Struct, frozen=True):
    """Why an attempt failed. `data` holds the exception's encodable attributes."""

    type: str
    message: str
    data: dict[str, Any] = field(default_factory=dict)
    traceback: str = ""
    # The exception's module and qualified name. None where nothing was raised, as for a timeout.
    class_path: str | None = None

    @property
    def summary(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type

    def __str__(self) -> str:
        return f"{self.summary}\n\n{self.traceback}" if self.traceback else self.summary


class Previous(Struct, frozen=True):
    """What a `next_delay` function is told of the occurrence before."""

    duration: float
    error: ErrorInfo | None


class Attempt(Struct, frozen=True):
    """An earlier try at a run; the latest one is described by the run itself."""

    number: int
    started: datetime
    ended: datetime
    error: str
    error_class: str | None = None
    worker: str | None = None


class RunInfo(Struct, frozen=True, kw_only=True):
    id: int
    job: str
    state: State
    key: str | None
    attempts: int
    due: datetime
    started: datetime | None
    ended: datetime | None
    result: Any
    error: str | None
    args: list[Any]
    kwargs: dict[str, Any]
    priority: int
    unique: str | None
    created: datetime
    worker: str | None
    error_class: str | None = None
    expires: datetime | None = None
    progress: tuple[float, float | None] | None = None
    headers: dict[str, str] = field(default_factory=dict)
    parent: int | None = None

    def as_dict(self) -> dict[str, Any]:
        return structs.asdict(self)


class Parameter(Struct, frozen=True):
    """One parameter of a job. `default` is encoded, and None where it is missing or cannot be."""

    name: str
    kind: str = "either"  # or "positional", "keyword", "*", "**"
    required: bool = True
    default: bytes | None = None
    annotation: str | None = None
    # The JSON Schema of its plain form, with `$defs` of its own. None allows anything.
    schema: dict[str, Any] | None = None
    # Its type has one of pydantic's secrets in it, so it is hidden as if the option `secret` named it.
    holds_secret: bool = False


class JobInfo(Struct, frozen=True, kw_only=True):
    name: str
    status: Status
    is_executing: bool
    schedule: str | None
    next_due: datetime | None
    last_started: datetime | None
    last_duration: float | None
    last_outcome: State | None
    skipped: int
    error: str | None
    groups: list[str]
    pool: str
    available: bool
    parameters: dict[str, str | None]
    # The JSON Schema of a call's `kwargs`.
    schema: dict[str, Any] = field(default_factory=dict)
    # By its own pause, or by its pool's.
    is_paused: bool = False
    # What `enable` and `disable` set. A job that is terminating becomes active or inactive by it.
    is_enabled: bool = True
    # When a submitted run, or a whole occurrence, last succeeded.
    last_success: datetime | None = None
    is_overdue: bool = False


class Activity(Struct, frozen=True):
    """A run that a worker is executing."""

    id: int
    job: str
    key: str | None
    elapsed: float
    progress: tuple[float, float | None] | None


class WorkerInfo(Struct, frozen=True):
    id: str
    pid: int
    pool: str
    runs: list[int]
    activity: list[Activity]
    retiring: bool


class ChildInfo(Struct, frozen=True):
    """A supervised part of the node: the scheduler, a gateway, or a pool as a whole."""

    name: str
    pid: int | None = None
    restarts: int = 0
    error: str | None = None
    notes: list[str] = field(default_factory=list)


class PeerInfo(Struct, frozen=True):
    """One of the nodes that share a PostgreSQL store. `seen` is when it last renewed its lease."""

    name: str
    pid: int
    status: Status
    timezone: str
    seen: datetime
    running: int
    is_self: bool


class Pause(Struct, frozen=True):
    """It has one of `job`, `key` and `pool`."""

    since: datetime
    job: str | None = None
    key: str | None = None
    pool: str | None = None

    def __str__(self) -> str:
        return next(f"{kind} {name}" for kind in ("job", "key", "pool") if (name := getattr(self, kind)))


class NodeInfo(Struct, frozen=True, kw_only=True):
    status: Status
    pid: int
    home: str
    store: str
    started: datetime
    scheduler: ChildInfo
    gateways: list[ChildInfo]
    pools: list[ChildInfo]
    workers: list[WorkerInfo]
    runs: dict[State, int]
    problems: list[str]
    # The one among the problems that keeps the store from taking runs.
    store_error: str | None = None
    nodes: list[PeerInfo] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    version: str = "0.1.0"
    pauses: list[Pause] = field(default_factory=list)
    # What each limit allows, in words.
    limits: dict[str, str] = field(default_factory=dict)
    services: list[ServiceInfo] = field(default_factory=list)

    @property
    def counts_are_unknown(self) -> bool:
        """A store that cannot be read counts no runs."""
        return self.store_error is not None and not any(self.runs.values())
