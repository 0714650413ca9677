"""What a store keeps of a job. Times are seconds since the epoch."""

from __future__ import annotations

from enum import IntEnum

from msgspec import Struct, field

from rota_protocol.messages.model import State
from rota_protocol.messages.selections import Action, RunFilter
from rota_supervisor.store import extensible
from rota_supervisor.store.extensible import Extensible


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
    # Its runs that have ended so, less those that were retried into it. For a retry they may be negative.
    failed: int = 0
    cancelled: int = 0
    # For `@reboot`, the node whose start it is for. It is empty outside a cluster.
    node: str | None = None


class LastOccurrence(Extensible):
    """How many runs of a job's newest ended occurrence are still unsuccessful, after the retries since."""

    # Its own number and those of its retries, as a retried run takes a new one.
    numbers: list[int]
    failed: int = 0
    cancelled: int = 0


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


class PauseList(Extensible):
    # By "job:NAME", "key:NAME" or "pool:NAME", since when.
    since: dict[str, float] = field(default_factory=dict)
    # It rises with each pause.
    version: int = 0
    # By node, the version at which it last took back from its workers the runs that they had not started.
    in_force: dict[str, int] = field(default_factory=dict)


class LimitsRecord(Extensible):
    # A digest of the limits, and of the jobs that name them, as they were when all gates were last woken.
    digest: bytes = b""
    # How far the wall clock has been set forward in all. Limits go by the wall clock less this.
    stepped_s: float = 0.0


class BulkChange(Extensible):
    """A retry or cancel of many runs. What is left of it are the matches above `after` and below `where.before`."""

    action: Action
    where: RunFilter
    number: int = 0
    after: int = 0
    count: int = 0
    skipped: int = 0
    # Its last step found many matches, so the next need not look through many runs.
    is_dense: bool = False


class BulkChangeList(Extensible):
    # The first has the next step.
    under_way: list[BulkChange] = field(default_factory=list)
    # By number, the `count` and `skipped` of those that ended last.
    results: dict[int, tuple[int, int]] = field(default_factory=dict)
    last_number: int = 0
    # The node that takes the steps, and when it last did.
    node: str = ""
    stepped_at: float = 0.0


class JobState(Extensible):
    """A field's `name` is the one that it is stored under."""

    # Set by `enable` or `disable`, which outrank the `enabled` option.
    enabled: bool | None = None
    terminating: bool = False
    # Identifies the schedule that `next_due` was computed from.
    schedule_id: str | None = field(default=None, name="rhythm")
    next_due: float | None = None
    last_fire_time: float | None = field(default=None, name="last_slot")
    # The first is under way and the others wait their turn.
    occurrences: list[Occurrence] = field(default_factory=list)
    occurrence_count: int = 0
    # Fire times that are to run, one after another, once no occurrence is open.
    backlog: list[float] = field(default_factory=list)
    # The run that is calling `next_delay`, when its delay counts from, and how often it has failed.
    delay_run: int | None = field(default=None, name="asking")
    delay_from: float = field(default=0.0, name="asking_from")
    delay_failures: int = field(default=0, name="asking_failures")
    skipped: int = 0
    last_started: float | None = None
    last_ended: float | None = None
    last_outcome: State | None = None
    # None once all its runs have succeeded.
    last_occurrence: LastOccurrence | None = None
    last_success: float | None = None
    # Since when the job has had `overdue`, and the start of the lapse of which its `on_failure` was last told.
    watched_since: float | None = None
    reported_lapse: float | None = None
    error: str | None = None
    key_change: KeyChange | None = None
    # Only in the record that `core.runs.started_keys` keeps: by run, the key that it would have now.
    started_keys: dict[int, str] = field(default_factory=dict)
    # Set by `Throttled` in a job that has no limit. It is on the limits' clock.
    closed_until: float | None = None
    # Each only in the record that its module in `core.limits` keeps.
    pauses: PauseList | None = None
    limits: LimitsRecord | None = None
    # Only in the record that `core.selections.bulk_changes` keeps.
    bulk_changes: BulkChangeList | None = None
    # Only in the record that `core.jobs.node_starts` keeps: by node, the start for which it has fired.
    node_starts: dict[str, float] = field(default_factory=dict)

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
