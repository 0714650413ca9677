"""Steps and sleeps, in the test kit on each store."""

import asyncio
import contextlib
from dataclasses import dataclass
from datetime import timedelta

import pytest

import rota
from rota_supervisor.core.workflows import reads, steps


@dataclass
class Account:
    id: int
    tags: set[str]


def test_a_retry_goes_on_from_the_first_step_that_is_not_stored(app, start, calls):
    def flaky():
        if calls("flaky") and calls.count("flaky") < 3:
            raise ConnectionError

    @app.job(retries=2)
    def flow():
        first = rota.step("first", calls, "first")
        rota.step("flaky", flaky)
        return first

    run = start().client.submit(flow)
    assert (run.result(), calls) == ("first", ["first", "flaky", "flaky", "flaky"])
    assert [(step.name, step.kind, step.result) for step in run.steps()] == [
        ("first", "step", "first"),
        ("flaky", "step", None),
    ]


def test_a_step_gives_the_same_value_the_first_time_as_on_a_replay(app, start, calls):
    def account() -> Account:
        return Account(7, {"a"})

    @app.job
    def flow():
        calls((rota.step("pair", lambda: (1, 2)), rota.step("typed", account)))
        rota.sleep("nap", 1)

    start().client.submit(flow).result()
    assert calls == [([1, 2], Account(7, {"a"}))] * 2


def test_a_stored_result_that_no_longer_fits_names_its_step(app, start):
    @dataclass
    class Wider(Account):
        region: str

    kinds = [Account]

    def loader(kind):
        def load() -> kind:
            return Account(7, set())

        return load

    @app.job
    def flow():
        rota.step("account", loader(kinds[-1]))
        kinds.append(Wider)
        rota.sleep("nap", 1)

    error = start().client.submit(flow).wait().error
    assert ("step 'account' is stored, and does not fit" in error, "region" in error) == (True, True)


def test_a_sleep_holds_nothing_and_is_one_attempt_through_a_restart(app, start, calls):
    @app.job(key="one", expires="1m", timeout="1m")
    def flow(name):
        rota.sleep("nap", "3d")
        rota.sleep("none", 0)
        return calls((name, rota.current().attempt))

    node = start()
    began = node.now
    first, second = flow.options(unique="name").submit("a"), flow.submit("b")
    node.advance("1d")
    assert (first.info().state, "sleeps in step 'nap' until" in first.why()) == ("scheduled", True)
    assert not flow.options(unique="name", replace=True, delay="9d").submit("c").existed
    node.restart("1d")
    node.advance("2d")
    assert calls == [("a", 1), ("b", 1)]
    info = second.info()
    assert (info.attempts, second.attempts(), round((info.ended - began) / timedelta(days=1), 6)) == (
        1,
        [],
        3,
    )


def test_an_ordered_run_keeps_its_key_while_it_is_suspended(app, start, calls):
    @app.job(key="one", ordered=True)
    def flow(name):
        rota.step("begin", calls, f"begin {name}")
        rota.sleep("nap", 5)
        calls(f"got {rota.receive('go')}")

    node = start()
    first, second = flow.submit("a"), flow.submit("b")
    second.send("go", "b")
    node.advance(60)
    assert "ordered and suspended" in second.why()
    first.send("go", "a")
    second.result()
    assert calls == ["begin a", "got a", "begin b", "got b"]


def test_a_deploy_may_add_drop_and_reorder_steps(app, start, calls):
    @app.job
    def flow():
        rota.step("a", calls, "a")
        rota.step("b", calls, "b")
        rota.sleep("dropped", 10)

    newer = rota.App()

    @newer.job(name="flow")
    def changed():
        found = [rota.step(name, calls, f"new {name}") for name in "cb"]
        calls(rota.receive("go"))
        return found

    node = start()
    run = flow.submit()
    node.restart(app=newer)
    node.advance(100)
    assert run.info().state == "blocked"
    run.send("go", "go")
    assert (run.result(), calls) == (["new c", "b"], ["a", "b", "new c", "go"])


def test_reschedule_ends_a_sleep_and_retry_does_not(app, start):
    flow = app.job(name="flow")(lambda: rota.sleep("nap", "300d"))
    node = start()
    began, run = node.now, flow.submit()
    node.advance(1)
    assert node.client.retry_many(state="scheduled") == 0
    run.reschedule(delay=9)
    assert round((run.wait().ended - began).total_seconds()) == 10


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda: rota.step("kept", list), "'kept' is used for two steps"),
        (lambda: rota.step("outer", rota.sleep, "nap", 1), "is inside step 'outer'"),
        (lambda: rota.step("odd", object), "'odd' has run, but cannot be stored"),
        (lambda: rota.step("called", 7), "not the result of calling it"),
        (lambda: rota.step("async", asyncio.sleep, 0), "use `await rota.step_async"),
        (lambda: rota.receive("paid", "1s"), "write a timeout as timeout='1s'"),
        (lambda: rota.call("plain", print), "for a plain function use rota.step"),
        (lambda: [rota.step(f"{number}", int) for number in range(9)], "has 5 steps, which is the limit"),
    ],
)
def test_misuse_fails_at_once_with_its_cause_and_loses_nothing(app, start, monkeypatch, misuse, cause):
    monkeypatch.setattr(steps, "MAX_STEPS", 5)

    @app.job(retries=3)
    def flow():
        rota.step("kept", int, 7)
        misuse()

    run = start().client.submit(flow)
    info = run.wait()
    assert (info.state, info.attempts, cause in info.error, run.steps()[0].result) == ("failed", 1, True, 7)


def test_outside_a_run_a_step_calls_its_function_and_a_wait_says_where_it_belongs():
    assert rota.step("sum", sum, [1, 2]) == asyncio.run(rota.step_async("sum", asyncio.sleep, 0, 3))
    for wait in (lambda: rota.sleep("a", 1), lambda: rota.receive("a"), lambda: rota.gather("a", "job", [])):
        with pytest.raises(rota.Error, match="only inside a job"):
            wait()


def test_nothing_swallows_a_suspension_and_hooks_see_no_failure(app, start, calls):
    @app.around_run
    @contextlib.contextmanager
    def watch(_attempt):
        yield
        calls("hook")

    @app.job
    def flow():
        with contextlib.suppress(BaseException):
            try:
                with contextlib.suppress(Exception):
                    rota.sleep("nap", 5)
                calls("awake")
            finally:
                rota.step("tidy", calls, "tidy")
        rota.sleep("again", 5)
        return "done"

    assert start().client.submit(flow).result() == "done"
    assert calls == ["hook", "awake", "tidy", "hook", "awake", "hook"]


def test_an_async_job_suspends_only_when_none_of_its_steps_is_executing(app, start, calls):
    async def work(name, passes):
        for _ in range(passes):
            await asyncio.sleep(0)
        return calls(name)

    async def branch(name, passes):
        return [
            await rota.step_async(f"{name}{number}", work, f"{name}{number}", passes) for number in (1, 2)
        ]

    @app.job
    async def flow():
        both = await asyncio.gather(branch("slow", 200), rota.sleep_async("nap", 5), branch("quick", 0))
        async with asyncio.TaskGroup() as group:
            group.create_task(rota.sleep_async("long", 100))
            message = group.create_task(rota.receive_async("go"))
        return [both, message.result()]

    node = start()
    run = flow.submit()
    node.advance(1)
    assert calls == ["quick1", "quick2", "slow1", "slow2"]
    node.advance(10)
    run.send("go", 3)
    node.advance(10)
    assert [step.name for step in run.steps() if not step.ended] == ["long"]
    assert (run.result(), len(calls)) == ([[["slow1", "slow2"], None, ["quick1", "quick2"]], 3], 4)


def test_a_replay_reads_its_steps_in_pages(app, start, calls, monkeypatch):
    monkeypatch.setattr(reads, "_ROWS_PER_PAGE", 3)

    @app.job
    def flow():
        found = [rota.step(f"item {number}", calls, number) for number in range(7)]
        rota.sleep("nap", 1)
        return found

    run = start().client.submit(flow)
    assert (run.result(), len(run.steps())) == (calls, 8)


def test_a_scheduled_job_that_sleeps_is_one_occurrence(app, start, calls):
    @app.job(cron="0 * * * *")
    def hourly():
        due = rota.step("due", lambda: rota.current().due)
        rota.sleep("nap", "90m")
        calls((due.hour, rota.current().due.hour))

    start(now="2030-01-01T00:30:00Z").advance("5h")
    assert calls == [(1, 1), (3, 3)]
