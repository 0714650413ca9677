"""Clauses that stand after an exception but finish the schedule, as in "every day except sunday at 9am"."""

from __future__ import annotations

from itertools import chain

from rota_protocol.schedules.clock import DAY_S
from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import Clause, Pick, Step, is_within_day
from rota_protocol.schedules.english.grammar import Sentence


def move_afterthoughts(sentence: Sentence) -> None:
    """Only what the schedule has left open can be one: in "hourly except sunday at 9am" the time is the exception's."""
    for group in sentence.exceptions:
        schedule = [clause for runs in sentence.alternatives for clause in chain(*runs)]
        run = group[-1]
        kept = len(run)
        while kept and _is_left_open(run[kept - 1], schedule):
            kept -= 1
        if not kept:  # the exception must keep its days: "every month except on sunday at 9am"
            kept = next((index for index, clause in enumerate(run) if is_within_day(clause)), len(run))
        elif kept < len(run) and _are_one_date(run[kept - 1], run[kept]):
            kept += 1
        if kept:
            for alternative in sentence.alternatives:
                alternative[-1] += run[kept:]
            del run[kept:]


def check_times(alternatives: list[list[Clause]], exception: list[Clause]) -> None:
    """In "weekdays at 9am except friday at 5pm" the exception takes nothing away, so something else was meant."""
    fixed = [_times_picked(part) for part in alternatives]
    excepted = _times_picked(exception)
    if (
        excepted
        and all(fixed)
        and not all(map(is_within_day, exception))
        and excepted.isdisjoint(chain(*fixed))
    ):
        raise next(clause for clause in exception if clause.unit is units.CLOCK).place.refusal(
            "the schedule never fires at this time; to give some days another time, "
            "write 'mon-thu at 9am also friday at 5pm'"
        )


def _times_picked(clauses: list[Clause]) -> set[int]:
    picks = (clause for clause in clauses if isinstance(clause, Pick) and clause.unit is units.CLOCK)
    return set[int]().union(*(pick.values for pick in picks))


def _is_day(clause: Clause) -> bool:
    return clause.unit is not None and clause.unit.length_s == DAY_S and clause.unit is not units.DATE


def _is_left_open(clause: Clause, schedule: list[Clause]) -> bool:
    if is_within_day(clause):
        return not any(map(is_within_day, schedule))
    steps = [other for other in schedule if isinstance(other, Step)]
    if not (steps and isinstance(clause, Pick)):
        return False
    pace = min(steps, key=lambda step: step.unit.length_s).unit
    if clause.unit is units.MONTH:
        return pace is units.YEAR and all(other.unit is not units.MONTH for other in schedule)
    if not _is_day(clause) or any(map(_is_day, schedule)):
        return False
    # A week has no 25th: "every week except in december on the 25th".
    return clause.unit is units.DAY_OF_WEEK if pace is units.WEEK else not pace.within_day


def _are_one_date(month: Clause, day: Clause) -> bool:
    between = day.place.source[month.place.stop : day.place.start]
    return month.unit is units.MONTH and day.unit is units.DAY and "on" not in between.lower()
