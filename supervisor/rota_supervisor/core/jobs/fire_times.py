"""The times at which a job's schedule fires, jitter included."""

from __future__ import annotations

import zlib
from typing import NamedTuple

from rota_protocol.jobs.options import SCHEDULE_OPTIONS
from rota_protocol.values import times
from rota_supervisor.config.job_kinds import (
    JobKind,
)
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.store.job_records import JobState

# The most occurrences that `missed = "all"` makes up for.
MAX_CATCH_UP = 100
# A fire time that fired this far in the future was the work of a wrong clock, and does not hold back the right ones.
_WRONG_CLOCK_S = 30 * 86400.0


class Passed(NamedTuple):
    """`latest` is the last few of `total` fire times. Past `MAX_CATCH_UP`, a calendar's total is an estimate."""

    latest: list[float]
    total: int
    upcoming: float | None


def schedule_id(spec: JobSpec) -> str | None:
    """Changes exactly when a due time that was computed earlier no longer holds."""
    options = spec.options
    if not options.recurs or options.fires_at_start or spec.schedule_error:
        return None
    # The local zone is named, as it is in a cluster, so that moving the store to one keeps the due time.
    zone = None if options.interval or options.next_delay else options.timezone or str(times.zone(None))
    detail = options.interval_from if options.interval else zone
    return repr([*(getattr(options, name) for name in SCHEDULE_OPTIONS), options.jitter, detail])


def differ_only_in_zone(schedule_id: str | None, other: str | None) -> bool:
    return bool(schedule_id and other and schedule_id.rpartition(", ")[0] == other.rpartition(", ")[0])


def counts_from_last(spec: JobSpec) -> bool:
    """Whether each due time follows from the occurrence before."""
    options = spec.options
    return options.next_delay is not None or (
        options.interval is not None and options.interval_from != "grid"
    )


def jitter_s(spec: JobSpec) -> float:
    return round((spec.options.jitter or 0.0) * zlib.crc32(spec.name.encode()) / 2**32, 3)


def after(spec: JobSpec, moment: float) -> float | None:
    """The next fire time of a calendar; for an interval, one interval on."""
    calendar = spec.options.calendar()
    offset_s = jitter_s(spec)
    if calendar is None:
        return within_range(moment + (spec.options.interval or 0.0))
    # Rounded, so that taking off the offset cannot give a time just before the fire time that it was added to.
    fire_time = calendar.next_after(round(moment - offset_s, 4))
    return None if fire_time is None else within_range(fire_time + offset_s)


def upcoming(spec: JobSpec, now: float, count: int) -> list[float]:
    """The next fire times, were the schedule to begin now and its runs to take no time. Not all schedules have any."""
    if not spec.options.recurs or spec.options.next_delay or spec.options.fires_at_start:
        return []
    first = (
        now
        if spec.kind is JobKind.REMINDER
        else after(spec, now + (jitter_s(spec) if spec.options.interval else 0))
    )
    return _until(spec, first, times.LATEST, count)[0]


def first_unfired(spec: JobSpec, state: JobState, now: float) -> float | None:
    """A calendar's next fire time. `last_fire_time` is without jitter, so a new jitter cannot fire it again."""
    return after(
        spec, now if state.last_fire_time is None else max(now, state.last_fire_time + jitter_s(spec))
    )


def realign(spec: JobSpec, state: JobState, now: float, stepped_s: float) -> bool:
    """Fits a state to a clock, or a time zone, that may have changed. Returns whether it had to."""
    before = state.next_due, state.last_fire_time, state.delay_from
    if state.last_fire_time is not None and state.last_fire_time > now + _WRONG_CLOCK_S:
        state.last_fire_time = None
    if spec.options.next_delay:
        # If the delay counts from a future time, the clock was set back while no scheduler was running.
        stepped_s = min(stepped_s, now + jitter_s(spec) - state.delay_from)
        state.delay_from += stepped_s
    if state.schedule_id is not None and state.schedule_id == schedule_id(spec):
        due, interval_s = state.next_due, spec.options.interval
        if not interval_s and not spec.options.next_delay:
            state.next_due = first_unfired(spec, state, now) if due is None or due > now else due
        elif due is not None:
            latest = now + interval_s + jitter_s(spec) if interval_s else times.LATEST
            state.next_due = min(due + stepped_s, latest, times.LATEST)
    return before != (state.next_due, state.last_fire_time, state.delay_from)


def within_range(moment: float) -> float | None:
    return moment if moment <= times.LATEST else None


def passed(spec: JobSpec, first: float, now: float, keep: int) -> Passed:
    """The fire times from `first` up to now, in a time that does not grow with how many there are."""
    if interval_s := spec.options.interval:
        total = int((now - first) / interval_s) + 1
        latest = [first + index * interval_s for index in range(max(0, total - keep), total)]
        return Passed(
            [min(fire_time, now) for fire_time in latest], total, within_range(first + total * interval_s)
        )
    found, upcoming = _until(spec, first, now, MAX_CATCH_UP + 1)
    if upcoming is None or upcoming > now:
        return Passed(found[-keep:], len(found), upcoming)
    gap_s = (upcoming - first) / len(found)
    recent = _latest(spec, first, now, keep)
    return Passed(
        recent, max(len(found) + 1, round((recent[-1] - first) / gap_s) + 1), after(spec, recent[-1])
    )


def _until(spec: JobSpec, fire_time: float | None, now: float, most: int) -> tuple[list[float], float | None]:
    found: list[float] = []
    while fire_time is not None and fire_time <= now and len(found) < most:
        found.append(fire_time)
        fire_time = after(spec, fire_time)
    return found, fire_time


def _latest(spec: JobSpec, first: float, now: float, keep: int) -> list[float]:
    """A calendar only looks forward, so this bisects for the moment after which `keep` fire times remain."""
    low = first - 1
    high = now
    while high - low > 0.5:
        middle = (low + high) / 2
        if len(_until(spec, after(spec, middle), now, keep)[0]) == keep:
            low = middle
        else:
            high = middle
    return _until(spec, after(spec, low), now, keep + 1)[0][-keep:]
