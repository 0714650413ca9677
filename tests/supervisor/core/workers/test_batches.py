"""The two guards of a batch: its unstarted rest comes back, and a kill repeats no finished run."""

from collections import Counter

import pytest

from rota_supervisor.store.interface import StoreError
from support.simulated_node import ONE_WORKER, TWO_WORKERS


def batch(node, scripts):
    node.earn_batches()
    return node.client.submit_many("job", [{"tag": tag} | script for tag, script in enumerate(scripts)])


def test_runs_travel_alone_until_their_job_has_proved_short(simulated):
    node = simulated(ONE_WORKER)
    node.submit_many("job", range(300), takes=0.0001)
    node.advance(1)
    assert node.marks[0].batch == 1
    assert max(mark.batch for mark in node.marks) >= 16


@pytest.mark.parametrize(("options", "takes"), [({}, 0.1), ({"rerun_lost": 0}, 0.0001)])
def test_long_runs_and_at_most_once_runs_are_never_batched(simulated, options, takes):
    node = simulated(ONE_WORKER, job=options)
    node.submit_many("job", range(50), takes=takes)
    node.advance(10)
    assert [mark.batch for mark in node.marks] == [1] * 50


@pytest.mark.parametrize("place", [0, 5, 25])
def test_a_slow_run_in_a_batch_delays_the_rest_by_under_100_ms_while_a_worker_is_free(simulated, place):
    node = simulated(TWO_WORKERS)
    runs = batch(node, [{"takes": 60 if tag == place else 0.0001} for tag in range(40)])
    node.advance(0.099)
    assert node.marks_of[runs[place].id][0].batch > 1
    assert sorted(node.order) == list(range(40))
    assert [run.info().attempts for run in runs] == [1] * 40


def test_runs_that_finished_before_a_slow_one_are_reported_without_waiting_for_it(simulated):
    node = simulated(ONE_WORKER)
    finished, slow = batch(node, [{}, {"takes": 60}])
    node.advance(0.099)
    assert node.marks[0].batch == 2
    assert (finished.info().state, slow.info().state) == ("succeeded", "running")


@pytest.mark.parametrize(
    "kill",
    [lambda node: node.kill_worker(node.marks[-1].worker), lambda node: node.restart()],
    ids=["worker", "node"],
)
def test_a_kill_in_mid_batch_costs_only_the_attempt_that_was_executing(simulated, kill):
    node = simulated(ONE_WORKER)
    runs = batch(node, [{"takes": 0.001}] * 10)
    node.advance(0.0045)
    assert (node.order, node.marks[0].batch) == ([0, 1, 2, 3, 4], 10)
    kill(node)
    node.advance(1)
    assert Counter(node.order) == Counter([*range(10), 4])
    assert [run.info().attempts for run in runs] == [1, 1, 1, 1, 2, 1, 1, 1, 1, 1]
    assert [run.result() for run in runs] == list(range(10))


def test_the_schedulers_death_in_mid_batch_repeats_nothing(simulated):
    node = simulated(TWO_WORKERS)
    runs = batch(node, [{"takes": 0.001}] * 20)
    node.advance(0.0045)
    node.kill_scheduler(down_s=0.002)
    node.advance(1)
    assert sorted(node.order) == [run.result() for run in runs] == list(range(20))


def test_after_a_power_cut_the_whole_batch_counts_as_lost(simulated):
    node = simulated(ONE_WORKER)
    runs = batch(node, [{"takes": 0.001}] * 10)
    node.advance(0.0045)
    node.cut_power()
    node.restart()
    node.advance(1)
    assert [(run.info().state, run.info().attempts) for run in runs] == [("succeeded", 2)] * 10


def test_a_run_cancelled_inside_a_batch_never_starts_and_the_others_do(simulated):
    node = simulated(ONE_WORKER)
    runs = batch(node, [{"takes": 0.001}] * 10)
    assert runs[5].cancel()
    node.advance(1)
    assert node.order == [0, 1, 2, 3, 4, 6, 7, 8, 9]
    assert (runs[5].info().attempts, runs[5].info().started) == (0, None)


def test_a_drain_takes_back_the_rest_of_a_batch(simulated):
    node = simulated(ONE_WORKER)
    batch(node, [{"takes": 0.001}] * 10)
    node.stop()
    node.advance(1)
    assert (node.order, node.is_up) == ([0], False)
    node.start()
    node.advance(1)
    assert node.order == list(range(10))


def test_a_dispatch_that_is_not_picked_up_goes_elsewhere_and_does_not_run_late(simulated):
    node = simulated(TWO_WORKERS)
    next(iter(node.workers.values())).freeze(10)
    runs = node.submit_many("job", range(2))
    node.advance(20)
    assert node.starts() == [0, pytest.approx(1, abs=0.1)]
    assert [run.info().attempts for run in runs] == [1, 1]


def test_outcomes_wait_in_the_journal_while_the_store_fails(simulated):
    node = simulated(ONE_WORKER)
    runs = batch(node, [{"takes": 0.001}] * 10)
    node.conditions.outage = StoreError("the disk is failing")
    node.advance(30)
    node.conditions.outage = None
    node.advance(1)
    assert node.order == [run.result() for run in runs] == list(range(10))
