import itertools

import pytest

import rota


def pauses(starts):
    return [later - earlier for earlier, later in itertools.pairwise(starts)]


def test_a_failure_is_final_without_retries(simulated):
    node = simulated()
    run = node.submit(does=["raise"])
    node.advance(100)
    with pytest.raises(rota.RunFailed, match="Scripted: raise"):
        run.result()
    assert node.starts(run) == [0]


@pytest.mark.parametrize(("failures", "state"), [(3, "succeeded"), (4, "failed")])
def test_retries_are_the_attempts_after_the_first(simulated, failures, state):
    node = simulated(job={"retries": 3})
    run = node.submit(does=["raise"] * failures)
    node.advance(100)
    info = run.info()
    assert (info.state, info.attempts, info.error is None) == (state, 4, state == "succeeded")
    assert [mark.attempt for mark in node.marks] == [1, 2, 3, 4]
    assert [attempt.number for attempt in run.attempts()] == [1, 2, 3]


def test_back_off_doubles_from_a_second_to_an_hour(simulated):
    node = simulated(job={"retries": 16})
    run = node.submit(does=["raise"] * 16)
    node.advance(86400)
    waits = pauses(node.starts(run))
    assert all(2**n - 0.002 <= wait_s <= 2**n * 1.25 + 0.002 for n, wait_s in enumerate(waits[:12]))
    assert len(waits) == 16
    assert all(2800 < wait_s <= 3600 for wait_s in waits[12:])


def test_runs_that_fail_together_do_not_come_back_together(simulated):
    node = simulated(job={"retries": 1, "backoff": 100})
    runs = node.submit_many("job", range(20), does=["raise"])
    node.advance(200)
    assert len({int(node.starts(run)[1]) for run in runs}) >= 10


def test_back_off_and_the_count_of_failures_outlive_a_restart(simulated):
    node = simulated(job={"retries": 1, "backoff": 100})
    run = node.submit(does=["raise"] * 5)
    node.restart(down_s=10)
    node.advance(1000)
    assert node.starts(run) == [0, pytest.approx(112.5, abs=12.5)]
    assert run.info().state == "failed"


def test_retry_comes_back_when_it_says_and_uses_no_retry(simulated):
    node = simulated(job={"retries": 1})
    run = node.submit(does=["retry", "retry", "retry", "raise"], after=30)
    node.advance(100)
    assert node.starts(run)[:4] == [0, 30, 60, 90]
    assert run.info().state == "succeeded"


def test_retry_without_a_time_backs_off(simulated):
    node = simulated()
    run = node.submit(does=["retry"] * 3)
    node.advance(100)
    assert pauses(node.starts(run)) == [pytest.approx(wait_s * 1.125, rel=0.112) for wait_s in (1, 2, 4)]


def test_fail_forgoes_the_retries(simulated):
    node = simulated(job={"retries": 5})
    run = node.submit(does=["fail"])
    node.advance(100)
    assert (run.info().state, node.starts(run)) == ("failed", [0])


def test_a_timeout_uses_a_retry(simulated):
    node = simulated(job={"retries": 1, "timeout": 10})
    run = node.submit(does=["hang"] * 3)
    node.advance(100)
    assert (run.info().state, run.info().attempts) == ("failed", 2)


@pytest.mark.parametrize("rerun_lost", [0, 1, 3])
def test_rerun_lost_bounds_a_job_that_kills_its_worker_whatever_its_retries(simulated, rerun_lost):
    node = simulated(job={"rerun_lost": rerun_lost, "retries": 9})
    run = node.submit(does=["crash"] * 9)
    node.advance(100)
    assert node.starts(run) == [0] * (rerun_lost + 1)
    assert "SIGKILL" in run.info().error


def test_a_lost_attempt_uses_no_retry(simulated):
    node = simulated(job={"retries": 1})
    run = node.submit(does=["crash", "raise", "crash"])
    node.advance(100)
    assert (run.info().state, run.info().attempts) == ("succeeded", 4)


def test_an_operators_retry_starts_afresh_under_the_same_id(simulated):
    node = simulated(job={"retries": 1})
    run = node.submit(tag="done", does=["raise"] * 3)
    node.advance(10)
    assert run.info().state == "failed"
    assert run.retry().result() == "done"
    with pytest.raises(rota.Refused, match="is succeeded"):
        run.retry()


def test_an_operators_retry_cuts_a_back_off_short(simulated):
    node = simulated(job={"retries": 1, "backoff": 1000})
    run = node.submit(does=["raise"]).retry()
    node.advance(2000)
    assert node.starts(run) == [0, 0]


def test_a_run_cancelled_in_its_back_off_is_not_retried(simulated):
    node = simulated(job={"retries": 1})
    run = node.submit(does=["raise"])
    assert run.cancel()
    node.advance(100)
    assert (run.info().state, node.starts(run)) == ("cancelled", [0])
