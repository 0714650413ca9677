"""The options of `@app.job`, as a type checker sees them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict
from zoneinfo import ZoneInfo

from rota_protocol.jobs.limits import Limit
from rota_protocol.schedules.intervals import IntervalFrom
from rota_protocol.values.times import Duration


class Named(Protocol):
    @property
    def name(self) -> str: ...


class JobKeywords(TypedDict, total=False):
    """None clears what `[defaults]` sets."""

    key: str | None
    ordered: bool | None
    pool: str | None
    priority: int | None
    concurrency: int | None
    limit: str | Limit | None
    rate: str | Sequence[str] | None
    expires: Duration | None
    retries: int | None
    retry_on: type[BaseException] | Sequence[type[BaseException]] | None
    backoff: Duration | None
    backoff_max: Duration | None
    rerun_lost: int | None
    on_failure: str | Named | None
    on_output: str | Named | None
    overdue: Duration | None
    timeout: Duration | None
    kill_after: Duration | None
    secret: str | Sequence[str] | None
    method: str | Named | None
    args: list[Any] | tuple[Any, ...] | None
    kwargs: Mapping[str, Any] | None
    cron: str | None
    schedule: str | None
    interval: Duration | None
    interval_from: IntervalFrom | None
    next_delay: str | Callable[..., Any] | None
    jitter: Duration | None
    timezone: str | ZoneInfo | None
    missed: Literal["once", "skip", "all"] | None
    tasks: list[Any] | tuple[Any, ...] | None
    group: str | Sequence[str] | None
    enabled: bool | None
