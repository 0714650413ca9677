"""Periodic, mostly on an event loop whose clock jumps to the next timer."""

import asyncio
import functools
import selectors
import threading
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from rota import periodic as periodic_module
from rota.periodic import Periodic
from rota_protocol.errors import Refused
from rota_protocol.messages.model import Status


class SkippingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout or 0
        return super().select(None if timeout is None else 0)


def skipping_loop():
    selector = SkippingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    return loop


def in_virtual_time(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=skipping_loop) as runner:
            runner.run(test(*args, **kwargs))

    return run


def now():
    return asyncio.get_running_loop().time()


class Work:
    """An async function that takes the given times, the last of them from then on."""

    def __init__(self, *durations):
        self.durations = list(durations)
        self.starts = asyncio.Queue()
        self.finished = 0

    async def run(self):
        self.starts.put_nowait(now())
        await asyncio.sleep(self.durations[min(self.finished, len(self.durations) - 1)])
        self.finished += 1

    async def next_starts(self, count):
        return [await self.starts.get() for _ in range(count)]


@pytest.fixture
def wall_clock(monkeypatch):
    clock = SimpleNamespace(at_start=datetime(2027, 1, 13, 8, 59, tzinfo=UTC).timestamp())
    clock.time = lambda: clock.at_start + now()
    monkeypatch.setattr(periodic_module, "time", clock)
    return clock


@pytest.mark.parametrize(
    ("policy", "starts"),
    [("end", [10, 23, 58, 71]), ("start", [10, 20, 45, 55]), ("grid", [10, 20, 50, 60])],
)
@in_virtual_time
async def test_interval_policies(policy, starts):
    work = Work(3, 25, 3)
    periodic = Periodic(work.run, interval="10s", interval_from=policy)
    await periodic.start()
    assert await work.next_starts(4) == starts


@pytest.mark.parametrize("policy", [{"cron": "* 10 * * *"}, {"schedule": "every minute from 10am to 11am"}])
@in_virtual_time
async def test_a_calendar_skips_the_firings_that_pass_during_an_execution(policy, wall_clock):
    work = Work(90, 1)
    await Periodic(work.run, timezone="Europe/Berlin", **policy).start()
    assert await work.next_starts(3) == [60, 180, 240]


@in_virtual_time
async def test_a_calendar_follows_the_wall_clock_both_ways(wall_clock):
    work = Work(1)
    await Periodic(work.run, schedule="at noon", timezone="UTC").start()
    await asyncio.sleep(1)
    wall_clock.at_start += 8 * 3600
    assert await work.starts.get() == periodic_module.CLOCK_CHECK_S
    wall_clock.at_start -= 8 * 3600
    assert await work.starts.get() == 60 + 27 * 3600


@in_virtual_time
async def test_a_calendar_that_is_over_becomes_inactive(wall_clock):
    work = Work(1)
    periodic = Periodic(work.run, schedule="on 2027-01-13 at 9:00", timezone="UTC")
    await periodic.start()
    await asyncio.sleep(3600)
    assert (work.finished, periodic.status) == (1, Status.INACTIVE)


@pytest.mark.parametrize("error", [KeyError("feed"), asyncio.CancelledError()])
@in_virtual_time
async def test_next_delay_learns_each_duration_and_error(error):
    seen, errors = asyncio.Queue(), [error]

    async def fail_once():
        await asyncio.sleep(2)
        if errors:
            raise errors.pop()

    def next_delay(previous):
        seen.put_nowait((now(), previous))
        return "30d"

    await Periodic(fail_once, next_delay=next_delay).start()
    assert await seen.get() == (0, None)
    at, failed = await seen.get()
    assert (at, failed.duration, failed.error.type) == (30 * 86400 + 2, 2, type(error).__name__)
    assert (await seen.get())[1].error is None


@in_virtual_time
async def test_a_failed_task_group_does_not_end_the_repetition():
    work = Work(1)

    async def fail():
        await work.run()
        raise KeyError("feed")

    async def fan_out():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    await Periodic(fan_out, interval=10).start()
    assert await asyncio.wait_for(work.next_starts(2), 100) == [10, 21]


@in_virtual_time
async def test_a_bad_delay_is_logged_and_asked_for_again_with_back_off(caplog):
    answers, asked, work = iter([None, -1, float("nan"), "soon", 5]), [], Work(1)

    async def next_delay(previous):
        asked.append(now())
        return next(answers) if len(asked) > 1 else 1 / 0

    await Periodic(work.run, next_delay=next_delay).start()
    assert await work.starts.get() == 36
    assert asked == [0, 1, 3, 7, 15, 31]
    assert caplog.text.count("asking again") == 5


@pytest.mark.parametrize("policy", [{"interval": 10}, {"next_delay": lambda previous: None}])
@in_virtual_time
async def test_a_stop_between_executions_is_immediate_and_leaves_no_task(policy):
    periodic = Periodic(Work(1).run, **policy)
    await periodic.stop()
    await periodic.start()
    await periodic.start()
    await asyncio.sleep(5)
    await periodic.wait()
    await periodic.stop()
    assert (now(), periodic.status) == (5, Status.INACTIVE)
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def executing():
    work = Work(5)
    periodic = Periodic(work.run, interval=10)
    await periodic.start()
    await work.starts.get()
    return periodic, work


@in_virtual_time
async def test_wait_returns_when_the_execution_ends():
    periodic, work = await executing()
    assert periodic.is_executing
    await periodic.wait()
    assert (work.finished, periodic.is_executing, periodic.status) == (1, False, Status.ACTIVE)


@in_virtual_time
async def test_every_stop_waits_for_the_same_end_and_a_cancelled_one_harms_nothing():
    periodic, work = await executing()
    first = asyncio.create_task(periodic.stop())
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(periodic.stop(), 1)
    assert (periodic.status, first.done()) == (Status.TERMINATING, False)
    await asyncio.gather(periodic.stop(), first)
    assert (now(), work.finished, periodic.status) == (15, 1, Status.INACTIVE)
    await periodic.start()
    assert await work.starts.get() == 25


@in_virtual_time
async def test_a_start_while_terminating_takes_effect_afterwards():
    periodic, work = await executing()
    await asyncio.gather(periodic.stop(), periodic.start(), periodic.start())
    assert (work.finished, periodic.status) == (1, Status.ACTIVE)
    assert await work.next_starts(2) == [25, 40]


@in_virtual_time
async def test_the_last_of_stop_start_stop_wins():
    periodic, _ = await executing()
    await asyncio.gather(periodic.stop(), periodic.start(), periodic.stop())
    assert periodic.status == Status.INACTIVE


@in_virtual_time
async def test_the_function_can_stop_its_own_periodic_even_from_a_child_task():
    statuses = []

    async def stop_itself():
        await periodic.wait()
        await asyncio.gather(periodic.stop())
        statuses.append(periodic.status)

    periodic = Periodic(stop_itself, interval=1)
    await periodic.start()
    await asyncio.sleep(100)
    assert (statuses, periodic.status) == ([Status.TERMINATING], Status.INACTIVE)


@in_virtual_time
async def test_no_delay_and_no_await_still_lets_other_tasks_run():
    called = asyncio.Event()

    async def instant():
        called.set()

    periodic = Periodic(instant, next_delay=lambda previous: 0)
    await periodic.start()
    await called.wait()
    await periodic.stop()
    assert periodic.status == Status.INACTIVE


def test_a_plain_function_runs_in_a_thread_and_stop_waits_for_it():
    async def scenario():
        entered, release, order = asyncio.Event(), threading.Event(), []
        loop = asyncio.get_running_loop()

        def block():
            loop.call_soon_threadsafe(entered.set)
            order.append(release.wait(30))

        periodic = Periodic(block, interval="1ms")
        await periodic.start()
        await entered.wait()
        loop.call_soon(release.set)
        await periodic.stop()
        return [*order, "stopped"]

    assert asyncio.run(scenario()) == [True, "stopped"]


def test_a_lambda_that_returns_a_coroutine_is_awaited():
    async def scenario():
        results = asyncio.Queue()
        periodic = Periodic(lambda: results.put("ran"), interval="1ms")
        await periodic.start()
        return await results.get()

    assert asyncio.run(scenario()) == "ran"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "exactly one"),
        ({"interval": 1, "cron": "@daily"}, "exactly one"),
        ({"interval": 0}, "more than zero"),
        ({"interval": 1, "interval_from": "middle"}, "interval_from"),
        ({"next_delay": 5}, "must be functions"),
        ({"cron": "61 * * * *"}, "minute"),
        ({"schedule": "daily", "timezone": "Mars/Olympus"}, "unknown time zone"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(Refused, match=cause):
        Periodic(print, **options)
