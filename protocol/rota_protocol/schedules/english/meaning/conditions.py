"""The conditions under which two clauses may share a rule. Each gives the cause of a refusal, or None.

`combinations` says which pair each is for, and passes the step or the finer clause first.
"""

from __future__ import annotations

from rota_protocol.schedules.clock import DAY_S
from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import Bounds, Clause, Pick, Step, is_day_pick
from rota_protocol.schedules.english.meaning.terms import Terms

_WHICH_WEEKDAY = "write 'the first monday of the month' or 'the last friday of the month'"
# Up to these counts, a day that is counted from the edge of a quarter or a year lies in the month at that edge.
_IN_EVERY_MONTH = {
    units.DAY: 30,
    units.WORKDAY: 20,
    units.NTH_WEEKDAY: 4,
    units.INSTANCE: 4,
    units.WEEK_OF_MONTH: 4,
}


def always(one: Clause, other: Clause, terms: Terms) -> str | None:
    return None


def step_within_step(inner: Clause, outer: Clause, terms: Terms) -> str | None:
    """every 10 minutes of every other hour; every 2 weeks on monday every hour"""
    assert isinstance(inner, Step) and isinstance(outer, Step)
    if inner.unit.within_day and not outer.unit.within_day and any(map(is_day_pick, terms.clauses)):
        return None
    says_nothing = outer.count == 1 and (outer.unit.within_day or _names_month_of(outer, terms))
    if inner.unit is not outer.unit and (says_nothing or _is_one_period(outer)):
        return None
    return (
        "two steps cannot both set the pace; name the days, as in 'every hour on the 1st', or write each part in "
        "full, with 'also' between them"
    )


def step_and_field(step: Clause, field: Clause, terms: Terms) -> str | None:
    """every 2 hours at :30; every 10 minutes on the 9th hour"""
    assert isinstance(step, Step) and field.unit is not None
    if step is not terms.steps[0]:
        return None
    is_range = not isinstance(field, Pick) or any(len(span) > 1 for span in field.ranges)
    if field.unit is step.unit and not is_range:
        return "a step and a value of its unit both set the pace; write 'starting at :05', or join them with 'also'"
    if field.unit.length_s >= step.unit.length_s:
        return None
    if is_range:
        return (
            f"this does not say how often in that range; write 'at :30', or add a step of {field.unit.name}s"
        )
    if not step.unit.within_day and units.HOUR not in terms.picks:
        return "this does not say in which hour; write a time such as 9:30, or 'every hour at :30'"
    return None


def fits_in_a_day(step: Clause, other: Clause, terms: Terms) -> str | None:
    assert isinstance(step, Step)
    if step.length_s > DAY_S:
        return "a step of more than a day would miss most of these; count in days, or name only the days and times"
    return None


def several_days(daily: Clause, days: Clause, terms: Terms) -> str | None:
    """daily on weekdays"""
    if not isinstance(days, Pick) or (isinstance(daily, Step) and daily.firings):
        return None
    count = sum(
        len(clause.values) for clause in terms.clauses if isinstance(clause, Pick) and is_day_pick(clause)
    )
    # In "every day at 9am and 6pm on weekends" the days may be those of the last time alone.
    between = terms.clauses[terms.clauses.index(daily) : terms.clauses.index(days)]
    follows_times = any(isinstance(clause, Pick) and len(clause.times) > 1 for clause in between)
    if count == 1 or (follows_times and count < 5):
        return (
            "this says both every day and only some; leave one out, or put 'also' between two whole schedules"
        )
    return None


def bounds_of_step(step: Clause, bounds: Clause, terms: Terms) -> str | None:
    """every 2 days of the week from monday to friday; every 2 weeks between the 10th and 20th week"""
    if isinstance(bounds, Bounds) and bounds.unit is step.unit:
        return None
    return "the step would miss some of these; name only the days, or leave some out with 'except'"


def weekday_in_week(step: Clause, weekday: Clause, terms: Terms) -> str | None:
    assert isinstance(step, Step)
    if step.unit is units.WEEK_OF_MONTH and step.count > 1:
        return f"a month's first week may lack this day; {_WHICH_WEEKDAY}, or 'every 2 weeks'"
    return None


def names_weekday(step: Clause, days: Clause, terms: Terms) -> str | None:
    """weekly on monday between the 1st and 14th"""
    if step is terms.steps[0] and units.DAY_OF_WEEK not in terms.picks:
        return "name the day of the week, as in 'every week on monday'"
    return None


def whole_week(days: Clause, week: Clause, terms: Terms) -> str | None:
    """The calendar rows at the edges of a month are cut short."""
    rows = terms.picked(units.WEEK_OF_MONTH) | terms.bounded(units.WEEK_OF_MONTH)
    if week.unit is not units.WEEK_OF_MONTH or rows <= {2, 3, 4, -2, -3, -4}:
        return None
    if days.unit is units.DAY_OF_WEEK:
        return f"in many months that week lacks this day; {_WHICH_WEEKDAY}"
    return "that week can be as short as one day; write 'on the first 7 days' or 'on the last 7 days'"


def day_in_period(step: Clause, day: Clause, terms: Terms) -> str | None:
    """monthly on the 15th; yearly on march 15; the last friday of the quarter"""
    assert isinstance(step, Step)
    if step.unit is units.YEAR and terms.names(units.MONTH):
        return None
    if step.unit is units.YEAR and not step.encloses:
        return None if terms.start else "this does not say in which month; write 'yearly on march 15'"
    if not (isinstance(day, Pick) and step.encloses and (step.unit is units.YEAR or step.count > 2)):
        return None
    counts = [value // 7 if day.unit is units.NTH_WEEKDAY else value for value in day.values]
    if max(map(abs, counts)) > _IN_EVERY_MONTH.get(day.unit, 31):
        return "this day may lie beyond the period's first or last month; name the month"
    if step.unit is units.MONTH and min(counts) < 0 and (not step.quarters or terms.anchors(units.MONTH)):
        return "this does not say in which months; name them, as in 'the last day of june and december'"
    return None


def says_which_day(step: Clause, days: Clause, terms: Terms) -> str | None:
    """monthly on monday between the 8th and 14th; every monday of every other month"""
    assert isinstance(step, Step)
    if step is not terms.steps[0] or _is_one_period(step):
        return None
    has_weekday = units.DAY_OF_WEEK in terms.picks
    which = {units.INSTANCE, units.WEEK_OF_MONTH} & terms.units or units.DAY in terms.picks
    in_month = has_weekday and (which or len(terms.bounded(units.DAY)) == 7)
    if step.unit is units.MONTH and in_month:
        return None
    if step.unit is units.YEAR and ((in_month and terms.names(units.MONTH)) or units.WEEK in terms.picks):
        return None
    period = "march" if step.unit is units.YEAR else "the month"
    return f"this does not say which of these days; write 'the first monday of {period}' or 'the 15th of {period}'"


def months_of_step(step: Clause, months: Clause, terms: Terms) -> str | None:
    """every 2 months from march to september; monthly in jan, feb and mar"""
    assert isinstance(step, Step)
    if isinstance(months, Bounds) or (
        isinstance(months, Pick) and step.count == 1 and len(months.values) > 1
    ):
        return None
    return "the step and the months disagree; name only the months, or write 'every 3 months starting in may'"


def several_years(step: Clause, years: Clause, terms: Terms) -> str | None:
    assert isinstance(step, Step)
    if isinstance(years, Pick) and len(years.values) == 1 and not step.encloses:
        return "one says every year and the other one year; leave one out, or write 'starting in 2030'"
    return None


def one_day_named_twice(weekday: Clause, day: Clause, terms: Terms) -> str | None:
    """friday the 13th"""
    low, high = sorted(terms.clauses.index(clause) for clause in (weekday, day))
    is_in_a_list = any(
        isinstance(clause, Pick) and is_day_pick(clause) and clause.adds for clause in terms.clauses
    )
    if not is_in_a_list and all(clause.unit is units.MONTH for clause in terms.clauses[low + 1 : high]):
        return None
    return (
        "for a day that is both, write 'friday the 13th'; for either, put 'also' between two whole schedules"
    )


def period_names_a_day(step: Step, terms: Terms) -> str | None:
    """The hour in "the last hour of every month" has no day."""
    finer = [unit for unit in terms.units if unit.length_s < step.unit.length_s]
    only_fields = bool(finer) and all(unit.within_day and unit is not units.CLOCK for unit in finer)
    if step.encloses and step is terms.steps[0] and step.unit.length_s > DAY_S and only_fields:
        return "this does not say on which day; write 'the last day of the month at 23:00' or the like"
    return None


def _is_one_period(step: Step) -> bool:
    """Whether "of every ..." stands for the whole of a period. A quarter's step marks only one of its months."""
    return step.encloses and not step.quarters


def _names_month_of(step: Step, terms: Terms) -> bool:
    return step.unit is units.YEAR and terms.names(units.MONTH)
