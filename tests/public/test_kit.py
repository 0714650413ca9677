"""`rota.testing.Node`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import psutil
import pytest

import rota


def echo(value=None):
    return value


def test_a_year_of_a_daily_job_takes_a_few_turns_a_day_and_no_process(app, start):
    days, children = [], psutil.Process().children()
    app.job(lambda: days.append(rota.current().due.astimezone(UTC).date()), name="daily", cron="@daily")
    node = start()
    node.advance("365d")
    assert days == [date(2027, 1, 5) + timedelta(days=day) for day in range(365)]
    assert (node.now, len(node.client.runs(limit=1000))) == (datetime(2028, 1, 4, tzinfo=UTC), 365)
    assert node.turns < 5 * 365
    assert set(psutil.Process().children()) <= set(children)


@pytest.mark.parametrize(
    "now",
    [
        datetime(2027, 1, 4, tzinfo=ZoneInfo("Asia/Tokyo")),
        datetime(2027, 1, 4, tzinfo=UTC),
        "2027-01-04T00:00Z",
    ],
)
def test_schedules_take_the_zone_of_now(app, start, now):
    app.job(echo, cron="0 9 * * *")
    node = start(now=now)
    assert node.seconds(node.client.job("echo").next_due) == 9 * 3600


def test_a_naive_now_and_a_step_back_are_refused(app, start):
    with pytest.raises(rota.Refused, match="naive"):
        rota.testing.Node(app, now=datetime.fromisoformat("2027-01-04"))
    with pytest.raises(rota.Refused, match="between zero"):
        start().advance(-1)


def test_values_pass_through_the_real_codec(app, start):
    job = app.job(echo)
    unencodable = app.job(lambda: {1}, name="unencodable")
    start()
    assert job.submit((Decimal("1.5"), {1: b"x"})).result() == [Decimal("1.5"), {1: b"x"}]
    with pytest.raises(rota.Refused, match="set"):
        job.submit({1})
    with pytest.raises(rota.RunFailed, match="set"):
        unencodable.submit().result()


def test_keys_retries_and_on_failure_follow_the_real_rules(app, start):
    events = []

    @app.job
    def alert(run):
        events.append(f"alert {run['attempts']}")

    @app.job(key="user:{user}", ordered=True, retries=2, backoff="1m", on_failure="alert")
    def sync(user, step):
        events.append(step)
        assert step != "bad"

    node = start()
    bad, behind, other = sync.submit(7, "bad"), sync.submit(7, "behind"), sync.submit(8, "other")
    assert [run.info().state for run in (bad, behind, other)] == ["scheduled", "blocked", "succeeded"]
    behind.result()
    assert events[:4] == ["bad", "other", "bad", "bad"] and sorted(events[4:]) == ["alert 3", "behind"]
    assert 180 <= node.elapsed_s <= 225


def test_waiting_moves_the_clock_as_far_as_it_must_or_may(app, start):
    job = app.job(echo)
    node = start()
    run = job.options(delay="400d").submit(1)
    with pytest.raises(TimeoutError):
        run.result(timeout="1d")
    assert node.elapsed_s == 86400
    assert (run.result(), node.elapsed_s) == (1, 400 * 86400)


def test_waiting_for_what_cannot_end_raises(app, start):
    job = app.job(echo)
    node = start()
    run = job.options(delay=1).submit()
    node.restart(app=rota.App())
    with pytest.raises(TimeoutError, match="never end"):
        run.result()


def test_jobs_submit_and_wait_for_jobs_sync_or_async(app, start):
    leaf = app.job(echo)

    @app.job
    async def middle():
        return await (await leaf.options(delay="1h").submit_async(1)).result() + 1

    @app.job
    def top():
        return middle.submit().result() + 1

    async def from_an_async_test():
        return await (await top.submit_async()).result()

    node = start()
    assert (top.submit().result(), asyncio.run(from_an_async_test()), round(node.elapsed_s)) == (3, 3, 7200)


@pytest.mark.parametrize("takes", ["11m", "1h"])
def test_a_job_that_advances_past_its_timeout_fails_and_the_node_goes_on(app, start, takes):
    slow = app.job(lambda length: node.advance(length), name="slow", timeout="10m")
    node = start()
    with pytest.raises(rota.RunFailed, match="timed out after 10m"):
        slow.submit(takes).result()
    info = slow.submit("9m").wait()
    assert (info.state, info.ended - info.started) == ("succeeded", timedelta(minutes=9))


def test_threads_may_submit_at_the_same_time(app, start):
    job = app.job(echo)
    start()
    with ThreadPoolExecutor(8) as threads:
        runs = list(threads.map(job.submit, range(300)))
    assert [run.result() for run in runs] == list(range(300))


def test_hooks_run_and_output_is_kept(app, start):
    events = []
    app.on_worker_start(lambda: events.append("start"))

    @app.around_run
    def around():
        events.append("before")
        yield
        events.append("after")

    job = app.job(lambda: print("hello"), name="greet", pool="mail")
    start()
    assert (job.submit().output(), events) == ("hello\n", ["start", "before", "after"])


def test_a_config_file_is_read(app, start, tmp_path):
    (tmp_path / "rota.toml").write_text('[jobs.where]\ncommand = ["pwd"]\ninterval = "1h"\n')
    node = start(config=tmp_path / "rota.toml")
    node.advance("1h")
    assert node.client.run(1).output() == f"{tmp_path.resolve()}\n"


def test_outside_its_block_it_takes_nothing(app):
    job = app.job(echo)
    with rota.testing.Node(app) as node:
        with rota.testing.Node(app) as inner:
            job.submit()
            assert (len(inner.client.runs()), node.client.runs()) == (1, [])
        assert job.submit(2).result() == 2
    with pytest.raises(rota.Unavailable):
        node.client.runs()
