"""The simulation's node with no faults, with the real client in front of it."""

import contextlib
import itertools

import rota
from rota_protocol.client.pending_request import raise_problem
from rota_protocol.messages import requests
from rota_supervisor.store.sqlite.store import SqliteStore
from simulation.conditions import NoFaults
from simulation.node import Node
from simulation.timeline import Timeline

ONE_WORKER = {"pools": {"default": {"min": 1, "max": 1}}}
TWO_WORKERS = {"pools": {"default": {"min": 2, "max": 2}}}

_TIMEOUT_S = 10


class SimulatedNode(Node):
    """Nothing takes time but jobs, whose arguments are their script: see `simulation.worker.scripted`."""

    def __init__(self, folder, jobs, config):
        super().__init__(folder, Timeline(), NoFaults(), jobs, config)
        self.client = rota.Client.over(self)
        self._seqs = itertools.count(1)
        self._started_at = self.timeline.mono
        self.start()
        self.advance(0)

    def submit(self, job="job", tag=None, **given):
        """Arguments of `Client.submit` go there, and all others into the script."""
        names = ("key", "delay", "at", "priority", "unique", "replace")
        options = {name: given.pop(name) for name in names if name in given}
        return self.client.submit(job, kwargs={"tag": tag} | given, **options)

    def submit_many(self, job, tags, **script):
        return self.client.submit_many(job, [{"tag": tag} | script for tag in tags])

    def advance(self, duration_s):
        # The real loop wakes every second, which would make a year slow.
        self.longest_sleep_s = max(1.0, duration_s / 50)
        self._wake()
        self.timeline.run_for(duration_s)
        self.longest_sleep_s = 1.0
        self._wake()
        self.timeline.run_for(0)

    def restart(self, down_s=0.0):
        self.kill()
        self.advance(down_s)
        self.start()
        self.advance(0)

    def earn_batches(self, job="job"):
        """Shows the scheduler that the job is short."""
        self.submit_many(job, [None] * 100)
        self.advance(1)
        self.marks.clear()

    @property
    def elapsed_s(self):
        return self.timeline.mono - self._started_at

    @property
    def order(self):
        """The tags of all attempts, in the order of their starts."""
        return [mark.tag for mark in self.marks]

    def starts(self, run=None):
        """When the run's attempts started, or all attempts: in seconds since the node was made, to the ms."""
        marks = self.marks_of[run.id] if run else self.marks
        return [round(mark.started.mono - self._started_at, 3) for mark in marks]

    def stored_counts(self):
        """Read beside the scheduler, so that it takes no turn."""
        with contextlib.closing(SqliteStore(self.home.store)) as store:
            return store.history.counts()

    def call(self, request, timeout_s=_TIMEOUT_S, wait_s=None):
        request.v = requests.VERSION
        request.channel = b"simulated"
        request.seq = next(self._seqs)
        if isinstance(request, requests.LongPoll):
            request.hold = _TIMEOUT_S if wait_s is None else wait_s
        replies = []
        self.ask(replies.append, requests.encode(request))
        assert self.timeline.run_for(2 * _TIMEOUT_S, until=lambda: replies), "no answer came"
        self.timeline.run_for(0)
        if replies[0].error:
            raise_problem(replies[0].error)
        return bytes(replies[0].value)

    def _wake(self):
        if self.scheduler:
            self.scheduler.wake()
