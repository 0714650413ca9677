"""Text as people type it, cut into words, numbers, times and dates."""

from __future__ import annotations

import re
import unicodedata
from datetime import date
from typing import Literal, NamedTuple

from rota_protocol.errors import Refused, suggest
from rota_protocol.schedules.clock import HOUR_S, MINUTE_S
from rota_protocol.schedules.english.clauses import checked
from rota_protocol.schedules.english.units import UNIT_WORDS, YEAR
from rota_protocol.schedules.source import DAY_NAMES, MONTH_NAMES, Place

Kind = Literal["word", "cardinal", "ordinal", "time", "past", "date", "day", "month", "end"]


class Token(NamedTuple):
    kind: Kind
    word: str
    value: int  # a time is the second of the day, a date its ordinal, a day 1 for Sunday
    place: Place


_TOKEN = re.compile(
    r"""(?P<date>\d{4}-\d\d-\d\d(?!\d))
      | (?P<slashed>\d+(?:/\d+)+)
      | (?P<hour>\d+) (?:[:.](?P<minute>\d\d))? (?::(?P<second>\d\d))?
        \s* (?:o'?clock\s*)? (?:(?P<half>[ap])\.?\ ?m\b\.? | (?P<noon>noon|midnight)\b)
      | (?P<hour24>\d+) (?: :(?P<minute24>\d\d) (?::(?P<second24>\d\d))? (?!\d) | \s*o'?clock )
      | :(?P<past>\d\d)(?!\d)
      | (?P<malformed>\d*[.:]\d+)
      | (?P<number>\d+) (?P<suffix>(?:st|nd|rd|th)\b)?
      | (?P<word>[a-z]+) \.?
      | \S""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
# Dashes, curly apostrophes and invisible characters come with text pasted from documents.
_PLAIN = (
    dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-")
    | dict.fromkeys([0x85, 0x200B, 0x2028, 0x2029, 0x2060, 0xFEFF], " ")
    | {0x2019: "'"}
)


def _counted(words: str) -> dict[str, int]:
    return dict(zip(words.split(), [*range(21), *range(30, 100, 10)], strict=True))


_CARDINALS = _counted(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"
)
_ORDINALS = _counted(
    "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth thirtieth fortieth fiftieth "
    "sixtieth seventieth eightieth ninetieth"
)
_VALUES: dict[str, tuple[Kind, int]] = {
    **{word: ("cardinal", number) for word, number in _CARDINALS.items()},
    **{word: ("ordinal", number) for word, number in _ORDINALS.items()},
    **{name: ("month", number) for name, number in MONTH_NAMES.items()},
    **{name + plural: ("day", number + 1) for name, number in DAY_NAMES.items() for plural in ("", "s")},
    "noon": ("time", 12 * HOUR_S),
    "midday": ("time", 12 * HOUR_S),
    "midnight": ("time", 0),
}
_SYNONYMS = {
    synonym: word
    for word, synonyms in {
        "every": "each",
        "at": "@",
        "and": "& / or",
        "also": "; plus",
        "except": "excluding",
        "to": "- through thru",
        "until": "till til",
        "starting": "start starts beginning",
        "in": "during",
        "last": "final",
        "weekday": "weekdays workday workdays",
        "weekend": "weekends",
        "business": "working",
        "quarter": "quarters",
        "fortnight": "fortnights",
        "yearly": "annually",
        "daily": "everyday",
    }.items()
    for synonym in synonyms.split()
}
_OTHER_WORDS = "on of the from between after before other half past instance hourly weekly monthly quarterly"
_KNOWN = [*_VALUES, *_SYNONYMS, *_SYNONYMS.values(), *UNIT_WORDS, *_OTHER_WORDS.split()]
# Words that are spelt right, so that the nearest known one would be no help.
_ADVICE = {
    word: advice
    for advice, words in {
        "name the time instead, as in 'every day at 2am'": (
            "night nights nightly overnight tonight morning mornings afternoon afternoons evening evenings"
        ),
        "the zone goes in the `timezone` option, as 'America/New_York'": (
            "utc gmt z et ct mt pt est edt cst cdt mst mdt pst pdt bst cet cest eet eest ist jst aest local "
            "america europe asia africa australia pacific eastern central"
        ),
    }.items()
    for word in words.split()
}


class Words:
    """A cursor over a schedule's tokens."""

    def __init__(self, text: str) -> None:
        self._tokens = _tokens(unicodedata.normalize("NFKC", text).translate(_PLAIN))
        self.position = 0

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self.position + ahead, len(self._tokens) - 1)]

    def take(self) -> Token:
        token = self.peek()
        self.position += 1
        return token

    def accept(self, *words: str) -> bool:
        """Pass over the next token if it is one of these words."""
        found = self.peek().word in words
        self.position += found
        return found

    def since(self, first: Token) -> Place:
        return first.place._replace(stop=self.peek(-1).place.stop)

    def expected(self, what: str) -> Refused:
        token = self.peek()
        if token.word in _ADVICE:
            return token.place.refusal(_ADVICE[token.word])
        misspelt = token.kind == "word" and token.word not in _KNOWN
        return token.place.refusal(f"expected {what}{suggest(token.word, _KNOWN) if misspelt else ''}")


def _tokens(text: str) -> list[Token]:
    tokens: list[Token] = []
    for match in _TOKEN.finditer(text.rstrip(" \t\r\n.")):
        tokens.append(_token(match, Place("schedule", text, *match.span())))
        _join_tens(tokens)
    return [*tokens, Token("end", "", 0, Place("schedule", text, len(text), len(text)))]


def _token(match: re.Match[str], place: Place) -> Token:
    word = (match["word"] or match[0]).lower()
    if match["number"]:
        return Token("ordinal" if match["suffix"] else "cardinal", word, int(match["number"]), place)
    if match["hour"] or match["hour24"]:
        return Token("time", word, _second_of_day(match, place), place)
    if match["past"]:
        return Token("past", word, int(match["past"]), place)
    if match["malformed"]:
        raise place.refusal("write a time as 9:05, and a step as a whole number ('90 minutes')")
    if match["slashed"]:
        raise place.refusal("this could be a date or a list; write 'dec 25', 2030-12-25 or '12 and 25'")
    if match["date"]:
        try:
            day = date.fromisoformat(word)
        except ValueError:
            raise place.refusal("there is no such date") from None
        checked(place, YEAR, day.year)
        return Token("date", word, day.toordinal(), place)
    kind, value = _VALUES.get(word, ("word", 0))
    return Token(kind, _SYNONYMS.get(word, word), value, place)


def _second_of_day(match: re.Match[str], place: Place) -> int:
    hour, minute, second = (
        int(match[part] or match[f"{part}24"] or 0) for part in ("hour", "minute", "second")
    )
    if minute > 59 or second > 59:
        raise place.refusal("minutes and seconds must be 0 to 59")
    if match["noon"]:
        if (hour, minute, second) != (12, 0, 0):
            raise place.refusal("noon and midnight are at 12:00")
        hour = 12 if match["noon"].lower() == "noon" else 0
    elif match["half"]:
        if hour > 12:
            raise place.refusal("with am or pm the hour must be 1 to 12")
        hour = hour % 12 + (12 if match["half"].lower() == "p" else 0)
    elif hour > 23 and (hour, minute, second) != (24, 0, 0):
        raise place.refusal("the hour must be 0 to 23")
    return hour * HOUR_S + minute * MINUTE_S + second


def _join_tens(tokens: list[Token]) -> None:
    """Make one token of a final "forty five" or "twenty-first"."""
    ones = tokens[-1]
    if not (ones.word in _CARDINALS or ones.word in _ORDINALS) or not 1 <= ones.value <= 9:
        return
    hyphenated = len(tokens) > 2 and tokens[-2].place.text == "-"
    length = 3 if hyphenated else 2
    if len(tokens) < length or _CARDINALS.get(tokens[-length].word, 0) < 20:
        return
    tens = tokens[-length]
    if ones.word == "second" and tens.value > 20:  # "every thirty second" means the unit
        return
    value = tens.value + ones.value
    tokens[-length:] = [Token(ones.kind, str(value), value, tens.place._replace(stop=ones.place.stop))]
