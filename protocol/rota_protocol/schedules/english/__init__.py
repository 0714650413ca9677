"""English schedules, such as "every weekday at 9am except in august".

`syntax` turns the text into `clauses`. `meaning` groups these into rules, refuses a rule whose clauses have no plain
meaning together, and works out the dates and times of the rest.
"""

from __future__ import annotations

import re
from datetime import tzinfo

from rota_protocol.schedules.calendar import Calendar, Rule
from rota_protocol.schedules.clock import ALL_DAY, seconds_of_day
from rota_protocol.schedules.cron_dialects import refuse_wrapper
from rota_protocol.schedules.english.clauses import Clause, is_within_day, place_of
from rota_protocol.schedules.english.meaning.am_pm import check_sentence, place_day_parts
from rota_protocol.schedules.english.meaning.combinations import check_combination
from rota_protocol.schedules.english.meaning.conjunctions import alternatives_in, exceptions_in
from rota_protocol.schedules.english.meaning.dates import Dates
from rota_protocol.schedules.english.meaning.open_bounds import check_open_bounds
from rota_protocol.schedules.english.meaning.redundant_steps import (
    check_firings,
    follow_named_months,
    with_plain_steps,
)
from rota_protocol.schedules.english.meaning.terms import Terms
from rota_protocol.schedules.english.meaning.time_of_day import TimeOfDay
from rota_protocol.schedules.english.meaning.trailing_clauses import move_trailing_clauses
from rota_protocol.schedules.english.syntax.grammar import read_sentence
from rota_protocol.schedules.source import Place, check_text

MAX_PARTS = 32
_LOOKS_LIKE_CRON = re.compile(r"\s*(?:(?:[\d*?/,-]+\s+){4}\S|(?:[\d*?/,-]+\s+)+[*?]|@[a-z]+ly\s*$)")


def parse_english(text: str, zone: tzinfo) -> Calendar:
    """The calendar that `text` describes in `zone`. Refuses one that is malformed, unclear or can never fire."""
    check_text("schedule", text)
    refuse_wrapper("schedule", text)
    if _LOOKS_LIKE_CRON.match(text):
        raise Place("schedule", text, 0, len(text)).refusal("this goes in `cron`; `schedule` takes English")
    alternatives, exceptions = _parts(text)
    calendar = Calendar(
        zone,
        tuple(_rule(part, is_exception=False) for part in alternatives),
        tuple(_rule(part, is_exception=True) for part in exceptions),
    )
    for part, rule in zip(alternatives, calendar.rules, strict=True):
        if not Calendar(zone, (rule,)).ever_fires():
            raise place_of(part).refusal("it never fires: no moment meets all of this")
    for part, exception in zip(exceptions, calendar.exceptions, strict=True):
        _check_takes_effect(part, exception, calendar)
    if exceptions and not calendar.ever_fires():
        everything = [clause for part in exceptions for clause in part]
        raise place_of(everything).refusal("it never fires: the exceptions leave nothing")
    return calendar


def _parts(text: str) -> tuple[list[list[Clause]], list[list[Clause]]]:
    """The clauses of each alternative, and those of each exception."""
    sentence = read_sentence(text)
    move_trailing_clauses(sentence)
    for group in sentence.alternatives + sentence.exceptions:
        place_day_parts(group)
        check_firings(group)
        follow_named_months(group)
    check_sentence(sentence)
    alternatives = [part for group in sentence.alternatives for part in alternatives_in(group)]
    exceptions = [part for group in sentence.exceptions for part in exceptions_in(group)]
    if excess := (alternatives + exceptions)[MAX_PARTS:]:
        raise place_of(excess[0]).refusal(f"the limit is {MAX_PARTS} alternatives and exceptions in all")
    return alternatives, exceptions


def _rule(clauses: list[Clause], is_exception: bool) -> Rule:
    terms = Terms(with_plain_steps(clauses), is_exception)
    check_open_bounds(terms)
    check_combination(terms)
    time = TimeOfDay(terms)
    return Rule(Dates(terms).days, time.times, time.fixed_time, time.grid)


def _check_takes_effect(clauses: list[Clause], exception: Rule, calendar: Calendar) -> None:
    """In "weekdays at 9am except friday at 5pm" the exception takes nothing away, so something else was meant."""
    if exception.times == ALL_DAY:
        return
    if not any(seconds_of_day(rule.times) & seconds_of_day(exception.times) for rule in calendar.rules):
        raise place_of(filter(is_within_day, clauses)).refusal(
            "the schedule never fires at this time; check am and pm, or to give some days another time, "
            "write 'mon-thu at 9am also friday at 5pm'"
        )
