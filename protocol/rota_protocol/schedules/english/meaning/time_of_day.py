"""What a rule's clauses say about the time of day."""

from __future__ import annotations

from rota_protocol.schedules.bits import from_members
from rota_protocol.schedules.calendar import EPOCH_ORDINAL, Grid
from rota_protocol.schedules.clock import DAY_S, Ticks, Times
from rota_protocol.schedules.english.clauses import Bounds, Pick, Step
from rota_protocol.schedules.english.meaning.terms import Terms, overshoots, stepped
from rota_protocol.schedules.english.units import CLOCK, HOUR, MINUTE, SECOND, Unit

_FIELDS = (HOUR, MINUTE, SECOND)


class TimeOfDay:
    """Works out `times`, `grid` and `fixed_time` for a rule."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._steps = [step for step in terms.steps if step.unit.within_day]
        self._windows = list(terms.bounds.get(CLOCK, ()))
        self._picks = list(terms.picks.get(CLOCK, ()))
        self._named = [unit for unit in _FIELDS if unit in terms.units]
        self._stepped: dict[Unit, set[int]] = {}
        self._only_phase: set[Unit] = set()
        self._limits: list[tuple[Ticks, ...]] = []
        self._to_the_second = False
        self.grid: Grid | None = None

        self._check_says_how_often()
        for step in self._steps:
            self._add_step(step)
        if self._picks:
            self._to_the_second = True
            self._limits.append(
                tuple(Ticks(at, at + 1) for pick in self._picks for at in sorted(pick.values))
            )
        if self._windows:
            self._limits.append(tuple(ticks for window in self._windows for ticks in _ticks(window, 1, 1)))
        hours, minutes, seconds = map(self._field, _FIELDS)
        self.times = Times(hours, minutes, seconds, tuple(self._limits))

    @property
    def fixed_time(self) -> bool:
        if self._steps:
            return all(step.length_s == DAY_S for step in self._steps)
        return bool(self._picks) or not self._named or HOUR in self._named

    def _check_says_how_often(self) -> None:
        if self._picks or self._named or self._terms.is_exception:
            return
        for window in self._windows:
            if not window.anchors or window.first is None or window.last is not None:
                raise window.place.refusal(
                    "this does not say how often; add a step such as 'every 10 minutes', or write 'at'"
                )
            self._picks.append(Pick.of(window.place, CLOCK, window.first))  # "every day starting at 9:00"
        self._windows = []

    def _add_step(self, step: Step) -> None:
        unit = step.unit
        # Where a finer unit picks the moment, the step only chooses whole hours or minutes.
        whole = unit is not self._named[-1] or self._covers_whole_periods()
        width_s = unit.length_s if whole else 1
        anchors = self._terms.anchors(unit)
        windows = self._terms.anchors(CLOCK) if step is self._steps[0] else []
        if len(windows) == 1 and overshoots(step, windows[0], CLOCK):
            self._windows = [window for window in self._windows if window is not windows[0]]
            self._add_phased(step, windows[0].first or 0, width_s)
        elif windows:
            self._limits.append(
                tuple(t for window in windows for t in _ticks(window, step.length_s, width_s))
            )
            self._to_the_second |= not whole
        elif len(anchors) == 1 and overshoots(step, anchors[0], unit):
            self._only_phase.add(unit)
            self._add_phased(step, (anchors[0].first or 0) * unit.length_s, width_s)
        elif anchors or step.restarts or len(unit.values) % step.count == 0:
            self._stepped.setdefault(unit, set()).update(stepped(step, anchors))
        else:
            self._add_phased(step, 0, width_s)

    def _add_phased(self, step: Step, phase_s: int, width_s: int) -> None:
        if self.grid:
            raise step.place.refusal("this step cannot share a rule with another; join them with 'also'")
        self._to_the_second |= width_s == 1
        if len(step.unit.values) % step.count == 0 or (
            self._terms.is_exception and not DAY_S % step.length_s
        ):
            self._limits.append((Ticks(phase_s % step.length_s, DAY_S, step.length_s, width_s),))
        elif self._terms.is_exception:
            raise step.place.refusal("a step in an exception must divide the day evenly")
        else:
            start = self._terms.start
            start_s = (start.toordinal() - EPOCH_ORDINAL) * DAY_S if start else 0
            self.grid = Grid(start_s + phase_s, step.length_s, width_s)

    def _covers_whole_periods(self) -> bool:
        # "except every hour" would leave nothing, so it can only mean on the hour.
        on_the_dot = bool(self._steps) and self._steps[0].count == 1 and not self._terms.bounds
        return self._terms.is_exception and not on_the_dot

    def _field(self, unit: Unit) -> int:
        terms = self._terms
        picked = terms.picked(unit)
        steps = self._stepped.get(unit)
        allowed = picked & steps if picked and steps else picked or steps or set()
        bits = from_members(allowed) if picked or steps else (1 << len(unit.values)) - 1
        if unit in terms.bounds and unit not in self._only_phase:
            bits &= from_members(terms.bounded(unit))
        return 1 if self._rests_at_zero(unit) else bits

    def _rests_at_zero(self, unit: Unit) -> bool:
        if unit in self._named or self._to_the_second or self._covers_whole_periods():
            return False
        step_unit = self._steps[0].unit if self._steps else None
        finer = [other for other in self._named if other.length_s < unit.length_s]
        return not finer or (step_unit is not None and step_unit.length_s > unit.length_s)


def _ticks(window: Bounds, step_s: int, width_s: int) -> list[Ticks]:
    """Steps from the window's start to its end, which may lie past midnight."""
    start = window.first or 0
    if window.last is None:
        return [Ticks(start, DAY_S, step_s, width_s)]
    stop = window.last + (DAY_S if window.last < start else 0) + (not window.excludes_last)
    ticks = [Ticks(start, min(stop, DAY_S), step_s, width_s)]
    if stop > DAY_S:
        ticks.append(Ticks((start - DAY_S) % step_s, stop - DAY_S, step_s, width_s))
    return ticks
