"""What the supervisor and the scheduler tell each other, and what the command line tells the supervisor.

During `rota restart` the two ends may be of different versions: add fields with defaults, and rename none.
"""

from __future__ import annotations

from typing import Literal

from msgspec import Raw, Struct, field
from msgspec.structs import replace

from rota_protocol.messages.launch import Quit
from rota_protocol.messages.model import ChildInfo
from rota_protocol.messages.services import ServiceInfo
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
    services: list[ServiceInfo] = field(default_factory=list)
    # By pid, when each instance of a service started, on the monotonic clock.
    starts: dict[int, float] = field(default_factory=dict)
    # Why the last reload or restart failed, until one succeeds.
    deploy_error: str | None = None

    def services_at(self, mono: float) -> list[ServiceInfo]:
        """With their uptimes, which are not sent because they always change."""
        return [
            replace(
                service,
                instances=[
                    replace(one, uptime=max(0.0, mono - self.starts[one.pid])) if one.pid else one
                    for one in service.instances
                ],
            )
            for service in self.services
        ]

    @property
    def problems(self) -> list[str]:
        found = [f"pool {pool.name} cannot start workers: {pool.error}" for pool in self.pools if pool.error]
        found += [f"{gateway.name}: {gateway.error}" for gateway in self.gateways if gateway.error]
        found += [f"service {service.name}: {service.error}" for service in self.services if service.error]
        return found + ([self.deploy_error] if self.deploy_error else [])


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


class SteerService(Struct, tag=True):
    """A control connection is answered once the service has done it, or has failed to."""

    name: str
    action: Literal["start", "stop", "restart", "scale"]
    count: int | None = None


FromScheduler = (
    Alive | Thaw | Serving | Want | Retire | Interrupt | Kill | Drained | Fatal | StopNode | SteerService
)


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
    # The command was not valid, and nothing was tried.
    is_refused: bool = False


Command = StopNode | ReloadNode | Describe | SteerService
