"""The evaluator that cron and English schedules compile to.

A rule is a set of dates times a set of times of day. It is searched in *wall* seconds, which count from
1970-01-01 00:00 on the zone's clock, and the answer is then turned into an instant. Where the clock
jumps, Debian cron's rule applies: a rule for fixed times fires once, at the first instant when the clock
has reached its time; any other fires whenever the clock shows a match, so twice or not at all.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from typing import NamedTuple

from rota_protocol.schedules.bits import lowest
from rota_protocol.schedules.clock import ALL_DAY, DAY_S, Times, seconds_of_day
from rota_protocol.schedules.days import Days, new_year
from rota_protocol.values.times import EARLIEST, LATEST

EPOCH_ORDINAL = new_year(1970)

_END_ORDINAL = new_year(10000)
# What one question may spend, in rough microseconds. It is counted rather than timed, so that every
# node gives the same answer. Only parts that cancel each other for centuries use it up.
_EFFORT = 50_000
_EFFORT_PER_PROBE = 12


class Grid(NamedTuple):
    """`width_s` in every `step_s` of elapsed time, counted from wall second `origin`."""

    origin: int
    step_s: int
    width_s: int


@dataclass(frozen=True, slots=True)
class Rule:
    days: Days
    times: Times
    fixed_time: bool = False
    grid: Grid | None = None


@dataclass(frozen=True, slots=True)
class Calendar:
    """The instants that match one of `rules` and none of `exceptions`."""

    zone: tzinfo
    rules: tuple[Rule, ...]
    exceptions: tuple[Rule, ...] = ()

    def next_after(self, moment: float) -> float | None:
        """The first firing strictly after `moment`, both in epoch seconds; None if there is no more."""
        if not moment < LATEST:
            return None
        start = math.floor(max(moment, EARLIEST)) + 1
        firings = [_Search(self, rule).first_from(start) for rule in self.rules]
        return min((float(at) for at in firings if at is not None and at <= LATEST), default=None)

    def ever_fires(self) -> bool:
        return self.next_after(-DAY_S) is not None


class _Search:
    """One search for one rule's next firing."""

    def __init__(self, calendar: Calendar, rule: Rule) -> None:
        self.zone = calendar.zone
        self.exceptions = calendar.exceptions
        self.rule = rule
        self.effort = _EFFORT // len(calendar.rules)

    def first_from(self, start: int) -> int | None:
        if self.rule.grid:
            return self._first_on_grid(start, self.rule.grid)
        return self._first_reached(start) if self.rule.fixed_time else self._first_shown(start)

    def _first_on_grid(self, start: int, grid: Grid) -> int | None:
        origin = grid.origin - self._offset(grid.origin)
        at: int | None = start
        while at is not None:
            late = (at - origin) % grid.step_s
            at = self._first_shown(at if late < grid.width_s else at - late + grid.step_s)
            if at is not None and (at - origin) % grid.step_s < grid.width_s:
                break
        return at

    def _first_reached(self, start: int) -> int | None:
        """The first instant when the clock reaches a match that it had not reached before `start`."""
        offset, earlier_offset = self._offset(start - 1), self._offset(start - 1 - DAY_S)
        unseen = start + offset
        if earlier_offset > offset:
            unseen = max(unseen, self._jump(start - 1 - DAY_S, start - 1) + earlier_offset)
        wall = self._first_wall(unseen)
        if wall is None:
            return None
        before, after = self._offset(wall - DAY_S), self._offset(wall + DAY_S)
        if before == after:
            return wall - before
        jump = self._jump(wall - DAY_S, wall + DAY_S)
        return wall - before if wall - before < jump else max(jump, wall - after)

    def _first_shown(self, start: int) -> int | None:
        """The first instant from `start` on when the clock shows a match."""
        # A tzinfo does not list its jumps. None exceeds a day, so only those within a day of the start
        # or of the match can change the answer.
        while self.effort > 0:
            offset = self._offset(start)
            wall = self._first_wall(start + offset)
            horizon = start + DAY_S if wall is None else min(start + DAY_S, wall - offset)
            if self._offset(horizon) != offset:
                start = self._jump(start, horizon)
            elif wall is None:
                break
            elif horizon == wall - offset:
                return horizon
            else:
                start = max(horizon, wall - offset - DAY_S)
        return None

    def _first_wall(self, start: int) -> int | None:
        start_day, start_second = divmod(start + EPOCH_ORDINAL * DAY_S, DAY_S)
        ordinal = self.rule.days.skip_to(start_day)
        while ordinal is not None and ordinal < _END_ORDINAL and self.effort > 0:
            year = date.fromordinal(ordinal).year
            wall = self._first_in_year(year, ordinal, start_second if ordinal == start_day else 0)
            if wall is not None:
                return wall
            ordinal = self.rule.days.skip_to(new_year(year + 1))
        return None

    def _first_in_year(self, year: int, ordinal: int, second: int) -> int | None:
        skipped = ordinal - new_year(year)
        days = self._days(self.rule, year) >> skipped
        part_days = []
        for exception in self.exceptions if days else ():
            excepted = self._days(exception, year) >> skipped
            if exception.times == ALL_DAY:
                days &= ~excepted
            else:
                part_days.append((excepted, exception.times))

        while days and self.effort > 0:
            day = lowest(days)
            seconds = seconds_of_day(self.rule.times)
            no_better = days
            self.effort -= _EFFORT_PER_PROBE
            for excepted, times in part_days:
                if excepted >> day & 1:
                    seconds ^= seconds & seconds_of_day(times)
                    no_better &= excepted
                    self.effort -= _EFFORT_PER_PROBE
            passed = second if day == 0 else 0
            if ahead := seconds >> passed:
                return (ordinal + day - EPOCH_ORDINAL) * DAY_S + passed + lowest(ahead)
            days ^= 1 << day if seconds else no_better
        return None

    def _days(self, rule: Rule, year: int) -> int:
        self.effort -= rule.days.cost
        return rule.days.bits(year)

    def _offset(self, instant: int) -> int:
        self.effort -= 2
        offset = datetime.fromtimestamp(min(max(instant, EARLIEST), LATEST), self.zone).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    def _jump(self, before: int, after: int) -> int:
        """The first instant past `before` that has another offset, given that `after` has."""
        offset = self._offset(before)
        while after - before > 1:
            middle = (before + after) // 2
            if self._offset(middle) == offset:
                before = middle
            else:
                after = middle
        return after
