"""What the core needs of a store. Every operation belongs to the transaction of one turn, and takes a set.

Gates, `concurrency` and `unique` are decided by the database and never from the core's memory, so that one database
can arbitrate between several nodes. An operation that changes runs notes it in the `summary`.

A store that `gathers` sends nothing until an answer is needed. What a turn asks for regularly comes as a `Later`, so
that all of it can share one round trip. Any operation's error may then be raised by a later one, or by the commit.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from rota_protocol.messages.model import State
from rota_protocol.values.output import Output
from rota_supervisor.store.changes import ChangeSet
from rota_supervisor.store.cluster import Cluster
from rota_supervisor.store.job_records import JobRow, JobState
from rota_supervisor.store.later import Later
from rota_supervisor.store.reports import Reports
from rota_supervisor.store.run_records import (
    AttemptRow,
    Claim,
    GateRecord,
    GateRow,
    HistoryEntry,
    LetIn,
    NewRuns,
    Rank,
    Reservation,
    RunRow,
    Selection,
    Taken,
    Wanted,
)
from rota_supervisor.store.scans import Scan, Scanned
from rota_supervisor.store.summary import Summary
from rota_supervisor.store.workflows import Workflows

RECEIPT_LIFE_S = 86400.0


class Receipt(NamedTuple):
    """The answer to the last change that a client's channel asked for."""

    seq: int
    answer: bytes


class Room(NamedTuple):
    """Bytes that can still be stored. History gives way earlier than runs are refused."""

    for_history: int
    for_runs: int
    for_one_commit: int


class Migration(NamedTuple):
    """`oldest_reader` is the lowest schema version whose code can still use the store afterwards."""

    oldest_reader: int
    script: str


class StoreError(Exception):
    """The turn is not committed, or it is not known whether it is."""


class StoreBusy(StoreError):
    """Likely to pass within moments, so clients keep trying."""


class Conflict(StoreBusy):
    """The turn rested on something that is no longer so, such as a claim's token. Replay it at once."""


def disk_full(location: str) -> str:
    return f"the disk that holds the store {location} is full"


class Progress(Protocol):
    """Tells whoever watches the scheduler that a long operation is no hang."""

    waits_for_disk: bool

    def beat(self) -> None: ...


class Queue(Protocol):
    """Changing runs."""

    def add(self, batch: Sequence[NewRuns], now: float) -> Later[list[Sequence[int]]]:
        """The ids of each."""

    def apply(self, changes: ChangeSet) -> None:
        """Raises Conflict if a claim's token is stale, or the claim does not know that its run is being cancelled."""

    def select(self, selection: Selection, after: int, limit: int) -> list[RunRow]:
        """The first of those runs whose id is above `after`, locked."""

    def named(self, names: Collection[str]) -> Later[dict[str, list[RunRow]]]:
        """By `unique` name, the runs that wait or are claimed for their first attempt. Nobody else can add one now.

        A name is left out if another open transaction is submitting under it.
        """

    def reserved(self, names: Collection[str], now: float) -> Later[dict[str, Reservation]]:
        """Those of the names that `unique_for` keeps taken. Ask after `named`."""

    def expired(self, now: float, limit: int) -> Later[tuple[list[RunRow], float | None]]:
        """The waiting runs that have expired, locked, and when the next will."""

    def admit(self, now: float, limit: int, lead_s: float = 0.0) -> Later[float | None]:
        """Puts due timers in line, earliest first. Returns when to do so again.

        A timer without a key may go `lead_s` ahead of its time. One with a key could overtake another of that key.
        """

    def open_gates(self) -> Later[object]:
        """Each free key lets in the first run of its line, which goes to the back of its limit's or the ready line.

        A store may do so sooner, and does so before it commits.
        """

    def heads(self) -> Later[dict[str, Rank]]:
        """The best ready run of each job that has one."""

    def take(self, wanted: Sequence[Wanted]) -> Later[list[Taken]]:
        """Ready runs for each, locked; fewer if they are large. They stay ready unless they are assigned."""

    def assign(self, claims: Sequence[Claim], now: float) -> None:
        """Marks runs as running, under the tokens that they have been given."""

    def claims(self) -> list[Claim]:
        """What this node's workers have been given."""


class Limits(Protocol):
    """The gates that the core opens: those of limits, jobs' rates and pauses.

    A wakeup is a stored reminder to look at a gate. Whoever changes a gate's line and does not look leaves one.
    """

    def lock(self, wait: bool) -> Later[bool]:
        """Whether this turn has the gates to itself. It must, before it lets runs in or writes a state."""

    def take_wakeups(self, now: float, limit: int) -> Later[tuple[list[str], float | None]]:
        """Deletes those that are due. Returns their gates, and when the next is due."""

    def read(self, gates: Collection[str], if_lined: Collection[str] = ()) -> Later[list[GateRow]]:
        """Those gates, and each of the others at which a run waits."""

    def write(self, records: Sequence[GateRecord], wakeups: Sequence[tuple[float, str]]) -> None: ...

    def forget(self, now: float) -> None:
        """Deletes some of the records whose time has come."""

    def wake_all(self, at: float) -> None:
        """Leaves a wakeup for each gate that has a line."""

    def let_in(self, rooms: Mapping[str, int]) -> LetIn:
        """So many of the first runs of each gate go to the back of the ready line."""

    def line(self, gate: str, limit: int) -> list[RunRow]:
        """Its first runs, locked."""


class History(Protocol):
    """Reading runs, and pruning those that have ended."""

    def runs(
        self, ids: Collection[int], *, whole: bool = False, lock: bool = False
    ) -> Later[dict[int, RunRow]]:
        """`whole` reads payloads and results however large they are. `lock` comes before any change to a run."""

    def ids(
        self, state: State | None, job: str | None, key: str | None, before: int | None, limit: int
    ) -> list[int]:
        """Newest first."""

    def scan(self, scan: Scan) -> Scanned:
        """Its work is bounded, however few of the runs match."""

    def holders(self, gate: str) -> list[int]:
        """Of a key's gate, or some of a limit's."""

    def place(self, run: RunRow, most: int) -> int:
        """How many runs are ahead of it at the gate where it waits, counted up to `most`."""

    def outputs(self, ids: Collection[int]) -> dict[int, Output]: ...

    def attempts(self, run_id: int) -> list[AttemptRow]: ...

    def counts(self, job: str | None = None) -> dict[State, int]: ...

    def counts_by_job(self, jobs: Collection[str] | None = None) -> Later[dict[str, dict[State, int]]]: ...

    def oldest_due(self) -> float | None:
        """The earliest due time among each job's first ready and first blocked run."""

    def size(self) -> Later[int]:
        """Bytes of the runs that have ended."""

    def oldest(self, failed: bool, limit: int) -> Later[list[HistoryEntry]]:
        """The failed runs, or the other ended ones, that ended first. Children are left out."""

    def delete(self, runs: Sequence[HistoryEntry]) -> None: ...


class Jobs(Protocol):
    def declare(self, specs: dict[str, bytes]) -> dict[str, bytes]:
        """Publishes this node's jobs. Returns those of all live nodes, the newest version of each."""

    def rows(self) -> list[JobRow]: ...

    def save(self, row: JobRow) -> None: ...

    def delete(self, name: str) -> None: ...

    def load(self, names: Sequence[str], *, lock: bool = False) -> Later[object]:
        """Says that their states are about to be asked for, so that a store far away can fetch them together."""

    def state(self, name: str, *, lock: bool = False) -> JobState:
        """`lock` comes before `save_state`."""

    def save_state(self, name: str, state: JobState) -> None: ...

    def due(self, now: float, limit: int) -> Later[list[str]]:
        """Their states are loaded and locked."""

    def next_due(self) -> Later[float | None]: ...


class Store(Protocol):
    summary: Summary
    # For people, and without a password.
    location: str
    is_new: bool
    # Why new runs cannot be taken now, though others can still end.
    refusal: str | None
    # Whether this turn's statements are being gathered.
    gathers: bool

    @property
    def queue(self) -> Queue: ...

    @property
    def history(self) -> History: ...

    @property
    def limits(self) -> Limits: ...

    @property
    def workflows(self) -> Workflows: ...

    @property
    def reports(self) -> Reports: ...

    @property
    def jobs(self) -> Jobs: ...

    @property
    def cluster(self) -> Cluster | None:
        """None where one node has the store to itself."""

    def begin(self, *, gathers: bool = False, may_stay_unused: bool = False) -> None:
        """With `gathers`, a store across a network assumes that the jobs are unchanged, and else raises Conflict."""

    def commit(self) -> None:
        """Returns once the turn is on disk."""

    def rollback(self) -> None:
        """Never raises."""

    def explain(self, error: Exception) -> StoreError | None:
        """What an error of the database's driver means. None if the store is not at fault."""

    def receipts(self, channels: Collection[bytes]) -> dict[bytes, Receipt]: ...

    def save_receipts(self, new: Mapping[bytes, Receipt], now: float) -> None:
        """Raises Conflict if a channel is at that seq already."""

    def room(self) -> Room | None:
        """None if the store's disk cannot be seen from here."""

    def tidy(self, now: float) -> None:
        """Small upkeep, every few seconds."""

    def close(self) -> None: ...
