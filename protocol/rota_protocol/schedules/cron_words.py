"""A cron expression in English. It is written from the parsed calendar, so it says what really fires."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby

from rota_protocol.schedules.bits import members
from rota_protocol.schedules.calendar import Calendar
from rota_protocol.schedules.clock import Times
from rota_protocol.schedules.days import Field, Mark

_WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip
_MOST_CLOCK_TIMES = 6


def in_words(calendar: Calendar) -> str:
    """For a calendar that `parse_cron` made."""
    (rule,) = calendar.rules
    clock = _times(rule.times)
    months = [value for choices in rule.days.marks for field, value in choices if field is Field.MONTH]
    days = [_any_day(choices) for choices in rule.days.marks if choices[0][0] is not Field.MONTH]
    parts = [clock]
    if days:
        parts.append(f"on {', if that is '.join(days)}")
    elif clock.startswith("at") and ":" in clock:
        parts.append("every day")
    if months:
        parts.append(f"in {_listed(_ranges(months, lambda month: _MONTHS[month - 1]))}")
    return ", ".join(parts)


def _times(times: Times) -> str:
    hours, minutes, seconds = (list(members(bits)) for bits in (times.hours, times.minutes, times.seconds))
    if len(hours) * len(minutes) * len(seconds) <= _MOST_CLOCK_TIMES:
        ends = [""] if seconds == [0] else [f":{second:02}" for second in seconds]
        return f"at {_listed([f'{h:02}:{m:02}{end}' for h in hours for m in minutes for end in ends])}"
    parts = [] if seconds == [0] else [_within(seconds, "second")]
    if len(minutes) < 60 or not parts:
        step = _step(minutes, 60) if parts else None
        parts.append(f"in every {_ordinal(step)} minute" if step else _within(minutes, "minute"))
    if len(hours) == 24:
        larger = "minute" if len(minutes) == 60 else "hour"
        return ", ".join(parts) + ("" if "every" in parts[-1] else f" of every {larger}")
    if len(hours) == hours[-1] - hours[0] + 1:
        return f"{', '.join(parts)}, from {hours[0]:02}:{minutes[0]:02} to {hours[-1]:02}:{minutes[-1]:02}"
    if step := _step(hours, 24):
        return f"{', '.join(parts)}, in every {_ordinal(step)} hour from midnight"
    return f"{', '.join(parts)}, in the hours {_listed(_ranges(hours, str))}"


def _within(numbers: list[int], unit: str) -> str:
    if step := _step(numbers, 60):
        return f"every {unit}" if step == 1 else f"every {step} {unit}s"
    return f"at {unit}{'s' if numbers[1:] else ''} {_listed(_ranges(numbers, str))}"


def _step(numbers: list[int], cycle: int) -> int | None:
    """Only a step that divides the cycle is even: `*/7` in the minutes has a gap of 4 before each hour."""
    step = numbers[1] if numbers[1:] else 0
    return step if step and cycle % step == 0 and numbers == list(range(0, cycle, step)) else None


def _any_day(choices: Sequence[Mark]) -> str:
    dates = [value for field, value in choices if field is Field.DAY and value > 0]
    weekdays = [value or 7 for field, value in choices if field is Field.WEEKDAY]
    parts = [f"the {_listed(_ranges(dates, _ordinal))} of the month"] if dates else []
    parts += filter(None, map(_special_day, choices))
    return _listed(parts + _ranges(weekdays, _WEEKDAYS.__getitem__), "or" if parts else "and")


def _special_day(mark: Mark) -> str | None:
    match mark:
        case Field.DAY, value if value < 0:
            return f"the {'' if value == -1 else _ordinal(-value) + '-'}last day of the month"
        case Field.WORKDAY, _:
            return "the last weekday of the month"
        case Field.NEAREST_WORKDAY, value:
            return f"the weekday nearest the {_ordinal(value)}"
        case Field.NTH_WEEKDAY, value:
            instance, weekday = divmod(value, 7)
            return f"the {'last' if instance < 0 else _ordinal(instance)} {_WEEKDAYS[weekday]} of the month"
    return None


def _ranges(numbers: list[int], name: Callable[[int], str]) -> list[str]:
    parts = []
    for _, pairs in groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0]):
        names = [name(number) for _, number in pairs]
        parts += [f"{names[0]} to {names[-1]}"] if len(names) > 2 else names
    return parts


def _listed(parts: list[str], joiner: str = "and") -> str:
    return f"{', '.join(parts[:-1])} {joiner} {parts[-1]}" if parts[1:] else parts[0]


def _ordinal(number: int) -> str:
    return f"{number}{'th' if 10 < number < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"
