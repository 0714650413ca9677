"""Driving a store by hand, as the core would."""

import itertools
from collections import Counter

from rota_protocol.messages.model import State
from rota_supervisor.store.postgres.cluster.heartbeat import Member
from rota_supervisor.store.postgres.store import PostgresStore
from rota_supervisor.store.records import NewRuns, Settlement
from rota_supervisor.store.sqlite.store import SqliteStore

NOW = 1_800_000_000.0
ANY_PRIORITY = -(2**31)

_seqs = itertools.count(1)


def open_sqlite(folder):
    return SqliteStore(folder / "rota.db")


def open_postgres(url, name="node", schema="rota"):
    # The lease also bounds the pauses within a transaction, which a test on a busy machine may stretch.
    return PostgresStore(url, schema, Member(name, name, 1, 120.0), "UTC")


class Driver:
    """Always inside a turn."""

    def __init__(self, store):
        self._adopt(store)

    def _adopt(self, store):
        self.store, self.queue, self.history = store, store.queue, store.history
        store.begin()

    def reopen(self, opener):
        self.store.close()
        self._adopt(opener())

    def commit(self):
        self.store.commit()
        self.store.begin()

    def rollback(self):
        self.store.rollback()
        self.store.begin()

    def new_runs(self, job="job", count=1, key=None, due=NOW, priority=0, payload=b"\x92\x90\x80", **more):
        return NewRuns(job, [payload] * count, [key] * count, due, priority, **more)

    def add(self, job="job", now=NOW, **options):
        return list(self.queue.add(self.new_runs(job, **options), now))

    def assign(self, claims):
        for claim in claims:
            claim.worker, claim.seq = "worker", next(_seqs)
        if claims:
            self.queue.assign(claims, NOW)
        return claims

    def claim(self, job="job", limit=100, concurrency=None):
        self.queue.pass_keys()
        return self.assign(self.queue.take(job, limit, ANY_PRIORITY, concurrency).claims)

    def end(self, claim, state=State.SUCCEEDED, started=NOW, ended=NOW, **more):
        if state is State.SUCCEEDED:
            more.setdefault("result", b"\xc0")
        self.queue.settle([Settlement(claim, state, started, ended, **more)])
        self.queue.pass_keys()

    def run(self, run_id):
        self.queue.pass_keys()
        return self.history.run(run_id)

    def states(self, *run_ids):
        return [self.run(run_id).state for run_id in run_ids]

    def check_counts(self):
        self.commit()
        runs = [self.run(run_id) for run_id in self.history.runs(None, None, None, None, 10**6)]
        assert +Counter(self.history.counts()) == Counter(run.state for run in runs)
        assert self.history.size() == sum(run.size for run in runs if run.ended is not None)
