"""Which clauses may share a rule.

A rule fires when all of its clauses hold. That is what a person means only for some pairs of clauses, so each pair
must be in `_PAIRS`, and meet the condition that it has there. Beyond these, a clause about the time of day goes with
any clause about dates, and years and whole-date bounds go with anything.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from itertools import combinations

from rota_protocol.schedules.clock import DAY_S
from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import Bounds, Clause, Pick, Step, place_of
from rota_protocol.schedules.english.meaning import conditions
from rota_protocol.schedules.english.meaning.terms import Terms


class Kind(Enum):
    """Steps come first, from the shortest, and then what can be named, from the finest."""

    SHORT_STEP = auto()  # every 5 minutes
    DAILY = auto()
    DAY_STEP = auto()  # every 3 days
    WEEK_STEP = auto()
    MONTH_STEP = auto()
    YEAR_STEP = auto()
    TIME = auto()  # at 9:00
    CLOCK_FIELD = auto()  # at :15; between the 9th and 17th hour
    WINDOW = auto()  # from 9:00 to 17:00
    WEEKDAY = auto()
    DAY = auto()  # the 15th
    COUNTED_DAY = auto()  # the last friday; the 3rd weekday
    DAY_RANGE = auto()  # between the 10th and 20th
    YEAR_DAY = auto()  # the 100th day of the year
    DATE = auto()  # 2030-01-31
    MONTH_WEEK = auto()  # the 2nd week of the month; the 2nd day instance
    YEAR_WEEK = auto()
    MONTH = auto()
    LIFETIME = auto()  # in 2030; until 2030-06-30


_ABOUT_TIME = {Kind.SHORT_STEP, Kind.TIME, Kind.CLOCK_FIELD, Kind.WINDOW}
_STEP_KINDS = {units.MONTH: Kind.MONTH_STEP, units.YEAR: Kind.YEAR_STEP}
_NAMED_KINDS = {
    units.DAY_OF_WEEK: Kind.WEEKDAY,
    units.DAY_OF_YEAR: Kind.YEAR_DAY,
    units.INSTANCE: Kind.MONTH_WEEK,
    units.WEEK_OF_MONTH: Kind.MONTH_WEEK,
    units.WEEK: Kind.YEAR_WEEK,
    units.MONTH: Kind.MONTH,
    units.YEAR: Kind.LIFETIME,
}

# It gives the cause why two clauses have no plain meaning in this rule, or None if they have one.
Condition = Callable[[Clause, Clause, Terms], str | None]

_PAIRS: dict[Kind, dict[Kind, Condition]] = {
    Kind.SHORT_STEP: {
        Kind.SHORT_STEP: conditions.step_within_step,
        Kind.DAILY: conditions.always,
        Kind.DAY_STEP: conditions.always,
        Kind.WEEK_STEP: conditions.step_within_step,
        Kind.MONTH_STEP: conditions.step_within_step,
        Kind.YEAR_STEP: conditions.step_within_step,
        Kind.CLOCK_FIELD: conditions.step_and_field,
        Kind.WINDOW: conditions.fits_in_a_day,
        **dict.fromkeys(
            (Kind.WEEKDAY, Kind.DAY, Kind.COUNTED_DAY, Kind.YEAR_DAY, Kind.DATE), conditions.fits_in_a_day
        ),
        Kind.MONTH_WEEK: conditions.whole_week,
    },
    Kind.DAILY: {
        **dict.fromkeys((Kind.WEEK_STEP, Kind.MONTH_STEP, Kind.YEAR_STEP), conditions.step_within_step),
        **dict.fromkeys(
            (Kind.WEEKDAY, Kind.DAY, Kind.COUNTED_DAY, Kind.YEAR_DAY, Kind.DATE), conditions.several_days
        ),
        **dict.fromkeys((Kind.DAILY, Kind.DAY_RANGE, Kind.YEAR_WEEK, Kind.MONTH), conditions.always),
        Kind.CLOCK_FIELD: conditions.step_and_field,
        Kind.MONTH_WEEK: conditions.whole_week,
    },
    Kind.DAY_STEP: {
        **dict.fromkeys((Kind.WEEKDAY, Kind.YEAR_DAY), conditions.bounds_of_step),
        **dict.fromkeys((Kind.DAY_RANGE, Kind.MONTH), conditions.always),
        Kind.CLOCK_FIELD: conditions.step_and_field,
    },
    Kind.WEEK_STEP: {
        **dict.fromkeys((Kind.MONTH_STEP, Kind.YEAR_STEP), conditions.step_within_step),
        **dict.fromkeys((Kind.MONTH_WEEK, Kind.YEAR_WEEK), conditions.bounds_of_step),
        Kind.CLOCK_FIELD: conditions.step_and_field,
        Kind.WEEKDAY: conditions.weekday_in_week,
        Kind.DAY_RANGE: conditions.names_weekday,
        Kind.MONTH: conditions.always,
    },
    Kind.MONTH_STEP: {
        **dict.fromkeys((Kind.DAY, Kind.COUNTED_DAY, Kind.MONTH_WEEK), conditions.day_in_period),
        **dict.fromkeys((Kind.WEEKDAY, Kind.DAY_RANGE), conditions.says_which_day),
        Kind.YEAR_STEP: conditions.step_within_step,
        Kind.CLOCK_FIELD: conditions.step_and_field,
        Kind.MONTH: conditions.months_of_step,
    },
    Kind.YEAR_STEP: {
        **dict.fromkeys((Kind.DAY, Kind.COUNTED_DAY, Kind.MONTH_WEEK), conditions.day_in_period),
        **dict.fromkeys((Kind.WEEKDAY, Kind.DAY_RANGE), conditions.says_which_day),
        **dict.fromkeys((Kind.YEAR_DAY, Kind.YEAR_WEEK, Kind.MONTH), conditions.always),
        Kind.CLOCK_FIELD: conditions.step_and_field,
        Kind.LIFETIME: conditions.several_years,
    },
    Kind.TIME: {Kind.MONTH_WEEK: conditions.whole_week},
    Kind.CLOCK_FIELD: {Kind.CLOCK_FIELD: conditions.always, Kind.WINDOW: conditions.always},
    Kind.WEEKDAY: {
        **dict.fromkeys((Kind.DAY, Kind.YEAR_DAY, Kind.DATE), conditions.one_day_named_twice),
        **dict.fromkeys((Kind.DAY_RANGE, Kind.YEAR_WEEK, Kind.MONTH), conditions.always),
        Kind.MONTH_WEEK: conditions.whole_week,
    },
    **{
        kind: {Kind.MONTH: conditions.always}
        for kind in (Kind.DAY, Kind.COUNTED_DAY, Kind.DAY_RANGE, Kind.MONTH_WEEK)
    },
}

_ALSO = "write each part in full, with 'also' between them"
# What to say of a pair that is not listed, by its first kind.
_ADVICE = {
    Kind.SHORT_STEP: "a step and a time of day both set the pace; write 'starting at', 'at :15' or 'also'",
    Kind.DAY_STEP: "a step of days falls on any day; name only the days, leave some out with 'except', or use 'also'",
    Kind.WEEK_STEP: "a week has only days of the week; write 'every week on monday', or 'monthly on the 15th'",
    Kind.MONTH_STEP: "count the day within the month, as in 'monthly on the first monday'",
    Kind.YEAR_STEP: "name the day without its year, as in 'yearly on march 15'",
    Kind.TIME: "a time of day is complete; write it as 9:30, or give a window a step: 'every hour from 9am to 5pm'",
    Kind.COUNTED_DAY: f"write 'the first monday after the 15th' or 'the last friday before the 15th', or {_ALSO}",
}


def check_combination(terms: Terms) -> None:
    for earlier, later in combinations(terms.clauses, 2):
        if cause := _objection(earlier, later, terms):
            raise place_of((earlier, later)).refusal(cause)
    for step in terms.steps:
        if cause := conditions.period_names_a_day(step, terms):
            raise step.place.refusal(cause)


def _objection(earlier: Clause, later: Clause, terms: Terms) -> str | None:
    if terms.are_listed_together(earlier, later):
        return None
    if earlier.unit is later.unit and type(earlier) is type(later) and not isinstance(later, Step):
        return f"the {later.unit.name if later.unit else 'time'} is given twice; list the values together, or {_ALSO}"
    one, other = sorted((earlier, later), key=lambda clause: (_kind(clause).value, _length_s(clause)))
    first, second = _kind(one), _kind(other)
    if condition := _PAIRS.get(first, {}).get(second):
        return condition(one, other, terms)
    if second is Kind.LIFETIME or (first in _ABOUT_TIME) != (second in _ABOUT_TIME):
        return None
    if isinstance(other, Step):
        return f"two steps cannot both set the pace; {_ALSO}"
    return _ADVICE.get(first, f"these have no plain meaning together; {_ALSO}")


def _length_s(clause: Clause) -> int:
    return clause.length_s if isinstance(clause, Step) else 0


def _kind(clause: Clause) -> Kind:
    unit = clause.unit
    assert unit is not None
    if isinstance(clause, Step):
        if unit.within_day:
            return Kind.SHORT_STEP
        if unit.length_s == DAY_S:
            return Kind.DAILY if clause.count == 1 else Kind.DAY_STEP
        return _STEP_KINDS.get(unit, Kind.WEEK_STEP)
    if unit is units.CLOCK:
        return Kind.TIME if isinstance(clause, Pick) else Kind.WINDOW
    if unit.within_day:
        return Kind.CLOCK_FIELD
    if unit in _NAMED_KINDS:
        return _NAMED_KINDS[unit]
    if isinstance(clause, Bounds):
        return Kind.LIFETIME if unit is units.DATE else Kind.DAY_RANGE
    if unit is units.DATE:
        return Kind.DATE
    return Kind.DAY if unit is units.DAY and not clause.shift else Kind.COUNTED_DAY
