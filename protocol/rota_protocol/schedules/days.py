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

from rota_protocol.schedules.bits import repeated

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


@dataclass(frozen=True, slots=True)
class Days:
    """The dates that bear a mark from each of `marks`, lie in a range from each of `spans`, and are on
    every stride."""

    marks: tuple[tuple[Mark, ...], ...] = ()
    spans: tuple[tuple[range, ...], ...] = ()  # of ordinals
    strides: tuple[Stride, ...] = ()

    def bits(self, year: int) -> int:
        model = _model_year(year)
        days = (1 << 365 + isleap(model)) - 1
        for choices in self.marks:
            marked = 0
            for field, value in choices:
                marked |= _numbering(field, model).get(value, 0)
            days &= marked
        for spans in self.spans:
            days &= _covered(spans, new_year(year))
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
        return 2 + sum(map(len, self.marks + self.spans)) // 4 + 3 * (len(self.spans) + len(self.strides))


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
