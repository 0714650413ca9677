"""Enabling, disabling and triggering; schedules that follow the code; task lists and groups."""

import asyncio

import pytest

import rota

HOUR, DAY = 3600, 86400


def nothing():
    pass


def echo(item="no data"):
    return item


def takes_a_minute():
    """Stays under way without holding the test's thread."""
    if rota.current().attempt == 1:
        raise rota.Retry(after=60)


def results(node, job):
    return [run.result for run in reversed(node.client.runs(job=job))]


def test_disable_stops_the_schedule_and_enable_makes_nothing_up(app, start):
    app.job(nothing, cron="@hourly")
    node = start()
    job = node.client.job("nothing")
    assert (job.status, job.is_executing, node.seconds(job.next_due)) == (rota.Status.ACTIVE, False, HOUR)
    job.disable()
    node.advance("5h30m")
    assert (job.status, job.next_due) == ("inactive", None)
    job.enable()
    job.enable()
    node.advance("30m")
    assert (job.status, node.starts("nothing"), job.info().skipped) == ("active", [6 * HOUR], 0)


def test_disable_and_wait_return_when_the_occurrence_has_ended(app, start):
    app.job(takes_a_minute, interval=100)
    node = start()
    job = node.client.job("takes_a_minute")
    job.wait()
    assert node.elapsed_s == 0
    node.advance(100)
    with pytest.raises(TimeoutError):
        job.wait(timeout=1)
    job.wait()
    assert (node.elapsed_s, job.status) == (160, "active")
    node.advance(100)
    job.disable(wait=False)
    assert (node.elapsed_s, job.status, job.is_executing) == (260, "terminating", True)
    job.disable()
    assert (node.elapsed_s, job.status, job.is_executing) == (320, "inactive", False)


@pytest.mark.parametrize("schedule", [{"interval": 100}, {"next_delay": lambda previous: 100}])
def test_an_enable_while_terminating_takes_effect_after_it(app, start, schedule):
    app.job(takes_a_minute, **schedule)
    node = start()
    job = node.client.job("takes_a_minute")
    node.advance(100)
    job.disable(wait=False)
    job.enable()
    node.restart()
    assert (job.status, job.next_due) == ("terminating", None)
    job.wait()
    assert (job.status, node.seconds(job.next_due)) == ("active", 260)


def test_a_job_may_disable_and_wait_for_itself(app, start):
    @app.job(interval=10, tasks=[1, 2])
    def once(_):
        job = rota.Client().job("once")
        job.wait()
        job.disable()
        return job.status

    node = start()
    node.advance(100)
    assert (results(node, "once"), node.client.job("once").status) == (["terminating"] * 2, "inactive")


def test_a_job_may_disable_one_that_waits_for_its_key(app, start):
    app.job(nothing, key="shared")

    @app.job(key="shared")
    def switch_off():
        job = rota.Client().job("nothing")
        job.trigger()
        job.wait(timeout=10)
        job.disable()

    start()
    switch_off.submit().result()


@pytest.mark.parametrize("options", [{}, {"cron": "@daily", "enabled": False}])
def test_single_and_disabled_jobs_can_be_triggered(app, start, options):
    app.job(echo, args=["given"], **options)
    node = start()
    job = node.client.job("echo")
    status = job.status
    assert [run.result() for run in job.trigger()] == ["given"]
    node.advance("2d")
    assert (job.status, job.next_due, len(node.starts("echo"))) == (status, None, 1)


@pytest.mark.parametrize(
    "schedule", [{"cron": "@hourly"}, {"interval": "1h"}, {"next_delay": lambda previous: "1h"}]
)
def test_triggers_take_turns_and_leave_the_next_time_alone(app, start, schedule):
    app.job(takes_a_minute, **schedule)
    node = start()
    job = node.client.job("takes_a_minute")
    runs = [*job.trigger(), *job.trigger(), *job.trigger()]
    assert [run.info().state for run in runs] == ["scheduled", "blocked", "blocked"]
    runs[1].cancel()
    node.restart()
    assert [node.seconds(run.wait().ended) for run in runs] == [60, 0, 120]
    assert node.seconds(job.next_due) == HOUR


@pytest.mark.parametrize(
    ("schedule", "ends", "skipped"), [({"cron": "@hourly"}, [3630], 1), ({"interval": "1h"}, [3630, 3690], 0)]
)
def test_a_time_that_comes_during_a_trigger(app, start, schedule, ends, skipped):
    app.job(takes_a_minute, **schedule)
    node = start()
    node.advance(HOUR - 30)
    job = node.client.job("takes_a_minute")
    job.trigger()
    node.advance("10m")
    assert (node.starts("takes_a_minute"), job.info().skipped) == (ends, skipped)


def test_waiting_triggers_are_limited(app, start):
    app.job(takes_a_minute)
    job = start().client.job("takes_a_minute")
    for _ in range(1001):
        job.trigger()
    with pytest.raises(rota.Refused, match="1000 triggers"):
        job.trigger()


def test_unknown_names_are_refused_with_a_hint(app, start):
    app.job(nothing, group="mail")
    client = start().client
    for verb in ("enable", "disable", "trigger", "wait", "remove", "info"):
        with pytest.raises(rota.Refused, match="'nothing'"):
            getattr(client.job("nothnig"), verb)()
    for verb in ("enable", "disable", "trigger", "schedule"):
        with pytest.raises(rota.Refused, match="'mail'"):
            getattr(client.group("male"), verb)()


def test_schedules_follow_the_code(app, start):
    for name in ("kept", "changed", "unscheduled", "removed"):
        app.job(nothing, name=name, interval=100)
    node = start()
    node.advance(50)
    edited = rota.App()
    edited.job(nothing, name="kept", interval="100s", retries=3)
    edited.job(nothing, name="changed", interval=70)
    edited.job(nothing, name="unscheduled")
    node.restart(app=edited)
    dues = {job.name: node.seconds(job.next_due) for job in node.client.jobs()}
    assert dues == {"kept": 100, "changed": 120, "unscheduled": None}
    node.advance(100)
    assert {run.job for run in node.client.runs()} == {"kept", "changed"}


def test_an_operators_word_and_added_jobs_outlast_restarts(app, start):
    app.job(echo, cron="@hourly")
    app.job(nothing, cron="@hourly", enabled=False)
    node = start()
    node.client.job("echo").disable()
    node.client.job("nothing").enable()
    node.client.add_job("added", method="echo", interval="1h", args=[7])
    node.restart("30m")
    node.advance("30m")
    assert [results(node, job) for job in ("echo", "nothing", "added")] == [[], [None], [7]]


def test_add_job_redefines_and_remove_ends(app, start):
    app.job(echo)
    node = start()
    job = node.client.add_job("added", method="echo", interval=100, args=[1])
    node.advance(150)
    node.client.add_job("added", method="echo", interval=100, args=[2])
    node.advance(50)
    node.client.add_job("added", method="echo", cron="@hourly")
    node.advance(HOUR)
    job.remove()
    node.restart()
    node.advance("1d")
    assert (node.starts("added"), results(node, "added")) == ([100, 200, HOUR], [1, 2, "no data"])
    assert [info.name for info in node.client.jobs()] == ["echo"]


def test_add_job_overlays_a_declared_job_until_it_is_removed(app, start):
    app.job(echo, cron="@daily", args=[1])
    node = start()
    job = node.client.add_job("echo", interval="1h")
    node.advance("1h")
    job.remove()
    assert (results(node, "echo"), node.seconds(job.next_due)) == ([1], DAY)
    with pytest.raises(rota.Refused, match="declared in the code"):
        job.remove()


def test_a_job_may_remove_itself(app, start):
    app.job(lambda: rota.Client().job(rota.current().job).remove(), name="leave")
    node = start()
    node.client.add_job("added", method="leave", interval=10)
    node.advance(100)
    assert [run.state for run in node.client.runs()] == ["succeeded"]


@pytest.mark.parametrize(
    ("tasks", "calls"), [(None, ["no data"]), ([], []), ([1, [2], {"n": 3}, None], [1, [2], {"n": 3}, None])]
)
def test_an_occurrence_makes_one_run_per_task(app, start, tasks, calls):
    app.job(echo, interval=10, tasks=tasks)
    node = start()
    node.advance(20)
    job = node.client.job("echo")
    assert (results(node, "echo"), node.seconds(job.next_due)) == (calls * 2, 30)
    assert [run.result() for run in job.trigger(["other"])] == ["other"]
    assert job.trigger(tasks=[]) == []
    assert [run.result() for run in job.trigger()] == calls


def test_a_failed_task_leaves_the_others_and_the_occurrence_ends_with_the_last(app, start):
    @app.job(interval=100, tasks=[0, 30, 10])
    def work(delay_s):
        if not delay_s:
            raise rota.Fail("no")
        if rota.current().attempt == 1:
            raise rota.Retry(after=delay_s)

    node = start()
    node.advance(140)
    info = node.client.job("work").info()
    assert [run.state for run in node.client.runs()] == ["succeeded", "succeeded", "failed"]
    assert (node.seconds(info.last_started), info.last_duration, info.last_outcome) == (100, 30, "failed")
    assert node.seconds(info.next_due) == 230


def test_a_retried_run_waits_for_the_current_occurrence_and_holds_up_the_next(app, start):
    @app.job(cron="@hourly")
    def report():
        run = rota.current()
        if run.attempt == 1:
            raise rota.Fail("not yet") if run.id == 1 else rota.Retry(after=600)
        if (run.id, run.attempt) == (1, 2):
            raise rota.Retry(after=HOUR)

    node = start()
    node.advance(2 * HOUR + 1)
    retried = node.client.run(1).retry()
    assert retried.info().state == "blocked"
    node.advance(600)
    assert (retried.info().state, retried.info().attempts) == ("scheduled", 2)
    node.advance(HOUR - 300)
    job = node.client.job("report")
    job.disable()
    assert (retried.info().state, len(node.client.runs()), job.info().skipped) == ("succeeded", 2, 1)


def test_retried_tasks_run_together_in_their_own_occurrence_or_in_one_new_one(app, start):
    @app.job(tasks=["a", "b", "slow"])
    def mail(item):
        if rota.current().attempt == 1 and item != "slow":
            raise rota.Fail("down")
        if rota.current().attempt <= 2:
            raise rota.Retry(after=60)

    node = start()
    for pause_s, ends_at in ((1, 61), (1000, 2060)):
        a, b, _ = node.client.job("mail").trigger()
        node.advance(pause_s)
        a.retry(), b.retry()
        assert [node.seconds(run.wait().ended) for run in (a, b)] == [ends_at] * 2
        node.advance(939)
        assert not node.client.job("mail").is_executing


def test_a_group_takes_missed_from_the_defaults(app, start):
    app.job(nothing, group="nightly")
    node = start(config={"defaults": {"missed": "skip"}, "groups": {"nightly": {"cron": "0 3 * * *"}}})
    node.restart(downtime="3d")
    assert node.client.runs() == []
    node.advance("1d")
    assert len(node.client.runs()) == 1


def test_add_job_refuses_a_next_delay_that_no_worker_could_import(app, start):
    app.job(nothing)
    client = start().client
    with pytest.raises(rota.Refused, match="top-level function"):
        client.add_job("paced", method="nothing", next_delay=lambda previous: 1)


def test_retrying_a_run_of_a_past_occurrence_leaves_the_schedule_alone(app, start):
    app.job(lambda: 1 / (rota.current().attempt - 1), name="flaky", interval=100)
    node = start()
    node.advance(150)
    assert node.client.run(node.client.runs()[0].id).retry().result() == 1
    assert node.seconds(node.client.job("flaky").next_due) == 200


def test_tasks_fill_in_keys_and_a_commands_params(app, start):
    app.job(lambda user: None, name="sync", key="user:{user}", tasks=[7, 8])
    config = {"jobs": {"greet": {"command": ["echo", "{who}"], "params": ["who"], "tasks": [{"who": "a b"}]}}}
    client = start(config=config).client
    assert [run.info().key for run in client.job("sync").trigger()] == ["user:7", "user:8"]
    assert [run.output() for run in client.job("greet").trigger()] == ["a b\n"]


@pytest.mark.parametrize("tasks", ["abc", {"a": 1}, [object()], [0] * 100_001])
def test_bad_tasks_are_refused(app, start, tasks):
    app.job(echo)
    client = start().client
    with pytest.raises(rota.Refused, match="tasks"):
        client.job("echo").trigger(tasks)
    assert client.runs() == []


def test_method_inherits_options_but_not_the_schedule(app, start):
    app.job(echo, cron="@hourly", key="mail", priority=3, group="all")
    node = start(config={"jobs": {"alias": {"method": "echo", "priority": 5}}})
    node.advance("1h")
    assert node.starts("alias") == []
    info = node.client.job("alias").trigger()[0].wait()
    assert (info.job, info.key, info.priority, info.result) == ("alias", "mail", 5, "no data")


def test_jobs_show_their_schedule_and_how_they_last_went(app, start):
    app.job(lambda: node.advance(2), name="report", schedule="every day at 9am")
    app.job(lambda: 1 / 0, name="single")
    node = start()
    node.advance("10h")
    node.client.submit("single")
    report, single = node.client.jobs()
    assert (report.schedule, report.last_duration, report.last_outcome) == (
        "every day at 9am (UTC)",
        2,
        "succeeded",
    )
    assert (node.seconds(report.last_started), node.seconds(report.next_due)) == (9 * HOUR, 33 * HOUR)
    assert (single.schedule, single.next_due, single.last_outcome) == (None, None, "failed")


def test_a_jobs_last_outcome_is_that_of_the_run_that_ended_last(app, start):
    @app.job
    def divide(by):
        return 1 / by

    node = start()
    node.client.submit("divide", [0], delay="1h")
    node.client.submit("divide", [1])
    node.advance("2h")
    assert node.client.job("divide").info().last_outcome == "failed"


@pytest.fixture
def mail(app):
    app.job(echo, name="digest", group="mail", tasks=[1, 2])
    app.job(takes_a_minute, name="invoices", group=["mail", "money"])
    app.job(nothing, name="outsider")


@pytest.mark.usefixtures("mail")
def test_a_group_is_triggered_disabled_and_enabled_together(start):
    node = start()
    group = node.client.group("mail")
    assert [run.info().job for run in group.trigger()] == ["digest", "digest", "invoices"]
    group.disable()
    assert node.elapsed_s == 60
    assert [job.status for job in node.client.jobs()] == ["inactive", "inactive", "active"]
    assert group.trigger() == []
    group.enable()
    assert [job.status for job in group.jobs()] == ["active", "active"]


@pytest.mark.usefixtures("mail")
def test_a_groups_schedule_triggers_its_enabled_members(start):
    node = start(config={"groups": {"mail": {"cron": "0 6 * * *"}}})
    node.client.job("invoices").disable()
    assert [node.seconds(job.next_due) for job in node.client.jobs()] == [6 * HOUR, None, None]
    node.advance("7h")
    group = node.client.group("mail")
    group.schedule(schedule="every day at 8am")
    node.restart()
    node.advance("2h")
    group.schedule()
    node.advance("1d")
    assert node.starts("digest") == [hour * HOUR for hour in (6, 6, 8, 8, 30, 30)]
    assert node.starts("invoices") == node.starts("outsider") == []


@pytest.mark.usefixtures("mail")
def test_a_busy_member_skips_its_groups_fire_time(start):
    node = start()
    node.client.group("mail").schedule(interval=40)
    node.advance(120)
    assert [job.skipped for job in node.client.jobs()] == [0, 1, 0]
    assert len(node.starts("digest")) == 6


@pytest.mark.parametrize(("missed", "hours"), [("once", [3]), ("skip", []), ("all", [1, 2, 3])])
def test_a_groups_missed_fire_times_are_run_or_counted(app, start, missed, hours):
    app.job(nothing, group="mail")
    node = start(config={"groups": {"mail": {"cron": "@hourly", "missed": missed}}})
    node.restart("3h30m")
    assert [node.seconds(due) / HOUR for due in node.dues("nothing")] == hours
    assert node.client.job("nothing").info().skipped == 3 - len(hours)


def test_a_member_that_cannot_be_called_says_so_and_harms_no_other(app, start):
    app.job(lambda user: None, name="needy", group="mail")
    app.job(nothing, group="mail")
    node = start(config={"groups": {"mail": {"cron": "@hourly"}}})
    node.advance("1h")
    needy = node.client.job("needy")
    assert "user" in needy.info().error
    assert (needy.info().last_outcome, node.starts("nothing")) == ("failed", [HOUR])
    node.client.add_job("needy", args=[7])
    node.advance("1h")
    assert (needy.info().error, needy.info().last_outcome) == (None, "succeeded")


def test_the_async_client_mirrors_the_controls(app, start):
    app.job(echo, group="mail")
    node = start()

    async def drive():
        job = await node.async_client.add_job("added", method="echo", interval=10, group="mail")
        assert [await run.result() for run in await job.trigger([1])] == [1]
        await job.wait()
        await job.disable()
        assert (await job.info()).status == "inactive"
        group = node.async_client.group("mail")
        await group.enable()
        await group.schedule(cron="@daily")
        assert len(await group.trigger()) == 2
        await group.disable()
        await job.remove()
        return await node.async_client.jobs()

    assert [(job.name, job.status) for job in asyncio.run(drive())] == [("echo", "inactive")]
