"""The grammar of values: lists of times, names and numbers, and the units that follow them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from rota_protocol.schedules.clock import DAY_S
from rota_protocol.schedules.days import nth_weekday
from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import Pick, checked
from rota_protocol.schedules.english.syntax.tokens import Token
from rota_protocol.schedules.english.syntax.vocabulary import DELAY_ADVICE
from rota_protocol.schedules.english.syntax.words import Words
from rota_protocol.schedules.english.units import UNIT_WITHIN, UNIT_WORDS, Unit

# A lone value is an item whose two ends are the same token.
Item = tuple[Token, Token]

_DAY_GROUPS = {"weekday": [range(2, 7)], "weekend": [range(7, 8), range(1, 2)]}


class Named(NamedTuple):
    unit: Unit
    period_named: bool


def is_number(token: Token) -> bool:
    return token.kind in ("cardinal", "ordinal") or token.word == "last"


def is_year(token: Token) -> bool:
    return token.kind == "cardinal" and token.value >= 1000


def is_day(token: Token) -> bool:
    return token.kind == "day" or token.word in _DAY_GROUPS


def is_time(token: Token) -> bool:
    return token.kind == "time" or (token.kind == "cardinal" and not is_year(token))


def read_items(words: Words, fits: Callable[[Token], bool], what: str) -> list[Item]:
    """A list of values and ranges. It ends before an "and" or a comma that joins another clause."""
    items = []
    while True:
        first = last = _read_value(words, fits, what)
        if words.accept("to"):
            if is_number(first) and words.peek().kind == "month":
                raise words.peek().place.refusal(
                    "a range of days stays in its month; write 'dec 24-31 and jan 1-2'"
                )
            last = _read_value(words, fits, what)
        items.append((first, last))
        end = words.position
        joined = words.accept(",") | words.accept("and")
        ahead = words.peek(words.peek().word == "the")
        if not (joined or _adjoins(last, ahead)) or not fits(ahead):
            words.position = end
            return items


def _adjoins(value: Token, following: Token) -> bool:
    """Whether a list goes on with nothing between its values, as "mon wed fri" does and "30th second" does not."""
    is_name = value.kind in ("day", "month", "time", "ordinal", "date")
    return is_name and following.kind == value.kind and following.word != "second"


def _read_value(words: Words, fits: Callable[[Token], bool], what: str) -> Token:
    words.accept("the")
    if not fits(words.peek()):
        raise words.expected(what)
    return read_number(words) if is_number(words.peek()) else words.take()


def read_number(words: Words) -> Token:
    """A number; "last" is -1, and "second to last" -2."""
    token = words.take()
    if token.word == "last":
        return token._replace(kind="ordinal", value=-1)
    # "25th to last day" is a range, so only the small ordinals count backwards across a "to".
    gap = int(words.peek().word == "to" and token.value in (2, 3))
    if token.kind == "ordinal" and token.value > 1 and words.peek(gap).word == "last":
        words.position += gap + 1
        words.accept("to")
        return Token("ordinal", "last", -token.value, words.since(token))
    return token


def take_unit(words: Words) -> Unit:
    token = words.take()
    if token.place.text == "M":
        raise token.place.refusal("M could be minutes or months; write 'minutes' or 'months'")
    return UNIT_WORDS[token.word]


def read_unit(words: Words) -> Named | None:
    if words.peek().word == "business" and UNIT_WORDS.get(words.peek(1).word) is units.DAY:
        words.position += 2
        unit = units.WORKDAY
    elif words.accept("weekday"):
        unit = units.WORKDAY
    elif words.peek().word in UNIT_WORDS:
        unit = take_unit(words)
        if unit is units.DAY and words.accept("instance", "instances"):
            unit = units.INSTANCE
    else:
        return None
    within = read_period(words, unit)
    return Named(within or unit, within is not None)


def read_period(words: Words, unit: Unit) -> Unit | None:
    """The unit that a following "of the month" or the like makes of `unit`."""
    start = words.position
    if words.accept("of", "in"):
        words.accept("the", "every", "a")
        period = UNIT_WORDS.get(words.take().word)
        if period and (unit, period) in UNIT_WITHIN:
            return UNIT_WITHIN[unit, period]
    words.position = start
    return None


def value_in(unit: Unit, token: Token) -> int:
    if token.word == "first":
        return unit.values[0]
    if token.value < 0:
        from_start = checked(token.place, unit, unit.values.stop + token.value)
        return token.value if unit.uneven else from_start
    return checked(token.place, unit, token.value)


def ranges_in(unit: Unit, items: list[Item]) -> list[range]:
    ranges = []
    for first, last in items:
        low, high = value_in(unit, first), value_in(unit, last)
        if low > 0 and high == -1:
            high = unit.values[-1]
        if (low < 0) != (high < 0) or (low > high and (low < 0 or unit in (units.YEAR, units.DATE))):
            raise last.place.refusal("a range must run forwards, with both ends counted from the same side")
        if low <= high:
            ranges.append(range(low, high + 1))
        else:
            ranges += [range(low, unit.values.stop), range(unit.values.start, high + 1)]
    return ranges


def read_days(words: Words) -> Pick:
    start = words.peek()
    ranges = []
    for first, last in read_items(words, is_day, "a day of the week"):
        if first is last and first.word in _DAY_GROUPS:
            ranges += _DAY_GROUPS[first.word]
        elif first.kind == last.kind == "day":
            ranges += ranges_in(units.DAY_OF_WEEK, [(first, last)])
        else:
            raise words.since(first).refusal("a range runs from one day's name to another's")
    return Pick(words.since(start), units.DAY_OF_WEEK, ranges)


def read_list(words: Words, unit: Unit, fits: Callable[[Token], bool]) -> Pick:
    start = words.peek()
    items = read_items(words, fits, f"a {unit.name}")
    return Pick(words.since(start), unit, ranges_in(unit, items))


def read_numbered(words: Words) -> Pick:
    """Such as "1st and 15th", "last hour", "100th day of the year", "first monday of the month"."""
    start, before = words.peek(), words.peek(-1)
    items = _read_numbers(words)
    is_amount = items[-1][1].kind == "cardinal" and before.word != "the"
    if is_amount and (
        words.peek().word in UNIT_WORDS or (before.word == "in" and words.peek().kind != "month")
    ):
        read_unit(words)
        raise words.since(start).refusal(DELAY_ADVICE)
    if words.peek().kind == "day":
        weekdays = read_list(words, units.DAY_OF_WEEK, lambda token: token.kind == "day").values
        instances = set[int]().union(*ranges_in(units.INSTANCE, items))
        monthly = read_period(words, units.INSTANCE) is not None
        values = (nth_weekday(nth, day - 1) for nth in instances for day in weekdays)
        return replace(Pick.of(words.since(start), units.NTH_WEEKDAY, *values), in_every_period=monthly)
    if words.peek().word == "weekend":
        raise words.peek().place.refusal("a weekend can straddle two months; name the day: 'first saturday'")
    is_past = start.word == "last" and before.word != "the" and words.peek(1).word not in ("of", "in")
    if is_past and words.peek().word in ("week", "month", "year"):
        raise start.place.refusal(DELAY_ADVICE)
    named = read_unit(words)
    period = None if named else read_period(words, units.DAY)
    unit = named.unit if named else period or units.DAY
    if named == (units.WEEK, False) and words.peek().word == "of" and words.peek(1).kind == "month":
        unit = units.WEEK_OF_MONTH
    if unit is units.WORKDAY and len(items) > 1 and items[-1][0].value < 0 and items[-2][1].value > 5:
        raise items[-2][1].place.refusal(
            "this could be a date or count weekdays; write 'the 15th day and the last weekday' or "
            "'the 15th weekday and the last weekday'"
        )
    period_named = named.period_named if named else period is not None
    return Pick(words.since(start), unit, ranges_in(unit, items), in_every_period=period_named)


def _read_numbers(words: Words) -> list[Item]:
    start = words.position
    items = read_items(words, lambda token: is_number(token) and not is_year(token), "a number")
    # No month has a 15th Friday, so in "the 15th and the last friday" the list ends after the date.
    dates = [last for _, last in items[:-1] if last.value > units.INSTANCE.values[-1]]
    if dates and words.peek().kind == "day":
        words.position = start
        return read_items(
            words, lambda token: is_number(token) and token.place <= dates[-1].place, "a number"
        )
    return items


def read_times(words: Words) -> Pick:
    """Such as "9:00 and 17:30", "9", ":15 and :45"."""
    start = words.peek()
    items = read_items(words, lambda token: is_time(token) or token.kind == "past", "a time such as 9:00")
    if all(token.kind == "past" for item in items for token in item):
        return Pick(words.since(start), units.MINUTE, ranges_in(units.MINUTE, items))
    if items[-1][1].kind == "cardinal":
        if words.peek().kind == "month" and (len(items) > 1 or not is_number(words.peek(1))):
            raise items[-1][1].place.refusal("this could be an hour or a day; put 'on' before the date")
        if words.peek().word in UNIT_WORDS and words.peek().kind == "word":
            raise items[-1][1].place.refusal("write a time as 9:00, and minutes past each hour as :15")
    for first, last in items:
        if first is not last:
            raise last.place.refusal("a range of times needs a step: 'every hour from 9:00 to 17:00'")
        if first.kind == "time" and first.value == DAY_S:
            raise first.place.refusal("24:00 can only end a range; a day begins at 0:00")
        if first.kind == "past":
            raise first.place.refusal("this time has no hour; write 9:15, or put 'also' before it")
    return Pick.of_times(words.since(start), [time.as_time() for time, _ in items])
