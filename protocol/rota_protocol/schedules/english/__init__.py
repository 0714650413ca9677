"""English schedules, such as "every weekday at 9am except in august".

The text passes through `words`, then `grammar` and `values`, which give `clauses`. `afterthoughts` and
`conjunctions` group these into rules, `terms` sorts a rule's clauses by unit, and `dates` and `time_of_day` give
them meaning.
"""

from __future__ import annotations

import re
from datetime import tzinfo

from rota_protocol.schedules.calendar import Calendar, Rule
from rota_protocol.schedules.english.afterthoughts import check_times, move_afterthoughts
from rota_protocol.schedules.english.clauses import Clause
from rota_protocol.schedules.english.conjunctions import alternatives_in, exceptions_in
from rota_protocol.schedules.english.dates import Dates
from rota_protocol.schedules.english.grammar import read_sentence
from rota_protocol.schedules.english.terms import Terms
from rota_protocol.schedules.english.time_of_day import TimeOfDay
from rota_protocol.schedules.english.words import Words
from rota_protocol.schedules.source import Place, check_text

MAX_PARTS = 32
_LOOKS_LIKE_CRON = re.compile(r"\s*(?:[\d*?/,-]+\s+){4}\S")


def parse_english(text: str, zone: tzinfo) -> Calendar:
    """The calendar that `text` describes in `zone`. Refuses one that is malformed or can never fire."""
    check_text("schedule", text)
    if _LOOKS_LIKE_CRON.match(text):
        raise Place("schedule", text, 0, len(text)).refusal("this goes in `cron`; `schedule` takes English")
    sentence = read_sentence(Words(text))
    move_afterthoughts(sentence)
    alternatives = [part for group in sentence.alternatives for part in alternatives_in(group)]
    exceptions = [part for group in sentence.exceptions for part in exceptions_in(group)]
    if excess := (alternatives + exceptions)[MAX_PARTS:]:
        raise _place(excess[0]).refusal(f"the limit is {MAX_PARTS} alternatives and exceptions in all")
    for exception in exceptions:
        check_times(alternatives, exception)

    calendar = Calendar(
        zone,
        tuple(_rule(part, is_exception=False) for part in alternatives),
        tuple(_rule(part, is_exception=True) for part in exceptions),
    )
    for part, rule in zip(alternatives, calendar.rules, strict=True):
        if not Calendar(zone, (rule,)).ever_fires():
            raise _place(part).refusal("it never fires: no moment meets all of this")
    if exceptions and not calendar.ever_fires():
        everything = [clause for part in exceptions for clause in part]
        raise _place(everything).refusal("it never fires: the exceptions leave nothing")
    return calendar


def _rule(clauses: list[Clause], is_exception: bool) -> Rule:
    terms = Terms(clauses, is_exception)
    time = TimeOfDay(terms)
    return Rule(Dates(terms).days, time.times, time.fixed_time, time.grid)


def _place(clauses: list[Clause]) -> Place:
    places = [clause.place for clause in clauses]
    return min(places)._replace(stop=max(place.stop for place in places))
