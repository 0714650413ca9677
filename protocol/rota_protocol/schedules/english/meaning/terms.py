"""One rule's clauses sorted by unit, with bare numbers given a unit and bounds paired up."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from datetime import date

from rota_protocol.schedules.clock import DAY_S, HOUR_S
from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import Bounds, Clause, Pick, Step, checked, is_day_pick
from rota_protocol.schedules.english.meaning import am_pm
from rota_protocol.schedules.english.units import Unit
from rota_protocol.schedules.source import around


class Terms:
    def __init__(self, clauses: list[Clause], is_exception: bool) -> None:
        # A rule fires at the start of the periods that it names; an exception covers the whole of them.
        self.is_exception = is_exception
        self.steps = sorted((step for step in clauses if isinstance(step, Step)), key=lambda s: s.length_s)
        self.picks: dict[Unit, list[Pick]] = defaultdict(list)
        self.bounds: dict[Unit, list[Bounds]] = defaultdict(list)
        self.clauses: list[Clause] = []
        for clause in clauses:
            if isinstance(clause, Bounds):
                self._add_bounds(replace(clause))
                continue
            self.clauses.append(clause)
            if isinstance(clause, Pick):
                self.picks[clause.unit].append(clause)
        self.units = {step.unit for step in self.steps} | self.picks.keys() | self.bounds.keys()
        starts = [bounds.first for bounds in self.anchors(units.DATE) if bounds.first]
        self.start = date.fromordinal(starts[0]) if starts else None

        am_pm.check_list([time for pick in self.picks.get(units.CLOCK, ()) for time in pick.times])
        for window in self.bounds.get(units.CLOCK, ()):
            am_pm.settle_window(window)
            _place_midnight(window)

    def are_listed_together(self, earlier: Clause, later: Clause) -> bool:
        """Whether an "and" makes one list of them, so that either is enough."""
        if isinstance(later, Step) or not later.adds or type(earlier) is not type(later):
            return False
        return earlier.unit is later.unit or (is_day_pick(earlier) and is_day_pick(later))

    def names(self, unit: Unit) -> bool:
        return unit in self.picks or unit in self.bounds

    def picked(self, unit: Unit) -> set[int]:
        return set().union(*(pick.values for pick in self.picks.get(unit, ())))

    def bounded(self, unit: Unit) -> set[int]:
        return set().union(*(values_within(bounds, unit) for bounds in self.bounds.get(unit, ())))

    def anchors(self, unit: Unit) -> list[Bounds]:
        return [bounds for bounds in self.bounds.get(unit, ()) if bounds.anchors]

    def _add_bounds(self, bounds: Bounds) -> None:
        unit = bounds.unit or self._unit_of_bare(bounds)
        if bounds.unit is None:
            bounds.unit = unit
            bounds.first, bounds.last = (
                _bare_value(bounds, unit, end) for end in (bounds.first, bounds.last)
            )
        if bounds.word == "after" and not unit.within_day:
            raise bounds.place.refusal(
                "this could include that one or not; name the first that counts, as in 'starting on 2030-01-31' "
                "or 'from the 16th to the last day', or write 'the first monday after the 15th'"
            )
        if unit is units.YEAR and self.steps and self.steps[0].unit.within_day:
            _refuse_time_as_year(bounds)
        for other in self.bounds[unit]:
            if other.last is None and bounds.first is None:
                other.last = bounds.last
                other.last_notation = bounds.last_notation
                other.excludes_last = bounds.excludes_last
            elif other.first is None and bounds.last is None:
                other.first = bounds.first
                other.first_notation = bounds.first_notation
                other.word = bounds.word
            else:
                continue
            other.place = other.place._replace(stop=bounds.place.stop)
            return
        self.bounds[unit].append(bounds)
        self.clauses.append(bounds)

    def _unit_of_bare(self, bounds: Bounds) -> Unit:
        step = self.steps[0] if self.steps else None
        if bounds.ordinal:
            return _unit_of_ordinals(step, bounds) if step and bounds.anchors else units.DAY
        if step and not step.unit.within_day:
            raise bounds.place.refusal(
                "this could mean hours or days; write 'every hour from 9:00 to 17:00' or 'from the 9th to the 17th'"
            )
        return step.unit if step and bounds.anchors and _counts_in_own_unit(step, bounds) else units.CLOCK


def _unit_of_ordinals(step: Step, bounds: Bounds) -> Unit:
    if not step.unit.within_day:
        return step.unit if step.unit.length_s == DAY_S else units.DAY
    # The `later` library, which wants a number in every step, reads "every 1 hour between the 8th and 11th" as hours.
    if step.unit is units.HOUR and bounds.word == "between" and re.search(r"\b1\D", step.place.text):
        return units.HOUR
    raise bounds.place.refusal(
        f"this could mean days or {step.unit.name}s; put 'day' or '{step.unit.name}' after the number"
    )


def _counts_in_own_unit(step: Step, bounds: Bounds) -> bool:
    """Whether the bare numbers in "every 10 minutes between 9 and 17" are minutes, and not o'clock."""
    first, last = bounds.first or 0, bounds.last
    if step.unit is units.HOUR:
        return last is not None and (first < last < 24 or first > 12 > last)
    if max(first, last or 0) > 24:
        return True
    if last is not None and last - first < step.count:
        return False
    raise bounds.place.refusal(
        f"this could mean hours or {step.unit.name}s; write '{first}:00' for a time of day, "
        f"or 'the 10th {step.unit.name}'"
    )


def _refuse_time_as_year(bounds: Bounds) -> None:
    for year in filter(None, (bounds.first, bounds.last)):
        if (year == 2000 or 2100 <= year <= 2400) and year % 100 in (0, 15, 30, 45):
            raise bounds.place.refusal(
                "this could be a time or a year; write 21:00, or a date such as 2100-01-01"
            )


def _bare_value(bounds: Bounds, unit: Unit, value: int | None) -> int | None:
    if value is None:
        return None
    if unit is units.CLOCK:
        return DAY_S if value == 24 else checked(bounds.place, units.HOUR, value) * HOUR_S
    return unit.values[-1] if value < 0 else checked(bounds.place, unit, value)


def _place_midnight(bounds: Bounds) -> None:
    """Midnight is the day's start when it opens a window, and the day's end when it closes one."""
    if bounds.first == DAY_S:
        bounds.first = 0
    if bounds.last == 0:
        bounds.last = DAY_S


def values_within(bounds: Bounds, unit: Unit) -> list[int]:
    """The values within the bounds, in order from the first."""
    first = unit.values[0] if bounds.first is None else bounds.first
    if bounds.last is None:
        return around(first, unit.values[-1], unit.values)
    span = around(first, bounds.last, unit.values)
    return span[:-1] if bounds.excludes_last else span


def stepped(step: Step, anchors: list[Bounds]) -> set[int]:
    """The values of a step that begins again in each period, at its anchors or else at the lowest value."""
    spans = [values_within(bounds, step.unit) for bounds in anchors] or [list(step.unit.values)]
    return {value for span in spans for value in span[:: step.count]}


def overshoots(step: Step, bounds: Bounds, unit: Unit) -> bool:
    """Whether the first step from the start already leaves the period, as 15 minutes from :50 does.

    To begin again in each period would then ignore the step, so the start only sets its phase.
    """
    if bounds.first is None or bounds.last is not None or step.count == 1:
        return False
    return bounds.first + step.length_s // unit.length_s > unit.values[-1]
