"""The plain data that goes into and out of a store. Times are seconds since the epoch."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple

from msgspec import Struct, field

from rota_protocol.journal.output import Output
from rota_protocol.messages.model import State
from rota_supervisor.store import extensible
from rota_supervisor.store.extensible import Extensible

# Where a ready run stands, lowest first: its priority negated, then its place in line.
Rank = tuple[int, int]
FIRST: Rank = (-(2**31), -(2**63))

# About what a run's row and index entries take, beside its values.
ROW_BYTES = 200
# A run that asks for `Retry` may do so for ever.
MAX_ATTEMPTS_KEPT = 100
# Subtracted from a place in line, it gives one before every ordinary place.
AHEAD_OF_ALL = 2**62
# One step of a sweep reads no more runs once their arguments come to this.
SWEEP_BYTES = 8 * 2**20
# A batch takes no more runs once their arguments come to this.
BATCH_BYTES = 2**20
RECEIPT_LIFE_S = 86400.0
# The columns of a `RunRow`, but for its payload and result.
RUN_COLUMNS = """id, job, state, key, holding, hold, priority, line, created, due, started, ended, attempts,
                 failures, unique_name, occurrence, parent, worker, seq, size, error"""
KEYED_RUN_COLUMNS = "id, state, key, has_own_key, holding, hold, due, attempts, payload"


class Migration(NamedTuple):
    """`oldest_reader` is the lowest schema version whose code can still use the store afterwards."""

    oldest_reader: int
    script: str


class Hint(StrEnum):
    """A reason to look at a shared store. One may be lost at any time, so `POLL` stands for the first three."""

    WORK = "work"
    ENDED = "ended"
    CANCEL = "cancel"
    POLL = "poll"
    # This node's lease ran out, and another took its runs.
    TAKEN_OVER = "taken over"


class Hold(IntEnum):
    """Why a blocked run is out of its key's line."""

    NONE = 0
    JOB_ABSENT = 1
    EARLIER_OCCURRENCE = 2
    # It holds its key, but a run that started under another template would have that key now.
    STARTED_UNDER_OLD_KEY = 3


class NewRuns(Struct):
    job: str
    payloads: list[bytes]
    keys: list[str | None]
    due: float
    priority: int
    unique: str | None = None
    occurrence: int | None = None
    hold: Hold = Hold.NONE
    # The failed run that this one reports.
    parent: int | None = None
    # The submit named the key, so it does not follow the job's template.
    has_own_key: bool = False


class RunRow(Struct):
    id: int
    job: str
    state: State
    key: str | None
    holding: bool
    hold: int
    priority: int
    line: int
    created: float
    due: float
    started: float | None
    ended: float | None
    attempts: int
    failures: int
    unique: str | None
    occurrence: int | None
    parent: int | None
    worker: str | None
    seq: int | None
    size: int
    error: bytes | None
    payload: bytes | None
    result: bytes | None

    def __post_init__(self) -> None:
        self.state = State(self.state)

    @property
    def keeps_key_when_moved(self) -> bool:
        """Only an `ordered` run in its back-off holds a key while it is scheduled."""
        return self.holding and self.state is State.SCHEDULED


class Claim(Struct, gc=False):
    """A run in a worker's hands. `attempt` counts this one; `worker` and `seq` are the claim's token."""

    id: int
    job: str
    key: str | None
    due: float
    attempt: int
    failures: int
    losses: int
    occurrence: int | None
    priority: int
    line: int
    size: int
    payload: bytes = b""
    worker: str = ""
    seq: int = 0
    cancelling: bool = False


def stretches(claims: Sequence[Claim]) -> list[list[Any]]:
    """Claims whose ids and seqs rise together, as the worker, seq less id, and the first and last id."""
    found: list[list[Any]] = []
    last: list[Any] = [None] * 4
    for claim in claims:
        if claim.id - 1 == last[3] and claim.seq - claim.id == last[1] and claim.worker == last[0]:
            last[3] = claim.id
        else:
            found.append(last := [claim.worker, claim.seq - claim.id, claim.id, claim.id])
    return found


class Taken(Struct):
    """`rest` is the rank of the job's next ready run. `at_limit` says that `concurrency` holds it back."""

    claims: list[Claim]
    rest: Rank | None
    at_limit: bool = False
    # Another node is counting the job's places at this moment.
    is_contended: bool = False


class Settlement(Struct, gc=False):
    """What becomes of a claim. One that never started has no `started`; `charged` says if the attempt counts."""

    claim: Claim
    state: State
    started: float | None
    ended: float
    result: bytes | None = None
    error: bytes | None = None
    output: Output | None = None
    charged: bool = True
    failed: bool = False
    lost: bool = False
    # For a run that goes back to `scheduled`.
    due: float = 0.0
    keeps_key: bool = False


class KeyedRun(Struct):
    """What deciding a run's key takes. `has_own_key` is None where the submit did not note it."""

    id: int
    state: State
    key: str | None
    has_own_key: bool | None
    holding: bool
    hold: int
    due: float
    attempts: int
    payload: bytes

    def __post_init__(self) -> None:
        self.state = State(self.state)


class Move(NamedTuple):
    """What a waiting run becomes. It can hold only the key that it has."""

    run: KeyedRun
    state: State
    key: str | None
    holding: bool
    hold: int


class Room(NamedTuple):
    """Bytes that can still be stored. History gives way earlier than runs are refused."""

    for_history: int
    for_runs: int
    for_one_commit: int


class AttemptRow(Struct):
    number: int
    started: float
    ended: float
    error: bytes


class HistoryEntry(Struct):
    id: int
    job: str
    state: State
    ended: float
    size: int


class Receipt(Struct):
    seq: int
    answer: bytes


class Occurrence(Extensible):
    number: int
    due: float
    remaining: int
    scheduled: bool
    started: float | None = None
    ended: float | None = None
    error: bytes | None = None
    outcome: State = State.SUCCEEDED
    # The past occurrence whose runs it tries again.
    retry_of: int | None = None


class Sweep(IntEnum):
    IN_LINE = 0
    TIMERS = 1
    DONE = 2


class KeyChange(Extensible):
    """How far a job's waiting runs have taken its present key template. `former` are the ones before."""

    former: list[str]
    # The id at which the sweep stops.
    through: int
    sweep: Sweep = Sweep.IN_LINE
    # The last id that the sweep has passed.
    after: int = 0


class JobState(Extensible):
    # An operator's word, which outranks the `enabled` option.
    enabled: bool | None = None
    terminating: bool = False
    # The schedule that `next_due` was computed from.
    rhythm: str | None = None
    next_due: float | None = None
    last_slot: float | None = None
    # The first is under way and the others wait their turn.
    occurrences: list[Occurrence] = field(default_factory=list)
    occurrence_count: int = 0
    # Slots that are to run, one after another, once no occurrence is open.
    backlog: list[float] = field(default_factory=list)
    # The run that is calling `next_delay`, when its delay counts from, and how often it has failed.
    asking: int | None = None
    asking_from: float = 0.0
    asking_failures: int = 0
    skipped: int = 0
    last_started: float | None = None
    last_ended: float | None = None
    last_outcome: State | None = None
    error: str | None = None
    key_change: KeyChange | None = None
    # Only in the record that `core.started_keys` keeps: by run, the key that it would have now.
    started_keys: dict[int, str] = field(default_factory=dict)

    def encode(self) -> bytes:
        return extensible.encode(self)

    @staticmethod
    def decode(data: bytes | None) -> JobState:
        return extensible.decode(data, JobState) if data else JobState()


class JobRow(Struct):
    """`spec` and `added` are encoded. A job is `present` while some node has it."""

    name: str
    spec: bytes | None
    added: bytes | None
    present: bool
