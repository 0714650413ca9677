"""Sets of dates. The dates of one year are the bits of an integer, with 1 January the lowest."""

from __future__ import annotations

from calendar import isleap, monthrange
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from enum import IntEnum, auto
from functools import cache
from typing import NamedTuple

from rota_protocol.schedules.bits import from_members, lowest, repeated

SUNDAY, MONDAY, THURSDAY, FRIDAY, SATURDAY = 0, 1, 4, 5, 6


class Field(IntEnum):
    """A way to number dates. Where periods differ in length, -1 is the last, -2 the one before, and so on."""

    MONTH = auto()
    DAY = auto()
    DAY_OF_YEAR = auto()
    WEEKDAY = auto()  # 0 is Sunday
    INSTANCE = auto()  # 1 is days 1 to 7; -1 is the final seven days
    NTH_WEEKDAY = auto()  # see nth_weekday
    WORKDAY = auto()  # counts the month's Mondays to Fridays
    NEAREST_WORKDAY = auto()  # cron's 15W
    WEEK_OF_YEAR = auto()
    WEEK_OF_MONTH = auto()


Mark = tuple[Field, int]


def nth_weekday(instance: int, weekday: int) -> int:
    return instance * 7 + weekday


def new_year(year: int) -> int:
    """The ordinal of 1 January, also for the year 10000, which `date` cannot hold."""
    past = year - 1
    return past * 365 + past // 4 - past // 100 + past // 400 + 1


class Stride(NamedTuple):
    """`width` days, or months, in every `step`, counted both ways from `origin`."""

    in_months: bool
    origin: int  # a date's ordinal, or year * 12 + month - 1
    step: int
    width: int

    def bits(self, year: int) -> int:
        if self.in_months:
            months = _numbering(Field.MONTH, _model_year(year))
            since = year * 12 - self.origin
            return sum(months[index + 1] for index in range(12) if (since + index) % self.step < self.width)
        late = (new_year(year) - self.origin) % self.step
        return repeated((1 << self.width) - 1, self.step, (late + 366) // self.step + 1) >> late


class Shift(NamedTuple):
    """From a date to the `nth` of some weekdays after it, or before it if `nth` is negative."""

    weekdays: frozenset[int]
    nth: int
    inclusive: bool = False  # the date itself counts, as in "on or after"

    def applied(self, dates: int, first: int, length: int) -> int:
        """Shift each of `length` dates, of which the lowest bit has the ordinal `first`."""
        week = from_members((weekday - first) % 7 for weekday in self.weekdays)
        targets = repeated(week, 7, length // 7 + 1)
        for counted in range(abs(self.nth)):
            moving = dates if self.inclusive and not counted else self._next_day(dates)
            dates = 0
            for _ in range(7):
                dates |= moving & targets
                moving = self._next_day(moving & ~targets)
        return dates

    def of_date(self, ordinal: int) -> int:
        first = ordinal - 366
        return first + lowest(self.applied(1 << 366, first, 2 * 366))

    def _next_day(self, dates: int) -> int:
        return dates << 1 if self.nth > 0 else dates >> 1


@dataclass(frozen=True, slots=True)
class Days:
    """The dates that bear a mark from each of `marks` and are on every stride, moved by `shift`, as far as they
    then lie in a range from each of `spans`."""

    marks: tuple[tuple[Mark, ...], ...] = ()
    spans: tuple[tuple[range, ...], ...] = ()  # of ordinals
    strides: tuple[Stride, ...] = ()
    shift: Shift | None = None

    def bits(self, year: int) -> int:
        days = self._shifted(self.shift, year) if self.shift else self._marked(year)
        for spans in self.spans:
            days &= _covered(spans, new_year(year))
        return days

    def _shifted(self, shift: Shift, year: int) -> int:
        # A shift can carry a date in from the year before or the year after.
        first = new_year(year - 1)
        dates = sum(self._marked(near) << new_year(near) - first for near in (year - 1, year, year + 1))
        shifted = shift.applied(dates, first, 3 * 366) >> new_year(year) - first
        return shifted & (1 << 365 + isleap(year)) - 1

    def _marked(self, year: int) -> int:
        model = _model_year(year)
        days = (1 << 365 + isleap(model)) - 1
        for choices in self.marks:
            marked = 0
            for field, value in choices:
                marked |= _numbering(field, model).get(value, 0)
            days &= marked
        for stride in self.strides:
            days &= stride.bits(year)
        return days

    def skip_to(self, ordinal: int) -> int | None:
        """The first date from `ordinal` on that `spans` may allow, or None once they are all past."""
        for spans in self.spans:
            starts = [span.start for span in spans if span.stop > ordinal]
            if not starts:
                return None
            ordinal = max(ordinal, min(starts))
        return ordinal

    @property
    def cost(self) -> int:
        """Roughly the microseconds that `bits` takes."""
        cost = 2 + sum(map(len, self.marks + self.spans)) // 4 + 3 * (len(self.spans) + len(self.strides))
        return 3 * (cost + abs(self.shift.nth)) if self.shift else cost


def _covered(spans: Iterable[range], first: int) -> int:
    days = 0
    for span in spans:
        start, stop = max(span.start - first, 0), min(span.stop - first, 366)
        if start < stop:
            days |= (1 << stop) - (1 << start)
    return days


def _shape(year: int) -> tuple[int, bool, bool]:
    # The year before decides whether the first days of January are in week 52 or 53.
    return new_year(year) % 7, isleap(year), isleap(year - 1)


_YEAR_WITH_SHAPE = {_shape(year): year for year in range(2001, 2029)}
_MODEL_YEARS = [_YEAR_WITH_SHAPE[_shape(year)] for year in range(2000, 2400)]


def _model_year(year: int) -> int:
    """A year with the same calendar. There are only 21, so their numberings can all be kept."""
    return _MODEL_YEARS[year % 400]


@cache
def _numbering(field: Field, year: int) -> dict[int, int]:
    """For each value of the field, the dates of the year that have it."""
    dates: dict[int, int] = defaultdict(int)
    first = new_year(year)
    for month in range(1, 13):
        length = monthrange(year, month)[1]
        start = date(year, month, 1).toordinal()
        for ordinal in range(start, start + length):
            for value in _values(field, date.fromordinal(ordinal), length):
                dates[value] |= 1 << ordinal - first
    return dict(dates)


def _values(field: Field, day: date, month_length: int) -> Iterable[int]:
    weekday = day.isoweekday() % 7
    before, after = day.day - 1, month_length - day.day
    match field:
        case Field.MONTH:
            return (day.month,)
        case Field.WEEKDAY:
            return (weekday,)
        case Field.DAY:
            return _from_both_ends(before, after)
        case Field.DAY_OF_YEAR:
            ordinal = day.toordinal()
            return _from_both_ends(ordinal - new_year(day.year), new_year(day.year + 1) - ordinal - 1)
        case Field.INSTANCE:
            return _from_both_ends(before // 7, after // 7)
        case Field.NTH_WEEKDAY:
            return [nth_weekday(nth, weekday) for nth in _from_both_ends(before // 7, after // 7)]
        case Field.WEEK_OF_MONTH:
            return _from_both_ends((before + 6 - weekday) // 7, (after + weekday) // 7)
        case Field.WEEK_OF_YEAR:
            thursday = day + timedelta(days=THURSDAY - day.isoweekday())
            left = new_year(thursday.year + 1) - thursday.toordinal() - 1
            return _from_both_ends(day.isocalendar().week - 1, left // 7)
        case _ if weekday in (SATURDAY, SUNDAY):
            return ()
        case Field.WORKDAY:
            return _from_both_ends(_workdays(weekday - before, before), _workdays(weekday + 1, after))
        case Field.NEAREST_WORKDAY:
            # A weekend day at the month's edge moves two days inwards, never into another month.
            stands_for = [day.day]
            if weekday == FRIDAY:
                stands_for += [day.day + 1, day.day + 2] if after == 2 else [day.day + 1]
            if weekday == MONDAY:
                stands_for += [day.day - 1, day.day - 2] if before == 2 else [day.day - 1]
            return [number for number in stands_for if 1 <= number <= month_length]


def _from_both_ends(before: int, after: int) -> tuple[int, int]:
    return before + 1, -after - 1


def _workdays(first_weekday: int, count: int) -> int:
    weeks, rest = divmod(count, 7)
    return weeks * 5 + sum(MONDAY <= (first_weekday + index) % 7 <= FRIDAY for index in range(rest))
