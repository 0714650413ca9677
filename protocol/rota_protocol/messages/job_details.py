"""What the dashboard's page for a job shows beyond `JobInfo`."""

from __future__ import annotations

from datetime import datetime

from msgspec import Struct


class Schedule(Struct, frozen=True, kw_only=True):
    """A job's own schedule, or that of one of its groups."""

    words: str
    # The cron expression, where that is how it was written.
    cron: str | None = None
    # Only a schedule that goes by the calendar has one.
    timezone: str | None = None
    group: str | None = None


class JobDetails(Struct, frozen=True, kw_only=True):
    name: str
    is_program: bool
    # Whether a trigger with no tasks can call it.
    can_trigger: bool
    schedules: list[Schedule]
    # The next firings, as far as they can be known.
    upcoming: list[datetime]
    # Those that it sets, in words. What may hold a password, such as `command` and `env`, is left out.
    options: dict[str, str]
    limit: str | None
    positional_only: list[str]
