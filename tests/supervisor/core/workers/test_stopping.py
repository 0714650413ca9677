"""Timeouts, cancels and drains: ask, wait, then kill."""

import pytest

from rota_supervisor.store.interface import StoreError
from support.simulated_node import ONE_WORKER

SHARED_WORKER = {"pools": {"default": {"min": 1, "max": 1, "slots": 2}}}


def lasted_s(mark):
    return round(mark.ended.mono - mark.started.mono, 3)


@pytest.mark.parametrize(("deaf", "ending"), [(False, ("stopped", 2)), (True, ("died", 3))])
def test_a_timeout_asks_and_kills_only_if_it_must(simulated, deaf, ending):
    node = simulated(job={"timeout": 2, "kill_after": 1})
    run = node.submit(does=["hang"], deaf=deaf)
    node.advance(10)
    assert [(mark.how, lasted_s(mark)) for mark in node.marks] == [ending]
    assert run.info().error.startswith("Timeout")


def test_a_timeout_counts_from_the_start_and_not_from_the_submit(simulated):
    node = simulated(ONE_WORKER, job={"timeout": 3})
    runs = node.submit_many("job", range(3), takes=2)
    node.advance(10)
    assert [run.result() for run in runs] == [0, 1, 2]


def test_a_new_scheduler_carries_on_a_timeout_where_the_old_one_was(simulated):
    node = simulated(job={"timeout": 4, "kill_after": 4})
    node.submit(does=["hang"], deaf=True)
    for _ in range(3):
        node.advance(3)
        node.kill_scheduler()
    assert lasted_s(node.marks[0]) == 8


def test_a_timeout_is_enforced_while_the_store_fails(simulated):
    node = simulated(job={"timeout": 2, "kill_after": 1})
    node.submit(does=["hang"], deaf=True)
    node.conditions.outage = StoreError("the disk is failing")
    node.advance(10)
    assert lasted_s(node.marks[0]) == 3


@pytest.mark.parametrize("deaf", [False, True])
def test_a_cancelled_run_is_stopped_and_not_retried(simulated, deaf):
    node = simulated(job={"retries": 3})
    run = node.submit(does=["hang"], deaf=deaf)
    node.advance(1)
    assert run.cancel()
    node.advance(100)
    assert (run.info().state, [lasted_s(mark) for mark in node.marks]) == ("cancelled", [1 + 5 * deaf])


def test_a_cancel_that_races_the_end_does_not_hit_the_workers_next_run(simulated):
    node = simulated(ONE_WORKER)
    first, second = node.submit(takes=1, deaf=True), node.submit(tag="unharmed", takes=8)
    first.cancel()
    node.advance(2)
    node.marks[0].worker.interrupt()
    assert second.result() == "unharmed"
    assert second.info().attempts == 1


GUILTY = {"is_async": True, "timeout": 1, "kill_after": 1}


def test_a_bystander_of_a_kill_reruns_uncharged(simulated):
    node = simulated(SHARED_WORKER, job={"is_async": True, "rerun_lost": 1}, guilty=GUILTY)
    bystander = node.submit(takes=5)
    node.submit("guilty", does=["hang"], deaf=True)
    node.advance(20)
    assert (bystander.info().state, bystander.info().attempts, len(node.starts(bystander))) == (
        "succeeded",
        1,
        2,
    )


@pytest.mark.parametrize("guilty_at", [0, 0.2])
def test_runs_that_may_not_run_again_share_a_worker_only_with_their_own_job(simulated, guilty_at):
    config = {"pools": {"default": {"min": 1, "max": 1, "slots": 8}}}
    node = simulated(config, job={"is_async": True, "rerun_lost": 0}, guilty=GUILTY)
    node.submit("guilty", does=["hang"], deaf=True, delay=guilty_at)
    runs = [node.submit(takes=5, delay=0.1) for _ in range(4)]
    node.advance(20)
    assert [(run.info().state, node.starts(run)) for run in runs] == [("succeeded", node.starts(runs[0]))] * 4


def test_a_drain_finishes_what_runs_starts_nothing_and_stores_submits(simulated):
    node = simulated()
    running, timer = node.submit(takes=10), node.submit(delay=2)
    node.stop()
    late = node.submit()
    node.advance(9.9)
    assert node.client.status().status == "terminating"
    node.advance(0.2)
    assert not node.is_up
    node.restart(down_s=9.9)
    assert [node.starts(run) for run in (running, timer, late)] == [[0], [20], [20]]


@pytest.mark.parametrize("deaf", [False, True])
@pytest.mark.parametrize(("rerun_lost", "state"), [(3, "succeeded"), (0, "failed")])
def test_a_forced_drain_charges_no_attempt_unless_the_run_may_run_only_once(
    simulated, rerun_lost, state, deaf
):
    node = simulated(job={"rerun_lost": rerun_lost})
    run = node.submit(does=["hang"], deaf=deaf)
    node.stop(force=True)
    node.advance(6)
    assert not node.is_up
    node.restart()
    assert (run.info().state, run.info().attempts) == (state, 1)


def test_a_call_of_next_delay_that_is_lost_after_its_job_was_redefined_leaves_no_run_behind(simulated):
    node = simulated(job={"next_delay": "jobs:delay"})
    node.default_script = lambda mark: {} if mark.job == "job" else {"does": ["hang"]}
    node.advance(1)
    (call,) = node.executing
    node.client.add_job("job", interval=1000)
    node.kill_worker(call.worker)
    node.advance(10)
    assert [info.job for info in node.client.runs()] == ["job"]
    assert node.client.status().runs["ready"] == 0
