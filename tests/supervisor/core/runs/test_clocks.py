"""Due times follow the wall clock; timeouts and intervals the monotonic one."""

import pytest

from rota_supervisor.core.runs.due import LEAD_S
from simulation.worker import NEXT_DELAY_S

HOUR = 3600


def test_a_step_forward_fires_the_timers_that_it_passes_once(simulated):
    node = simulated()
    passed, ahead = node.submit(delay=HOUR), node.submit(delay=2 * HOUR + 30)
    node.step_clock(2 * HOUR)
    node.timeline.run_for(40)
    assert node.starts(passed) == [pytest.approx(0, abs=1)]
    assert node.starts(ahead) == [30]


def test_a_step_back_starts_nothing_early_and_repeats_nothing(simulated):
    node = simulated()
    fired, pending = node.submit(delay=5), node.submit(delay=20)
    node.advance(10)
    node.step_clock(-HOUR)
    node.advance(2 * HOUR)
    assert (node.starts(fired), node.starts(pending)) == ([5], [HOUR + 20])


def test_a_run_submitted_after_a_step_back_starts_at_once(simulated):
    node = simulated()
    node.step_clock(-HOUR)
    assert node.starts(node.submit(key="k")) == [0]


def test_a_run_that_was_already_due_is_not_put_off_by_a_step_back(simulated):
    node = simulated()
    node.submit(key="k", takes=5)
    behind = node.submit(key="k")
    node.step_clock(-HOUR)
    node.advance(10)
    assert node.starts(behind) == [pytest.approx(5, abs=2 * LEAD_S)]


@pytest.mark.parametrize(
    ("jump", "by_s"), [("step_clock", HOUR), ("step_clock", -HOUR), ("suspend", 8 * HOUR)]
)
def test_a_jump_neither_fires_a_timeout_nor_puts_one_off(simulated, jump, by_s):
    node = simulated(job={"timeout": 10})
    healthy, hung = node.submit(takes=9), node.submit(does=["hang"])
    node.advance(1)
    getattr(node, jump)(by_s)
    node.advance(8.9)
    assert (healthy.info().state, hung.info().state) == ("succeeded", "running")
    node.advance(0.2)
    assert "timed out" in hung.info().error
    info = healthy.info()
    assert (info.ended - info.started).total_seconds() == pytest.approx(9, abs=0.001)


def test_after_a_suspend_due_runs_start_and_no_worker_is_taken_for_dead(simulated):
    node = simulated()
    busy, due, workers = node.submit(takes=5), node.submit(delay=HOUR), set(node.workers)
    node.suspend(8 * HOUR)
    node.timeline.run_for(6)
    assert node.starts(due) == [pytest.approx(0, abs=1)]
    assert (busy.info().state, busy.info().attempts) == ("succeeded", 1)
    assert set(node.workers) == workers


def test_a_step_back_during_an_attempt_does_not_lengthen_the_back_off_after_it(simulated):
    node = simulated(job={"retries": 1})
    run = node.submit(takes=5, does=["raise"])
    node.advance(1)
    node.step_clock(-HOUR)
    node.advance(10)
    assert node.starts(run) == [0, pytest.approx(6.125, abs=0.126)]


@pytest.mark.parametrize("by_s", [-HOUR, HOUR])
@pytest.mark.parametrize("at_s", [11, 15], ids=["during a run", "between runs"])
@pytest.mark.parametrize(
    ("basis", "starts"), [("end", [10, 22, 34]), ("start", [10, 20, 30]), ("grid", [10, 20, 30])]
)
def test_an_interval_keeps_its_spacing_through_a_step(simulated, basis, starts, at_s, by_s):
    node = simulated(job={"interval": 10, "interval_from": basis, "kwargs": {"takes": 2}})
    node.advance(at_s)
    node.step_clock(by_s)
    node.advance(37 - at_s)
    assert node.starts() == starts


@pytest.mark.parametrize("rhythm", [{"interval": NEXT_DELAY_S}, {"next_delay": "jobs:delay"}], ids=str)
def test_a_step_back_while_the_node_is_down_costs_a_paced_job_one_pause_at_most(simulated, rhythm):
    node = simulated(job=rhythm)
    node.advance(1)
    node.kill()
    node.step_clock(-HOUR)
    node.restart()
    node.marks.clear()
    node.advance(NEXT_DELAY_S + 0.01)
    assert [mark.job for mark in node.marks].count("job") == 1
