"""What the supervisor and the scheduler tell each other, and what the command line tells the supervisor.

During `rota restart` the two ends may be of different versions: add fields with defaults, and rename none.
"""

from __future__ import annotations

from msgspec import Raw, Struct, field

from rota_protocol.messages.launch import Quit
from rota_protocol.messages.model import ChildInfo
from rota_protocol.version import UNSTATED, Version
from rota_supervisor.config.settings import Config


class WorkerUp(Struct, tag=True):
    id: str
    pid: int
    pool: str
    generation: int
    slots: int
    functions: Raw
    threads: int = 1


class WorkerGone(Struct, tag=True):
    """Sent only once the worker's whole process tree is dead."""

    id: str
    cause: str
    last_output: bytes = b""


class LogLosses(Struct, frozen=True):
    dropped_lines: int = 0
    is_stalled: bool = False


class Children(Struct, tag=True):
    scheduler: ChildInfo
    pools: list[ChildInfo]
    gateways: list[ChildInfo]
    log_losses: LogLosses = LogLosses()


class Drain(Struct, tag=True):
    force: bool = False


class Setup(Struct, tag=True):
    """The last of the messages that a new scheduler starts with, and of each reload.

    Generation 0 means that no code is loaded yet.
    """

    config: Config
    generation: int
    functions: Raw
    pid: int
    started: float
    version: Version = UNSTATED


class Frozen(Struct, tag=True):
    """The lease lapsed, and attempts are frozen until the scheduler answers with `Thaw`."""


ToScheduler = WorkerUp | WorkerGone | Children | Drain | Setup | Frozen | Quit


class LeaseEnd(Struct, frozen=True):
    """When, on the monotonic clock, exclusive attempts must be frozen, failing a renewal."""

    stop_at: float


class Alive(Struct, tag=True):
    lease: LeaseEnd | None = None


class Thaw(Struct, tag=True):
    """It follows a `Kill` for each worker whose run another node took over before that lease began."""

    lease: LeaseEnd


class Serving(Struct, tag=True):
    """Every new run now goes to this generation."""

    generation: int


class Want(Struct, tag=True):
    """How many workers each pool should have, those that are starting included."""

    generation: int
    workers: dict[str, int]
    # What a pool must have even if memory is short, because all its jobs wait for runs that have no worker.
    needed: dict[str, int] = field(default_factory=dict)


class Retire(Struct, tag=True):
    worker: str


class Interrupt(Struct, tag=True):
    worker: str


class Kill(Struct, tag=True):
    worker: str


class Drained(Struct, tag=True):
    pass


class Fatal(Struct, tag=True):
    """Why the scheduler cannot start."""

    error: str


class StopNode(Struct, tag=True):
    grace: float | None = None


FromScheduler = Alive | Thaw | Serving | Want | Retire | Interrupt | Kill | Drained | Fatal | StopNode


class LaunchGateway(Struct, tag=True):
    """`listen_fd` is a listening TCP socket that outlives the gateway, if it needs one."""

    config: Config
    home: str
    listen_fd: int | None = None


class Health(Struct, tag=True):
    """A gateway sends one when it has started, and again whenever what is wrong changes."""

    error: str | None = None
    # Worth showing, though not faults.
    notes: list[str] = field(default_factory=list)


class ReloadNode(Struct, tag=True):
    restart: bool = False


class Describe(Struct, tag=True):
    pass


class Answer(Struct, tag=True):
    pid: int
    error: str | None = None
    children: Children | None = None
    start_ticks: int = 0
    version: Version = UNSTATED
    python: str = ""


Command = StopNode | ReloadNode | Describe
