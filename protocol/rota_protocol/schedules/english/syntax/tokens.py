"""Text as people type it, cut into words, numbers, times and dates."""

from __future__ import annotations

import re
import unicodedata
from datetime import date
from typing import NamedTuple

from rota_protocol.schedules.clock import HOUR_S, MINUTE_S
from rota_protocol.schedules.english.clauses import checked
from rota_protocol.schedules.english.clock_times import Notation, Time
from rota_protocol.schedules.english.syntax.vocabulary import CARDINALS, ORDINALS, SYNONYMS, VALUES, Kind
from rota_protocol.schedules.english.units import HOUR, YEAR
from rota_protocol.schedules.source import Place


class Token(NamedTuple):
    kind: Kind
    word: str
    value: int  # a time is the second of the day, a date its ordinal, a day 1 for Sunday
    place: Place
    notation: Notation = Notation.TWENTY_FOUR  # of a time, or of a number that may turn out to be an hour

    def as_time(self) -> Time:
        second = self.value if self.kind == "time" else checked(self.place, HOUR, self.value) * HOUR_S
        return Time(second, self.notation, self.place)


_TOKEN = re.compile(
    r"""(?P<date>\d{4}-\d\d-\d\d(?!\d))
      | (?P<slashed>\d+(?:/\d+)+)
      | (?P<hour>\d+) (?:[:.](?P<minute>\d\d))? (?::(?P<second>\d\d))?
        \s* (?:o'?clock\s*)? (?:(?P<half>[ap])\.?\ ?m\b\.? | (?P<noon>noon|midnight)\b)
      | (?P<hour24>\d+) (?: :(?P<minute24>\d\d) (?::(?P<second24>\d\d))? (?!\d) | \s*o'?clock )
      | :(?P<past>\d\d)(?!\d)
      | (?P<decimal>\d*\.\d+) (?![.\d]*\d)
      | (?P<malformed>\d*(?:[.:]\d+)+)
      | (?P<number>\d+) (?P<suffix>(?:st|nd|rd|th)\b)?
      | (?P<word>o'clock|[ap]\.m\b|[a-z]+) \.?
      | \S""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
# Dashes, curly apostrophes and invisible characters come with text pasted from documents.
_PLAIN = (
    dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-")
    | dict.fromkeys([0x85, 0x200B, 0x2028, 0x2029, 0x2060, 0xFEFF], " ")
    | {0x2019: "'"}
)


def tokens_in(typed: str) -> list[Token]:
    # Normalising would make "11/2" of a one and the sign for a half.
    text = unicodedata.normalize("NFKC", typed.replace("\u00bd", ".5")).translate(_PLAIN)
    tokens: list[Token] = []
    for match in _TOKEN.finditer(text.rstrip(" \t\r\n.")):
        tokens.append(_token(match, Place("schedule", text, *match.span())))
        _join_tens(tokens)
    return [*tokens, Token("end", "", 0, Place("schedule", text, len(text), len(text)))]


def _token(match: re.Match[str], place: Place) -> Token:
    word = (match["word"] or match[0]).lower()
    if match["number"]:
        kind: Kind = "ordinal" if match["suffix"] else "cardinal"
        notation = Notation.of_hour(match["number"], has_minutes=False)
        return Token(kind, word, int(match["number"]), place, notation)
    if match["hour"] or match["hour24"]:
        return Token("time", word, _second_of_day(match, place), place, _notation(match))
    if match["past"]:
        return Token("past", word, int(match["past"]), place)
    if match["decimal"]:
        return Token("decimal", word, 0, place)
    if match["malformed"]:
        raise place.refusal("write a time as 9:05, and a date as 2030-12-25")
    if match["slashed"]:
        raise place.refusal("this could be a date or a list; write 'dec 25', 2030-12-25 or '12 and 25'")
    if match["date"]:
        try:
            day = date.fromisoformat(word)
        except ValueError:
            raise place.refusal("there is no such date") from None
        checked(place, YEAR, day.year)
        return Token("date", word, day.toordinal(), place)
    kind, value = VALUES.get(word, ("word", 0))
    notation = Notation.NAMED if kind == "time" else Notation.of_hour(str(value), has_minutes=False)
    return Token(kind, SYNONYMS.get(word, word), value, place, notation)


def _notation(match: re.Match[str]) -> Notation:
    if match["noon"]:
        return Notation.NAMED
    if match["half"]:
        return Notation.PM if match["half"].lower() == "p" else Notation.AM
    return Notation.of_hour(match["hour24"], has_minutes=bool(match["minute24"]))


def _second_of_day(match: re.Match[str], place: Place) -> int:
    hour, minute, second = (
        int(match[part] or match[f"{part}24"] or 0) for part in ("hour", "minute", "second")
    )
    if not match["noon"]:
        return second_of_day(place, hour, minute, second, half=(match["half"] or "").lower())
    if (hour, minute, second) != (12, 0, 0):
        raise place.refusal("noon and midnight are at 12:00")
    return VALUES[match["noon"].lower()][1]


def second_of_day(place: Place, hour: int, minute: int, second: int = 0, *, half: str = "") -> int:
    """`half` is "a" or "p", or empty on the 24-hour clock."""
    if minute > 59 or second > 59:
        raise place.refusal("minutes and seconds must be 0 to 59")
    if half:
        if hour > 12:
            raise place.refusal("with am or pm the hour must be 1 to 12")
        hour = hour % 12 + (12 if half == "p" else 0)
    elif hour > 23 and (hour, minute, second) != (24, 0, 0):
        raise place.refusal("the hour must be 0 to 23")
    return hour * HOUR_S + minute * MINUTE_S + second


def _join_tens(tokens: list[Token]) -> None:
    """Make one token of a final "forty five" or "twenty-first"."""
    ones = tokens[-1]
    if not (ones.word in CARDINALS or ones.word in ORDINALS) or not 1 <= ones.value <= 9:
        return
    hyphenated = len(tokens) > 2 and tokens[-2].place.text == "-"
    length = 3 if hyphenated else 2
    if len(tokens) < length or CARDINALS.get(tokens[-length].word, 0) < 20:
        return
    tens = tokens[-length]
    if ones.word == "second" and tens.value > 20:  # "every thirty second" means the unit
        return
    value = tens.value + ones.value
    tokens[-length:] = [Token(ones.kind, str(value), value, tens.place._replace(stop=ones.place.stop))]
