"""Which half of the day a time lies in.

A time without am or pm is on the 24-hour clock, unless the times around it suggest that the writer had the other half
of the day in mind. Then it is refused.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from rota_protocol.errors import Refused
from rota_protocol.schedules.clock import DAY_S, HOUR_S
from rota_protocol.schedules.english import units
from rota_protocol.schedules.english.clauses import Bounds, Clause, DayPart, Group, Pick, Sentence, checked
from rota_protocol.schedules.english.clock_times import HALF_DAY_S, Notation, Time, placed_in, readings_in
from rota_protocol.schedules.source import Place

_MARKED = (Notation.AM, Notation.PM)


def place_day_parts(group: Group) -> None:
    """Move the times that "every evening" or the like speaks of into that part of the day."""
    for segment in group.segments:
        if not segment.day_parts:
            continue
        timed = [other for other in group.segments if any(map(_has_times, other.clauses))]
        if segment in timed:
            timed = [segment]
        elif len(timed) != 1 or timed[0].day_parts:
            raise segment.day_parts[0].place.refusal(
                "name the time too, as in 'every night at 2am' or 'every hour from 6am to noon'"
            )
        timed[0].clauses = [_in_day_parts(clause, segment.day_parts) for clause in timed[0].clauses]
    group.segments = [segment for segment in group.segments if segment.clauses]


def _has_times(clause: Clause) -> bool:
    return clause.unit is units.CLOCK or (isinstance(clause, Bounds) and not (clause.unit or clause.ordinal))


def _in_day_parts(clause: Clause, parts: list[DayPart]) -> Clause:
    if not _has_times(clause):
        return clause
    if isinstance(clause, Bounds):
        return _window_in(clause, parts)
    assert isinstance(clause, Pick)
    times = clause.times
    if len(parts) == 1 or len(times) == 1:
        pairs = [(part, time) for part in parts for time in times]
    elif len(parts) == len(times):
        pairs = list(zip(parts, times, strict=True))
    else:
        raise clause.place.refusal("give each time its am or pm, and leave out the parts of the day")
    return Pick.of_times(clause.place, [_placed(part, time) for part, time in pairs])


def _window_in(bounds: Bounds, parts: list[DayPart]) -> Bounds:
    if len(parts) > 1:
        raise bounds.place.refusal("give each window its am or pm, and leave out the parts of the day")
    if bounds.first is None or bounds.last is None:
        raise bounds.place.refusal(f"the {parts[0].name} has no set limits; write 'from 6pm to 11pm'")
    first, last = bounds.first, bounds.last
    if bounds.unit is None:
        first, last = (checked(bounds.place, units.HOUR, hour) * HOUR_S for hour in (first, last))
    first = _placed(parts[0], Time(first, bounds.first_notation, bounds.place)).second
    if bounds.last_notation.is_open:  # The window ends when the clock next shows this time.
        last = (first + (last - first) % HALF_DAY_S) % DAY_S
    if parts[0].follows_day and last < first:
        raise _which_day(bounds.place)
    exact = Notation.TWENTY_FOUR
    return replace(
        bounds, unit=units.CLOCK, first=first, last=last, first_notation=exact, last_notation=exact
    )


def _placed(part: DayPart, time: Time) -> Time:
    if (
        part.follows_day
        and part.name == "night"
        and min(readings_in("night", time), default=DAY_S) < HALF_DAY_S
    ):
        raise _which_day(time.place)
    return placed_in(part.name, time)


def _which_day(place: Place) -> Refused:
    return place.refusal(
        "after midnight it is the next day; name the day that you mean, and leave out 'night'"
    )


def check_sentence(sentence: Sentence) -> None:
    """Once am or pm is written, a time without it is in doubt in any alternative."""
    picks = [
        clause for group in sentence.alternatives for clause in group.clauses if isinstance(clause, Pick)
    ]
    times = [time for pick in picks for time in pick.times]
    if any(time.notation in _MARKED for time in times):
        check_list(times)


def check_list(times: Sequence[Time]) -> None:
    notations = {time.notation for time in times}
    if Notation.TWENTY_FOUR in notations and notations.isdisjoint(_MARKED):
        return
    for earlier, time in pairwise(times):
        if time.notation.is_open and time.second <= earlier.second < time.second + HALF_DAY_S:
            raise _in_doubt(time.place)
    for index, time in enumerate(times):
        if time.notation is Notation.BARE and any(
            earlier.notation is Notation.PM for earlier in times[:index]
        ):
            raise _in_doubt(time.place)
        afternoon = next((later for later in times[index:] if later.notation is Notation.PM), None)
        if afternoon and time.notation.is_open:
            # Only order can settle it: in "9:00 and 5:30 pm" the first would otherwise come second.
            stays_in_order = time.second + HALF_DAY_S < afternoon.second
            if stays_in_order or time.notation is Notation.BARE:
                raise _in_doubt(time.place)


def settle_window(bounds: Bounds) -> None:
    """Let the start of "from 1 to 5pm" share its end's pm, and refuse an end that is in doubt."""
    first, last = bounds.first, bounds.last
    if first is None or last is None:
        return
    start, end = bounds.first_notation, bounds.last_notation
    if start.is_open and end is Notation.PM and first + HALF_DAY_S < last:
        if start is not Notation.BARE:
            raise _in_doubt(bounds.place)
        bounds.first = first + HALF_DAY_S
        return
    start_in_doubt = start.is_open and (end is Notation.AM or (last == 0 and start is Notation.BARE))
    # "from 18:00 to 8:00" is on the 24-hour clock throughout.
    is_24_hour = start is Notation.TWENTY_FOUR and first >= 13 * HOUR_S
    end_in_doubt = end.is_open and first < last + HALF_DAY_S and not is_24_hour
    if last <= first and (start_in_doubt or end_in_doubt):
        raise _in_doubt(bounds.place)


def _in_doubt(place: Place) -> Refused:
    return place.refusal(
        "this could be am or pm; give each time its am or pm, or use the 24-hour clock, as in 05:00 or 17:00"
    )
