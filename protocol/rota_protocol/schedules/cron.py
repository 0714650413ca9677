"""Cron expressions: Vixie's five fields, optional seconds in front, and Quartz's L, W and #."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import tzinfo
from typing import NamedTuple

from rota_protocol.schedules.bits import from_members
from rota_protocol.schedules.calendar import Calendar, Rule
from rota_protocol.schedules.clock import Times
from rota_protocol.schedules.cron_dialects import (
    check_layout,
    check_weekday_numbers,
    refuse_wrapper,
    trailing_advice,
)
from rota_protocol.schedules.days import Days, Field, Mark, nth_weekday
from rota_protocol.schedules.source import DAY_NAMES, MONTH_NAMES, Place, around, check_text, spelling_hint

ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


class _Scale(NamedTuple):
    name: str
    cycle: range
    highest: int  # past the cycle only for weekdays, where 7 is Sunday again
    names: Mapping[str, int] = {}


_SECOND = _Scale("second", range(60), 59)
_MINUTE = _Scale("minute", range(60), 59)
_HOUR = _Scale("hour", range(24), 23)
_DAY = _Scale("day of the month", range(1, 32), 31)
_MONTH = _Scale("month", range(1, 13), 12, MONTH_NAMES)
_WEEKDAY = _Scale("day of the week", range(7), 7, DAY_NAMES)

_ANY = ("*", "?")
_WORD = re.compile(r"\S+")
_RANGE = re.compile(r"(?:[*?]|(\w+)(?:-(\w+))?)(?:/([0-9]+))?")


def parse_cron(expr: str, zone: tzinfo) -> Calendar:
    """The calendar that `expr` describes in `zone`. Refuses one that is malformed or can never fire."""
    check_text("cron", expr)
    refuse_wrapper("cron", expr)
    fields = [Place("cron", expr, *word.span()) for word in _WORD.finditer(expr)]
    if _text(fields[0]).startswith("@"):
        return parse_cron(_expand_alias(fields), zone)
    check_layout(fields)
    minute, hour, day, month, weekday = fields[-5:]
    check_weekday_numbers(day, weekday)

    times = Times(
        seconds=_bits(fields[0], _SECOND) if len(fields) == 6 else 1,
        minutes=_bits(minute, _MINUTE),
        hours=_bits(hour, _HOUR),
    )
    fixed_time = not (_is_wildcard(minute) or _is_wildcard(hour))
    calendar = Calendar(zone, (Rule(_days(day, month, weekday), times, fixed_time),))
    if not calendar.ever_fires():
        raise day.refusal("it never fires: none of its months has such a day")
    return calendar


def _expand_alias(fields: Sequence[Place]) -> str:
    alias = _text(fields[0])
    if alias == "@reboot":
        raise fields[0].refusal(
            "@reboot is an event, not a time; alone in a job's `cron`, it fires when the node starts"
        )
    if alias == "@every":
        raise fields[0].refusal("write 'every 5m' in `schedule`, or '5m' in `interval`")
    if alias not in ALIASES:
        raise fields[0].refusal(f"unknown alias; the aliases are {', '.join(ALIASES)} and @reboot")
    if len(fields) > 1:
        raise fields[1].refusal(f"nothing may follow {alias}; {trailing_advice(fields[1])}")
    return ALIASES[alias]


def _days(day: Place, month: Place, weekday: Place) -> Days:
    dates = tuple(dict.fromkeys(mark for item in _items(day) for mark in _day_marks(item)))
    months = tuple(
        dict.fromkeys((Field.MONTH, number) for item in _items(month) for number in _numbers(item, _MONTH))
    )
    weekdays = tuple(dict.fromkeys(mark for item in _items(weekday) for mark in _weekday_marks(item)))
    # Vixie cron looks only at a field's first character, so */10 and a weekday must both match.
    both = _is_wildcard(day) or _is_wildcard(weekday)
    marks = (months, dates, weekdays) if both else (months, dates + weekdays)
    return Days(tuple(choices for choices in marks if choices))


def _day_marks(item: Place) -> list[Mark]:
    text = _text(item)
    if text == "lw":
        return [(Field.WORKDAY, -1)]
    if last := re.fullmatch(r"l(?:-([0-9]+))?", text):
        days_before = int(last[1] or 0)
        if days_before > 30:
            raise item.refusal("at most 30 days come before a month's last")
        return [(Field.DAY, -1 - days_before)]
    if nearest := re.fullmatch(r"([0-9]+)w", text):
        return [(Field.NEAREST_WORKDAY, _number(nearest[1], item, _DAY))]
    return [(Field.DAY, number) for number in _numbers(item, _DAY)]


def _weekday_marks(item: Place) -> list[Mark]:
    text = _text(item)
    if text == "l":
        raise item.refusal("L needs a day of the week before it: 5L is the month's last Friday")
    if nth := re.fullmatch(r"(\w+)(?:l|#([0-9]+))", text):
        instance = int(nth[2] or -1)
        if instance == 0 or instance > 5:
            raise item.refusal("the number after # must be 1 to 5")
        return [(Field.NTH_WEEKDAY, nth_weekday(instance, _number(nth[1], item, _WEEKDAY) % 7))]
    return [(Field.WEEKDAY, number % 7) for number in _numbers(item, _WEEKDAY)]


def _bits(field: Place, scale: _Scale) -> int:
    if _text(field) in _ANY:
        return (1 << len(scale.cycle)) - 1
    return from_members(number for item in _items(field) for number in _numbers(item, scale))


def _items(field: Place) -> Iterator[Place]:
    """The items of a field's list; none if the field allows anything."""
    text = field.source[field.start : field.stop]
    if text in _ANY:
        return
    start = field.start
    for item in text.split(","):
        if not item:
            raise field.refusal("the list has an empty item")
        yield Place(field.language, field.source, start, start + len(item))
        start += len(item) + 1


def _numbers(item: Place, scale: _Scale) -> Sequence[int]:
    match = _RANGE.fullmatch(_text(item))
    if match is None:
        raise item.refusal(f"the {scale.name} must be *, a value, a range a-b, or one of these with a /step")
    first, last, step = match.groups()
    if step and int(step) == 0:
        raise item.refusal("a step must be 1 or more")
    if first is None:
        return scale.cycle[:: int(step)] if step else scale.cycle
    low = _number(first, item, scale)
    high = _number(last, item, scale) if last else scale.highest if step else low
    if scale is _HOUR and 0 < high < low <= 12 and not (last or "").startswith("0"):
        raise item.refusal(
            f"hours count to 23; write {low}-{high + 12}, or {low}-23,0-{high} to pass midnight"
        )
    if low > high and low not in scale.cycle:
        low = scale.cycle.start
    return around(low, high, scale.cycle)[:: int(step or 1)]


def _number(word: str, item: Place, scale: _Scale) -> int:
    if word in scale.names:
        return scale.names[word]
    if word.isascii() and word.isdigit() and scale.cycle.start <= int(word) <= scale.highest:
        return int(word)
    example = next(iter(scale.names), "")[:3]
    names = f" or a name such as {example!r}{spelling_hint(word, scale.names)}" if example else ""
    raise item.refusal(f"the {scale.name} must be {scale.cycle.start} to {scale.highest}{names}")


def _is_wildcard(field: Place) -> bool:
    return field.source[field.start] in _ANY


def _text(place: Place) -> str:
    return place.source[place.start : place.stop].lower()
