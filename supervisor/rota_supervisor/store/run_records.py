"""What a store keeps of a run. A field is named as its column is. Times are seconds since the epoch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct, field

from rota_protocol.messages.model import State
from rota_protocol.values.times import LATEST

# Where a ready run stands, lowest first: its priority negated, then its place in line.
Rank = tuple[int, int]
FIRST: Rank = (-(2**31), -(2**63))

# About what a run's row and index entries take, beside its values.
ROW_BYTES = 200
# A run that asks for `Retry` may do so for ever, so only its latest attempts are kept.
MAX_ATTEMPTS_KEPT = 100
# A batch takes no more runs once their arguments come to this.
BATCH_BYTES = 2**20
MOST_HOLDERS_READ = 100
KEY_GATE_PREFIX = "key:"


def key_gate(key: str) -> str:
    """The name of the gate that stands for a key."""
    return KEY_GATE_PREFIX + key


class WaitReason(StrEnum):
    """The one thing that a blocked run waits for."""

    # Its key, at the gate that its `gate` names.
    GATE = "gate"
    # Room at the gate of its limit. It has its key already.
    LIMIT = "limit"
    # The end of a pause, or for a run with a limit the return of its job. Meanwhile it is out of its limit's line.
    PAUSE = "pause"
    # A node that has its job. Meanwhile it is out of its key's line.
    JOB = "job"
    EARLIER_OCCURRENCE = "earlier_occurrence"
    # The end of a run that started under another key template, and would now have the key that this one holds.
    RUN_UNDER_OLD_KEY = "run_under_old_key"
    # Its children or a message, as its steps say.
    STEP = "step"


# A gate's name, the core's own record of it, and when that may be deleted: never while runs wait there.
GateRecord = tuple[str, bytes, float | None]
# A gate's name, its record and that one's time, how many ready and running runs hold it, and whether it has a line.
GateRow = tuple[str, bytes | None, float | None, int, int, bool]


class LetIn(NamedTuple):
    # The gate and the job of each run.
    runs: list[tuple[str, str]]
    # The gates at which runs still wait.
    lined: set[str]


class Reservation(NamedTuple):
    """The run for which `unique_for` keeps a name."""

    run: int
    job: str


class NewRuns(Struct):
    """Runs that differ only in their payloads and keys.

    With the state `ready` they get in line: one that has a key, and then one that has a limit, is blocked until that
    gate lets it in. If an overdue timer has the same key, the run is stored as a timer too, behind that one.
    """

    payloads: list[bytes]
    keys: list[str | None]
    job: str
    due: float
    priority: int
    unique_name: str | None = None
    occurrence: int | None = None
    # The run whose failure these report, as its `on_failure`.
    failed_run: int | None = None
    options: str = "{}"
    state: State = State.READY
    waits_for: WaitReason | None = None
    # The channel and seq of the submit. The store saves its receipt, as only the store knows the ids in time.
    request: tuple[bytes, int] | None = None
    # Empty if they have no limit.
    limit_gates: list[str | None] = field(default_factory=list)
    expires: float | None = None
    # Until then, and until the run has ended, `unique_name` stays taken.
    reserved_until: float | None = None
    parent: int | None = None


class RunRow(Struct):
    id: int
    job: str
    state: State
    waits_for: WaitReason | None
    gate: str | None
    key: str | None
    holds_key: bool
    priority: int
    line: int
    created: float
    due: float
    started: float | None
    ended: float | None
    attempts: int
    failures: int
    unique_name: str | None
    occurrence: int | None
    failed_run: int | None
    worker: str | None
    seq: int | None
    # Until the run ends, the bytes of its errors, output and steps. Then, all that it takes as history.
    size: int
    payload_size: int
    # The submit's options that no query filters on, as JSON. None for a run that Rota 0.1.0 stored.
    options: str | None
    # The gate of its limit, as the job had it when the run was stored or last looked at.
    limit_gate: str | None
    expires: float | None
    parent: int | None
    steps: int
    # Its attempt was suspended, so its next claim goes on with that attempt and begins no new one.
    resumes: bool
    # What its last attempt failed of, as `core.runs.causes` numbers it. None once it is cancelled or retried by hand.
    cause: int | None
    error: bytes | None
    # Both are None if they are large, unless the run was read `whole`.
    payload: bytes | None
    result: bytes | None

    def __post_init__(self) -> None:
        self.state = State(self.state)
        self.waits_for = self.waits_for and WaitReason(self.waits_for)


# What it takes to refund a start that did not happen: its gate, its time and its number there.
Charge = tuple[str, int, int]


class Claim(Struct, gc=False):
    """A run that a worker has been given. `attempt` counts this one; `worker` and `seq` are the claim's token."""

    state: ClassVar[State] = State.RUNNING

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
    payload_size: int
    options: str | None
    limit_gate: str | None
    expires: float | None
    parent: int | None = None
    steps: int = 0
    resumes: bool = False
    cause: int | None = None
    payload: bytes = b""
    worker: str = ""
    seq: int = 0
    cancelling: bool = False
    # The rest is not stored. A rate has charged the run for a start between these times on the monotonic clock.
    start_at: float = 0.0
    start_by: float = math.inf
    charges: tuple[Charge, ...] = ()


def claim_ranges(claims: Sequence[Claim]) -> list[list[Any]]:
    """Joins claims whose ids and seqs rise together, as the worker, seq less id, and the first and last id."""
    found: list[list[Any]] = []
    last: list[Any] = [None] * 4
    for claim in claims:
        if claim.id - 1 == last[3] and claim.seq - claim.id == last[1] and claim.worker == last[0]:
            last[3] = claim.id
        else:
            found.append(last := [claim.worker, claim.seq - claim.id, claim.id, claim.id])
    return found


class Wanted(Struct):
    """Up to `limit` of a job's best ready runs. The caller knows of none that ranks before `start`."""

    job: str
    limit: int
    concurrency: int | None = None
    min_priority: int = -(2**31)
    start: Rank = FIRST
    # Asks for that run alone, out of its turn. `start` is then its rank.
    only: int | None = None


class Taken(Struct):
    """`rest` is the rank of the job's next ready run. `at_limit` says that `concurrency` holds it back."""

    claims: list[Claim]
    rest: Rank | None
    at_limit: bool = False
    # Another node is counting the job's running runs at this moment.
    is_contended: bool = False


class Selection(Struct):
    """A job's runs in those states, which also match each other field that is given."""

    job: str
    states: Sequence[State]
    waits_for: WaitReason | None = None
    occurrence: int | None = None
    # Only for the state `ready`, which has an index for it.
    has_key: bool = False


class AttemptRow(Struct):
    run: int
    number: int
    started: float
    ended: float
    error: bytes
    worker: str | None = None


class CauseCount(Struct):
    """How many runs have a cause, or a change to that. `latest` only rises, and `earliest` only falls."""

    cause: int
    job: str
    failed: int = 0
    retrying: int = 0
    latest: float = 0.0
    earliest: float = LATEST


class HistoryEntry(Struct):
    """What pruning needs to know of a run that has ended."""

    id: int
    job: str
    state: State
    ended: float
    size: int
    steps: int

    def __post_init__(self) -> None:
        self.state = State(self.state)
