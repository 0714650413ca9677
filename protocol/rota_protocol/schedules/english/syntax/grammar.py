"""The grammar of a sentence: from words to alternatives and exceptions, each a series of clauses."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import Clause, DayPart, Group, Segment, Sentence, Step
from rota_protocol.schedules.english.clock_times import DAY_PARTS
from rota_protocol.schedules.english.syntax import values
from rota_protocol.schedules.english.syntax.bounds import OPENING_WORDS, read_bounds
from rota_protocol.schedules.english.syntax.idioms import IDIOMS
from rota_protocol.schedules.english.syntax.picks import read_pick, read_relative_day
from rota_protocol.schedules.english.syntax.spoken_times import SPOKEN_TIMES
from rota_protocol.schedules.english.syntax.steps import read_how_often
from rota_protocol.schedules.english.syntax.tokens import tokens_in
from rota_protocol.schedules.english.syntax.vocabulary import DELAY_ADVICE
from rota_protocol.schedules.english.syntax.words import Words, rewritten
from rota_protocol.schedules.english.units import UNIT_WORDS


def read_sentence(text: str) -> Sentence:
    words = Words(reduce(rewritten, IDIOMS + SPOKEN_TIMES, tokens_in(text)))
    sentence = Sentence()
    if words.peek().word in ("except", "but"):
        raise words.peek().place.refusal("an exception needs a schedule before it")
    sentence.alternatives.append(Group(_read_segments(words)))
    while words.peek().kind != "end":
        words.accept("also")
        after_but = _read_but(words)
        excepts = after_but or words.accept("except")
        if excepts:
            words.accept("for")
        groups = sentence.exceptions if excepts or sentence.exceptions else sentence.alternatives
        groups.append(Group(_read_segments(words), after_but))
    return sentence


def _read_but(words: Words) -> bool:
    before, but = words.peek(-1), words.peek()
    if not words.accept("but"):
        return False
    # "hourly but on weekdays" may limit the schedule to those days, as "every day but on sundays" cannot.
    if words.peek().word in ("on", "at", "in", *OPENING_WORDS) and before.word not in ("day", "daily"):
        raise but.place.refusal(
            "this could leave these out or keep only these; write 'but not' or 'but only'"
        )
    return True


def _read_segments(words: Words) -> list[Segment]:
    segments = [Segment()]
    while True:
        _read_into(segments[-1], words)
        comma, conjunction = words.accept(","), words.accept("and")
        ahead = words.peek()
        if ahead.word in ("also", "except", "but") or (ahead.kind == "end" and not (comma or conjunction)):
            return segments
        has_time = any(clause.unit is units.CLOCK for clause in segments[-1].clauses)
        continues = ahead.word == "of" or (ahead.word == "at" and not conjunction and not has_time)
        if (comma or conjunction) and not continues:
            segments.append(Segment(after_and=conjunction))


def _read_into(segment: Segment, words: Words) -> None:
    position = words.position
    follows_day = values.is_day(words.peek(-1))
    words.accept("in", "at", "on")
    words.accept("the")
    if words.peek().word not in DAY_PARTS:
        words.position = position
        segment.clauses += _read_clause(words)
        return
    while True:  # "every morning and evening at 8", but not "every morning at 8 and evening at 6"
        part = words.take()
        segment.day_parts.append(DayPart(part.place, part.word, follows_day))
        if words.peek().word not in ("and", ",") or words.peek(1).word not in DAY_PARTS:
            return
        words.take()


def _read_clause(words: Words) -> list[Clause]:
    start = words.peek()
    if clauses := read_how_often(words) or read_relative_day(words):
        return clauses
    if words.accept("at"):
        ahead = words.peek(words.peek().word == "the")
        names_a_day = words.peek().word == "the" or ahead.word in ("first", "last", *UNIT_WORDS)
        if names_a_day and ahead.kind not in ("past", "time"):
            return read_pick(words, "a time such as 9:00")
        return [values.read_times(words)]
    if start.word in OPENING_WORDS or _opens_a_range_of_times(words):
        return [read_bounds(words)]
    if words.accept("on", "of", "in"):
        if words.peek().word == "every":
            encloses = start.word != "on"
            return [
                replace(one, encloses=encloses) if isinstance(one, Step) else one
                for one in read_how_often(words)
            ]
        _refuse_hyphenated_date(words)
        return read_pick(words, "a day, a month, a year or 'the' and a number")
    if start.kind in ("time", "past"):
        return [values.read_times(words)]
    if start.kind == "cardinal":
        _refuse_stray_number(words)
    return read_pick(words, "a clause such as 'every 5 minutes', 'at 9:00' or 'on monday'")


def _opens_a_range_of_times(words: Words) -> bool:
    first, joiner, last = map(words.peek, range(3))
    return joiner.word in ("to", "until") and values.is_time(first) and "time" in (first.kind, last.kind)


def _refuse_stray_number(words: Words) -> None:
    number = words.peek()
    if values.is_year(number):
        before = words.peek(-2 if words.peek(-1).word in (",", "and") else -1)
        if before.kind in ("month", "cardinal", "ordinal") or before.word in ("except", "but", "also", ""):
            return
        raise number.place.refusal(f"this could be a year or a time; write 'in {number.word}' or 'at 20:30'")
    if words.peek(1).word in UNIT_WORDS and words.peek(2).word in ("from", "after", "later", "ago"):
        raise number.place.refusal(DELAY_ADVICE)
    if words.peek(1).kind != "month":
        raise number.place.refusal("a number needs 'every', 'at', 'from' or 'on the' before it")


def _refuse_hyphenated_date(words: Words) -> None:
    """Nothing in "on 12-25" says that these are days of the month."""
    first, dash, last, after = map(words.peek, range(4))
    if first.kind == last.kind == "cardinal" and dash.place.text == "-":
        is_named = after.kind in ("month", "day") or after.word in ("of", "in", *UNIT_WORDS)
        if not is_named and min(first.value, last.value) <= 12 and not values.is_year(first):
            raise first.place._replace(stop=last.place.stop).refusal(
                "this could be a date or a range; write 'dec 25' or 'the 12th to the 25th'"
            )
