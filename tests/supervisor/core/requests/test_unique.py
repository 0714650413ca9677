import pytest

import rota
from support.simulated_node import ONE_WORKER


def waiting_run(node, state):
    """A run named `u` that has not started, and will within ten seconds."""
    if state in ("blocked", "ready"):
        node.submit(tag="busy", key="k", takes=5)
    elif state == "in a batch":
        node.earn_batches()
        node.submit(tag="busy", takes=0.001)
        node.submit(tag="slow", takes=5)
    elif state == "on its way":
        next(iter(node.workers.values())).freeze(0.5)
    given = {"scheduled": {"delay": 5}, "blocked": {"key": "k"}}.get(state, {})
    run = node.submit(tag="old", unique="u", **given)
    node.advance(0.002)
    assert not node.starts(run)
    return run


before_its_start = pytest.mark.parametrize(
    "state", ["scheduled", "blocked", "ready", "in a batch", "on its way"]
)


@before_its_start
def test_a_second_submit_returns_the_waiting_run(simulated, state):
    node = simulated(ONE_WORKER)
    first = waiting_run(node, state)
    second = node.submit(tag="new", unique="u")
    assert (second.id, first.existed, second.existed) == (first.id, False, True)
    node.advance(10)
    assert (node.order.count("old"), node.order.count("new")) == (1, 0)


@before_its_start
def test_replace_gives_the_waiting_run_new_arguments_and_a_new_time(simulated, state):
    node = simulated(ONE_WORKER)
    first = waiting_run(node, state)
    due_s = round(node.elapsed_s + 20, 3)
    second = node.submit(tag="new", unique="u", replace=True, delay=20)
    node.advance(30)
    assert (second.id, node.starts(first), first.result()) == (first.id, [due_s], "new")


@before_its_start
def test_a_waiting_run_can_be_cancelled_by_its_name(simulated, state):
    node = simulated(ONE_WORKER)
    run = waiting_run(node, state)
    assert (node.client.cancel(unique="u"), node.client.cancel(unique="u")) == (True, False)
    node.advance(10)
    assert (run.info().state, node.starts(run)) == ("cancelled", [])


def test_a_replaced_run_gives_up_its_old_key_and_waits_for_its_new_one(simulated):
    node = simulated(ONE_WORKER, job={"key": "user:{user}"})
    node.submit(tag="busy", user=2, takes=5)
    run = node.submit(tag="old", user=1, unique="u")
    node.submit(tag="behind", user=1)
    node.submit(tag="new", user=2, unique="u", replace=True)
    assert (run.info().key, run.info().state) == ("user:2", "blocked")
    node.advance(10)
    assert node.order == ["busy", "behind", "new"]


def test_the_name_is_free_once_its_run_has_started_so_a_job_can_set_its_next_run(simulated):
    node = simulated()
    running = node.submit(unique="u", takes=5)
    successor = node.submit(unique="u", delay=60, replace=True)
    assert successor.id != running.id
    node.advance(100)
    assert not node.submit(unique="u").existed
    assert node.starts() == [0, 60, 100]


@pytest.mark.parametrize("word", ["raise", "crash", "retry"])
def test_a_run_that_must_go_again_and_its_waiting_twin_both_proceed(simulated, word):
    node = simulated(job={"retries": 1})
    first = node.submit(unique="u", takes=1, does=[word])
    twin = node.submit(unique="u", delay=30)
    node.advance(1.5)
    assert node.submit(unique="u").id == twin.id
    node.advance(60)
    assert (first.info().state, twin.info().state) == ("succeeded", "succeeded")


def test_an_operators_retry_does_not_collide_with_a_twin(simulated):
    node = simulated()
    first = node.submit(tag="first", unique="u", delay=10)
    first.cancel()
    twin = node.submit(unique="u", delay=10)
    assert first.retry().result() == "first"
    assert node.submit(unique="u").id == twin.id


def test_the_name_outlives_a_restart(simulated):
    node = simulated()
    first = node.submit(unique="u", delay=100)
    node.restart()
    assert node.submit(unique="u").id == first.id


def test_a_name_that_another_job_has_taken_is_refused(simulated):
    node = simulated(job={}, other={})
    node.submit(unique="u", delay=10)
    with pytest.raises(rota.Refused, match="another job"):
        node.submit("other", unique="u", replace=True)


def test_replace_needs_a_name(simulated):
    with pytest.raises(rota.Refused, match="needs unique"):
        simulated().submit(replace=True)
