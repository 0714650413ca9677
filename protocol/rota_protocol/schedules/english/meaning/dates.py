"""What a rule's clauses say about dates."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import date

from rota_protocol.schedules.calendar import EPOCH_ORDINAL
from rota_protocol.schedules.clock import DAY_S
from rota_protocol.schedules.days import MONDAY, SUNDAY, THURSDAY, Days, Field, Mark, Stride, new_year
from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import Step, is_day_pick
from rota_protocol.schedules.english.meaning.terms import Terms, stepped
from rota_protocol.schedules.english.units import Unit

_WEEKS = (units.INSTANCE, units.WEEK_OF_MONTH, units.WEEK)


class Dates:
    """Works out `days` for a rule."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._steps = [step for step in terms.steps if not step.unit.within_day]
        self._marks: list[tuple[Mark, ...]] = []
        self._strides: list[Stride] = []
        self._allowed: dict[Unit, set[int]] = {}
        self._only_phase: set[Unit] = set()
        shifted = [pick for picks in terms.picks.values() for pick in picks if pick.shift]
        self._shift = shifted[0].shift if shifted else None
        if shifted and units.YEAR in terms.picks:
            raise shifted[0].place.refusal("this day may fall in another year; write the date as 2030-12-31")

        for step in self._steps:
            self._add_step(step)
        self._add_bounds()
        self._add_picks()
        if not terms.is_exception:
            self._add_defaults()
        shift = None if units.DATE in terms.picks else self._shift
        self.days = Days(tuple(self._marks), tuple(self._spans()), tuple(self._strides), shift)

    def _add_step(self, step: Step) -> None:
        unit = step.unit
        anchors = self._terms.anchors(unit)
        if unit is units.YEAR:
            # With no start, years divisible by the step, so that "every 4 years" means 2028 and 2032.
            year = anchors[0].first if anchors else self._terms.start.year if self._terms.start else 0
            self._add_stride(Stride(True, (year or 0) * 12, step.count * 12, 12))
        elif unit is units.MONTH and len(anchors) == 1 and anchors[0].last is None and not step.restarts:
            self._only_phase.add(unit)
            self._add_stride(Stride(True, 1970 * 12 + (anchors[0].first or 1) - 1, step.count, 1))
        elif anchors or step.restarts:
            self._allow(unit, stepped(step, anchors))
        else:
            origin = self._start_of(step) or date.fromordinal(EPOCH_ORDINAL)
            if unit is units.MONTH:
                month = origin.month + (2 if step.quarters and self._counts_from_end(step) else 0)
                self._add_stride(Stride(True, origin.year * 12 + month - 1, step.count, 1))
            elif unit is units.WEEK:
                self._add_stride(Stride(False, origin.toordinal() - origin.weekday(), step.count * 7, 7))
            else:
                self._add_stride(Stride(False, origin.toordinal(), step.count, 1))

    def _start_of(self, step: Step) -> date | None:
        """The date that sets the step's phase. The quarter in "the last day of the quarter" is the calendar's."""
        return None if step.encloses and (step.quarters or step.unit is units.YEAR) else self._terms.start

    def _counts_from_end(self, step: Step | None) -> bool:
        """The last day of a quarter or a year lies in its last month, not its first."""
        picked = [value for unit in (*units.DAYS_OF_A_MONTH, *_WEEKS) for value in self._terms.picked(unit)]
        if (step and self._start_of(step)) or not picked or min(picked) >= 0:
            return False
        if max(picked) >= 0:
            raise self._steps[-1].place.refusal("its first and last days need 'also' between them")
        return True

    def _add_stride(self, stride: Stride) -> None:
        if stride.step > stride.width:
            self._strides.append(stride)

    def _add_bounds(self) -> None:
        for unit in self._terms.bounds:
            if unit.field and unit not in self._only_phase:
                self._allow(unit, self._terms.bounded(unit))

    def _add_picks(self) -> None:
        terms = self._terms
        days = [
            pick for picks in terms.picks.values() for pick in picks if is_day_pick(pick) and pick.unit.field
        ]
        # "every monday and the 15th" is either day, whereas "friday the 13th" is a day that is both.
        if any(pick.adds for pick in days) and len({pick.unit for pick in days}) > 1:
            self._marks.append(tuple(mark for pick in days for mark in _marks(pick.unit, pick.values)))
        else:
            days = []
        for unit in terms.picks:
            if unit.field and all(pick.unit is not unit for pick in days):
                self._allow(unit, terms.picked(unit))

    def _allow(self, unit: Unit, values: set[int]) -> None:
        self._allowed.setdefault(unit, values)
        self._marks.append(_marks(unit, values))

    def _add_defaults(self) -> None:
        """Choose the day, and the month, that a longer period leaves open."""
        named = self._terms.units
        step_unit = self._terms.steps[0].unit if self._terms.steps else None
        has_day = any(unit.length_s == DAY_S for unit in named if unit is not units.DATE)
        has_day |= units.DATE in self._terms.picks
        if step_unit is None:
            # "in march at 9:00" is daily, whereas "every month at 9:00" is not.
            if any(unit.within_day for unit in named):
                return
            if units.DATE in named and not has_day and named <= {units.DATE, units.YEAR}:
                raise self._terms.bounds[units.DATE][0].place.refusal(
                    "this does not say how often; add a step such as 'every day', or write 'on'"
                )
        elif step_unit.length_s <= DAY_S:
            return

        week = next((unit for unit in _WEEKS if unit in named), None)
        if not has_day:
            self._marks.append(self._first_day(week))
        yearly = step_unit is units.YEAR or (named == {units.YEAR})
        has_month = named & {units.MONTH, units.WEEK, units.DAY_OF_YEAR} or units.DATE in self._terms.picks
        if yearly and not has_month:
            step = self._steps[0] if self._steps else None
            start = self._start_of(step) if step else None
            month = 12 if self._counts_from_end(step) else 1
            self._marks.append(((Field.MONTH, start.month if start else month),))

    def _first_day(self, week: Unit | None) -> tuple[Mark, ...]:
        if week is units.INSTANCE:
            instances = self._allowed[week]
            return _marks(units.DAY, {nth * 7 - 6 if nth > 0 else nth * 7 for nth in instances})
        if week is units.WEEK_OF_MONTH:
            return (Field.WEEKDAY, SUNDAY), (Field.DAY, 1)
        if week is None:
            return ((Field.DAY, self._day_of_start()),)
        if week in self._allowed:
            return ((Field.WEEKDAY, MONDAY),)
        if self._terms.start:
            return ((Field.WEEKDAY, self._terms.start.isoweekday() % 7),)
        # A longer step is an interval from the Unix epoch, which was a Thursday.
        is_interval = any(step.unit is week and step.count > 1 for step in self._steps)
        return ((Field.WEEKDAY, THURSDAY if is_interval else MONDAY),)

    def _day_of_start(self) -> int:
        start = self._terms.start
        if start is None or not self._steps:
            return 1
        if start.day > 28 and self._steps[0].unit is units.MONTH:
            raise self._steps[0].place.refusal(
                f"not every month has a day {start.day}; add 'on the last day', or 'on the {start.day}' to skip them"
            )
        return start.day

    def _spans(self) -> Iterable[tuple[range, ...]]:
        for unit in (units.YEAR, units.DATE):
            picked = [span for pick in self._terms.picks.get(unit, ()) for span in pick.ranges]
            if self._shift and unit is units.DATE:
                shifted = [self._shift.of_date(span.start) for span in picked]
                picked = [range(ordinal, ordinal + 1) for ordinal in shifted]
            bounded = [
                range(
                    bounds.first or unit.values.start,
                    bounds.last + (not bounds.excludes_last) if bounds.last else unit.values.stop,
                )
                for bounds in self._terms.bounds.get(unit, ())
            ]
            for spans in filter(None, (picked, bounded)):
                if unit is units.YEAR:
                    spans = [range(new_year(span.start), new_year(span.stop)) for span in spans]
                yield tuple(spans)


def _marks(unit: Unit, values: Iterable[int]) -> tuple[Mark, ...]:
    assert unit.field is not None
    sunday = 1 if unit is units.DAY_OF_WEEK else 0
    return tuple((unit.field, value - sunday) for value in sorted(values))
