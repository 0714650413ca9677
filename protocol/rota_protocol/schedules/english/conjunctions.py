"""What "and" means between clauses: more conditions on one rule, or the start of another rule."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto
from itertools import chain

from rota_protocol.schedules.clock import DAY_S
from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import Bounds, Clause, Step, is_within_day
from rota_protocol.schedules.english.grammar import Group


class _Topic(Enum):
    TIME = auto()
    WINDOW = auto()
    DAY = auto()
    LONGER = auto()
    LONG_STEP = auto()


def alternatives_in(group: Group) -> list[list[Clause]]:
    """Two rules where both sides settle the same two things, as in "mon at 8 and wed at 12".

    A side without a time or a long step takes its neighbour's, as in "jan 1 and july 4 at noon".
    """
    parts = [list(group[0])]
    for index in range(1, len(group)):
        if len(_topics(parts[-1]) & _topics(_next_part(group[index:], parts[-1]))) >= 2:
            parts.append([])
        parts[-1] += group[index]
    return [part + _borrowed(parts, index) for index, part in enumerate(parts)]


def exceptions_in(group: Group) -> list[list[Clause]]:
    """Two exceptions in "on weekends and in august", but one in "after 22:00 and before 6:00"."""
    parts = [list(group[0])]
    for run in group[1:]:
        before, after = _topics(parts[-1]), _topics(run)
        ends_window = isinstance(run[0], Bounds) and (run[0].first is None or run[0].last is None)
        shares_days = after <= before & {_Topic.TIME, _Topic.WINDOW}
        is_year = run[0].unit is units.YEAR and {_Topic.DAY, _Topic.LONGER} <= before  # "dec 25, 2030"
        if not ((ends_window and isinstance(parts[-1][-1], Bounds)) or shares_days or is_year):
            parts.append([])
        parts[-1] += run
    return parts


def _next_part(runs: Group, previous: list[Clause]) -> list[Clause]:
    """The clauses that would make a new rule here: none unless the first run repeats a topic."""
    return list(chain(*runs)) if _topics(runs[0]) & _topics(previous) else []


def _borrowed(parts: list[list[Clause]], index: int) -> list[Clause]:
    borrowed: list[Clause] = []
    for topic in (_Topic.TIME, _Topic.LONG_STEP):
        if topic not in _topics(parts[index]):
            neighbours = parts[index + 1 :] + parts[:index][::-1]
            lender = next((part for part in neighbours if topic in _topics(part)), [])
            borrowed += [clause for clause in lender if _topic(clause) is topic]
    return borrowed


def _topics(clauses: Iterable[Clause]) -> set[_Topic]:
    return {_topic(clause) for clause in clauses}


def _topic(clause: Clause) -> _Topic:
    if is_within_day(clause):
        return _Topic.WINDOW if isinstance(clause, Bounds) else _Topic.TIME
    if clause.unit and clause.unit.length_s == DAY_S:
        return _Topic.DAY
    return _Topic.LONG_STEP if isinstance(clause, Step) else _Topic.LONGER
