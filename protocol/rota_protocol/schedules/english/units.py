"""The units that an English schedule can name."""

from __future__ import annotations

from dataclasses import dataclass

from rota_protocol.schedules.clock import DAY_S, HOUR_S, MINUTE_S
from rota_protocol.schedules.days import Field, new_year


@dataclass(frozen=True, eq=False)
class Unit:
    name: str
    length_s: int  # the usual length, which also orders the units
    values: range
    field: Field | None = None
    uneven: bool = False  # which value is the last differs from period to period

    @property
    def within_day(self) -> bool:
        return self.length_s < DAY_S


WEEK_S = 7 * DAY_S

SECOND = Unit("second", 1, range(60))
MINUTE = Unit("minute", MINUTE_S, range(60))
HOUR = Unit("hour", HOUR_S, range(24))
DAY = Unit("day of the month", DAY_S, range(1, 32), Field.DAY, uneven=True)
DAY_OF_WEEK = Unit("day of the week", DAY_S, range(1, 8), Field.WEEKDAY)  # 1 is Sunday
DAY_OF_YEAR = Unit("day of the year", DAY_S, range(1, 367), Field.DAY_OF_YEAR, uneven=True)
WORKDAY = Unit("weekday of the month", DAY_S, range(1, 24), Field.WORKDAY, uneven=True)
INSTANCE = Unit("day instance", WEEK_S, range(1, 6), Field.INSTANCE, uneven=True)
WEEK = Unit("week of the year", WEEK_S, range(1, 54), Field.WEEK_OF_YEAR, uneven=True)
WEEK_OF_MONTH = Unit("week of the month", WEEK_S, range(1, 7), Field.WEEK_OF_MONTH, uneven=True)
MONTH = Unit("month", 30 * DAY_S, range(1, 13), Field.MONTH)
YEAR = Unit("year", 365 * DAY_S, range(1970, 10000))

# These have no word of their own: "9:30", "2030-01-31", "second tuesday", "weekday nearest the 15th".
CLOCK = Unit("time", 1, range(DAY_S))
DATE = Unit("date", DAY_S, range(new_year(1970), new_year(10000)))
NTH_WEEKDAY = Unit("day", DAY_S, range(0), Field.NTH_WEEKDAY)
NEAREST_WORKDAY = Unit("day of the month", DAY_S, range(1, 32), Field.NEAREST_WORKDAY)

UNIT_WORDS = {
    spelling: unit
    for spellings, unit in (
        ("s sec secs second seconds", SECOND),
        ("m min mins minute minutes", MINUTE),
        ("h hr hrs hour hours", HOUR),
        ("d day days", DAY),
        ("w wk wks week weeks", WEEK),
        ("mo mos mth mths month months", MONTH),
        ("y yr yrs year years", YEAR),
    )
    for spelling in spellings.split()
}

# "day of the year" is a unit of its own; "minute of the hour" only spells out the usual period.
UNIT_WITHIN = {
    (SECOND, MINUTE): SECOND,
    (MINUTE, HOUR): MINUTE,
    (HOUR, DAY): HOUR,
    (DAY, WEEK): DAY_OF_WEEK,
    (DAY, MONTH): DAY,
    (DAY, YEAR): DAY_OF_YEAR,
    (WORKDAY, MONTH): WORKDAY,
    (INSTANCE, MONTH): INSTANCE,
    (WEEK, MONTH): WEEK_OF_MONTH,
    (WEEK, YEAR): WEEK,
    (MONTH, YEAR): MONTH,
}

# Picks of these units name single days in a month.
DAYS_OF_A_MONTH = (DAY, NTH_WEEKDAY, WORKDAY, NEAREST_WORKDAY)
