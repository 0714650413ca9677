"""Calendars and intervals through daylight saving, clock steps, suspends and downtime."""

import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

import rota
from rota_supervisor.scheduler import clock
from rota_supervisor.store.interface import StoreBusy

HOUR, DAY, YEAR = 3600, 86400, 365 * 86400
NEW_YORK = ZoneInfo("America/New_York")


def nothing():
    pass


def test_the_repeated_autumn_hour_rises_strictly(app, start):
    app.job(nothing, cron="30 * * * *")
    zone = ZoneInfo("Europe/Helsinki")
    node = start(now=datetime(2017, 10, 29, 3, 45, fold=1, tzinfo=zone))
    node.advance("3h")
    assert [f"{due.astimezone(zone):%H:%M}" for due in node.dues("nothing")] == ["04:30", "05:30", "06:30"]


@pytest.mark.parametrize(
    ("day", "cron", "fires"), [((3, 8), "30 2 * * *", "03:00-0400"), ((11, 1), "30 1 * * *", "01:30-0400")]
)
def test_a_change_of_offset_neither_loses_nor_doubles_a_run(app, start, day, cron, fires):
    app.job(nothing, name="daily", cron=cron)
    app.job(nothing, name="often", cron="*/15 * * * *")
    node = start(now=datetime(2026, *day, tzinfo=NEW_YORK))
    node.advance("12h")
    assert [f"{due.astimezone(NEW_YORK):%H:%M%z}" for due in node.dues("daily")] == [fires]
    assert node.starts("often") == list(range(900, 12 * HOUR + 1, 900))


@pytest.mark.parametrize(("number", "name"), [(4, "Thursday"), (0, "Sunday"), (7, "Sunday")])
def test_weekdays_are_numbered_as_in_a_crontab(app, start, number, name):
    app.job(nothing, cron=f"30 7 * * {number}")
    node = start()
    node.advance("7d")
    assert [f"{due.astimezone(UTC):%A %H:%M}" for due in node.dues("nothing")] == [f"{name} 07:30"]


def test_the_jobs_zone_outranks_the_nodes(app, start):
    app.job(nothing, name="node", schedule="every day at 9am")
    app.job(nothing, name="own", schedule="every day at 9am", timezone="America/New_York")
    node = start(config={"timezone": "Europe/Berlin"})
    node.advance("1d")
    assert (node.starts("node"), node.starts("own")) == ([8 * HOUR], [14 * HOUR])


@pytest.mark.parametrize("how", ["step_clock", "suspend"])
@pytest.mark.parametrize(
    "schedule", [{"interval": 1}, {"interval": 1, "interval_from": "grid"}, {"cron": "* * * * * *"}]
)
def test_fifty_years_forward_give_one_run(app, start, how, schedule):
    app.job(nothing, **schedule)
    node = start()
    node.advance(0.25)
    getattr(node, how)(50 * YEAR)
    node.advance(0.5)
    assert len(node.starts("nothing")) <= 1
    node.advance(0.5)
    assert len(node.starts("nothing")) in (1, 2)
    assert node.turns < 50


def test_an_hour_back_keeps_an_intervals_spacing_and_repeats_no_fire_time(app, start):
    ticks = {"end": [], "start": [], "grid": []}
    for policy, seen in ticks.items():
        app.job(lambda seen=seen: seen.append(node.elapsed_s), name=policy, interval=10, interval_from=policy)
    app.job(nothing, cron="0 0 * * *")
    node = start(now="2027-01-04T23:59:45Z")
    node.advance(25)
    node.step_clock(-HOUR)
    node.advance(HOUR + 5)
    assert list(ticks.values()) == [list(range(10, HOUR + 31, 10))] * 3
    node.restart()
    assert len(node.starts("nothing")) == 1
    assert node.client.job("nothing").next_due == datetime(2027, 1, 6, tzinfo=UTC)


@pytest.mark.parametrize("by_s", [-HOUR, HOUR])
@pytest.mark.parametrize("schedule", [{"interval": 10}, {"next_delay": lambda previous: 10}])
def test_a_step_during_an_occurrence_keeps_the_pace(app, start, schedule, by_s):
    ticks = []

    @app.job(**schedule)
    def tick():
        ticks.append(node.elapsed_s)
        if len(ticks) == 1:
            node.step_clock(by_s)

    node = start()
    while len(ticks) < 3:
        node.advance(1)
    assert ticks[:3] == [10, 20, 30]


@pytest.mark.parametrize("fired", [True, False])
def test_a_clock_that_was_years_ahead_strands_no_calendar(app, start, fired):
    app.job(nothing, cron="0 3 * * *", enabled=fired)
    node = start()
    node.step_clock(50 * YEAR)
    node.client.job("nothing").enable()
    node.advance()
    node.step_clock(-50 * YEAR)
    assert node.seconds(node.client.job("nothing").next_due) == 3 * HOUR


def test_what_fell_due_in_a_suspend_starts_at_once(app, start):
    app.job(nothing, cron="0 3 * * *")
    node = start()
    timer = node.client.submit("nothing", delay="1h")
    workers = node.client.status().workers
    node.suspend(8 * HOUR)
    assert node.starts("nothing") == [8 * HOUR] * 2
    assert timer.info().state == "succeeded"
    assert node.client.status().workers == workers


def test_a_distant_timer_outlasts_restarts_and_runs_once(app, start):
    job = app.job(nothing)
    node = start()
    run = job.options(delay="30d").submit()
    for _ in range(5):
        node.restart("5d")
        assert (run.info().state, run.info().worker) == ("scheduled", None)
    node.advance("60d")
    assert (node.starts("nothing"), run.info().attempts) == ([30 * DAY], 1)


@pytest.mark.parametrize(("missed", "hours", "skipped"), [("once", [3], 0), ("all", [3], 0), ("skip", [], 1)])
@pytest.mark.parametrize("downtime", ["5m10s", "15s"])
def test_a_restart_across_the_fire_time(app, start, missed, hours, skipped, downtime):
    told = []
    app.job(lambda: told.append(rota.current().due), name="nightly", cron="0 3 * * *", missed=missed)
    node = start(now="2027-01-04T02:59:50Z")
    node.restart(downtime)
    info = node.client.job("nightly").info()
    assert told == [datetime(2027, 1, 4, hour, tzinfo=UTC) for hour in hours]
    assert (info.skipped, info.next_due) == (skipped, datetime(2027, 1, 5, 3, tzinfo=UTC))


@pytest.mark.parametrize("schedule", [{"cron": "@hourly"}, {"interval": "1h", "interval_from": "grid"}])
@pytest.mark.parametrize(
    ("missed", "down_h", "hours"),
    [("once", 5, [5]), ("skip", 5, []), ("all", 5, range(1, 6)), ("all", 500, range(401, 501))],
)
def test_each_missed_fire_time_is_run_or_counted(app, start, schedule, missed, down_h, hours):
    app.job(nothing, missed=missed, **schedule)
    node = start()
    node.restart(down_h * HOUR + 600)
    assert [node.seconds(due) / HOUR for due in node.dues("nothing")] == list(hours)
    info = node.client.job("nothing").info()
    assert (info.skipped, node.seconds(info.next_due)) == (down_h - len(hours), (down_h + 1) * HOUR)


def test_a_retry_is_told_the_same_fire_time(app, start):
    told = []

    @app.job(cron="0 23 * * *", retries=1, backoff="2h")
    def nightly():
        told.append(node.seconds(rota.current().due))
        raise OSError

    node = start()
    node.advance("30h")
    assert told == [23 * HOUR] * 2


@pytest.mark.parametrize("step", ["add", "save_state"])
def test_a_fire_time_and_its_run_are_stored_together_or_not_at_all(app, start, monkeypatch, step):
    app.job(nothing, cron="0 3 * * *")
    node = start()
    part = node._store.queue if step == "add" else node._store.jobs

    def fail(*_):
        raise StoreBusy("the store went away")

    with monkeypatch.context() as patch:
        patch.setattr(part, step, fail)
        node.advance(3 * HOUR + 1)
        assert node.client.runs() == []
        node.restart()
    node.advance("1h")
    assert [node.seconds(due) for due in node.dues("nothing")] == [3 * HOUR]


def test_the_real_clock_tells_a_step_from_a_suspend(monkeypatch):
    wall, elapsed = 1e9, 500.0
    machine = SimpleNamespace(
        CLOCK_MONOTONIC=time.CLOCK_MONOTONIC,
        time=lambda: wall,
        monotonic=lambda: 100.0,
        clock_gettime=lambda which: 100.0 if which == time.CLOCK_MONOTONIC else elapsed,
    )
    monkeypatch.setattr(clock, "time", machine)
    real = clock.Clock()
    wall -= HOUR
    assert (real.now().wall, real.take_step(), real.take_step()) == (wall, -HOUR, 0)
    wall, elapsed = wall + DAY, elapsed + DAY
    assert (real.now().wall, real.take_step()) == (wall, 0)


def test_skip_runs_a_fire_time_that_is_only_a_little_late(app, start):
    app.job(nothing, cron="@hourly", missed="skip")
    node = start()
    node.suspend(3 * HOUR + 30)
    assert [node.seconds(due) for due in node.dues("nothing")] == [3 * HOUR]
    assert node.client.job("nothing").info().skipped == 2


def test_disabling_ends_a_catch_up(app, start):
    app.job(lambda: node.client.job("hourly").disable(), name="hourly", cron="@hourly", missed="all")
    node = start()
    node.restart("10h")
    assert len(node.starts("hourly")) == 1


def test_hourly_restarts_move_neither_jitter_nor_phase(app, start):
    app.job(nothing, name="jittered", cron="@daily", jitter="12h")
    app.job(nothing, name="end", interval="24h")
    app.job(nothing, name="grid", interval="24h", interval_from="grid")
    node = start()
    for _ in range(7 * 24):
        node.advance("1h")
        node.restart()
    jittered = node.starts("jittered")
    assert [round(b - a, 2) for a, b in pairwise(jittered)] == [DAY] * 6
    assert 0 < jittered[0] < 12 * HOUR
    assert node.starts("end") == node.starts("grid") == list(range(DAY, 8 * DAY, DAY))


@pytest.mark.parametrize("schedule", [{"cron": "0 1 * * *"}, {"interval": "1h"}])
def test_jitter_spreads_jobs_that_share_a_schedule(app, start, schedule):
    for number in range(100):
        app.job(nothing, name=f"job{number}", jitter="10m", **schedule)
    node = start()
    offsets = [node.seconds(job.next_due) - HOUR for job in node.client.jobs()]
    assert {offset // 60 for offset in offsets} == set(range(10))


def test_a_new_jitter_does_not_fire_a_fire_time_again(app, start):
    app.job(nothing, cron="0 3 * * *")
    node = start()
    node.advance("3h")
    job = node.client.add_job("nothing", jitter="6h")
    assert job.next_due - node.now > timedelta(days=1)


@pytest.mark.parametrize("schedule", [{"cron": "* * * * * *"}, {"interval": 1, "interval_from": "grid"}])
def test_fire_times_that_pass_during_an_occurrence_are_skipped_and_counted(app, start, schedule):
    waiting = []

    @app.job(**schedule)
    def slow():
        node.advance(4.5)
        waiting.append(sum(run.state != "running" and not run.ended for run in node.client.runs()))

    node = start()
    node.advance(15)
    assert node.starts("slow") == [1, 6, 11]
    assert (waiting, node.client.job("slow").info().skipped) == ([0, 0, 0], 12)


def test_a_calendar_that_has_run_out_stops(app, start):
    app.job(nothing, schedule="on 2027-01-05")
    node = start()
    node.advance("400d")
    assert (node.starts("nothing"), node.client.job("nothing").next_due) == ([DAY], None)
