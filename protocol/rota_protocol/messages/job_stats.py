"""The figures by which a monitor outside watches a node's jobs."""

from __future__ import annotations

from msgspec import Struct, field

from rota_protocol.messages.stats import Stats


class JobFigures(Struct):
    last_success: float | None
    skipped: int
    is_overdue: bool


class StatsWithJobs(Stats):
    # Of each job that has a schedule, a group with one, or `overdue`.
    jobs: dict[str, JobFigures] = field(default_factory=dict)
