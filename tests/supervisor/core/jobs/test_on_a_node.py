"""Each recurring feature on a real node. The tests of the first part share one, each with jobs of its own."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import psutil
import pytest

import rota
from support.nodes import TIMEOUT_S, until

CODE = """
@app.job
def fire_time():
    return rota.current().due

@app.job
def hang():
    await_gate("never")

@app.job(rerun_lost=0)
def die():
    os.kill(os.getpid(), signal.SIGKILL)

def after(previous):
    if previous is None:
        return 0
    mark(f"told {previous.error.type} {previous.duration}")
    return "400d"

def once_fixed(previous):
    if not os.path.exists("gate-mended"):
        raise KeyError("feed")
    return "1d" if previous else 0

@app.job(interval="10ms", enabled=False)
def retire():
    rota.Client().job("retire").disable()

@app.job
def leave_group(name):
    held(name)
    rota.Client().group("leavers").disable()
"""


@pytest.fixture(scope="module")
def node(shared_project):
    shared_project.serve(CODE)
    return shared_project


def succeeded(client, job, count):
    return until(lambda: len(runs := client.runs("succeeded", job)) >= count and runs[::-1], f"runs of {job}")


@pytest.mark.parametrize(
    "schedule",
    [
        {"cron": "* * * * * *"},
        {"schedule": "every second", "timezone": "Asia/Kolkata", "jitter": "900ms"},
        {"interval": "50ms"},
        {"interval": "50ms", "interval_from": "start"},
        {"interval": "50ms", "interval_from": "grid"},
    ],
)
def test_each_kind_of_schedule_fires(node, schedule):
    name = " ".join(schedule.values())
    job = node.client.add_job(name, method="fire_time", **schedule)
    runs = succeeded(node.client, name, 2)
    job.disable()
    assert all(run.result == run.due <= run.started for run in runs)
    for before, run in pairwise(runs):
        gap_s = (run.due - before.due).total_seconds()
        assert gap_s > 0.0499 and run.started >= before.ended
        if "interval" not in schedule:
            assert gap_s == pytest.approx(round(gap_s), abs=1e-4)
            assert bool(run.due.microsecond) == ("jitter" in schedule)


def test_a_slow_occurrence_makes_fire_times_skip(node):
    job = node.client.add_job("slow", method="held", args=["slow"], interval="20ms", interval_from="grid")
    node.await_mark("start slow")
    until(lambda: job.info().skipped >= 5)
    assert [run.state for run in node.client.runs(job="slow")] == ["running"]
    job.disable(wait=False)
    node.open_gate("slow")


@pytest.mark.parametrize(
    ("method", "timeout", "error"), [("hang", "100ms", "Timeout"), ("die", None, "WorkerLost")]
)
def test_next_delay_hears_of_a_timeout_and_of_a_dead_worker(node, method, timeout, error):
    job = node.client.add_job(error, method=method, timeout=timeout, next_delay="jobs:after")
    assert float(node.await_mark(f"told {error}")) >= (0.1 if timeout else 0)
    assert until(lambda: job.next_due) - datetime.now(UTC) > timedelta(days=399)


def test_a_failing_next_delay_shows_until_it_works(node):
    job = node.client.add_job("mended", method="echo", next_delay="jobs:once_fixed")
    until(lambda: job.info().error)
    assert "next_delay failed: KeyError: 'feed'" in node.rota("jobs").stdout
    node.open_gate("mended")
    succeeded(node.client, "mended", 1)
    assert job.info().error is None


def test_two_disables_and_a_wait_end_with_the_same_occurrence(node):
    job = node.client.add_job("busy", method="held", args=["busy"], interval="10ms")
    node.await_mark("start busy")
    with ThreadPoolExecutor() as threads:
        calls = [job.wait, job.disable, lambda: node.rota("disable", "busy")]
        returns = [threads.submit(lambda call=call: (call(), node.marks)[1]) for call in calls]
        until(lambda: job.status == "terminating")
        executing = job.is_executing
        node.open_gate("busy")
        assert all("end busy" in one.result(TIMEOUT_S) for one in returns)
    assert (executing, job.status, job.is_executing, job.next_due) == (True, "inactive", False, None)
    assert len(node.client.runs(job="busy")) == 1


def test_a_job_disables_itself(node):
    node.client.job("retire").enable()
    succeeded(node.client, "retire", 1)
    assert node.client.job("retire").status == "inactive"


def test_two_members_disable_their_group_at_once(node):
    for name in ("leaver1", "leaver2"):
        node.client.add_job(name, method="leave_group", args=["leavers"], group="leavers")
    runs = node.client.group("leavers").trigger()
    node.await_mark("start leavers", 2)
    node.open_gate("leavers")
    assert [run.wait(TIMEOUT_S).state for run in runs] == ["succeeded"] * 2


@pytest.mark.parametrize(("options", "limit"), [({}, 5), ({"concurrency": 2}, 2)])
def test_tasks_run_a_limited_number_at_a_time(node, options, limit):
    name = f"list{limit}"
    job = node.client.add_job(name, method="held", tasks=[name] * 8, **options)
    runs, (behind,) = job.trigger(), job.trigger([name])
    node.await_mark(f"start {name}", limit)
    assert node.client.submit("echo", [1]).result(TIMEOUT_S) == 1
    assert [run.info().state for run in runs] == ["running"] * limit + ["ready"] * (8 - limit)
    node.open_gate(name)
    assert behind.wait(TIMEOUT_S).started >= max(run.info().ended for run in runs)


def test_tasks_given_to_trigger_have_that_limit_too(node):
    job = node.client.add_job("unlisted", method="held")
    runs = job.trigger(["unlisted"] * 8)
    node.await_mark("start unlisted", 5)
    assert node.client.submit("echo", [1]).result(TIMEOUT_S) == 1
    states, why = [run.info().state for run in runs], runs[-1].why()
    node.open_gate("unlisted")
    assert [run.result(TIMEOUT_S) for run in runs] == ["unlisted"] * 8
    assert states == ["running"] * 5 + ["ready"] * 3
    assert "concurrency limit of 5" in why


def test_a_groups_schedule_runs_its_programs(node):
    tasks = [{"who": "ann"}, {"who": "bob"}]
    node.client.add_job("greet", command=["echo", "{who}"], params=["who"], tasks=tasks, group="hello")
    node.client.group("hello").schedule(interval="50ms")
    runs = succeeded(node.client, "greet", 4)
    node.client.group("hello").schedule()
    assert [node.client.run(run.id).output() for run in runs[:2]] == ["ann\n", "bob\n"]


def test_the_command_line_controls_jobs_and_groups(node):
    job = node.client.add_job("digest", method="echo", cron="0 0 1 1 *", timezone="UTC", group="mail")
    node.client.add_job("invoices", method="echo", group="mail")
    due = job.next_due
    assert node.json("disable", "digest")["status"] == "inactive"
    started = node.json("trigger", "digest", "--tasks", "[1, 2]", "--wait")
    assert [node.client.run(run["id"]).info().result for run in started] == [1, 2]
    assert [member["status"] for member in node.json("enable", "--group", "mail")] == ["active"] * 2
    assert len(node.rota("trigger", "--group", "mail", "--wait").stdout.split()) == 2
    (shown,) = [one for one in node.json("jobs") if one["name"] == "digest"]
    assert (shown["schedule"], shown["last_outcome"]) == ("0 0 1 1 * (UTC)", "succeeded")
    assert shown["last_duration"] >= 0 and shown["last_started"]
    assert datetime.fromisoformat(shown["next_due"]) == due
    assert [member["status"] for member in node.json("disable", "--group", "mail")] == ["inactive"] * 2
    assert node.json("enable", "digest")["status"] == "active"
    assert "'digest'" in node.rota("trigger", "digets", code=2).stderr
    (previewed,) = node.json("next", "--cron", "0 0 1 1 *", "--timezone", "UTC", "-n", 1)
    assert datetime.fromisoformat(previewed) == due


def declared(**intervals):
    return "".join(
        f"app.job(lambda: None, name={name!r}, interval={text!r})\n" for name, text in intervals.items()
    )


def test_schedules_follow_a_reload_and_outlast_a_power_cut(project):
    client = project.serve(declared(kept="1d", changed="1d", removed="1d", paused="1d"))
    client.add_job("added", method="echo", interval="1d")
    client.job("paused").disable()
    before = {job.name: job.next_due for job in client.jobs()}
    project.write(declared(kept="1d", changed="3d", paused="2d"))
    project.rota("reload")
    after = {job.name: job.next_due for job in client.jobs()}
    assert after["changed"] - before["changed"] > timedelta(days=2)
    assert "removed" not in after and after["paused"] is None
    assert (after["kept"], after["added"]) == (before["kept"], before["added"])

    jobs = [
        client.add_job(missed, method="echo", interval="2s", missed=missed) for missed in ("once", "skip")
    ]
    project.kill_tree()
    killed = time.time()
    until(lambda: time.time() > killed + 3.1, "both jobs to be a second overdue")
    project.start()
    assert {job.name: job.next_due for job in client.jobs()}.items() >= after.items()
    assert succeeded(client, "once", 1)
    assert jobs[1].info().skipped >= 1


def test_killing_the_scheduler_neither_doubles_nor_loses_a_fire_time(project):
    client = project.serve()
    job = client.add_job("tick", method="echo", interval="100ms", interval_from="grid")
    first, earlier = until(lambda: steady(client, job))
    for kill in (True, True, False):
        succeeded(client, "tick", len(client.runs(job="tick")) + 2)
        if kill:
            project.kill(client.status().scheduler.pid)
    last, runs = until(lambda: steady(client, job))
    assert len({run.due for run in runs}) == len(runs)
    fire_times = round((last.next_due - first.next_due).total_seconds() / 0.1)
    assert fire_times == len(runs) - len(earlier) + last.skipped - first.skipped


def steady(client, job):
    """The job and its runs, read with nothing happening between."""
    info, runs = job.info(), client.runs(job=job.name, limit=10_000)
    return not info.is_executing and job.info() == info and (info, runs)


@pytest.mark.timeout(400)
def test_a_node_holds_ten_thousand_schedules_and_idles(project):
    code = """
    for number in range(10_000):
        app.job(lambda: None, name=f"job{number}", schedule=f"on 9000-01-01 at {number % 24}:00", jitter="1h")
    """
    project.write(code).launch()
    client = rota.Client(project.home, timeout=300)  # it keeps asking until the node is up
    assert sum(job.next_due is not None for job in client.jobs()) == 10_000
    scheduler = psutil.Process(client.status().scheduler.pid)
    used_s, woken = sum(scheduler.cpu_times()[:2]), scheduler.num_ctx_switches().voluntary
    began = time.monotonic()
    assert client.submit("echo", ["soon"], delay="2s").result(TIMEOUT_S) == "soon"
    took_s = time.monotonic() - began
    assert sum(scheduler.cpu_times()[:2]) - used_s < 0.1 * took_s
    assert scheduler.num_ctx_switches().voluntary - woken < 50 * took_s
