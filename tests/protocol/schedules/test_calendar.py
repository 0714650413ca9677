"""Properties of the evaluator, above all where the clock jumps."""

import contextlib
import math
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim, CronSimError
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from rota_protocol.errors import Refused
from rota_protocol.schedules.cron import parse_cron
from rota_protocol.schedules.english import parse_english
from rota_protocol.values.times import EARLIEST, LATEST

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)

JUMPS = [
    (ZoneInfo(zone), int(datetime.fromisoformat(instant).timestamp()))
    for zone, instant in [
        ("America/New_York", "2026-03-08T07:00Z"),
        ("America/New_York", "2026-11-01T06:00Z"),
        ("Europe/Helsinki", "2017-10-29T01:00Z"),
        ("Europe/Dublin", "2027-10-31T01:00Z"),
        ("America/Santiago", "2027-04-04T03:00Z"),
        ("America/Santiago", "2027-09-05T04:00Z"),
        ("Australia/Lord_Howe", "2027-04-03T15:00Z"),
        ("Australia/Lord_Howe", "2027-10-02T15:30Z"),
        ("Pacific/Apia", "2011-12-30T10:00Z"),  # a whole day was skipped
    ]
]


def firings(calendar, moment):
    while (moment := calendar.next_after(moment)) is not None:
        yield moment


def cron_field(low, high, *special):
    value = st.integers(low, high)
    step = st.integers(2, high)
    span = st.lists(value, min_size=2, max_size=2, unique=True).map(lambda ends: f"{min(ends)}-{max(ends)}")
    item = value.map(str) | span | st.builds("{}/{}".format, span, step)
    listed = st.lists(item, min_size=1, max_size=3).map(",".join)
    return st.one_of(st.just("*"), step.map("*/{}".format), listed, *map(st.just, special))


crons = st.tuples(
    cron_field(0, 59),
    cron_field(0, 23),
    cron_field(1, 28, "L", "LW", "31"),
    cron_field(1, 12),
    cron_field(0, 7, "5L", "2#3"),
).map(" ".join)

PHRASES = (
    "every|every 7|every 2|every other|on the|on|at|of|in|after|before|between|from|to|and|,|also|except|"
    "starting|until|first|last|2nd|31st|0|9|17|45|2030|9:30|5pm|24:00|:15|2028-02-29|seconds|second|minutes|"
    "hours|days|weeks|months|years|quarter|weekday|weekend|day instance|of the month|of the year|monday|feb|"
    "but|night|in the evening|half past|quarter to|end of|1.5|9.30|seven|twice|a|M-F|nearest|on or after|the"
)
CLAUSES = (
    "every 20 minutes|every 7 minutes|every 5 hours|every 90 seconds|every 3 days|every 2 weeks|every month|"
    "every year|at 2:30|at 1:30 and 23:45|on the 30th minute|on sat-mon|on the last day|on the 2nd sunday|"
    "in mar-nov|after 22:00|before 3:00|from 1:15 to 4:00|starting at 23:00|also|except|and"
)


def sentences(phrases):
    return st.lists(st.sampled_from(phrases.split("|")), min_size=1, max_size=5).map(" ".join)


@seeded
@given(crons, st.sampled_from(["UTC", "Asia/Kathmandu"]), st.integers(10**9, 4 * 10**9))
def test_cronsim_agrees(expr, zone_name, start):
    zone = ZoneInfo(zone_name)
    try:
        theirs = [time.timestamp() for time in islice(CronSim(expr, datetime.fromtimestamp(start, zone)), 5)]
    except CronSimError:
        theirs = []
    assume(theirs)
    assert list(islice(firings(parse_cron(expr, zone), start), len(theirs))) == theirs


@seeded
@given(
    st.sampled_from(JUMPS),
    st.sets(st.sampled_from([0, 15, 30, 45]), min_size=1) | st.none(),
    st.sets(st.sampled_from([0, 1, 2, 3, 4, 23]), min_size=1) | st.none(),
    st.integers(-100_000, 8000),
)
def test_across_a_jump_it_fires_as_a_daemon_watching_the_clock_would(jump, minutes, hours, lead_s):
    zone, instant = jump
    fields = [
        ",".join(map(str, minutes)) if minutes else "*/15",
        ",".join(map(str, hours)) if hours else "*",
    ]
    quarter = timedelta(minutes=15)

    def matches(wall):
        return (not minutes or wall.minute in minutes) and (not hours or wall.hour in hours)

    expected = []
    ticks = range(instant - 108_000, instant + 108_000, 900)
    reached = datetime.fromtimestamp(ticks[0], zone).replace(tzinfo=None)
    for tick in ticks:
        wall = datetime.fromtimestamp(tick, zone).replace(tzinfo=None)
        newly_reached = [reached + quarter * n for n in range(1, (wall - reached) // quarter + 1)]
        reached = max(reached, wall)
        if tick > instant + lead_s and any(map(matches, newly_reached if minutes and hours else [wall])):
            expected.append(tick)

    calendar = parse_cron(" ".join(fields) + " * * *", zone)
    assert list(islice(firings(calendar, instant + lead_s), len(expected))) == expected


@seeded
@given(sentences(CLAUSES), st.sampled_from(JUMPS), st.floats(-100_000, 8000), st.floats(0, 0.999))
def test_results_rise_strictly_and_do_not_depend_on_when_one_asks(text, jump, lead_s, fraction):
    zone, instant = jump
    try:
        calendar = parse_english(text, zone)
    except Refused:
        assume(False)
    start = instant + lead_s
    for earlier, later in pairwise([start, *islice(firings(calendar, start), 8)]):
        assert earlier < later
        assert calendar.next_after(min(earlier + (later - earlier) * fraction, later - 0.001)) == later


@settings(seeded, max_examples=400)
@given(sentences(PHRASES) | crons | st.text("0123456789*/,-#?LW@: apm.\u0663\u00a0", max_size=20))
def test_any_text_is_refused_or_fires(text):
    for parse in (parse_english, parse_cron):
        with contextlib.suppress(Refused):
            assert parse(text, UTC).next_after(-86400) is not None


@pytest.mark.parametrize("jump", JUMPS)
@pytest.mark.parametrize(("text", "gap_s"), [("every 15 minutes", 900), ("every 90 minutes", 5400)])
def test_steps_keep_their_spacing_across_a_jump(text, gap_s, jump):
    zone, instant = jump
    moments = islice(firings(parse_english(text, zone), instant - 4 * gap_s), 10)
    assert {later - earlier for earlier, later in pairwise(moments)} == {gap_s}


@pytest.mark.parametrize("jump", JUMPS)
@pytest.mark.parametrize(
    ("text", "expr"),
    [
        ("at 0:30, 1:30 and 2:15", "30 0,1 * * *|15 2 * * *"),
        ("every day", "@daily"),
        ("every 24 hours", "@daily"),
        ("every 2 hours", "0 */2 * * *"),
        ("on the 30th minute", "30 * * * *"),
    ],
)
def test_english_and_cron_share_the_daylight_saving_rule(text, expr, jump):
    zone, instant = jump
    start = instant - 7200
    crons = {at for part in expr.split("|") for at in islice(firings(parse_cron(part, zone), start), 6)}
    assert list(islice(firings(parse_english(text, zone), start), 6)) == sorted(crons)[:6]


@seeded
@given(st.integers(1, 31), st.integers(1, 5), st.sampled_from(["after", "before"]), st.integers(2020, 2040))
def test_a_day_found_from_another_is_the_one_reached_by_walking(day, count, direction, year):
    step = timedelta(days=1 if direction == "after" else -1)
    start = datetime(year, 1, 1, tzinfo=UTC)
    expected = set()
    for moment in (start + timedelta(days=days) for days in range(-40, 440)):
        if moment.day == day:
            walked = (moment + step * n for n in range(1, 15))
            expected.add([date for date in walked if date.weekday() < 5][count - 1].timestamp())
    calendar = parse_english(f"{count} business days {direction} the {day}th", UTC)
    ahead = sorted(moment for moment in expected if moment > start.timestamp())
    assert list(islice(firings(calendar, start.timestamp()), len(ahead) - 1)) == ahead[:-1]


def test_a_long_interval_starts_at_the_epoch_in_the_zone():
    zone = ZoneInfo("Asia/Kolkata")
    epoch = datetime(1970, 1, 1, tzinfo=zone).timestamp()
    assert (parse_english("every 1001 hours", zone).next_after(1.8e9) - epoch) % (1001 * 3600) == 0


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Kiritimati", "America/Adak"])
@pytest.mark.parametrize("text", ["every second", "daily", "every 7 minutes"])
def test_the_ends_of_time(text, zone):
    calendar = parse_english(text, ZoneInfo(zone))
    assert calendar.next_after(LATEST) is calendar.next_after(math.inf) is None
    assert LATEST - 90_000 < calendar.next_after(LATEST - 90_000) <= LATEST
    assert EARLIEST < calendar.next_after(-math.inf) < EARLIEST + 90_000
