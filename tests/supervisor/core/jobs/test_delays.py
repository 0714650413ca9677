"""`interval` and `next_delay`."""

import asyncio
from datetime import timedelta

import pytest

import rota


def nothing():
    pass


@pytest.mark.parametrize(
    ("policy", "takes_s", "starts", "skipped"),
    [
        ("end", 3, [10, 23, 36], 0),
        ("start", 3, [10, 20, 30], 0),
        ("grid", 3, [10, 20, 30], 0),
        ("end", 14, [10, 34, 58], 0),
        ("start", 14, [10, 24, 38], 0),
        ("grid", 14, [10, 30, 50], 2),
    ],
)
def test_interval_policies(app, start, policy, takes_s, starts, skipped):
    @app.job(interval="10s", interval_from=policy)
    def work():
        seen.append(node.elapsed_s)
        if len(seen) < 3:
            node.advance(takes_s)
        else:
            node.client.job("work").disable()

    seen, node = [], start()
    node.advance("5m")
    assert (seen, node.client.job("work").info().skipped) == (starts, skipped)


@pytest.mark.parametrize("policy", ["end", "start", "grid"])
def test_an_interval_keeps_its_phase_across_a_restart(app, start, policy):
    app.job(nothing, interval=100, interval_from=policy)
    node = start()
    node.advance(130)
    node.restart(40)
    node.advance(130)
    assert node.starts("nothing") == [100, 200, 300]


@pytest.mark.parametrize(
    ("policy", "missed", "starts"),
    [("end", "once", [350, 450]), ("grid", "once", [350, 400]), ("end", "skip", [400])],
)
def test_an_interval_that_fell_due_during_downtime(app, start, policy, missed, starts):
    app.job(nothing, interval=100, interval_from=policy, missed=missed)
    node = start()
    node.restart(350)
    node.advance(100)
    assert node.starts("nothing") == starts


def test_the_gap_follows_the_last_retry(app, start):
    @app.job(interval=100, retries=1)
    def flaky():
        if rota.current().attempt == 1:
            raise rota.Retry(after=30)

    node = start()
    node.advance(300)
    assert node.starts("flaky") == [130, 260]


def test_a_cancelled_occurrence_does_not_stop_the_schedule(app, start):
    @app.job(interval=100)
    def patient():
        raise rota.Retry(after="1d")

    node = start()
    node.advance(150)
    assert node.client.cancel(node.client.runs()[0].id)
    info = node.client.job("patient").info()
    assert (node.seconds(info.next_due), info.last_outcome) == (250, "cancelled")


class Throttled(Exception):
    def __init__(self, **attributes):
        super().__init__("slow down")
        vars(self).update(attributes)


def test_next_delay_is_told_of_each_occurrence(app, start):
    told = []

    def next_delay(previous):
        told.append(previous)
        return previous.error.data["wait_s"] if previous and previous.error else "10s"

    @app.job(next_delay=next_delay)
    def fetch():
        node.advance(2)
        if len(told) == 2:
            raise Throttled(wait_s=100, session=object())

    node = start()
    node.advance(125)
    assert node.starts("fetch") == [10, 22, 124]
    first, good, bad, _ = told
    assert (first, good.error, good.duration, bad.duration) == (None, None, 2, 2)
    assert (bad.error.type, bad.error.message, bad.error.data) == ("Throttled", "slow down", {"wait_s": 100})
    assert {run.job for run in node.client.runs()} == {"fetch"}


def test_next_delay_is_told_of_an_error_however_deep_its_data(app, start):
    told, data = [], []

    @app.job(next_delay=lambda previous: told.append(previous) or 1)
    def fetch():
        nonlocal data
        data = [data]
        raise Throttled(data=data)

    node = start()
    node.advance(300)
    assert [previous.error.type for previous in told[1:]] == ["Throttled"] * 300


def test_next_delay_is_told_of_a_timeout(app, start):
    told = []
    app.job(lambda: node.advance(60), name="slow", timeout=5, next_delay=lambda p: told.append(p) or 100)
    node = start()
    node.advance(270)
    assert [previous.error.type for previous in told[1:]] == ["Timeout"] * 2


def test_next_delay_is_told_once_of_a_task_list(app, start):
    told = []
    app.job(lambda n: 1 / n, name="divide", tasks=[1, 0, 2], next_delay=lambda p: told.append(p) or 10)
    start().advance(10)
    assert [previous and previous.error.type for previous in told] == [None, "ZeroDivisionError"]


@pytest.mark.parametrize(
    ("delay", "seconds"), [(0.25, 0.25), ("1h30m", 5400), (timedelta(days=40_000), 40_000 * 86400)]
)
def test_any_length_of_delay(app, start, delay, seconds):
    async def next_delay(previous):
        await asyncio.sleep(0)
        return delay

    app.job(nothing, next_delay=next_delay)
    node = start()
    node.advance(2 * seconds)
    assert node.starts("nothing") == [seconds, 2 * seconds]


@pytest.mark.parametrize("nonsense", [None, -1, "soon", float("nan"), True, timedelta.max, KeyError("feed")])
def test_a_failing_next_delay_is_shown_and_asked_again_with_back_off(app, start, nonsense):
    asked, answers = [], [nonsense]

    def next_delay(previous):
        asked.append(node.elapsed_s)
        if isinstance(answers[-1], Exception):
            raise answers[-1]
        return answers[-1]

    app.job(nothing, next_delay=next_delay)
    node = start()
    node.advance("20m")
    job = node.client.job("nothing")
    assert asked == [0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 811, 1111]
    assert (job.status, job.next_due) == ("active", None)
    assert job.info().error.startswith("next_delay failed: ")
    answers.append("1h")
    node.restart()
    node.advance("40m")
    assert (job.info().error, node.starts("nothing")) == (None, [3600])
    assert len(node.client.runs()) == 1


@pytest.mark.parametrize("ending", [SystemExit(0), rota.Retry(after=0)])
def test_next_delay_cannot_stop_or_spin_the_schedule_by_raising(app, start, ending):
    asked = []

    def next_delay(previous):
        asked.append(node.elapsed_s)
        if len(asked) < 5:
            raise ending
        return "1d"

    app.job(nothing, next_delay=next_delay)
    node = start()
    node.advance(5)
    assert asked == [0, 1, 3]
    assert "next_delay failed" in node.client.job("nothing").info().error


def test_disabling_stops_the_asking_and_enabling_begins_anew(app, start):
    told = []
    app.job(nothing, next_delay=lambda previous: told.append(previous))
    node = start()
    job = node.client.job("nothing")
    node.advance()
    job.disable()
    node.advance("1h")
    assert (told, job.info().error, sum(node.client.status().runs.values())) == ([None], None, 0)
    job.enable()
    node.advance()
    assert told == [None, None]


def test_a_computed_time_outlasts_a_restart(app, start):
    told = []
    app.job(nothing, next_delay=lambda previous: told.append(previous) or 100)
    node = start()
    node.restart(50)
    assert (node.seconds(node.client.job("nothing").next_due), told) == (100, [None])


@pytest.mark.parametrize(("missed", "starts"), [("once", [500, 600]), ("all", [500, 600]), ("skip", [600])])
def test_a_computed_time_that_was_missed(app, start, missed, starts):
    app.job(nothing, next_delay=lambda previous: 100, missed=missed)
    node = start()
    node.restart(500)
    node.advance(100)
    assert node.starts("nothing") == starts


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"interval": 0}, "a millisecond or more"),
        ({"interval": 1, "interval_from": "middle"}, "interval_from"),
        ({"interval": 1, "cron": "@daily"}, "only one of"),
        ({"next_delay": "no_colon"}, "module:name"),
        ({"cron": "0 0 31 2 *"}, "never"),
        ({"cron": "@reboot now"}, "@reboot"),
        ({"schedule": "every blursday"}, "blursday"),
        ({"cron": "@daily", "missed": "some"}, "missed"),
        ({"cron": "@daily", "timezone": "Mars/Olympus"}, "Mars/Olympus"),
        ({"cron": "@daily", "args": [1]}, "give it args"),
    ],
)
def test_a_bad_schedule_is_refused_when_it_is_defined(app, start, options, cause):
    app.job(nothing)
    node = start()
    with pytest.raises(rota.Refused, match=cause):
        node.client.add_job("other", method="nothing", **options)
    assert [job.name for job in node.client.jobs()] == ["nothing"]
