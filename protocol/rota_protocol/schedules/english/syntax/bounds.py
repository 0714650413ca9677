"""The grammar of clauses that limit a schedule: "from 9am to 5pm", "before the 15th", "starting on 2030-01-01"."""

from __future__ import annotations

from datetime import date

from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import Bounds, checked
from rota_protocol.schedules.english.syntax import values
from rota_protocol.schedules.english.syntax.tokens import Token
from rota_protocol.schedules.english.syntax.vocabulary import DELAY_ADVICE
from rota_protocol.schedules.english.syntax.words import Words
from rota_protocol.schedules.english.units import Unit

OPENING_WORDS = ("between", "from", "starting", "after", "before", "until")
_NAMED_UNITS = {
    "time": units.CLOCK,
    "past": units.MINUTE,
    "date": units.DATE,
    "day": units.DAY_OF_WEEK,
    "month": units.MONTH,
}
_WHOLE_DATE = "write a date that bounds a schedule with its year, as 2030-01-31"


def read_bounds(words: Words) -> Bounds:
    start = words.peek()
    word = words.take().word if start.word in OPENING_WORDS else "from"  # "9am-5pm"
    if word == "starting":
        words.accept("at", "on", "in", "from")
    is_definite = words.peek().word == "the"
    one, unit = _read_bound(words)
    ends = [one]
    two_ended = word not in ("after", "before", "until")
    if two_ended and words.accept("to", "until", *(("and", ",") if word == "between" else ())):
        other, other_unit = _read_bound(words)
        ends.append(other)
        if unit and other_unit and unit is not other_unit:
            raise other.place.refusal(f"expected a {unit.name}, like the start of the range")
        unit = unit or other_unit
    elif word == "between":
        raise words.expected("'and' and the end of the range")
    elif unit not in (None, units.CLOCK, units.YEAR) and one.kind == "cardinal" and not is_definite:
        raise words.since(start).refusal(DELAY_ADVICE)
    elif one.kind == "ordinal" and words.peek().word == "of" and unit in (None, units.DAY):
        raise words.since(start).refusal(_WHOLE_DATE)

    numbers = _bound_values(ends, unit)
    bounds = Bounds(words.since(start), unit, word, ordinal=any(end.kind == "ordinal" for end in ends))
    if word not in ("before", "until"):
        bounds.first = numbers[0]
        bounds.first_notation = ends[0].notation
    if word in ("before", "until") or len(ends) == 2:
        bounds.last = numbers[-1]
        bounds.last_notation = ends[-1].notation
        bounds.excludes_last = word == "before"
    return bounds


def _read_bound(words: Words) -> tuple[Token, Unit | None]:
    definite = words.accept("the")
    token = words.peek()
    if whole_date := _read_date_in_words(words):
        return whole_date, units.DATE
    if token.kind in _NAMED_UNITS:
        return words.take(), _NAMED_UNITS[token.kind]
    if token.word in ("a", "half"):
        raise token.place.refusal(DELAY_ADVICE)
    if not values.is_number(token):
        raise words.expected("a time, a date, a name or a number")
    token = values.read_number(words)
    if definite and not values.is_year(token):
        token = token._replace(kind="ordinal")
    # "from 9 to 17 weekdays" names the days; it does not count them.
    named = None if words.peek().word == "weekday" else values.read_unit(words)
    if named:
        return token, named.unit
    return token, units.YEAR if values.is_year(token) else values.read_period(words, units.DAY)


def _read_date_in_words(words: Words) -> Token | None:
    """march 15, 2030; 15th of march 2030"""
    start = words.peek()
    if start.kind == "month" and values.is_number(words.peek(1)):
        month, day = words.take(), words.take()
    elif values.is_number(start) and words.peek(1).kind == "month":
        day, month = words.take(), words.take()
    elif values.is_number(start) and words.peek(1).word == "of" and values.is_year(words.peek(3)):
        day = words.take()
        _ = words.take()
        month = words.take()
    else:
        return None
    words.accept(",")
    year = words.take()
    if month.kind != "month" or not values.is_year(year):
        raise start.place._replace(stop=max(day.place, month.place).stop).refusal(_WHOLE_DATE)
    checked(year.place, units.YEAR, year.value)
    try:
        ordinal = date(year.value, month.value, day.value).toordinal()
    except (ValueError, OverflowError):
        raise words.since(start).refusal("there is no such date") from None
    return Token("date", "", ordinal, words.since(start))


def _bound_values(ends: list[Token], unit: Unit | None) -> list[int]:
    if unit is units.CLOCK:
        return [end.as_time().second for end in ends]
    if ends[0].value < 0 or ends[-1].value < -1:
        raise ends[0].place.refusal(
            "'last' can only end a range; write 'on the last ...' or 'on the last 5 days'"
        )
    if unit is None:
        return [end.value for end in ends]
    return [unit.values[-1] if end.value < 0 else values.value_in(unit, end) for end in ends]
