"""PostgreSQL keeps a plan that it made while the table was small. None of ours may then read the whole table."""

import psycopg
import pytest

from rota_protocol.messages.model import State
from rota_supervisor.core.runs import transitions
from rota_supervisor.store import columns
from rota_supervisor.store.scans import Scan
from rota_supervisor.store.workflows import StepRow
from support.stores import NOW, Driver, open_postgres

ROWS_READ = """select sum(pg_stat_get_xact_tuples_returned(oid)) from pg_class
               where relname like 'runs%' and relkind in ('r', 'i')"""
ANY_RUN = {"since": 0, "until": 1e12, "in_back_off": False, "reads_errors": True, "after": 0, "before": 2**62}


def live_a_little(db, key):
    (timer,) = db.add("small", due=NOW + 1, unique_name=key)
    keyed = db.add("small", key=key, count=3)
    db.named(key)
    db.queue.apply(transitions.reschedule(db.run(timer), NOW))
    db.queue.admit(NOW, 10).get()
    db.queue.apply(transitions.cancel([db.run(keyed[2])], NOW))
    for claim in db.claim("small", concurrency=5):
        db.end(claim, State.READY, started=None, charged=False, keeps_key=True)
    db.queue.claims()
    for state in (State.SUCCEEDED, State.FAILED):
        for claim in db.claim("small"):
            db.end(claim, state)
    db.queue.heads().get()
    db.holders(key)
    db.history.oldest_due()
    reports = db.store.reports
    for job in (None, "small"):
        reports.ended(columns.KINDS_WITH_CHILDREN, job, 0, 1e12, 5, 5).get()
        reports.earlier_attempts(True, job, 0, 1e12, 5, 5).get()
    (group,), _ = reports.causes("small", None, 0, 5).get()
    reports.newest("small", State.SUCCEEDED, 5).get()
    reports.first_lines("key:", 5, 5).get()
    reports.sample_gates("big", 5).get()
    reports.line("key:deep", 5).get()
    reports.keys_around("deep", 2).get()
    reports.children(StepRow(timer, "all", 0, 1, "gather", NOW, first_child=1, last_child=2**62), 5, 5).get()
    recent = ANY_RUN | {"since": NOW, "job": "small", "key": None, "newest_first": True}
    db.history.scan(Scan(states=list(State), **recent, limit=100))
    for which in ({"cause": group.cause}, {"unique": key}):
        db.history.scan(
            Scan(states=list(State), job=None, key=None, newest_first=True, **which, **ANY_RUN, limit=5)
        )
    for state, job, of_key in ((None, None, None), (State.SUCCEEDED, "small", None), (None, None, key)):
        db.history.ids(state, job, of_key, None, 5)
        for newest_first in (False, True):
            for states in ([state] if state else list(State), [State.READY, State.SCHEDULED]):
                which = {"states": states, "job": job, "key": of_key, "newest_first": newest_first}
                db.history.scan(Scan(**which, **ANY_RUN, limit=5))
    db.history.delete(db.history.oldest(True, 5).get())


@pytest.mark.parametrize("rounds_before_analyze", [0, 1, 30])
def test_work_does_not_grow_with_the_table(database_url, rounds_before_analyze):
    db = Driver(open_postgres(database_url))
    for number in range(rounds_before_analyze):
        live_a_little(db, f"early{number}")
    db.commit()
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("vacuum analyze")
    live_a_little(db, "planned")
    for options in ({}, {"key": "deep"}, {"due": NOW + 1000}):
        db.add("big", count=2000, **options)
    db.commit()
    before = db.store._db.value(ROWS_READ)
    live_a_little(db, "late")
    db.holders("deep")
    db.states(*db.add("big", key="deep"))
    assert db.store._db.value(ROWS_READ) - before < 1000
    db.store.close()
