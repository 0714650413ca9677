"""Reports on stored runs: failures by cause, charts, timelines, what holds work back, and workflows' trees."""

from __future__ import annotations

from datetime import datetime

from msgspec import Struct

from rota_protocol.messages.model import State
from rota_protocol.messages.stats import Period, Span
from rota_protocol.messages.steps import Step

TREND_COLUMNS = 24


class FailureGroup(Struct, frozen=True, kw_only=True):
    """The stored runs of one job whose last attempt failed with the same exception at the same place."""

    # Names the group in a filter on runs.
    cause: str
    job: str
    error_type: str
    # As "jobs.py:12 in charge" or "exit status 3". Empty if there is none, as when a worker was lost.
    place: str
    # Those that have ended as failed, and those that are to have another attempt or are having it.
    failed: int
    retrying: int
    first: datetime
    last: datetime
    # The run that failed last, and the start of its error's message.
    run: int
    message: str
    # The attempts that failed so in each column of time, oldest first, whatever has become of their runs.
    trend: list[int]


class Failures(Struct, kw_only=True):
    # The one that failed last comes first.
    groups: list[FailureGroup]
    # How many groups there are on all pages.
    total: int
    # Failed runs that an earlier version stored, and that the node has yet to sort into groups.
    ungrouped: int
    trend_start: float
    trend_step_s: float


class Chart(Struct, kw_only=True):
    """The attempts of all nodes, in columns of `step_s` from `start`. The last column has `now` in it."""

    now: float
    start: float
    step_s: float
    # One for each column.
    periods: list[Period]
    # From when until when no node is known to have run. A zero in such a time is no measurement.
    gaps: list[tuple[float, float]]


class WorkerName(Struct, frozen=True):
    pid: int
    pool: str
    # Empty unless the store is a cluster's.
    node: str


class Spans(Struct, kw_only=True):
    # The one that ended last comes first.
    spans: list[Span]
    # None if nothing is left out. Otherwise others that ended at this time or before may be missing.
    cut_at: float | None
    # By id, the workers of those spans, also those that have left. A very old one may be missing.
    workers: dict[str, WorkerName]


class KeyLine(Struct, frozen=True, kw_only=True):
    key: str
    waiting: int
    # The line was not counted to its end, so `waiting` is a lower bound.
    has_more: bool
    is_paused: bool
    # The run that holds the key, with its job and state, and when its attempt began if it is running.
    holder: int | None
    job: str | None
    state: State | None
    started: float | None


class LimitLine(Struct, frozen=True, kw_only=True):
    """One value of a limit at which runs wait, or which is throttled. For a throttled job with no limit, that job."""

    limit: str | None
    # Empty for a limit without `per`.
    value: str
    job: str | None
    waiting: int
    has_more: bool
    running: int
    concurrency: int | None
    throttled_until: float | None


class Holdups(Struct, kw_only=True):
    now: float
    # All the runs that are blocked, for whatever reason.
    blocked: int
    # Longest first.
    keys: list[KeyLine]
    # The throttled first, then the longest.
    limits: list[LimitLine]
    # There were too many to look at all, so a longer line or another throttled value may be missing.
    is_sample: bool


class NearNames(Struct):
    jobs: list[str]
    keys: list[str]


class Child(Struct, frozen=True):
    id: int
    job: str
    state: State
    key: str | None
    created: float
    # Of its latest attempt, or for a workflow of its latest pass.
    started: float | None
    ended: float | None
    # Above 0 if it has a tree of its own.
    steps: int


class Branch(Struct, frozen=True, kw_only=True):
    """A step without its result, and some of its children."""

    step: Step
    # Whether the run is waiting for it, and for a receive the names of the messages that would end it.
    is_awaited: bool
    messages: list[str]
    # By rising id. Those that failed or have not ended are chosen first. `step.children` counts all.
    children: list[Child]
    # How many of all its children have not ended. With `has_more_unfinished` that is a lower bound.
    unfinished: int
    has_more_unfinished: bool


class Tree(Struct, kw_only=True):
    now: float
    run: Child
    # By position.
    branches: list[Branch]
    # The `after` of the next page, or None on the last.
    after: int | None
    # The first steps that the run is waiting for, on whichever page they are.
    waits: list[Branch]
