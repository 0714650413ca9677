"""Phrases such as "M-F" and "end of month", rewritten in the words that the grammar has."""

from __future__ import annotations

from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.syntax.tokens import Token, tokens_in
from rota_protocol.schedules.english.syntax.values import is_year
from rota_protocol.schedules.english.syntax.words import Rewrite, Words
from rota_protocol.schedules.english.units import UNIT_WORDS

_PLAINER = {
    "other than": "except",
    "apart from": "except",
    "but not": "except",
    "and not": "except",
    "but never": "except",
    "not": "except",
    "but also": "also",
    "but only": "",
    "and only": "",
    "only": "",
    "as well as": "and",
    "nightly": "every night",
    "weeknight": "weekday night",
    "week day": "weekday",
    "week days": "weekday",
    "every noon": "daily at noon",
    "every midnight": "daily at midnight",
    "alternate": "other",
    "penultimate": "2nd last",
    "next to last": "2nd last",
    "half to yearly": "every 6 months",
    "half to hourly": "every 30 minutes",
    "half to hour": "half hour",
    "half to past": "half past",
    "quarter to past": "quarter past",
    "mwf": "mon, wed, fri",
    "m to w to f": "mon, wed, fri",
    "all days": "every day",
    "tth": "tue, thu",
    "tuth": "tue, thu",
}
_DAY_LETTERS = {"su": 1, "m": 2, "mo": 2, "tu": 3, "w": 4, "we": 4, "th": 5, "f": 6, "fr": 6, "sa": 7}
_UNCLEAR_DAY_LETTERS = {"t": "'Tu' or 'Th'", "s": "'Sa' or 'Su'"}


def _standing_for(words: Words, start: Token, text: str) -> list[Token]:
    return [token._replace(place=words.since(start)) for token in tokens_in(text)[:-1]]


def _plainer_words(words: Words) -> list[Token] | None:
    start, before = words.peek(), words.peek(-1)
    for phrase, plainer in _PLAINER.items():
        if phrase.startswith(start.word) and words.accept_phrase(phrase):
            needs_every = phrase == "alternate" and before.word != "every"
            return _standing_for(words, start, f"every {plainer}" if needs_every else plainer)
    return None


def _day_letters(words: Words) -> list[Token] | None:
    """M-F; Mo, We, Fr; on Th"""
    before = words.peek(-1)
    follows_count = before.kind in ("cardinal", "decimal") and words.peek(-2).word in ("every", *UNIT_WORDS)
    if not _may_be_a_day(words.peek()) or (follows_count and words.peek().word in UNIT_WORDS):
        return None
    listed = [words.take()]
    while words.peek().word in ("to", "and", ",") and _may_be_a_day(words.peek(1)):
        listed += [words.take(), words.take()]
    if len(listed) == 1 and (
        before.word not in ("on", "every", "except", "but") or listed[0].word in UNIT_WORDS
    ):
        return None
    for token in listed:
        if token.word in _UNCLEAR_DAY_LETTERS:
            raise token.place.refusal(
                f"two days begin with this letter; write {_UNCLEAR_DAY_LETTERS[token.word]}"
            )
    return [
        token._replace(kind="day", word=f"{token.word}.", value=_DAY_LETTERS[token.word])
        if token.word in _DAY_LETTERS
        else token
        for token in listed
    ]


def _may_be_a_day(token: Token) -> bool:
    return token.kind == "day" or token.word in _DAY_LETTERS or token.word in _UNCLEAR_DAY_LETTERS


def _edge_of_a_period(words: Words) -> list[Token] | None:
    """end of the month; start of each quarter; year-end; top of the hour"""
    start = words.take()
    if start.word in ("month", "quarter", "year"):
        gap = int(words.peek().place.text == "-")
        if words.peek(gap).word != "end" or words.peek(gap + 1).word == "of":
            return None
        words.position += gap + 1
        return _standing_for(words, start, f"last day of the {start.word}")
    both = start.word == "starting" and (words.accept_phrase("and end") or words.accept_phrase("and the end"))
    if start.word not in ("end", "starting", "top") or not words.accept("of"):
        return None
    ahead = 0
    while words.peek(ahead).word in ("the", "every", "a", "other") or _is_count(words.peek(ahead)):
        ahead += 1
    unit = UNIT_WORDS.get(words.peek(ahead).word)
    if unit is units.HOUR and start.word != "end" and not both:
        words.accept_phrase("the hour")
        return _standing_for(words, start, ":00")
    if unit is units.WEEK:
        raise start.place.refusal(
            "weeks begin and end on different days by custom; name the day: 'every friday'"
        )
    if start.word == "top" or (unit and unit.length_s < units.WEEK_S) or words.peek(ahead).word == "business":
        raise start.place.refusal("name the time instead, as in 'at 17:00' or 'every hour at :59'")
    edge = "first and last" if both else "last" if start.word == "end" else "first"
    return _standing_for(words, start, f"{edge} day of")


def _is_count(token: Token) -> bool:
    return token.kind == "cardinal" and not is_year(token)


def _halves(words: Words) -> list[Token] | None:
    """every one and a half hours; every hour and a half; every 2 hours and a half; every half a day"""
    if words.peek(-1).word != "every":
        return None
    start = words.peek()
    if words.accept("half"):
        while words.accept("to", "of", "a"):
            continue
        return _standing_for(words, start, "0.5")
    whole = words.take().value if start.kind == "cardinal" else 1
    unit = [words.take()] if words.peek().word in UNIT_WORDS else []
    if not (words.accept_phrase("and a half") or words.accept_phrase("to and to a to half")):
        return None
    return _standing_for(words, start, f"{whole}.5") + unit


def _days_at_an_edge(words: Words) -> list[Token] | None:
    """first 5 days; last 3 business days"""
    edge, count = words.take(), words.take()
    if edge.word not in ("first", "last") or not _is_count(count) or not 2 <= count.value <= 31:
        return None
    if words.peek().word not in ("days", "weekday", "business"):
        return None
    first, last = (1, count.value) if edge.word == "first" else (-count.value, -1)
    place = words.since(edge)
    return [
        Token("ordinal", "", first, place),
        Token("word", "to", 0, place),
        Token("ordinal", "", last, place),
    ]


IDIOMS: tuple[Rewrite, ...] = (_plainer_words, _day_letters, _edge_of_a_period, _halves, _days_at_an_edge)
