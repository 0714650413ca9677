"""A node's figures. Counts of runs come from the store; the rest covers this node since its scheduler started."""

from __future__ import annotations

import math

from msgspec import Struct, field

from rota_protocol.messages.model import State

BOUNDS_S = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0, 3600.0, math.inf)
PERIOD_S = 10


class Histogram(Struct):
    """`counts[n]` is how many were above `BOUNDS_S[n - 1]` and up to `BOUNDS_S[n]`."""

    counts: list[int] = field(default_factory=lambda: [0] * len(BOUNDS_S))
    sum_s: float = 0.0


class Period(Struct):
    """The attempts that ended in one column of a chart, which begins at `start`."""

    start: float
    succeeded: int = 0
    unsuccessful: int = 0
    lateness_sum_s: float = 0.0
    lateness_max_s: float = 0.0
    # Of the unsuccessful, those with which their runs ended. The others' runs were to be tried again.
    failed: int = 0
    cancelled: int = 0
    duration_sum_s: float = 0.0


class Span(Struct):
    """When and where an attempt executed. A run that was cancelled while it waited has one with no `started`."""

    id: int
    job: str
    state: State
    key: str | None
    worker: str | None
    started: float | None
    ended: float
    attempt: int = 0
    # It is not the attempt with which its run ended. Its `state` is then `failed`.
    is_earlier: bool = False


class JobFigures(Struct):
    last_success: float | None
    skipped: int
    is_overdue: bool


class Stats(Struct):
    now: float
    runs: dict[str, dict[State, int]]
    # How long the ready or blocked run that has been due the longest has waited; 0 if there is none.
    oldest_due_s: float
    lateness: Histogram
    durations: dict[str, Histogram]
    # By limit, the blocked runs of the jobs that name it.
    limits: dict[str, int] = field(default_factory=dict)
    pauses: int = 0
    # Of each job that has a schedule, a group with one, or `overdue`.
    jobs: dict[str, JobFigures] = field(default_factory=dict)
