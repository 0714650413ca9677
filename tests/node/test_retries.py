"""Retries, `rota.Retry`, `rota.Fail` and `on_failure`."""

import itertools

import pytest

import rota
from support.nodes import until

APP = """
@app.job(retries=3, backoff="40ms")
def flaky(good_attempt):
    if rota.current().attempt < good_attempt:
        raise RuntimeError(f"attempt {rota.current().attempt}")
    return rota.current().attempt

@app.job(retries=1)
def default_backoff():
    raise RuntimeError

@app.job
def patient(after, good_attempt):
    if rota.current().attempt < good_attempt:
        raise rota.Retry(after=after)
    return "done"

@app.job(retries=5)
def gives_up():
    raise rota.Fail("no such user")

@app.job(retries=1, backoff=0, timeout="100ms")
def slow():
    time.sleep(60)

@app.job(rerun_lost=0)
def dies():
    os._exit(9)

@app.job
def alert(info):
    return info

@app.job(on_failure="bad_alert")
def unlucky():
    raise RuntimeError

@app.job(on_failure="bad_alert")
def bad_alert(info):
    raise RuntimeError

@app.job(on_failure="page")
def paged():
    raise RuntimeError
"""
CONFIG = """
[defaults]
on_failure = "alert"

[jobs.page]
command = ["echo", "{id}", "{job}"]
params = ["id", "job"]
"""


@pytest.fixture(scope="module")
def client(shared_project):
    return shared_project.serve(APP, CONFIG)


def alerts(client, run):
    return [alert for alert in client.runs(job="alert") if alert.args[0]["id"] == run.id]


def test_back_off_doubles_until_an_attempt_succeeds(client):
    run = client.submit("flaky", [4])
    assert run.result(30) == 4
    info, earlier = run.info(), run.attempts()
    assert (info.attempts, info.error) == (4, None)
    assert [a.error.splitlines()[0] for a in earlier] == [f"RuntimeError: attempt {n}" for n in (1, 2, 3)]
    for n, (before, after) in enumerate(itertools.pairwise([*earlier, info])):
        assert (after.started - before.ended).total_seconds() >= 0.04 * 2**n - 1e-5
    assert alerts(client, run) == []


def test_the_first_back_off_is_a_second_by_default(client):
    run = client.submit("default_backoff")
    assert run.wait(30).attempts == 2
    (first,) = run.attempts()
    assert 1 <= (run.info().due - first.ended).total_seconds() <= 1.25


def test_retry_by_hand_gives_fresh_retries_under_the_same_id(client):
    run = client.submit("flaky", [6])
    assert (run.wait(30).state, run.info().attempts) == ("failed", 4)
    assert run.retry().result(30) == 6
    with pytest.raises(rota.Refused, match="succeeded"):
        run.retry()


def test_asking_to_retry_uses_no_retry(client):
    assert client.submit("patient", ["1ms", 4]).result(30) == "done"


def test_asking_to_retry_sets_the_time(client):
    run = client.submit("patient", ["30 days", 2])
    (first,) = until(run.attempts)
    assert run.info().state == "scheduled"
    assert (run.info().due - first.ended).total_seconds() == pytest.approx(30 * 86400, abs=0.01)
    assert run.reschedule().result(30) == "done"


@pytest.mark.parametrize(
    ("job", "args", "attempts", "cause"),
    [
        ("flaky", [9], 4, "attempt 4"),
        ("gives_up", [], 1, "no such user"),
        ("slow", [], 2, "timed out"),
        ("dies", [], 1, "WorkerLost"),
    ],
)
def test_on_failure_hears_once_of_the_last_attempt(client, job, args, attempts, cause):
    run = client.submit(job, args)
    info = run.wait(30)
    assert (info.state, info.attempts) == ("failed", attempts)
    assert cause in info.error
    (alert,) = alerts(client, run)
    assert client.run(alert.id).result(30) == info.as_dict()


def test_on_failure_does_not_hear_of_a_cancel(client):
    run = client.submit("gives_up", delay="1h")
    run.cancel()
    assert alerts(client, run) == []


def test_a_handler_never_hears_of_its_own_failure(client):
    client.submit("unlucky").wait(30)
    (handler,) = client.runs(job="bad_alert")
    assert client.run(handler.id).wait(30).state == "failed"
    assert len(client.runs(job="bad_alert")) == 1


def test_a_program_as_handler_gets_the_fields_that_it_names(client):
    failed = client.submit("paged").wait(30)
    page = client.run(client.runs(job="page")[0].id)
    page.result(30)
    assert page.output() == f"{failed.id} paged\n"
