"""Driving a store by hand, as the core would."""

import itertools
from collections import Counter

from rota_protocol.messages.model import State
from rota_supervisor.core.runs import transitions
from rota_supervisor.store.changes import ChangeSet
from rota_supervisor.store.postgres.cluster.heartbeat import Member
from rota_supervisor.store.postgres.store import PostgresStore
from rota_supervisor.store.run_records import NewRuns, Selection, WaitReason, Wanted, key_gate
from rota_supervisor.store.sqlite.store import SqliteStore

NOW = 1_800_000_000.0

_seqs = itertools.count(1)


def open_sqlite(folder):
    return SqliteStore(folder / "rota.db")


def open_postgres(url, name="node", schema="rota"):
    # The lease also bounds the pauses within a transaction, which a test on a busy machine may stretch.
    return PostgresStore(url, schema, Member(name, name, 1, 120.0), "UTC")


def stored_run(history, run_id):
    return history.runs([run_id], whole=True).get().get(run_id)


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
        return NewRuns([payload] * count, [key] * count, job, due, priority, **more)

    def add(self, job="job", now=NOW, **options):
        runs = self.new_runs(job, **options)
        runs.state = transitions.state_when_new(runs, now)
        return list(self.queue.add([runs], now).get()[0])

    def take(self, job="job", limit=100, **more):
        return self.queue.take([Wanted(job, limit, **more)]).get()[0]

    def assign(self, claims):
        for claim in claims:
            claim.worker, claim.seq = "worker", next(_seqs)
        if claims:
            self.queue.assign(claims, NOW)
        return claims

    def claim(self, job="job", limit=100, concurrency=None):
        self.queue.open_gates()
        return self.assign(self.take(job, limit, concurrency=concurrency).claims)

    def settle(self, settlements):
        earlier = self.history.outputs([one.claim.id for one in settlements])
        self.queue.apply(transitions.settle(settlements, earlier))

    def end(self, claim, state=State.SUCCEEDED, started=NOW, ended=NOW, **more):
        if state is State.SUCCEEDED:
            more.setdefault("result", b"\xc0")
        self.settle([transitions.Settlement(claim, state, started, ended, **more)])
        self.queue.open_gates()

    def select(self, job, state, **more):
        return self.queue.select(Selection(job, [state], **more), 0, 100)

    def block_ready_runs(self, job):
        self.queue.open_gates()
        runs = self.select(job, State.READY, has_key=True)
        self.queue.apply(transitions.block(runs, WaitReason.JOB))
        return runs

    def unblock_runs(self, job):
        runs = self.select(job, State.BLOCKED, waits_for=WaitReason.JOB)
        self.queue.apply(transitions.unblock(runs))
        self.queue.apply(ChangeSet(gates_to_open=[key_gate(run.key) for run in runs]))

    def release_occurrence(self, job, number):
        runs = self.select(job, State.BLOCKED, waits_for=WaitReason.EARLIER_OCCURRENCE, occurrence=number)
        self.queue.apply(transitions.unblock(runs))

    def named(self, name):
        """None while another transaction has the name."""
        return self.queue.named([name]).get().get(name)

    def holders(self, key):
        return self.history.holders(key_gate(key))

    def run(self, run_id):
        self.queue.open_gates()
        return stored_run(self.history, run_id)

    def states(self, *run_ids):
        return [self.run(run_id).state for run_id in run_ids]

    def check_counts(self):
        self.commit()
        runs = [self.run(run_id) for run_id in self.history.ids(None, None, None, None, 10**6)]
        assert +Counter(self.history.counts()) == Counter(run.state for run in runs)
        assert self.history.size().get() == sum(run.size for run in runs if run.ended is not None)
