"""What "and" or a comma means between clauses: one more value, one more condition, or the start of another rule."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, auto

from rota_protocol.errors import Refused
from rota_protocol.schedules.clock import DAY_S
from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import (
    Bounds,
    Clause,
    Group,
    Pick,
    Segment,
    Step,
    has_one_end,
    is_within_day,
    place_of,
)


class _Topic(Enum):
    TIME = auto()
    WINDOW = auto()
    DAY = auto()
    PERIOD = auto()  # weeks or months that are named
    LONG_STEP = auto()
    LIFETIME = auto()  # years, and bounds that are whole dates


def alternatives_in(group: Group) -> list[list[Clause]]:
    """Two rules where both sides settle the same two things, as in "mon at 8 and wed at 12"."""
    parts = [list(group.segments[0].clauses)]
    for index, segment in enumerate(group.segments[1:], 1):
        before = _topics(parts[-1])
        rest = Group(group.segments[index:]).clauses
        if before & _topics(segment.clauses) and len(before & _topics(rest)) >= 2:
            parts.append(list(segment.clauses))
        else:
            parts[-1] += _joined(parts[-1], segment)
    return [part + _shared(part, parts[index + 1 :], parts[:index]) for index, part in enumerate(parts)]


def exceptions_in(group: Group) -> list[list[Clause]]:
    """Two exceptions in "on weekends and in august", but one in "after 22:00 and before 6:00"."""
    parts = [list(group.segments[0].clauses)]
    for segment in group.segments[1:]:
        first = segment.clauses[0]
        before = _topics(parts[-1])
        ends_window = has_one_end(first) and has_one_end(parts[-1][-1])
        shares_days = _topics(segment.clauses) <= before & {_Topic.TIME, _Topic.WINDOW}
        is_year = first.unit is units.YEAR and {_Topic.DAY, _Topic.PERIOD} <= before  # "dec 25, 2030"
        if ends_window or shares_days or is_year:
            parts[-1] += [_adding(first), *segment.clauses[1:]]
        else:
            parts.append(list(segment.clauses))
    return parts


def _joined(part: list[Clause], segment: Segment) -> list[Clause]:
    """The clauses that `segment` brings to the rule so far."""
    first = segment.clauses[0]
    repeated = [clause for clause in part if _topic(clause) in _topics(segment.clauses)]
    if not repeated:
        # A time needs days and a bound needs something to limit, so neither can be a second schedule.
        if segment.after_and and not (_is_incomplete(first) or all(map(_is_incomplete, part))):
            raise _needs_also(segment)
        return segment.clauses
    earlier = repeated[-1]
    if _are_one_list(earlier, first):
        if isinstance(earlier, Pick) and isinstance(first, Pick) and _topic(first) is _Topic.DAY:
            _check_listed_days(earlier, first, part, segment)
        return [_adding(first), *segment.clauses[1:]]
    if segment.after_and or (isinstance(earlier, Pick) and not _narrows(earlier, segment.clauses)):
        raise _needs_also(segment)
    return segment.clauses


def _are_one_list(earlier: Clause, later: Clause) -> bool:
    if isinstance(earlier, Bounds) and isinstance(later, Bounds):
        return _topic(earlier) is _topic(later)
    if not (isinstance(earlier, Pick) and isinstance(later, Pick)):
        return False
    if earlier.shift or later.shift:
        return False
    return earlier.unit is later.unit or all(
        pick.unit.field and pick.unit.length_s == DAY_S for pick in (earlier, later)
    )


def _narrows(earlier: Pick, later: list[Clause]) -> bool:
    """Whether a comma sets off more detail, as in "friday, march 15" or "weekdays, every 2 weeks"."""
    picks = [clause for clause in later if isinstance(clause, Pick) and _topic(clause) is _topic(earlier)]
    return not picks or (earlier.unit is units.DAY_OF_WEEK and not earlier.in_every_period)


def _check_listed_days(earlier: Pick, later: Pick, part: list[Clause], segment: Segment) -> None:
    """In "every monday and the last day of march", the month may or may not hold for the Mondays."""
    one_is_weekly = (earlier.unit is units.DAY_OF_WEEK) != (later.unit is units.DAY_OF_WEEK)
    periods = [
        clause
        for clause in part + segment.clauses
        if _topic(clause) is _Topic.PERIOD
        or (_topic(clause) is _Topic.LONG_STEP and not _is_every_one(clause))
    ]
    if periods and (one_is_weekly or earlier.in_every_period or later.in_every_period):
        raise _needs_also(segment)
    if one_is_weekly and not segment.after_and:  # "friday, the 13th"
        raise segment.clauses[0].place.refusal(
            "write 'and' to fire on both days, or no comma for a day that is both"
        )


def _shared(part: list[Clause], later: list[list[Clause]], earlier: list[list[Clause]]) -> list[Clause]:
    """What one rule takes from those that "and" joins it to, as the time in "jan 1 and july 4 at noon"."""
    own = _topics(part)
    shared = list[Clause]()
    stands_alone = any(isinstance(clause, Pick) and clause.in_every_period for clause in part)
    for topic in _Topic:
        source = next((other for other in later + earlier[::-1] if topic in _topics(other)), None)
        if topic in own or source is None:
            continue
        candidates = [clause for clause in source if _topic(clause) is topic]
        is_shared = {
            _Topic.TIME: True,
            _Topic.WINDOW: _Topic.TIME not in own,
            _Topic.LIFETIME: all(isinstance(clause, Bounds) for clause in candidates),
            _Topic.LONG_STEP: not stands_alone and _covers_all(candidates[0], source, later, earlier),
        }
        if is_shared.get(topic):
            shared += candidates
        elif not _belongs_only_to_source(topic, source, part):
            raise place_of(candidates).refusal(
                f"this may or may not hold for {place_of(part).text!r:.60} too; write each part in full, "
                "with 'also' between them"
            )
    return shared


def _covers_all(
    step: Clause, source: list[Clause], later: list[list[Clause]], earlier: list[list[Clause]]
) -> bool:
    """Whether a step opens the whole group, or closes it."""
    opens = bool(earlier) and source is earlier[0]
    closes = bool(later) and source is later[-1] and step is source[-1]
    return isinstance(step, Step) and (closes or (opens and not step.encloses))


def _belongs_only_to_source(topic: _Topic, source: list[Clause], part: list[Clause]) -> bool:
    """Whether it is plain that `part` goes without what `source` says on this topic."""
    days = [clause for clause in part if _topic(clause) is _Topic.DAY]
    has_days = bool(days) and all(
        isinstance(day, Step)
        or day.unit is units.DAY_OF_WEEK
        or (isinstance(day, Pick) and day.in_every_period)
        for day in days
    )
    match topic:
        case _Topic.WINDOW:
            return True
        case _Topic.DAY:
            return bool(_topics(part) & {_Topic.PERIOD, _Topic.LONG_STEP})
        case _Topic.PERIOD:
            return has_days and any(clause.unit in units.DAYS_OF_A_MONTH for clause in source)
        case _Topic.LONG_STEP:
            return (
                has_days
                or _Topic.PERIOD in _topics(part)
                or all(map(_is_every_one, filter(_is_long, source)))
            )
    return False


def _needs_also(segment: Segment) -> Refused:
    return place_of(segment.clauses).refusal(
        "this could add firings or limit them; to add, write each part in full with 'also' between them; "
        f"to limit, leave out the {'and' if segment.after_and else ','!r}"
    )


def _adding(clause: Clause) -> Clause:
    return clause if isinstance(clause, Step) else replace(clause, adds=True)


def _is_incomplete(clause: Clause) -> bool:
    return isinstance(clause, Bounds) or (isinstance(clause, Pick) and clause.unit.within_day)


def _is_long(clause: Clause) -> bool:
    return _topic(clause) is _Topic.LONG_STEP


def _is_every_one(clause: Clause) -> bool:
    return isinstance(clause, Step) and clause.count == 1 and clause.unit is not units.YEAR


def _topics(clauses: Iterable[Clause]) -> set[_Topic]:
    return {_topic(clause) for clause in clauses}


def _topic(clause: Clause) -> _Topic:
    if isinstance(clause, Bounds) and clause.unit is None and clause.ordinal:
        return _Topic.DAY
    if is_within_day(clause):
        return _Topic.WINDOW if isinstance(clause, Bounds) else _Topic.TIME
    if isinstance(clause, Step):
        return _Topic.DAY if clause.unit.length_s == DAY_S else _Topic.LONG_STEP
    if clause.unit is units.YEAR or (clause.unit is units.DATE and isinstance(clause, Bounds)):
        return _Topic.LIFETIME
    return _Topic.DAY if clause.unit and clause.unit.length_s == DAY_S else _Topic.PERIOD
