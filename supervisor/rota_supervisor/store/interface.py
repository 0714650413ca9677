"""What the core needs of a store. Every operation belongs to the transaction of one turn.

Keys, `concurrency` and `unique` are decided in here and never from the core's memory, so that one database can
arbitrate between several nodes. An operation that changes runs notes it in the `changes`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from rota_protocol.journal.output import Output
from rota_protocol.messages.model import State
from rota_protocol.messages.stats import Span
from rota_supervisor.store.changes import Changes
from rota_supervisor.store.cluster import Cluster
from rota_supervisor.store.records import (
    FIRST,
    AttemptRow,
    Claim,
    HistoryEntry,
    JobRow,
    JobState,
    KeyedRun,
    Move,
    NewRuns,
    Rank,
    Receipt,
    Room,
    RunRow,
    Settlement,
    Taken,
)


class StoreError(Exception):
    """The turn is not committed, or it is not known whether it is."""


class StoreBusy(StoreError):
    """Likely to pass within moments, so clients keep trying."""


class Conflict(StoreBusy):
    """The turn rested on something that is no longer so, such as a claim's token. Replay it at once."""


class NameBusy(Exception):
    """A `unique` name cannot be looked at for now. The turn itself can go on."""


def disk_full(location: str) -> str:
    return f"the disk that holds the store {location} is full"


class Progress(Protocol):
    """Tells whoever watches the scheduler that a long operation is no hang."""

    waits_for_disk: bool

    def pulse(self) -> None: ...


class Queue(Protocol):
    """Runs that have not ended. A key that is freed passes to the next in its line, by `pass_keys` at the latest."""

    def add(self, runs: NewRuns, now: float) -> Sequence[int]:
        """Their ids. Those that are due get in line, behind any overdue timer of their key."""

    def admit(self, now: float, limit: int, lead_s: float = 0.0) -> float | None:
        """Puts due timers in line, earliest first. Returns when the next is due.

        Those without a key may go `lead_s` ahead of their time. One with a key could overtake another of it.
        """

    def pass_keys(self) -> None:
        """Gives every free key that has a blocked run to the first of them. A commit does so too."""

    def heads(self) -> dict[str, Rank]:
        """The best ready run of each job that has one."""

    def take(
        self, job: str, limit: int, min_priority: int, concurrency: int | None, start: Rank = FIRST
    ) -> Taken:
        """The job's best ready runs, fewer if they are large. The caller must `assign` them all.

        The caller knows of none that ranks before `start`, so the store need not look there.
        """

    def take_run(self, run: RunRow, concurrency: int | None) -> Taken:
        """That ready run alone, out of its turn."""

    def assign(self, claims: Sequence[Claim], now: float) -> None:
        """Marks runs of one job as running, under the tokens that they have been given."""

    def claims(self) -> list[Claim]:
        """What this node's workers hold."""

    def settle(self, settlements: Sequence[Settlement]) -> None:
        """Raises Conflict if a token is stale, or a claim does not know that its run is being cancelled."""

    def named(self, unique: str) -> list[RunRow]:
        """The runs of that name that wait or are claimed for their first attempt. Nobody else can add one now."""

    def withdraw(self, run: RunRow, now: float) -> None:
        """Cancels a waiting run."""

    def withdraw_job(self, job: str, now: float) -> list[tuple[int, int | None]]:
        """Cancels all the job's waiting runs. Returns the id and the occurrence of each."""

    def ask_cancel(self, run_ids: list[int]) -> list[int]:
        """Notes that those of them that are running are to end as cancelled, and returns those."""

    def unfinished(self, job: str, states: Sequence[State], after: int, limit: int) -> list[KeyedRun]:
        """The job's next runs in those states, by id and locked; fewer if they are large."""

    def move(self, job: str, moves: Sequence[Move]) -> None: ...

    def requeue(self, run: RunRow, due: float, replacement: NewRuns | None = None) -> None:
        """Makes a waiting or ended run `scheduled`; an ended one starts afresh."""

    def join_occurrence(self, run: RunRow, number: int, must_wait: bool) -> None:
        """For an ended run that was just requeued."""

    def step_aside(self, job: str, limit: int) -> bool:
        """Makes ready runs of an absent job give up their keys. Returns whether any did."""

    def step_in(self, job: str) -> None:
        """Puts them back in their old places."""

    def release_occurrence(self, job: str, number: int) -> None:
        """Its turn has come: its runs become `scheduled`."""


class History(Protocol):
    """Reading runs, and pruning finished ones."""

    def run(self, run_id: int, *, brief: bool = False, lock: bool = False) -> RunRow | None:
        """`brief` leaves out the payload and result. `lock` comes before any change to the run."""

    def runs(
        self, state: State | None, job: str | None, key: str | None, before: int | None, limit: int
    ) -> list[int]:
        """Ids, newest first."""

    def spans(self, since: float, limit: int) -> list[Span]:
        """The runs that ended last, latest first, back to `since`."""

    def holder(self, key: str) -> int | None:
        """The run that has the key."""

    def place(self, run: RunRow) -> int:
        """How many blocked runs are ahead of it on its key."""

    def output(self, run_id: int) -> Output: ...

    def attempts(self, run_id: int) -> list[AttemptRow]: ...

    def counts(self, job: str | None = None) -> dict[State, int]: ...

    def counts_by_job(self) -> dict[str, dict[State, int]]: ...

    def oldest_due(self) -> float | None:
        """The earliest due time among each job's first ready and first blocked run."""

    def size(self) -> int:
        """Bytes of finished runs."""

    def oldest(self, failed: bool, limit: int) -> list[HistoryEntry]:
        """The failed runs, or the other finished ones, that ended first."""

    def delete(self, runs: Sequence[HistoryEntry]) -> None: ...


class Jobs(Protocol):
    def declare(self, specs: dict[str, bytes]) -> dict[str, bytes]:
        """Publishes this node's jobs. Returns those of all live nodes, the newest version of each."""

    def rows(self) -> list[JobRow]: ...

    def save(self, row: JobRow) -> None: ...

    def delete(self, name: str) -> None: ...

    def load(self, names: Sequence[str], *, lock: bool = False) -> None:
        """Says that their states are about to be asked for, so that a store far away can fetch them together."""

    def state(self, name: str, *, lock: bool = False) -> JobState:
        """`lock` comes before `save_state`."""

    def save_state(self, name: str, state: JobState) -> None: ...

    def due(self, now: float, limit: int) -> list[str]: ...

    def next_due(self) -> float | None: ...


class Store(Protocol):
    changes: Changes
    # For people, and without a password.
    location: str
    is_new: bool
    # Why new runs cannot be taken now, though others can still end.
    refusal: str | None

    @property
    def queue(self) -> Queue: ...

    @property
    def history(self) -> History: ...

    @property
    def jobs(self) -> Jobs: ...

    @property
    def cluster(self) -> Cluster | None:
        """None where one node has the store to itself."""

    def begin(self) -> None: ...

    def commit(self) -> None:
        """Returns once the turn is on disk."""

    def rollback(self) -> None:
        """Never raises."""

    def explain(self, error: Exception) -> StoreError | None:
        """What an error of the database's driver means. None if the store is not at fault."""

    def receipt(self, channel: bytes) -> Receipt | None:
        """The answer to the last change that a client's channel asked for."""

    def save_receipt(self, channel: bytes, receipt: Receipt, now: float) -> None: ...

    def room(self) -> Room | None:
        """None if the store's disk cannot be seen from here."""

    def tidy(self, now: float) -> None:
        """Small upkeep, every few seconds."""

    def close(self) -> None: ...
