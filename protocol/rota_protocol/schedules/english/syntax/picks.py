"""The grammar of clauses that name values: "on monday", "march 15", "the first weekday after the 15th"."""

from __future__ import annotations

from dataclasses import replace

from rota_protocol.schedules.days import FRIDAY, MONDAY, Shift
from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import Clause, Pick, Step, is_day_pick
from rota_protocol.schedules.english.syntax import values
from rota_protocol.schedules.english.syntax.tokens import Token
from rota_protocol.schedules.english.syntax.vocabulary import DELAY_ADVICE
from rota_protocol.schedules.english.syntax.words import Words
from rota_protocol.schedules.english.units import UNIT_WORDS

_WORKDAYS = frozenset(range(MONDAY, FRIDAY + 1))
_LONGEST_SHIFT = 31


def read_pick(words: Words, what: str) -> list[Clause]:
    words.accept("the")
    token = words.peek()
    if relative := read_relative_day(words):
        return relative
    if token.word == "business":
        if not values.read_unit(words):
            raise token.place.refusal(
                "name the hours instead, as in 'every hour from 9am to 5pm on weekdays'"
            )
        return [Pick(words.since(token), units.DAY_OF_WEEK, [range(2, 7)])]
    if values.is_day(token):
        return [values.read_days(words)]
    if token.kind == "month":
        return _read_months(words)
    if token.kind == "date":
        return [values.read_list(words, units.DATE, lambda token: token.kind == "date")]
    if values.is_year(token):
        return [values.read_list(words, units.YEAR, values.is_year)]
    if values.is_number(token):
        return read_numbered(words)
    if token.word in UNIT_WORDS and words.peek(1).kind == "cardinal":  # "on day 15"
        pick = values.read_list(words, values.take_unit(words), lambda token: token.kind == "cardinal")
        if pick.unit is units.DAY and words.peek(2).word == "month":
            values.read_period(words, units.DAY)
        return [pick]
    if words.peek(-1).word == "in" and token.word in ("a", "half"):
        raise token.place.refusal(DELAY_ADVICE)
    raise words.expected(what)


def read_numbered(words: Words) -> list[Clause]:
    """A numbered pick, with the quarter or year in which it is counted."""
    pick = values.read_numbered(words)
    start = words.peek()
    if start.word == "in" and values.is_year(words.peek(1)) and _is_counted_day(pick, words.peek(-1)):
        raise pick.place.refusal(
            "this could be the year's or each month's; write 'of 2030' or 'of the month in 2030'"
        )
    if pick.unit.within_day and start.word == "of" and not _opens_period_of(pick, words):
        raise pick.place.refusal("name the day and the time, as in 'the last day of march at 23:59'")
    if start.word == "of" and values.is_year(words.peek(1)):  # "the last day of 2030"
        return [pick, Step(words.peek(1).place, units.YEAR, 1, encloses=True)]
    gap = 1 + (words.peek(1).word == "the")
    period = words.peek(gap).word
    if start.word not in ("of", "in") or period not in ("quarter", "year"):
        return [pick]
    words.position += gap + 1
    unit, count = (units.MONTH, 3) if period == "quarter" else (units.YEAR, 1)
    step = Step(words.since(start), unit, count, quarters=period == "quarter", encloses=True)
    return [replace(pick, in_every_period=True), step]


def _is_counted_day(pick: Pick, last_word: Token) -> bool:
    return is_day_pick(pick) and not pick.in_every_period and last_word.kind != "ordinal"


def _opens_period_of(pick: Pick, words: Words) -> bool:
    """Whether the "of" at the cursor leads to something that the hour or minute can be counted in."""
    after = words.peek(1)
    return after.word in ("the", "every") or (pick.unit is units.HOUR and values.is_day(after))


def _read_months(words: Words) -> list[Clause]:
    months = values.read_list(words, units.MONTH, lambda token: token.kind == "month")
    if values.is_number(words.peek()) and not values.is_year(words.peek()):  # "march 15"
        return [months, values.read_numbered(words)]
    return [months]


def read_relative_day(words: Words) -> list[Clause]:
    """A day that is found from another. If none stands here, the list is empty and nothing is read."""
    position = words.position
    start = words.peek()
    clauses = _read_nearest_workday(words)
    if not clauses:
        words.position = position
        clauses = _read_shifted_day(words)
    if not clauses:
        words.position = position
    return [
        replace(clause, place=words.since(start)) if is_day_pick(clause) else clause for clause in clauses
    ]


def _read_nearest_workday(words: Words) -> list[Clause]:
    """weekday nearest the 15th; nearest business day to the 1st"""
    leads = words.accept("nearest")
    if _read_weekdays(words) != _WORKDAYS or not (leads or words.accept("nearest")):
        return []
    words.accept("to")
    words.accept("the")
    pick = values.read_numbered(words)
    if pick.unit is not units.DAY or min(pick.values) < 0:
        raise pick.place.refusal("expected a day of the month, such as 'the 15th'")
    return [replace(pick, unit=units.NEAREST_WORKDAY)]


def _read_shifted_day(words: Words) -> list[Clause]:
    """first monday after the 15th; the friday before dec 25; 3 days before the last day"""
    before = words.peek(-1).word
    number = values.read_number(words) if values.is_number(words.peek()) else None
    # "every monday before the 15th" and "mondays before the 15th" are all such Mondays.
    is_one_day = words.peek().kind == "day" and not words.peek().word.endswith("s") and before != "every"
    weekdays = _read_weekdays(words)
    repeats = values.read_period(words, units.INSTANCE) is not None or before == "every"
    inclusive = words.accept_phrase("on and")
    direction = words.take().word
    if not (
        weekdays
        and direction in ("after", "before")
        and (number or is_one_day or before == "the" or inclusive)
    ):
        return []
    is_ordinal = number is not None and number.kind == "ordinal"
    nth = number.value if number else 1
    # "the first monday before the 15th" and "the last friday after the 15th" could count from either end.
    if (is_ordinal and (nth < 0) != (direction == "before")) or not 0 < abs(nth) <= _LONGEST_SHIFT:
        return []
    has_article = words.accept("the")
    ahead = words.peek()
    is_date = ahead.kind in ("ordinal", "month", "date") or ahead.word == "last"
    if not (is_date or (ahead.kind == "cardinal" and (has_article or words.peek(1).kind == "month"))):
        return []
    clauses = read_pick(words, "a date")
    days = [clause for clause in clauses if isinstance(clause, Pick) and is_day_pick(clause)]
    if len(days) != 1 or days[0].shift or days[0].unit is units.DAY_OF_WEEK:
        return []
    if days[0].unit is units.DATE and (
        repeats or not (number or before == "the") or any(len(span) > 1 for span in days[0].ranges)
    ):
        return []
    days[0].shift = Shift(weekdays, abs(nth) if direction == "after" else -abs(nth), inclusive)
    return clauses


def _read_weekdays(words: Words) -> frozenset[int]:
    """The weekdays that "monday", "weekday" or "day" stands for; none for any other word."""
    is_business = words.accept("business")
    token = words.take()
    if token.kind == "day" and not is_business:
        return frozenset({token.value - 1})
    if UNIT_WORDS.get(token.word) is units.DAY:
        return _WORKDAYS if is_business else frozenset(range(7))
    return _WORKDAYS if token.word == "weekday" else frozenset()
