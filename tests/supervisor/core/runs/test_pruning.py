import pytest

import rota
from support.simulated_node import ONE_WORKER

DAY = 86400


def kept(node):
    return {info.id for info in node.client.runs(limit=10_000, brief=True)}


def test_history_is_kept_for_a_week_and_failures_four_times_as_long(simulated):
    node = simulated()
    succeeded, failed, cancelled = node.submit(), node.submit(does=["raise"]), node.submit(delay=5)
    cancelled.cancel()
    node.advance(7 * DAY - 5)
    assert kept(node) == {succeeded.id, failed.id, cancelled.id}
    node.advance(10)
    assert kept(node) == {failed.id}
    node.advance(21 * DAY - 10)
    assert kept(node) == {failed.id}
    node.advance(10)
    assert kept(node) == set()
    assert not any(node.client.status().runs.values())
    with pytest.raises(rota.Refused, match="keep"):
        succeeded.info()


def test_a_run_that_has_not_ended_is_never_pruned(simulated):
    node = simulated(ONE_WORKER | {"keep": 1, "keep_size": "1kB"}, job={"retries": 1, "backoff": 1000})
    scripts = [
        {"does": ["raise"], "prints": 5000},
        {"key": "k", "takes": 100},
        {"key": "k"},
        {},
        {"delay": 1000},
    ]
    runs = [node.submit(**script) for script in scripts]
    node.advance(50)
    assert [run.info().state for run in runs] == ["scheduled", "running", "blocked", "ready", "scheduled"]


@pytest.mark.parametrize("bulk", [{"prints": 10_000}, {"tag": "x" * 5000}], ids=["output", "values"])
def test_keep_size_drops_the_oldest_and_no_more_than_it_must(simulated, bulk):
    node = simulated({"keep_size": "55kB"})
    ids = []
    for _ in range(12):
        ids.append(node.submit(**bulk).id)
        node.advance(2)
    assert kept(node) == set(ids[-5:])


def test_keep_size_drops_successes_before_failures_of_about_their_age(simulated):
    node = simulated({"keep_size": "25kB"})
    failed = node.submit(prints=10_000, does=["raise"])
    node.advance(5)
    node.submit(prints=10_000)
    node.advance(30)
    newest = node.submit(prints=10_000)
    node.advance(2)
    assert kept(node) == {failed.id, newest.id}


def test_a_large_history_is_pruned_over_several_turns(simulated):
    node = simulated({"keep": 100})
    node.submit_many("job", range(5000))
    node.advance(10)
    node.suspend(1000)
    counts = []
    while not counts or counts[-1]:
        turns = node.turns
        node.timeline.run_for(2, until=lambda turns=turns: node.turns > turns)
        counts.append(node.stored_counts()["succeeded"])
    assert len({count for count in counts if 0 < count < 5000}) >= 2


def test_the_id_of_a_pruned_run_is_never_used_again(simulated):
    node = simulated({"keep": 1})
    first = node.submit()
    node.advance(5)
    assert kept(node) == set()
    node.restart()
    assert node.submit().id > first.id


def test_a_failed_run_that_is_retried_leaves_the_history_and_keeps_its_output(simulated):
    node = simulated({"keep": 10})
    run = node.submit(does=["raise", "hang"], prints=10).retry()
    node.advance(100)
    assert (run.info().state, run.output()) == ("running", "x" * 10)
