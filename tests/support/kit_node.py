"""The test kit's node, with what the tests of schedules need beside it."""

import contextlib
import math
from datetime import UTC, datetime

import psycopg

import rota
from rota_supervisor.core.events import ClockStepped, Now
from rota_supervisor.messages import LeaseEnd
from rota_supervisor.store.postgres.cluster.peers import PostgresCluster
from support.stores import open_postgres

# A Monday.
START = datetime(2027, 1, 4, tzinfo=UTC)


class ClusterOnAnyClock(PostgresCluster):
    lease = LeaseEnd(math.inf)


class Node(rota.testing.Node):
    """The test kit, with a wall clock that can part from the monotonic one."""

    wall_ahead_s = 0.0
    turns = 0

    def __init__(self, app, now=START, config=None, database_url=None):
        super().__init__(app, now, config)
        self._database_url = database_url
        self.began = self.now

    @property
    def elapsed_s(self):
        """By the monotonic clock."""
        return round(self._clocks().mono - self.began.timestamp(), 3)

    def seconds(self, moment):
        return moment and round((moment - self.began).total_seconds(), 3)

    def starts(self, job):
        """When the job's runs started, oldest first, in seconds since the test began."""
        runs = self.client.runs(job=job, limit=10_000)
        return [self.seconds(run.started) for run in reversed(runs) if run.started]

    def dues(self, job):
        return [run.due for run in reversed(self.client.runs(job=job, limit=10_000))]

    def suspend(self, length_s):
        self._now += length_s
        self.wall_ahead_s += length_s

    def step_clock(self, by_s):
        self.suspend(by_s)
        self._events.append(ClockStepped(by_s))

    def rows(self, table):
        self.advance(1)  # what has ceased to matter is deleted once a second
        return self.sql(f"select count(*) from {table}")[0][0]

    def sql(self, *statements):
        """Returns the rows of the last."""
        with contextlib.ExitStack() as exits:
            db = self._store._db
            if self._database_url:
                db = exits.enter_context(psycopg.connect(self._database_url, options="-c search_path=rota"))
            last = [db.execute(statement) for statement in statements][-1]
            return last.fetchall() if last.description else []

    def _open_store(self):
        if not self._database_url:
            return super()._open_store()
        store = open_postgres(self._database_url)
        store.cluster.__class__ = ClusterOnAnyClock
        return store

    def _clocks(self):
        return Now(self._now, self._now - self.wall_ahead_s)

    def _turn(self):
        self.turns += 1
        super()._turn()
