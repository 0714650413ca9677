"""Runs for later: delays, cancelling, rescheduling and unique names."""

from datetime import UTC, datetime, timedelta

import pytest

import rota
from support.nodes import until

APP = """
@app.job
def lateness():
    return time.time() - rota.current().due.timestamp()

@app.job
def again(left):
    if left:
        return again.options(unique="chain").submit(left - 1).id
"""


@pytest.fixture(scope="module")
def client(shared_project):
    return shared_project.serve(APP)


def test_no_run_starts_early(client):
    runs = [client.submit("lateness", delay=n / 100) for n in range(20)]
    assert min(run.result(30) for run in runs) >= 0


@pytest.mark.parametrize("delay", ["400d", "400 days", timedelta(days=400), 400 * 86400])
def test_a_delay_in_each_spelling(client, delay):
    info = client.submit("echo", delay=delay).info()
    assert (info.state, info.started) == ("scheduled", None)
    assert abs(info.due - info.created - timedelta(days=400)) < timedelta(milliseconds=1)


@pytest.mark.parametrize("at", [datetime(9000, 1, 1, tzinfo=UTC), "9000-01-01T02:00:00+02:00"])
def test_the_year_9000_holds_nothing_up(client, at):
    run = client.submit("echo", at=at)
    assert run.info().due == datetime(9000, 1, 1, tzinfo=UTC)
    assert "9000-01-01" in run.why()
    assert client.submit("echo", [1]).result(30) == 1


def test_a_time_in_the_past_runs_at_once(client):
    assert client.submit("echo", [1], at="1960-01-01T00:00:00Z").result(30) == 1


def test_result_times_out_and_leaves_the_run_alone(client):
    run = client.submit("echo", delay="1h")
    for timeout in (0, -1, 0.05, "50ms"):
        with pytest.raises(TimeoutError, match=f"run {run.id}"):
            run.result(timeout)
    assert run.info().state == "scheduled"


def test_cancel_then_retry(client):
    run = client.submit("echo", [1], delay="1h")
    assert run.cancel() is True
    assert run.cancel() is False
    with pytest.raises(rota.RunCancelled):
        run.result()
    assert run.info().attempts == 0
    assert run.retry().result(30) == 1


def test_reschedule(client):
    run = client.submit("echo", [1], delay="1h")
    run.reschedule(at="2999-01-01T00:00:00Z")
    assert run.info().due.year == 2999
    run.reschedule(delay="10ms")
    assert run.result(30) == 1
    with pytest.raises(rota.Refused, match="only a waiting run"):
        run.reschedule(delay=1)


def test_a_unique_name_returns_the_waiting_run(client):
    first = client.submit("echo", [1], delay="1h", unique="trial:1")
    due = first.info().due
    second = client.submit("echo", [2], unique="trial:1")
    assert (first.existed, second.existed, second.id) == (False, True, first.id)
    assert (first.info().args, first.info().due) == ([1], due)
    with pytest.raises(rota.Refused, match="another job, echo"):
        client.submit("pid", unique="trial:1")


def test_replace_gives_it_the_new_arguments_and_time(client):
    first = client.submit("echo", [1], delay="1h", unique="trial:2", replace=True)
    second = client.submit("echo", [2], unique="trial:2", replace=True)
    assert (first.existed, second.existed, second.id) == (False, True, first.id)
    assert first.result(30) == 2


def test_cancel_by_name_frees_the_name(client):
    first = client.submit("echo", delay="1h", unique="trial:3")
    assert client.cancel(unique="trial:3") is True
    assert client.cancel(unique="trial:3") is False
    assert first.info().state == "cancelled"
    assert not client.submit("echo", unique="trial:3").existed


def test_a_name_is_free_once_its_run_has_started(client, shared_project):
    first = client.submit("held", ["named"], unique="trial:4")
    shared_project.await_mark("start named")
    second = client.submit("held", ["named"], unique="trial:4", delay="1h")
    assert not second.existed
    assert second.id != first.id
    shared_project.open_gate("named")


def test_a_job_can_name_its_own_successor(client):
    client.submit("again", [3], unique="chain")
    until(lambda: len(client.runs("succeeded", "again")) == 4)


def test_timers_survive_a_kill_of_the_whole_tree(project):
    client = project.serve(APP)
    far = client.submit("echo", ["far"], delay="400d")
    far_info = far.info()
    soon = client.submit("lateness", delay="1s")
    due = soon.info().due
    project.kill_tree()
    until(lambda: datetime.now(UTC) > due)
    project.start()
    assert soon.result(30) >= 0
    assert far.info() == far_info
    assert client.submit("echo").id > soon.id
