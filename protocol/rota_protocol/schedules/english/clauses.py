"""The three things that a clause of an English schedule can say."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rota_protocol.schedules.english.units import Unit
from rota_protocol.schedules.source import Place


@dataclass
class Step:
    """every 5 minutes"""

    place: Place
    unit: Unit
    count: int
    restarts: bool = False  # "every 2 days of the month" begins again on each 1st
    quarters: bool = False

    @property
    def length_s(self) -> int:
        return self.count * self.unit.length_s


@dataclass
class Pick:
    """on mon-fri; at 9:00; on the 1st and last day"""

    place: Place
    unit: Unit
    ranges: Sequence[range]  # a negative value counts from the end of the period

    @classmethod
    def of(cls, place: Place, unit: Unit, *values: int) -> Pick:
        return cls(place, unit, [range(value, value + 1) for value in values])

    @property
    def values(self) -> set[int]:
        return set().union(*self.ranges)


@dataclass
class Bounds:
    """between 9:00 and 17:00; after 22nd hour; starting on the 5th minute"""

    place: Place
    unit: Unit | None  # None for bare numbers, whose unit depends on the other clauses
    first: int | None = None
    last: int | None = None
    anchors: bool = False  # a step counts from `first`
    excludes_last: bool = False
    ordinal: bool = False


Clause = Step | Pick | Bounds


def is_within_day(clause: Clause) -> bool:
    return clause.unit is None or clause.unit.within_day


def checked(place: Place, unit: Unit, value: int) -> int:
    if value not in unit.values:
        raise place.refusal(f"the {unit.name} must be {unit.values[0]} to {unit.values[-1]}")
    return value
