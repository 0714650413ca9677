"""One rule's clauses sorted by unit, with bare numbers given a unit and bounds paired up."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from rota_protocol.schedules.clock import DAY_S, HOUR_S
from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import Bounds, Clause, Pick, Step, checked
from rota_protocol.schedules.english.units import Unit
from rota_protocol.schedules.source import around


class Terms:
    def __init__(self, clauses: list[Clause], is_exception: bool) -> None:
        # A rule fires at the start of the periods that it names; an exception covers the whole of them.
        self.is_exception = is_exception
        self.steps = sorted((step for step in clauses if isinstance(step, Step)), key=lambda s: s.length_s)
        self.picks: dict[Unit, list[Pick]] = defaultdict(list)
        self.bounds: dict[Unit, list[Bounds]] = defaultdict(list)
        for clause in clauses:
            if isinstance(clause, Pick):
                self.picks[clause.unit].append(clause)
            elif isinstance(clause, Bounds):
                self._add_bounds(replace(clause))
        self.units = {step.unit for step in self.steps} | self.picks.keys() | self.bounds.keys()

    def picked(self, unit: Unit) -> set[int]:
        return set().union(*(pick.values for pick in self.picks.get(unit, ())))

    def bounded(self, unit: Unit) -> set[int]:
        return set().union(*(run_of(bounds, unit) for bounds in self.bounds.get(unit, ())))

    def anchors(self, unit: Unit) -> list[Bounds]:
        return [bounds for bounds in self.bounds.get(unit, ()) if bounds.anchors]

    def _add_bounds(self, bounds: Bounds) -> None:
        unit = bounds.unit or self._unit_of_bare(bounds)
        if bounds.unit is None:
            bounds.first, bounds.last = (
                _bare_value(bounds, unit, end) for end in (bounds.first, bounds.last)
            )
        if unit is units.CLOCK:
            _place_midnight(bounds)
        for other in self.bounds[unit]:
            if other.last is None and bounds.first is None:
                other.last, other.excludes_last = bounds.last, bounds.excludes_last
                return
            if other.first is None and bounds.last is None:
                other.first, other.anchors = bounds.first, bounds.anchors
                return
        self.bounds[unit].append(bounds)

    def _unit_of_bare(self, bounds: Bounds) -> Unit:
        step = self.steps[0] if self.steps else None
        if bounds.ordinal:
            return step.unit if step and bounds.anchors else units.DAY
        if step and bounds.anchors and _counts_in_own_unit(step, bounds):
            return step.unit
        first, last = bounds.first, bounds.last
        if first is not None and last is not None and last < first <= 12:
            raise bounds.place.refusal("these hours could be am or pm; write '9am and 5pm' or '9 and 17'")
        return units.CLOCK


def _counts_in_own_unit(step: Step, bounds: Bounds) -> bool:
    """Whether the bare numbers in "every 10 minutes between 9 and 17" are minutes, and not o'clock."""
    first, last = bounds.first or 0, bounds.last
    if step.unit is units.HOUR:
        return last is None or not (last < first <= 12 or last == 24)
    if not step.unit.within_day or max(first, last or 0) > 24:
        return True
    if last is not None:
        if last - first < step.count:
            return False
        if step.count >= 5 and first % step.count == last % step.count == 0:
            return True
    raise bounds.place.refusal(
        f"this could mean hours or {step.unit.name}s; write '{first}:00' for a time of day, "
        f"or put '{step.unit.name}' after the number"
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


def run_of(bounds: Bounds, unit: Unit) -> list[int]:
    """The values within the bounds, in order from the first."""
    first = unit.values[0] if bounds.first is None else bounds.first
    if bounds.last is None:
        return around(first, unit.values[-1], unit.values)
    run = around(first, bounds.last, unit.values)
    return run[:-1] if bounds.excludes_last else run


def stepped(step: Step, anchors: list[Bounds]) -> set[int]:
    """The values of a step that begins again in each period, at its anchors or else at the lowest value."""
    runs = [run_of(bounds, step.unit) for bounds in anchors] or [list(step.unit.values)]
    return {value for run in runs for value in run[:: step.count]}


def overshoots(step: Step, bounds: Bounds, unit: Unit) -> bool:
    """Whether the first step from the start already leaves the period, as 15 minutes from :50 does.

    To begin again in each period would then ignore the step, so the start only sets its phase.
    """
    if bounds.first is None or bounds.last is not None or step.count == 1:
        return False
    return bounds.first + step.length_s // unit.length_s > unit.values[-1]
