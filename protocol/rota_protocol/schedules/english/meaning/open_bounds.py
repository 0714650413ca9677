"""Bounds with one end, which leave it unsaid whether they hold once or in each period."""

from __future__ import annotations

from rota_protocol.schedules.clock import DAY_S
from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import Bounds, Step
from rota_protocol.schedules.english.clock_times import written
from rota_protocol.schedules.english.meaning.terms import Terms, overshoots
from rota_protocol.schedules.english.units import Unit

_ONCE_OR_EACH_TIME = "this does not say which one; {} on a date (2030-01-31), or give both ends"


def check_open_bounds(terms: Terms) -> None:
    for unit, all_bounds in terms.bounds.items():
        for bounds in all_bounds:
            if bounds.word == "until" and bounds.first is None and unit.field:
                raise bounds.place.refusal(_ONCE_OR_EACH_TIME.format("end"))
            if bounds.anchors and bounds.last is None and unit not in (units.DATE, units.YEAR):
                _check_start(bounds, unit, terms)


def _check_start(bounds: Bounds, unit: Unit, terms: Terms) -> None:
    """A step may start within a period only if it makes no difference whether it begins anew in the next."""
    steps = [
        step for step in terms.steps if step.unit is unit or (unit is units.CLOCK and step.unit.within_day)
    ]
    if unit is units.CLOCK and units.DATE in terms.picks:
        raise bounds.place.refusal(
            "a schedule starts on a date, not at a moment; write 'starting on 2030-01-31'"
        )
    if not steps:
        if unit.field:
            raise bounds.place.refusal(_ONCE_OR_EACH_TIME.format("start"))
        return
    step = steps[0]
    gap = step.length_s // unit.length_s
    divides = not unit.uneven and len(unit.values) % gap == 0
    assert bounds.first is not None
    is_first_step = bounds.first - unit.values.start < gap
    if step.restarts or (divides and (is_first_step or overshoots(step, bounds, unit))):
        return
    if divides and gap > 1 and _is_customary(bounds, unit):
        return
    if not unit.within_day:
        raise bounds.place.refusal(_ONCE_OR_EACH_TIME.format("start"))
    raise bounds.place.refusal(_stops_or_goes_on(step, bounds.first, unit))


def _is_customary(bounds: Bounds, unit: Unit) -> bool:
    """Whether this is "starting in may", which only sets the phase, or "on the 45th minute", which is cron's 45/n."""
    return (
        not bounds.ordinal if unit is units.MONTH else bounds.ordinal and unit in (units.MINUTE, units.SECOND)
    )


def _stops_or_goes_on(step: Step, first: int, unit: Unit) -> str:
    start_s = first * unit.length_s
    period_s = len(unit.values) * unit.length_s
    if period_s == DAY_S:
        edge = "midnight"
        end = "until 23:59"
        start = f"starting at {written(start_s % step.length_s)}"
    elif unit is units.MINUTE:
        edge = "the hour's end"
        end = "until :59"
        start = f"starting at :{first % step.count:02}"
    else:
        edge = "the minute's end"
        end = "until the 59th second"
        start = f"from the {first % step.count} second"
    otherwise = "leave out the start" if period_s % step.length_s else f"write {start!r}"
    return f"this could stop at {edge} or go on; to stop, add an end such as {end!r}; to go on, {otherwise}"
