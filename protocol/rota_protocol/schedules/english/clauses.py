"""The three things that a clause of an English schedule can say, and how a sentence groups clauses."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rota_protocol.schedules.clock import DAY_S
from rota_protocol.schedules.days import Shift
from rota_protocol.schedules.english.clock_times import Notation, Time
from rota_protocol.schedules.english.units import CLOCK, Unit
from rota_protocol.schedules.source import Place


@dataclass
class Step:
    """every 5 minutes"""

    place: Place
    unit: Unit
    count: int
    restarts: bool = False  # "every 2 days of the month" begins again on each 1st
    quarters: bool = False
    # "of every year" names the period in which other clauses count, and does not say how often to fire.
    encloses: bool = False
    firings: int | None = None  # 2 in "twice a day"

    @property
    def length_s(self) -> int:
        return self.count * self.unit.length_s


@dataclass
class Pick:
    """on mon-fri; at 9:00; on the 1st and last day"""

    place: Place
    unit: Unit
    ranges: Sequence[range]  # a negative value counts from the end of the period
    times: Sequence[Time] = ()  # the values of a CLOCK pick, as they were written
    shift: Shift | None = None  # "the first monday after" these days
    in_every_period: bool = False  # "every monday" and "the 1st of the month" take no other clause's period
    adds: bool = False  # an "and" adds its values to those of an earlier clause

    @classmethod
    def of(cls, place: Place, unit: Unit, *values: int) -> Pick:
        return cls(place, unit, [range(value, value + 1) for value in values])

    @classmethod
    def of_times(cls, place: Place, times: Sequence[Time]) -> Pick:
        return cls(place, CLOCK, [range(time.second, time.second + 1) for time in times], times)

    @property
    def values(self) -> set[int]:
        return set().union(*self.ranges)


@dataclass
class Bounds:
    """between 9:00 and 17:00; after 22nd hour; starting on the 5th minute"""

    place: Place
    unit: Unit | None  # None for bare numbers, whose unit depends on the other clauses
    word: str  # the one that opens the clause
    first: int | None = None
    last: int | None = None
    first_notation: Notation = Notation.TWENTY_FOUR
    last_notation: Notation = Notation.TWENTY_FOUR
    excludes_last: bool = False
    ordinal: bool = False
    adds: bool = False

    @property
    def anchors(self) -> bool:
        """Whether a step counts from `first`."""
        return self.first is not None and self.word != "after"


Clause = Step | Pick | Bounds


class DayPart(NamedTuple):
    """every morning; on friday night"""

    place: Place
    name: str
    follows_day: bool


@dataclass
class Segment:
    """Clauses with no "and" or comma between them."""

    clauses: list[Clause] = field(default_factory=list)
    day_parts: list[DayPart] = field(default_factory=list)
    after_and: bool = False  # and not after a comma alone


@dataclass
class Group:
    """What stands between one "also" or "except" and the next."""

    segments: list[Segment]
    after_but: bool = False  # "but" alone, which may also bring in a contrast

    @property
    def clauses(self) -> list[Clause]:
        return [clause for segment in self.segments for clause in segment.clauses]


@dataclass
class Sentence:
    alternatives: list[Group] = field(default_factory=list)
    exceptions: list[Group] = field(default_factory=list)


def is_within_day(clause: Clause) -> bool:
    return clause.unit is None or clause.unit.within_day


def is_day_pick(clause: Clause) -> bool:
    return isinstance(clause, Pick) and clause.unit.length_s == DAY_S


def has_one_end(clause: Clause) -> bool:
    return isinstance(clause, Bounds) and (clause.first is None or clause.last is None)


def place_of(clauses: Iterable[Clause]) -> Place:
    places = [clause.place for clause in clauses]
    return min(places)._replace(stop=max(place.stop for place in places))


def checked(place: Place, unit: Unit, value: int) -> int:
    if value not in unit.values:
        raise place.refusal(f"the {unit.name} must be {unit.values[0]} to {unit.values[-1]}")
    return value
