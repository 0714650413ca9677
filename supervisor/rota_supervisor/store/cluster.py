"""What the core needs of a store that several nodes share, beyond `interface`."""

from __future__ import annotations

from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple, Protocol

from rota_protocol.messages.model import PeerInfo, Status
from rota_protocol.values.output import Output
from rota_supervisor.messages import LeaseEnd
from rota_supervisor.store.later import Later
from rota_supervisor.store.run_records import Claim


class Hint(StrEnum):
    """A reason to look at a shared store. One may be lost at any time, so `POLL` implies those that last."""

    WORK = "work"
    ENDED = "ended"
    CANCEL = "cancel"
    # A retry or cancel of many runs is over.
    SELECTED = "selected"
    # A job was throttled, so runs that workers have not started must be taken back.
    THROTTLED = "throttled"
    WAKEUPS = "wakeups"
    POLL = "poll"
    # This node's lease ran out, and another took its runs.
    TAKEN_OVER = "taken over"
    # The relay has requests for the scheduler.
    RELAYED = "relayed"


class RelayedRequest(NamedTuple):
    """One that a client on another machine left in the store."""

    client: str
    is_guest: bool
    frame: bytes


class LiveOutput(NamedTuple):
    """A copy of what a running attempt has written. The attempt is known by its claim's token."""

    run: int
    worker: str
    seq: int
    output: Output
    progress: tuple[float, float | None] | None


class LiveOutputs(Protocol):
    def ask(self, run: int, now: float) -> LiveOutput | None:
        """The latest copy. For the next few seconds the run counts as wanted."""

    def wanted(self, now: float) -> Later[list[int]]: ...

    def save(self, copy: LiveOutput) -> None: ...


class Relay(Protocol):
    def take(self) -> list[RelayedRequest]: ...

    def reply(self, replies: list[tuple[str, bytes]]) -> None:
        """Each is a client and a frame. It never waits, and may lose them."""


class Cluster(Protocol):
    name: str
    # Since this node last declared its jobs.
    catalog_has_changed: bool

    @property
    def relay(self) -> Relay: ...

    @property
    def live_outputs(self) -> LiveOutputs: ...

    @property
    def lease(self) -> LeaseEnd: ...

    @property
    def lease_failure(self) -> Exception | None: ...

    @property
    def clock_offset_s(self) -> float:
        """The store's time less the monotonic time."""

    @property
    def jobs_of_gone_nodes(self) -> Collection[str]:
        """The jobs that only nodes which are gone have."""

    def fileno(self) -> int:
        """Readable while there are hints."""

    def take_hints(self) -> set[Hint]: ...

    def tell(self, hint: Hint) -> None:
        """The others hear it once the turn is committed."""

    def lock_catalog(self) -> None:
        """Until the turn ends no other node can change the jobs. Raises Conflict if one has done so."""

    def change_catalog(self) -> None:
        """Has every other node read the jobs and pauses again before its next turn."""

    def describe_self(self, status: Status, timezone: str) -> None: ...

    def peers(self) -> list[PeerInfo]: ...

    def take_over(self) -> Later[dict[str, list[tuple[Claim, float]]]]:
        """By node, the claims whose leases have run out and when each was made. The caller must settle them all."""

    def cancelled(self) -> Later[list[int]]:
        """This node's running runs that are to end as cancelled."""

    def ended(self, run_ids: list[int]) -> Later[list[int]]:
        """Those of them that have ended, or are gone."""
