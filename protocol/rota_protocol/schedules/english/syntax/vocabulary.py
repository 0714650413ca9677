"""The words that a schedule may hold, and what to say about those that it may not."""

from __future__ import annotations

from typing import Literal

from rota_protocol.schedules.clock import HOUR_S
from rota_protocol.schedules.english.units import UNIT_WORDS
from rota_protocol.schedules.source import DAY_NAMES, MONTH_NAMES, ZONE_ADVICE, ZONE_WORDS, spelling_hint

Kind = Literal["word", "cardinal", "ordinal", "decimal", "time", "past", "date", "day", "month", "end"]


def _counted(words: str) -> dict[str, int]:
    return dict(zip(words.split(), [*range(21), *range(30, 100, 10)], strict=True))


CARDINALS = _counted(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"
)
ORDINALS = _counted(
    "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
    "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth thirtieth fortieth fiftieth "
    "sixtieth seventieth eightieth ninetieth"
)
VALUES: dict[str, tuple[Kind, int]] = {
    **{word: ("cardinal", number) for word, number in CARDINALS.items()},
    **{word: ("ordinal", number) for word, number in ORDINALS.items()},
    **{name: ("month", number) for name, number in MONTH_NAMES.items()},
    **{name + plural: ("day", number + 1) for name, number in DAY_NAMES.items() for plural in ("", "s")},
    "noon": ("time", 12 * HOUR_S),
    "midday": ("time", 12 * HOUR_S),
    "midnight": ("time", 0),
}
SYNONYMS = {
    synonym: word
    for word, synonyms in {
        "every": "each",
        "a": "an",
        "at": "@",
        "and": "& / or",
        "also": "; plus",
        "except": "excluding excepting skip skipping",
        "to": "- through thru",
        "until": "till til",
        "starting": "start starts beginning",
        "after": "following",
        "in": "during",
        "last": "final",
        "nearest": "closest",
        "weekday": "weekdays workday workdays",
        "weekend": "weekends",
        "weeknight": "weeknights",
        "business": "working work",
        "quarter": "quarters",
        "fortnight": "fortnights",
        "yearly": "annually",
        "daily": "everyday",
        "morning": "mornings",
        "afternoon": "afternoons",
        "evening": "evenings",
        "night": "nights",
    }.items()
    for synonym in synonyms.split()
}
_OTHER_WORDS = (
    "on of the from between before other half past instance minutely hourly nightly weekly fortnightly monthly "
    "quarterly once twice times end but not only"
)
_KNOWN = [*VALUES, *SYNONYMS, *SYNONYMS.values(), *UNIT_WORDS, *_OTHER_WORDS.split()]

DELAY_ADVICE = (
    "this is a delay or a single moment, not a schedule; to repeat, write 'every 5 minutes' or 'every monday'; "
    "to run once, submit with `delay` or `at`"
)
# Words that are spelt right, so that the nearest known one would be no help.
_ADVICE = dict.fromkeys(ZONE_WORDS, ZONE_ADVICE) | {
    word: advice
    for advice, words in {
        DELAY_ADVICE: "now today tonight tomorrow yesterday next this later ago immediately asap soon",
        "holidays are not known; list them, as in 'except on dec 25 and jan 1'": (
            "holiday holidays bank public federal christmas xmas easter thanksgiving"
        ),
        "name the time instead, as in 'at 7am'": (
            "overnight dawn dusk sunrise sunset lunch lunchtime breakfast dinner early late eod cob noonish"
        ),
        "name the hours instead, as in 'every hour from 9am to 5pm on weekdays'": "office peak daytime nighttime",
        "name the months instead, as in 'in jun-aug'": "spring summer autumn fall winter season q fiscal",
        "name the day instead, as in 'on the 15th'": "mid middle midweek midmonth payday",
        "a schedule has no length or count; give it an end, as in 'until 17:00' or 'until 2030-06-30'": "for",
        "a schedule is exact; name the time, and spread it with the `jitter` option": (
            "about around approximately roughly random randomly few several couple sometime sometimes"
        ),
        "write a step with a start, as in 'every 2 days starting on 2030-01-01', or list the values": "odd even",
        "this does not say when; name the times or days, or a step: 'every 2 weeks', 'every 6 months'": (
            "bi semi biweekly bimonthly biannually biennially semiweekly semimonthly semiannually"
        ),
        "a schedule has no conditions; write 'except on monday', or decide in the job": "if unless when while",
        "this is an event, not a time; trigger the job when the node starts": "startup boot reboot",
        "the finest step is 'every second'; the `interval` option goes finer": "ms millisecond milliseconds",
        "to fire at no time, leave out `schedule`": "never none off disabled manual manually",
        "iCalendar rules are not read; write 'every 2 weeks on monday' or the like": "rrule freq dtstart",
    }.items()
    for word in words.split()
}


def explain_unexpected(word: str, expected: str) -> str:
    """Why a schedule cannot have `word` where `expected` should stand."""
    if word in _ADVICE:
        return _ADVICE[word]
    return f"expected {expected}{'' if word in _KNOWN else spelling_hint(word, _KNOWN)}"
