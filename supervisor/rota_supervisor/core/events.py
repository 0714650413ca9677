"""What goes into a turn and what comes out, beside the supervisor's messages."""

from __future__ import annotations

from msgspec import Struct

from rota_protocol.messages.requests import Request
from rota_protocol.messages.work import Dispatch
from rota_supervisor.messages import FromScheduler, ToScheduler
from rota_supervisor.store.cluster import Hint


class Now(Struct, frozen=True, gc=False):
    """Due times follow `wall`. Timeouts follow `mono`, the clock that workers write in their journals."""

    wall: float
    mono: float


class Asked(Struct):
    """`peer` means nothing to the core, which hands it back with the reply."""

    peer: object
    request: Request


class WorkerNotified(Struct):
    """A worker has written outcomes in its journal."""

    worker: str


class ClockStepped(Struct):
    by_s: float


class Hinted(Struct):
    """Something may have changed in a shared store."""

    hints: set[Hint]


Event = Asked | WorkerNotified | ClockStepped | Hinted | ToScheduler


class Answered(Struct):
    peer: object
    frame: bytes


class Send(Struct):
    worker: str
    dispatch: Dispatch


Effect = Answered | Send | FromScheduler
