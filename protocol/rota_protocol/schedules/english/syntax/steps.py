"""The grammar of clauses that say how often: "hourly", "twice a day", and whatever follows "every"."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction

from rota_protocol.schedules.clock import DAY_S
from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import Clause, Pick, Step
from rota_protocol.schedules.english.clock_times import DAY_PARTS
from rota_protocol.schedules.english.syntax import picks, values
from rota_protocol.schedules.english.syntax.tokens import Token
from rota_protocol.schedules.english.syntax.vocabulary import DELAY_ADVICE
from rota_protocol.schedules.english.syntax.words import Words
from rota_protocol.schedules.english.units import UNIT_WORDS, Unit

_ADVERBS = {
    "minutely": (units.MINUTE, 1),
    "hourly": (units.HOUR, 1),
    "daily": (units.DAY, 1),
    "weekly": (units.WEEK, 1),
    "fortnightly": (units.WEEK, 2),
    "monthly": (units.MONTH, 1),
    "quarterly": (units.MONTH, 3),
    "yearly": (units.YEAR, 1),
}
_MULTIPLES = {"fortnight": (units.WEEK, 2), "quarter": (units.MONTH, 3)}
_FIRINGS = {"once": 1, "twice": 2, "thrice": 3}
# A month has no exact length, so it cannot be divided.
_DIVIDES_INTO = {
    units.YEAR: (units.MONTH, 12),
    units.WEEK: (units.DAY, 7),
    units.DAY: (units.HOUR, 24),
    units.HOUR: (units.MINUTE, 60),
    units.MINUTE: (units.SECOND, 60),
}
_LONGEST_STEP_S = 100 * 366 * DAY_S


def read_how_often(words: Words) -> list[Clause]:
    """The clauses that say how often. If none stands here, the list is empty and nothing is read."""
    start = words.peek()
    if start.word in _ADVERBS:
        return [Step(words.take().place, *_ADVERBS[start.word], quarters=start.word == "quarterly")]
    if words.accept("every"):
        return _read_every(words, start)
    if start.word in _FIRINGS:
        return _read_frequency(words, start, _FIRINGS[words.take().word])
    if start.kind == "cardinal" and words.peek(1).word in ("times", "time", "x"):
        words.position += 2
        return _read_frequency(words, start, start.value)
    return []


def _read_frequency(words: Words, start: Token, firings: int) -> list[Clause]:
    clauses = _read_every(words, start) if words.accept("a", "per") else read_how_often(words)
    if not clauses:
        raise start.place.refusal(DELAY_ADVICE) if firings == 1 else words.expected("'a day' or the like")
    first = clauses[0]
    if isinstance(first, Step):
        return [replace(first, place=words.since(start), firings=firings), *clauses[1:]]
    return [Step(start.place, units.DAY, 1, firings=firings), *clauses] if firings != 1 else clauses


def _read_every(words: Words, start: Token) -> list[Clause]:
    token = words.peek()
    if any(map(words.accept_phrase, ("quarter hour", "quarter to hour", "quarter of a hour"))):
        return [Step(words.since(start), units.MINUTE, 15)]
    if words.accept("other"):
        if words.peek().kind == "day":
            step = Step(words.since(start), units.WEEK, 2)
            return [step, replace(values.read_days(words), in_every_period=True)]
        return [_read_step(words, start, 2)]
    if token.word == "second" and not _second_is_a_number(words):
        return [_read_step(words, start, 1)]
    if token.kind == "decimal":
        return [_read_fractional_step(words, start)]
    if token.kind == "ordinal" or token.word == "last":
        return picks.read_relative_day(words) or _read_every_nth(words, start)
    if token.kind == "cardinal" and words.peek(1).kind != "month":
        return [_read_step(words, start, words.take().value)]
    if token.word in UNIT_WORDS or token.word in _MULTIPLES or token.word in DAY_PARTS:
        return [_read_step(words, start, 1)]
    clauses = picks.read_pick(words, "a number, a unit or a day")
    return [
        replace(clause, in_every_period=True) if isinstance(clause, Pick) else clause for clause in clauses
    ]


def _second_is_a_number(words: Words) -> bool:
    after = words.peek(1)
    if after.word in ("and", ",", "to"):
        return values.is_number(words.peek(2))
    counted = (*UNIT_WORDS, *_MULTIPLES, *DAY_PARTS, "last", "weekday", "weekend", "business")
    if after.word == "of" and (words.peek(2).kind == "month" or words.peek(3).word == "month"):
        raise words.peek().place.refusal(
            "this could be a date or a step; write 'on the 2nd' or 'every 1 second'"
        )
    return after.word in counted or after.kind == "day"


def _read_every_nth(words: Words, start: Token) -> list[Clause]:
    """A step in "every 3rd hour", but a date in "every 3rd day of the month" or "every last friday"."""
    position = words.position
    number = words.take()
    is_multiple = words.peek().word in (*_MULTIPLES, *DAY_PARTS)
    named = values.read_unit(words)
    is_step = named and (named.unit.within_day or not named.period_named) and named.unit is not units.WORKDAY
    has_period = words.peek().word in ("of", "in")
    of_a_date = has_period and named is not None and not named.unit.within_day
    counts_workdays = named == (units.WORKDAY, False) and not has_period
    words.position = position
    if (is_step or is_multiple) and number.value > 1 and not of_a_date:
        return [_read_step(words, start, words.take().value)]
    counts_weeks = words.peek(1).kind == "day" and words.peek(2).word not in ("of", "in")
    if number.value > 1 and counts_weeks:
        raise number.place.refusal(
            f"this could count weeks or the days of a month; write 'every {number.value} weeks on "
            f"{words.peek(1).place.text}' or add 'of the month'"
        )
    if number.value > 1 and counts_workdays:
        raise number.place.refusal(
            "weekdays cannot be counted across weeks; name them, or add 'of the month'"
        )
    return picks.read_numbered(words)


def _read_fractional_step(words: Words, start: Token) -> Step:
    number = words.take()
    if words.peek().word not in UNIT_WORDS:
        raise words.expected("a unit such as 'hours' or 'days'")
    unit = values.take_unit(words)
    count = Fraction(number.word)
    if unit.within_day and number.word.endswith((".15", ".30", ".45")):
        raise number.place.refusal(
            "this could be a fraction or a clock reading; write '1h30m' or '1.5 hours'"
        )
    while count.denominator > 1 and unit in _DIVIDES_INTO:
        unit, parts = _DIVIDES_INTO[unit]
        count *= parts
    if count.denominator > 1:
        raise words.since(start).refusal(
            f"this is no whole number of {unit.name}s; write '45 days' or the like"
        )
    return _checked(Step(words.since(start), unit, int(count)))


def _read_step(words: Words, start: Token, count: int) -> Step:
    restarts = False
    quarters = words.peek().word == "quarter"
    unit: Unit
    if words.peek().word in _MULTIPLES:
        unit, multiple = _MULTIPLES[words.take().word]
        count *= multiple
    elif words.peek().word in DAY_PARTS:  # The word stays, to be read as the part of the day.
        return _checked(Step(start.place._replace(stop=words.peek().place.stop), units.DAY, count))
    elif named := values.read_unit(words):
        unit = named.unit
        restarts = named.period_named or named.unit is units.INSTANCE
    elif values.is_day(words.peek()):
        raise words.peek().place.refusal("count in weeks, as in 'every 2 weeks on sat and sun'")
    else:
        raise words.expected("a unit such as 'minutes' or 'days'")
    if unit is units.WORKDAY and not restarts:
        raise words.since(start).refusal("weekdays cannot be counted across weeks; name them: 'on mon, wed'")
    while unit.within_day:  # "every 1 hour and 30 minutes"
        gap = int(words.peek().word == "and")
        more = words.peek(gap)
        finer = UNIT_WORDS.get(words.peek(gap + 1).word)
        if more.kind != "cardinal" or finer is None or finer.length_s >= unit.length_s:
            break
        words.position += gap + 1
        unit, count = values.take_unit(words), count * unit.length_s // finer.length_s + more.value
    return _checked(Step(words.since(start), unit, count, restarts, quarters))


def _checked(step: Step) -> Step:
    if not 0 < step.length_s <= _LONGEST_STEP_S:
        raise step.place.refusal("a step must be more than zero and at most 100 years")
    if step.restarts and step.count > len(step.unit.values):
        raise step.place.refusal("this step is longer than its period; leave out 'of the ...'")
    return step
