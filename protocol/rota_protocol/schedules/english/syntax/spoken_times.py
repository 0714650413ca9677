"""Times in several words, such as "seven thirty pm" and "quarter to nine", rewritten as one token each."""

from __future__ import annotations

import re

from rota_protocol.schedules.clock import DAY_S, MINUTE_S
from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import checked
from rota_protocol.schedules.english.clock_times import DAY_PARTS, Notation, placed_in, readings_in
from rota_protocol.schedules.english.syntax.tokens import Token, second_of_day
from rota_protocol.schedules.english.syntax.values import is_day, is_time
from rota_protocol.schedules.english.syntax.words import Rewrite, Words
from rota_protocol.schedules.english.units import UNIT_WORDS

_HALVES = {"am": Notation.AM, "a.m": Notation.AM, "pm": Notation.PM, "p.m": Notation.PM}
MINUTES_IN = {"half": 30, "quarter": 15}
# Elsewhere, as in "on 12.10", the same figures could be a date.
_BEFORE_A_TIME = ("", "at", "from", "to", "between", "and", ",", "after", "before", "until", "daily", "day")


def _figures(words: Words) -> list[Token] | None:
    """9.30; at 1730; from 0900 to 1700"""
    before = words.peek(-1)
    token = words.take()
    if token.kind == "decimal" and (before.word in _BEFORE_A_TIME or is_day(before)):
        match = re.fullmatch(r"(\d\d?)\.(\d\d)", token.word)
    elif token.kind == "cardinal" and (
        before.word == "at" or "0" in (token.word[:1], words.peek(-3).word[:1])
    ):
        match = re.fullmatch(r"(\d\d)(\d\d)", token.word)
    else:
        return None
    if not match:
        return None
    second = second_of_day(token.place, int(match[1]), int(match[2]))
    return [Token("time", token.word, second, token.place, Notation.of_hour(match[1], has_minutes=True))]


def _spelt_hour(words: Words) -> list[Token] | None:
    """seven pm; seven thirty; nine oh five; nine o'clock; twelve noon"""
    before = words.peek(-1)
    hour = words.take()
    if hour.kind != "cardinal" or not hour.word.isalpha() or before.word == "every":
        return None
    position = words.position
    minute = _read_spelt_minute(words)
    words.accept("o'clock", "oclock")
    if hour.value == 12 and not minute and words.peek().word in ("noon", "midnight"):
        return [words.take()._replace(place=words.since(hour))]
    half = words.take().word if words.peek().word in _HALVES else ""
    if words.position == position:
        return None
    place = words.since(hour)
    second = second_of_day(place, hour.value, minute, half=half[:1])
    return [Token("time", hour.word, second, place, _HALVES.get(half, hour.notation))]


def _read_spelt_minute(words: Words) -> int:
    has_oh = words.peek().word in ("oh", "o")
    gap = int(has_oh or words.peek().place.text == "-")
    minute = words.peek(gap)
    is_spelt = minute.kind == "cardinal" and minute.place.text[0].isalpha()
    # "nine-eleven" is a range of hours, whereas "nine-thirty" cannot be.
    lowest = 1 if has_oh else 15 if gap else 10
    if not is_spelt or minute.value < lowest or (has_oh and minute.value > 9):
        return 0
    words.position += gap + 1
    return minute.value


def _minutes_from_an_hour(words: Words) -> list[Token] | None:
    """half past nine; 10 minutes to 5pm; 15 and 45 minutes past the hour"""
    before, start = words.peek(-1), words.peek()
    if before.word == "every" or before.kind == "month":
        return None
    words.accept("a")
    amounts = _read_list(words)
    last = amounts[-1]
    if not all(amount.kind == "cardinal" or amount.word in MINUTES_IN for amount in amounts[::2]):
        return None
    names_unit = UNIT_WORDS.get(words.peek().word) is units.MINUTE
    words.position += names_unit
    direction = words.take().word
    # Without such a sign "10 to 5" is a range, and "5 minutes after 9" may end a step.
    is_spelt = last.place.text[0].isalpha() and last.value % 5 == 0
    is_opening = before.word in ("at", "") and (names_unit or is_spelt or words.peek(1).word == "hour")
    if direction != "past" and not (
        direction in ("to", "after", "before") and (is_opening or last.word == "quarter")
    ):
        return None
    sign = 1 if direction in ("past", "after") else -1
    if is_time(words.peek()):
        if len(amounts) > 1:
            return None
        hour = words.take().as_time()
        lists_hours = words.peek().word in ("and", ",") and words.peek(1).kind == "cardinal"
        is_next_alike = words.peek(2).word in ("past", "to") or words.peek(2).word in UNIT_WORDS
        if hour.second % units.HOUR.length_s or (lists_hours and not is_next_alike):
            raise words.since(start).refusal("write the time in figures, as 9:10")
        second = (hour.second + sign * _minutes(last) * MINUTE_S) % DAY_S
        return [Token("time", "time", second, words.since(start), hour.notation)]
    names_hour = words.accept_phrase("the hour") or (words.peek().word, words.peek(1).word) == (
        "every",
        "hour",
    )
    if not (names_hour or direction == "past" or (last.word == "quarter" and direction != "before")):
        return None
    amounts[::2] = [Token("past", "past", sign * _minutes(one) % 60, one.place) for one in amounts[::2]]
    return amounts


def _minutes(amount: Token) -> int:
    return MINUTES_IN.get(amount.word) or checked(amount.place, units.MINUTE, amount.value)


def _mark_of_the_hour(words: Words) -> list[Token] | None:
    """on the hour; on the half hour; on the hour and half hour"""
    start = words.peek()
    if not words.accept("on", "at"):
        return None
    marks = [start._replace(word="at")]
    while True:
        position = words.position
        joiner = [words.take()] if len(marks) > 1 and words.peek().word == "and" else []
        is_definite = words.accept("the")
        is_half = words.accept_phrase("half hour")
        if not (joiner or (is_definite and len(marks) == 1)) or not (is_half or words.accept("hour")):
            words.position = position
            return marks if len(marks) > 1 else None
        marks += [*joiner, Token("past", "past", 30 * is_half, words.since(start))]


def _part_of_the_day(words: Words) -> list[Token] | None:
    """8 in the evening; 6 and 9 at night"""
    if words.peek(-1).kind == "month" or words.peek(-1).word == "the":
        return None
    listed = _read_list(words)
    has_part = words.accept_phrase("in the") or words.accept("at")
    part = words.take().word
    if not (has_part and part in DAY_PARTS and all(map(is_time, listed[::2]))):
        return None
    # In "at 9 and 5 in the afternoon" the part of the day is the last time's alone.
    if len(listed) > 1 and not readings_in(part, listed[0].as_time()):
        return None
    times = [placed_in(part, token.as_time()) for token in listed[::2]]
    listed[::2] = [Token("time", "time", time.second, time.place, time.notation) for time in times]
    return listed


def _read_list(words: Words) -> list[Token]:
    """The next token and the numbers or times listed after it, with the joining word between each two."""
    listed = [words.take()]
    while words.peek().word in ("and", ",") and is_time(words.peek(1)):
        listed += [words.take(), words.take()]
    return listed


# The order matters: "half past nine in the evening" is built from the inside out.
SPOKEN_TIMES: tuple[Rewrite, ...] = (
    _figures,
    _spelt_hour,
    _minutes_from_an_hour,
    _mark_of_the_hour,
    _part_of_the_day,
)
