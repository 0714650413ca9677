"""Times of day as they were written, which decides whether they can be taken for am or pm."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from rota_protocol.schedules.clock import DAY_S, HOUR_S
from rota_protocol.schedules.source import Place

HALF_DAY_S = 12 * HOUR_S


class Notation(Enum):
    AM = auto()
    PM = auto()
    NAMED = auto()  # noon, midnight
    TWENTY_FOUR = auto()  # 17:00, 05:00, 0:30
    UNMARKED = auto()  # 5:00
    BARE = auto()  # 5

    @classmethod
    def of_hour(cls, digits: str, *, has_minutes: bool) -> Notation:
        if digits.startswith("0") or int(digits) > 12:
            return cls.TWENTY_FOUR
        return cls.UNMARKED if has_minutes else cls.BARE

    @property
    def is_open(self) -> bool:
        """Whether the writer could have meant twelve hours later."""
        return self in (Notation.UNMARKED, Notation.BARE)


class Time(NamedTuple):
    second: int
    notation: Notation
    place: Place


# The first and last second that each part can mean. The night runs on into the next day.
DAY_PARTS = {
    "morning": (0, HALF_DAY_S),
    "afternoon": (HALF_DAY_S, 19 * HOUR_S),
    "evening": (16 * HOUR_S, DAY_S - 1),
    "night": (18 * HOUR_S, DAY_S + 6 * HOUR_S),
}


def readings_in(part: str, time: Time) -> list[int]:
    """The seconds of the day that `time` can mean in this part of the day."""
    first, last = DAY_PARTS[part]
    readings = {time.second, (time.second + HALF_DAY_S) % DAY_S} if time.notation.is_open else {time.second}
    return [second for second in readings if first <= second <= last or second + DAY_S <= last]


def placed_in(part: str, time: Time) -> Time:
    readings = readings_in(part, time)
    if not readings:
        raise time.place.refusal(f"this is not in the {part}; change the time, or leave out '{part}'")
    if len(readings) > 1:
        raise time.place.refusal("this could be am or pm; say which")
    return Time(readings[0], Notation.AM if readings[0] < HALF_DAY_S else Notation.PM, time.place)


def written(second: int) -> str:
    return f"{second // HOUR_S:02}:{second // 60 % 60:02}" + (f":{second % 60:02}" if second % 60 else "")
