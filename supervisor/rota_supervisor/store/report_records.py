"""What a store keeps for charts, and what it answers to the queries of reports."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct


class PeriodRow(Struct):
    """The figures of a `Period`, for one series at one resolution. Rows of the same period add up."""

    series: str
    step: int
    start: int
    forget_at: float
    succeeded: int
    unsuccessful: int
    lateness_sum_s: float
    lateness_max_s: float
    failed: int
    cancelled: int
    duration_sum_s: float


class UptimeRow(Struct):
    """A scheduler ran from `since` to at least `until`."""

    name: str
    since: float
    until: float


class WorkerRow(Struct):
    id: str
    pid: int
    pool: str
    node: str
    seen: float


class CauseRow(NamedTuple):
    cause: int
    job: str
    failed: int
    retrying: int
    first: float
    last: float
    # The run that failed last.
    run: int
    error: bytes | None


class CauseTotals(NamedTuple):
    groups: int
    # Failed runs that have no cause yet.
    ungrouped: int


class LineRow(NamedTuple):
    """The line at a gate. A key's has the run that holds it."""

    waiting: int
    holder: int | None
    job: str | None
    state: str | None
    started: float | None


def adding(table: str, key: str, summed: str, highest: str, greatest: str) -> str:
    """The clause by which an insert adds to a row that is there. `greatest` is the database's function."""
    changes = [f"{name} = {table}.{name} + excluded.{name}" for name in summed.split(", ")]
    changes.append(f"{highest} = {greatest}({table}.{highest}, excluded.{highest})")
    return f"on conflict ({key}) do update set {', '.join(changes)}"


def adding_to_cause(key: str, least: str, greatest: str) -> str:
    counts = adding("causes", key, "failed, retrying", "latest", greatest)
    return f"{counts}, earliest = {least}(causes.earliest, excluded.earliest)"


PERIOD_SUMS = "succeeded, unsuccessful, lateness_sum_s, failed, cancelled, duration_sum_s"
