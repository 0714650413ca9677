"""Steps that only describe what the other clauses name: "twice a day at 9 and 17", "every 7 days on monday"."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from rota_protocol.schedules.clock import DAY_S
from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import Clause, Group, Pick, Step

_EXAMPLES = {
    units.MINUTE: "twice a minute on the 15th and 45th second",
    units.HOUR: "twice an hour at :00 and :30",
    units.DAY: "twice a day at 9am and 5pm",
    units.WEEK: "twice a week on mon and thu",
    units.MONTH: "twice a month on the 1st and 15th",
    units.YEAR: "twice a year on jan 1 and july 1",
}


def check_firings(group: Group) -> None:
    """A schedule that says how often it fires in a period must name that many moments."""
    for step in group.clauses:
        if not isinstance(step, Step) or step.firings is None:
            continue
        finer = [
            [
                clause
                for clause in segment.clauses
                if clause.unit and clause.unit.length_s < step.unit.length_s
            ]
            for segment in group.segments
        ]
        if not any(
            isinstance(clause, Step) and clause.length_s < DAY_S for segment in finer for clause in segment
        ):
            counts = [
                [len(clause.values) for clause in segment if isinstance(clause, Pick)] for segment in finer
            ]
            named = sum(prod(segment) for segment in counts if segment)
            # A comma may part the days from the times, and then each segment counts the same firings.
            if step.firings in (named, prod(map(prod, counts))):
                continue
        example = _EXAMPLES.get(step.unit, _EXAMPLES[units.DAY])
        raise step.place.refusal(
            f"name just that many moments, as in {example!r}, or write a step with 'every'"
        )


def follow_named_months(group: Group) -> None:
    """In "quarterly on feb 1, may 1, aug 1 and nov 1" the months say when to fire, and the step repeats that."""
    picks = [clause for clause in group.clauses if isinstance(clause, Pick) and clause.unit is units.MONTH]
    for segment in group.segments:
        for index, step in enumerate(segment.clauses):
            if (
                isinstance(step, Step)
                and step.unit is units.MONTH
                and step.count > 1
                and _are_firings(picks, step)
            ):
                segment.clauses[index] = replace(step, unit=units.YEAR, count=1, quarters=False)


def with_plain_steps(clauses: list[Clause]) -> list[Clause]:
    """The same rule, without any step or pick that only repeats another clause."""
    picks = [clause for clause in clauses if isinstance(clause, Pick)]
    clauses = [_in_unit_of_picks(clause, picks) if isinstance(clause, Step) else clause for clause in clauses]
    steps = [clause for clause in clauses if isinstance(clause, Step)]
    periods = {(step.unit, step.count) for step in steps if step.encloses}
    repeats: list[Clause] = []
    for step in (step for step in steps if not step.encloses):
        alike = [pick for pick in picks if step.unit.within_day and pick.unit in (units.CLOCK, step.unit)]
        if (step.unit, step.count) in periods or _are_firings(alike, step):
            repeats.append(step)
        elif len(alike) == 1 and _only_says_on_the_clock(alike[0], step):
            repeats += alike
    return [clause for clause in clauses if clause not in repeats]


def _are_firings(picks: list[Pick], step: Step) -> bool:
    """Whether the picks are exactly the step's fire times, as in "every 12 hours at 6am and 6pm"."""
    if len({pick.unit for pick in picks}) != 1:
        return False
    cycle = picks[0].unit.values
    values = sorted({value for pick in picks for value in pick.values})
    gap = step.length_s // picks[0].unit.length_s
    return len(cycle) % gap == 0 and values == list(cycle[(values[0] - cycle.start) % gap :: gap])


def _only_says_on_the_clock(pick: Pick, step: Step) -> bool:
    """every 15 minutes on the hour; every half hour on the half hour"""
    follows_clock = pick.unit is units.MINUTE and step.count > 1 and 60 % step.count == 0
    return follows_clock and pick.values in ({0}, {step.count})


def _in_unit_of_picks(step: Step, picks: list[Pick]) -> Step:
    named = {pick.unit for pick in picks}
    if step.unit.within_day and step.length_s % DAY_S == 0 and units.CLOCK in named:
        step = replace(step, unit=units.DAY, count=step.length_s // DAY_S)
    weekdays = {value for pick in picks if pick.unit is units.DAY_OF_WEEK for value in pick.values}
    if step.unit is units.DAY and step.count % 7 == 0 and not step.restarts and len(weekdays) == 1:
        return replace(step, unit=units.WEEK, count=step.count // 7)
    if step.unit is units.MONTH and step.count % 12 == 0 and units.MONTH in named:
        return replace(step, unit=units.YEAR, count=step.count // 12, quarters=False)
    return step
