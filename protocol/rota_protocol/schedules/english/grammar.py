"""The grammar of clauses: from words to alternatives and exceptions, each a list of clauses."""

from __future__ import annotations

from dataclasses import dataclass, field

from rota_protocol.schedules.clock import DAY_S, HOUR_S
from rota_protocol.schedules.english import units, values
from rota_protocol.schedules.english.clauses import Bounds, Clause, Pick, Step
from rota_protocol.schedules.english.units import UNIT_WORDS, Unit
from rota_protocol.schedules.english.words import Token, Words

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
_PARTS_OF_AN_HOUR = {"half": 30, "quarter": 15}
_NAMED_UNITS = {"time": units.CLOCK, "date": units.DATE, "day": units.DAY_OF_WEEK, "month": units.MONTH}
_LONGEST_STEP_S = 100 * 366 * DAY_S

# A group's clauses, in the runs that "and" or a comma divides.
Group = list[list[Clause]]


@dataclass
class Sentence:
    alternatives: list[Group] = field(default_factory=list)
    exceptions: list[Group] = field(default_factory=list)


def read_sentence(words: Words) -> Sentence:
    sentence = Sentence()
    groups = sentence.alternatives
    if words.peek().word == "except":
        raise words.peek().place.refusal("an exception needs a schedule before it")
    while True:
        groups.append(_read_group(words))
        if words.peek().kind == "end":
            return sentence
        words.accept("also")
        if words.accept("except", "but"):
            words.accept("not", "for")
            groups = sentence.exceptions


def _read_group(words: Words) -> Group:
    runs = [_read_clause(words)]
    while True:
        comma, conjunction = words.accept(","), words.accept("and")
        joined = comma or conjunction
        ahead = words.peek()
        if ahead.word in ("also", "except") or (ahead.kind == "end" and not joined):
            return runs
        if (ahead.word, words.peek(1).word) == ("but", "not"):
            return runs
        if joined and ahead.word != "of" and (conjunction or ahead.word != "at" or _has_time(runs[-1])):
            runs.append([])
        runs[-1] += _read_clause(words)


def _has_time(clauses: list[Clause]) -> bool:
    return any(clause.unit is units.CLOCK for clause in clauses)


def _read_clause(words: Words) -> list[Clause]:
    start = words.peek()
    if start.word in _ADVERBS:
        return [Step(words.take().place, *_ADVERBS[start.word], quarters=start.word == "quarterly")]
    if start.word in ("biweekly", "bimonthly", "biannually", "twice"):
        raise start.place.refusal(
            "this does not say when; name the times or days, or a step: 'every 2 weeks'"
        )
    if words.accept("once"):
        if not words.accept("a", "an", "per", "every"):
            raise words.expected("'a day', 'an hour' or the like")
        return _read_every(words, start)
    if words.accept("every"):
        return _read_every(words, start)
    if words.accept("at"):
        if words.peek().word == "the" or words.peek().word in UNIT_WORDS:
            return _read_pick(words, "a time such as 9:00")
        return [values.read_times(words)]
    if words.accept("between", "from", "starting", "after", "before", "until"):
        return [_read_bounds(words, start)]
    if words.accept("on", "of", "in"):
        if words.accept("every"):
            return _read_every(words, start)
        if words.peek().word == "the" and words.peek(1).word == "hour":
            words.position += 2
            return [Pick.of(words.since(start), units.MINUTE, 0)]
        _refuse_hyphenated_date(words)
        return _read_pick(words, "a day, a month, a year or 'the' and a number")
    if start.kind == "time":
        ranged = words.peek(1).word in ("to", "until")
        return [_read_bounds(words, start) if ranged else values.read_times(words)]
    if start.kind == "cardinal" and not values.is_year(start) and words.peek(1).kind != "month":
        raise start.place.refusal("a number needs 'every', 'at' or 'on the' before it")
    return _read_pick(words, "a clause such as 'every 5 minutes', 'at 9:00' or 'on monday'")


def _refuse_hyphenated_date(words: Words) -> None:
    """Nothing in "on 12-25" says that these are days of the month."""
    first, dash, last, after = map(words.peek, range(4))
    if first.kind == last.kind == "cardinal" and dash.place.text == "-":
        is_named = after.kind in ("month", "day") or after.word in ("of", "in", *UNIT_WORDS)
        if not is_named and min(first.value, last.value) <= 12 and not values.is_year(first):
            raise first.place._replace(stop=last.place.stop).refusal(
                "this could be a date or a range; write 'dec 25' or 'the 12th to the 25th'"
            )


def _read_pick(words: Words, what: str) -> list[Clause]:
    words.accept("the")
    token = words.peek()
    if token.word == "business" and values.read_unit(words):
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
        return _read_numbered(words)
    if token.word in UNIT_WORDS and words.peek(1).kind == "cardinal":  # "on day 15"
        pick = values.read_list(words, UNIT_WORDS[words.take().word], lambda token: token.kind == "cardinal")
        if pick.unit is units.DAY and words.peek(2).word == "month":
            values.read_period(words, units.DAY)
        return [pick]
    raise words.expected(what)


def _read_numbered(words: Words) -> list[Clause]:
    pick = values.read_numbered(words)
    start = words.peek()
    if start.word == "of" and values.is_year(words.peek(1)):  # "the last day of 2030"
        return [pick, Step(words.peek(1).place, units.YEAR, 1)]
    if start.word == "of" and words.peek(1).word == "the" and words.peek(2).word in ("quarter", "year"):
        words.position += 2
        return [pick, _read_step(words, start, 1)]
    return [pick]


def _read_months(words: Words) -> list[Clause]:
    months = values.read_list(words, units.MONTH, lambda token: token.kind == "month")
    if values.is_number(words.peek()) and not values.is_year(words.peek()):  # "march 15"
        return [months, values.read_numbered(words)]
    return [months]


def _read_every(words: Words, start: Token) -> list[Clause]:
    token = words.peek()
    if token.word in _PARTS_OF_AN_HOUR:
        position = words.position
        words.take()
        while words.accept("to", "of", "an"):
            continue
        if words.accept("hour"):
            return [Step(words.since(start), units.MINUTE, _PARTS_OF_AN_HOUR[token.word])]
        words.position = position
    if words.accept("other"):
        if words.peek().kind == "day":
            return [Step(words.since(start), units.WEEK, 2), values.read_days(words)]
        return [_read_step(words, start, 2)]
    if token.word == "second" and not _second_is_a_number(words):
        return [_read_step(words, start, 1)]
    if token.kind == "ordinal" or token.word == "last":
        return _read_every_nth(words, start)
    if token.kind == "cardinal" and words.peek(1).kind != "month":
        return [_read_step(words, start, words.take().value)]
    if token.word in UNIT_WORDS or token.word in _MULTIPLES:
        return [_read_step(words, start, 1)]
    return _read_pick(words, "a number, a unit or a day")


def _second_is_a_number(words: Words) -> bool:
    after = words.peek(1)
    if after.word in ("and", ",", "to"):
        return values.is_number(words.peek(2))
    return after.word in UNIT_WORDS or after.word == "last" or after.kind == "day"


def _read_every_nth(words: Words, start: Token) -> list[Clause]:
    """A step in "every 3rd hour", but a date in "every 3rd day of the month" or "every last friday"."""
    position = words.position
    number = words.take()
    named = values.read_unit(words)
    is_step = named and (named.unit.within_day or not named.period_named) and named.unit is not units.WORKDAY
    of_a_month = words.peek().word == "of" and words.peek(1).kind == "month"
    words.position = position
    if is_step and number.word not in ("first", "last") and not of_a_month:
        return [_read_step(words, start, words.take().value)]
    either = words.peek(1).kind == "day" and number.value > 1 and words.peek(2).word not in ("of", "in")
    if either:
        raise number.place.refusal(
            f"this could count weeks or the days of a month; write 'every {number.value} weeks on "
            f"{words.peek(1).word}' or add 'of the month'"
        )
    return _read_numbered(words)


def _read_step(words: Words, start: Token, count: int) -> Step:
    restarts, quarters = False, words.peek().word == "quarter"
    if words.peek().word in _MULTIPLES:
        unit, multiple = _MULTIPLES[words.take().word]
        count *= multiple
    elif named := values.read_unit(words):
        unit, restarts = named.unit, named.period_named or named.unit is units.INSTANCE
    else:
        raise words.expected("a unit such as 'minutes' or 'days'")
    if unit is units.WORKDAY and not restarts:
        raise words.since(start).refusal("weekdays cannot be counted across weeks; name them: 'on mon, wed'")
    while unit.within_day:  # "every 1 hour and 30 minutes"
        gap = int(words.peek().word == "and")
        more, finer = words.peek(gap), UNIT_WORDS.get(words.peek(gap + 1).word)
        if more.kind != "cardinal" or finer is None or finer.length_s >= unit.length_s:
            break
        words.position += gap + 2
        unit, count = finer, count * unit.length_s // finer.length_s + more.value
    step = Step(words.since(start), unit, count, restarts, quarters)
    if not 0 < step.length_s <= _LONGEST_STEP_S:
        raise step.place.refusal("a step must be more than zero and at most 100 years")
    return step


def _read_bounds(words: Words, start: Token) -> Bounds:
    if start.word == "starting":
        words.accept("at", "on", "in", "from")
    one, unit = _read_bound(words)
    ends = [one]
    two_ended = start.word not in ("after", "before", "until")
    if two_ended and words.accept("to", "until", *(("and", ",") if start.word == "between" else ())):
        other, other_unit = _read_bound(words)
        ends.append(other)
        if unit and other_unit and unit is not other_unit:
            raise other.place.refusal(f"expected a {unit.name}, like the start of the range")
        unit = unit or other_unit
    elif start.word == "between":
        raise words.expected("'and' and the end of the range")

    numbers = _bound_values(ends, unit)
    bounds = Bounds(words.since(start), unit, ordinal=any(end.kind == "ordinal" for end in ends))
    if start.word in ("before", "until"):
        bounds.last, bounds.excludes_last = numbers[0], start.word == "before"
    else:
        bounds.first, bounds.last = numbers[0], numbers[1] if len(ends) == 2 else None
        bounds.anchors = start.word != "after"
    return bounds


def _read_bound(words: Words) -> tuple[Token, Unit | None]:
    definite = words.accept("the")
    token = words.peek()
    if token.kind in _NAMED_UNITS:
        words.take()
        if token.kind == "month" and values.is_number(words.peek()):
            raise words.peek().place.refusal("write a date that bounds a schedule as 2030-01-31")
        return token, _NAMED_UNITS[token.kind]
    if not values.is_number(token):
        raise words.expected("a time, a date, a name or a number")
    token = values.read_number(words)
    if words.peek().kind == "month":
        raise words.peek().place.refusal("write a date that bounds a schedule as 2030-01-31")
    # "from 9 to 17 weekdays" names the days; it does not count them.
    named = None if words.peek().word == "weekday" else values.read_unit(words)
    if named:
        return token, named.unit
    if values.is_year(token):
        return token, units.YEAR
    return token._replace(kind="ordinal") if definite else token, values.read_period(words, units.DAY)


def _bound_values(ends: list[Token], unit: Unit | None) -> list[int]:
    if unit is units.CLOCK:
        seconds = [values.second_of_day(end) for end in ends]
        shares_pm = ends[0].kind == "cardinal" and values.is_pm(ends[-1])  # "from 1 to 5pm"
        if shares_pm and seconds[0] + 12 * HOUR_S < seconds[-1]:
            seconds[0] += 12 * HOUR_S
        if ends[-1].kind == "cardinal" and seconds[-1] < seconds[0] <= seconds[-1] + 12 * HOUR_S:
            raise ends[-1].place.refusal("this could be am or pm; say which")
        return seconds
    if any(end.value < 0 for end in ends[: max(1, len(ends) - 1)]) or ends[-1].value < -1:
        raise ends[0].place.refusal("'last' can only end a range; write 'on the last ...'")
    if unit is None:
        return [end.value for end in ends]
    return [unit.values[-1] if end.value < 0 else values.value_in(unit, end) for end in ends]
