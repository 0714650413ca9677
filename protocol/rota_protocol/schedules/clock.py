"""Sets of times of day."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from rota_protocol.schedules.bits import members, repeated

MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86400


class Ticks(NamedTuple):
    """`width` seconds from each second of the day in range(start, stop, step)."""

    start: int
    stop: int
    step: int = 1
    width: int = 1


class Times(NamedTuple):
    """The times whose hour, minute and second are in these bit sets, and that lie on some ticks from each
    of `limits`."""

    hours: int = (1 << 24) - 1
    minutes: int = (1 << 60) - 1
    seconds: int = (1 << 60) - 1
    limits: tuple[tuple[Ticks, ...], ...] = ()


ALL_DAY = Times()


# The result is up to 11 kB, which is why calendars keep the description and share this cache.
@lru_cache(maxsize=256)
def seconds_of_day(times: Times) -> int:
    """One bit for each second of the day, with midnight the lowest."""
    day = _copies(_copies(times.seconds, times.minutes, MINUTE_S), times.hours, HOUR_S)
    for choices in times.limits:
        allowed = 0
        for start, stop, step, width in choices:
            allowed |= repeated((1 << width) - 1, step, len(range(start, stop, step))) << start
        day &= allowed
    return day


def _copies(pattern: int, places: int, length_s: int) -> int:
    if places & (places + 1) == 0:
        return repeated(pattern, length_s, places.bit_length())
    copies = 0
    for place in members(places):
        copies |= pattern << place * length_s
    return copies
