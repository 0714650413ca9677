"""Clauses that stand after an exception but finish the schedule, as in "every day except sunday at 9am"."""

from __future__ import annotations

import re

from rota_protocol.schedules.clock import DAY_S
from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import (
    Clause,
    Group,
    Pick,
    Sentence,
    Step,
    has_one_end,
    is_within_day,
    place_of,
)


def move_trailing_clauses(sentence: Sentence) -> None:
    """Only what the schedule has left open can be one: in "hourly except sunday at 9am" the time is the exception's."""
    for group in sentence.exceptions:
        schedule = [clause for alternative in sentence.alternatives for clause in alternative.clauses]
        clauses = group.segments[-1].clauses
        kept = len(clauses)
        while kept and _is_left_open(clauses[kept - 1], schedule):
            kept -= 1
        if not kept:  # the exception must keep its days: "every month except on sunday at 9am"
            kept = next(
                (index for index, clause in enumerate(clauses) if is_within_day(clause)), len(clauses)
            )
        elif kept < len(clauses) and _are_one_date(clauses[kept - 1], clauses[kept]):
            kept += 1
        if kept:
            for alternative in sentence.alternatives:
                alternative.segments[-1].clauses += clauses[kept:]
            del clauses[kept:]
        _check_remainder(group)
        _check_ordinals(group, schedule)


def _check_remainder(exception: Group) -> None:
    """Refuse what could belong to the exception as well as to the schedule."""
    clauses = exception.clauses
    for clause in clauses[1:]:
        if (
            has_one_end(clause)
            and clause.unit in (units.DATE, units.YEAR)
            and clauses[0].unit is not clause.unit
        ):
            raise clause.place.refusal(
                "this could limit the schedule or the exception; put it before 'except'"
            )
    times = list(filter(is_within_day, clauses))
    has_step = any(isinstance(clause, Step) for clause in times)
    if 0 < len(times) < len(clauses) and (has_step or exception.after_but):
        raise place_of(clauses).refusal(
            "this could leave these times out or give these days other times; write 'except on sunday at 9am', "
            "or 'mon-sat at 8am also sunday at 9am'"
        )


def _check_ordinals(exception: Group, schedule: list[Clause]) -> None:
    """In "every monday except the first" the ordinal may count Mondays, and not days of the month."""
    if any(clause.unit is units.MONTH for clause in exception.clauses):
        return
    weekdays = [
        clause for clause in schedule if isinstance(clause, Pick) and clause.unit is units.DAY_OF_WEEK
    ]
    has_other_step = any(isinstance(clause, Step) and clause.unit is not units.DAY for clause in schedule)
    for pick in exception.clauses:
        if isinstance(pick, Pick) and pick.unit is units.DAY and max(pick.values) <= 5:
            text = pick.place.text.lower()
            counts_weekdays = any(len(days.values) < 5 for days in weekdays) and not re.search(
                "day|end", text
            )
            if counts_weekdays or (has_other_step and text in ("first", "last")):
                raise pick.place.refusal(
                    "this does not say what it counts; write 'the first monday' or 'the first day'"
                )


def _is_day(clause: Clause) -> bool:
    return clause.unit is not None and clause.unit.length_s == DAY_S and clause.unit is not units.DATE


def _is_left_open(clause: Clause, schedule: list[Clause]) -> bool:
    if is_within_day(clause):
        return not any(map(is_within_day, schedule))
    steps = [other for other in schedule if isinstance(other, Step)]
    if not (steps and isinstance(clause, Pick)):
        return False
    step_unit = min(steps, key=lambda step: step.unit.length_s).unit
    if clause.unit is units.MONTH:
        return step_unit is units.YEAR and all(other.unit is not units.MONTH for other in schedule)
    if not _is_day(clause) or any(map(_is_day, schedule)):
        return False
    # A week has no 25th: "every week except in december on the 25th".
    return clause.unit is units.DAY_OF_WEEK if step_unit is units.WEEK else not step_unit.within_day


def _are_one_date(month: Clause, day: Clause) -> bool:
    between = day.place.source[month.place.stop : day.place.start]
    return month.unit is units.MONTH and day.unit is units.DAY and "on" not in between.lower()
