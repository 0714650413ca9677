"""Turns of two nodes, interleaved by hand at the points where they could go wrong."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from rota_protocol.messages.model import State
from rota_supervisor.core.runs import transitions
from rota_supervisor.core.runs.transitions import Settlement
from rota_supervisor.store.interface import Conflict, Receipt
from rota_supervisor.store.job_records import JobRow
from support.stores import NOW, Driver, open_postgres


@pytest.fixture
def nodes(database_url):
    pair = [Driver(open_postgres(database_url, name)) for name in "ab"]
    yield pair
    for node in pair:
        node.rollback()
    pair[0].check_counts()
    for node in pair:
        node.store.close()


def conflict_of(node, action):
    with pytest.raises(Exception) as raised:
        action()
    failure = raised.value if isinstance(raised.value, Conflict) else node.store.explain(raised.value)
    node.rollback()
    return failure


def test_no_run_is_taken_twice(nodes):
    a, b = nodes
    ids = a.add(count=4)
    a.commit()
    assert [claim.id for claim in a.claim(limit=3)] == ids[:3]
    taken = b.take("job", 3)
    assert ([claim.id for claim in taken.claims], taken.rest) == (ids[3:], None)


@pytest.mark.parametrize("freer_commits_first", [True, False])
def test_a_run_that_queues_while_its_key_is_freed_gets_it(nodes, freer_commits_first):
    a, b = nodes
    a.add(key="k")
    (claim,) = a.claim()
    a.commit()
    (newcomer,) = b.add(key="k")
    a.settle([Settlement(claim, State.SUCCEEDED, NOW, NOW, b"\xc0")])
    for node in (a, b) if freer_commits_first else (b, a):
        node.commit()
    assert a.states(newcomer) == ["ready"]


def test_a_free_key_goes_to_one_of_two_who_want_it(nodes):
    a, b = nodes
    ids = [*a.add(key="k"), *b.add(key="k")]
    a.queue.open_gates()
    assert isinstance(conflict_of(b, b.queue.open_gates), Conflict)
    ids[1:] = b.add(key="k")
    a.commit()
    b.commit()
    assert a.states(*ids) == ["ready", "blocked"]


def test_a_limit_is_counted_by_one_node_at_a_time(nodes):
    a, b = nodes
    a.add(count=5)
    a.commit()
    assert len(a.claim(limit=1, concurrency=2)) == 1
    assert b.take("job", 5, concurrency=2).is_contended
    a.commit()
    assert len(b.claim(concurrency=2)) == 1


def test_timers_are_admitted_by_one_node_at_a_time(nodes):
    a, b = nodes
    ids = [a.add(key="k", due=NOW + delay)[0] for delay in (1, 2)]
    a.commit()
    a.queue.admit(NOW + 5, 1).get()
    assert b.queue.admit(NOW + 5, 1).get() > NOW + 5
    b.commit()
    a.commit()
    assert a.states(*ids) == ["ready", "scheduled"]


def test_a_name_is_looked_at_by_one_node_at_a_time(nodes):
    a, b = nodes
    assert a.named("n") == []
    (run_id,) = a.add(unique_name="n")
    assert b.named("n") is None
    assert b.named("other") == []
    a.commit()
    assert [run.id for run in b.named("n")] == [run_id]


def test_an_outcome_that_missed_a_cancel_is_rejected(nodes):
    a, b = nodes
    (run_id,) = a.add()
    (claim,) = a.claim()
    a.commit()
    b.queue.apply(transitions.ask_to_cancel([b.run(run_id)]))
    b.commit()
    assert isinstance(conflict_of(a, lambda: a.end(claim)), Conflict)
    assert a.store.cluster.cancelled().get() == [run_id]


def test_a_request_that_is_carried_out_twice_at_once_is_stored_once(nodes):
    a, b = nodes
    a.store.save_receipts({b"channel": Receipt(1, b"x")}, NOW)
    assert b.store.receipts([b"channel"]) == {}
    with ThreadPoolExecutor(1) as thread:
        second = thread.submit(
            conflict_of, b, lambda: b.store.save_receipts({b"channel": Receipt(1, b"y")}, NOW)
        )
        a.commit()
        assert isinstance(second.result(), Conflict)


def test_the_newest_version_of_a_job_wins_whoever_declares_last(nodes):
    a, b = nodes
    for node, spec in ((a, b"old"), (b, b"new"), (a, b"old")):
        declared = node.store.jobs.declare({"job": spec, spec.decode(): b"own"})
        node.commit()
    assert declared == {"job": b"new", "old": b"own", "new": b"own"}
    assert b.store.jobs.declare({"job": b"old"}) == {"job": b"old", "old": b"own"}


def test_a_stale_catalog_cannot_touch_a_schedule(nodes):
    a, b = nodes
    for node in (a, b):
        node.store.jobs.declare({})
        node.commit()
    b.store.jobs.save(JobRow("job", None, b"added", True))
    b.commit()
    assert isinstance(conflict_of(a, lambda: a.store.jobs.state("job", lock=True)), Conflict)
    assert a.store.cluster.catalog_has_changed
