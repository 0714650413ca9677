"""A world of workflows, under every fault of the plain one."""

import math
from collections import Counter

import msgspec

from rota_protocol.messages import requests
from rota_protocol.messages.model import FINAL, State
from simulation.audits import Promptness
from simulation.clients import is_final_reply
from simulation.faults import NodeFaults
from simulation.node import Observer
from simulation.promises import require
from simulation.workflows.clients import WorkflowClients
from simulation.world import World

_ROUNDING_S = 1e-3
_MANY = 10**6
_JOBS = {"flow": {"rerun_lost": 1000}, "flow_in_lanes": {"rerun_lost": 1000, "pool": "lanes"}}


class WorkflowPromises(Observer):
    """`store` is a connection of its own, which sees only what is committed."""

    recurring = ()

    def __init__(self, node, _jobs, store):
        self._node = node
        self._timeline = node.timeline
        self._store = store
        self.acknowledged = []
        self.in_doubt = set()
        self.cancelled = set()
        self._last_wait = {}

    def asked(self, call):
        if isinstance(call.request, requests.Cancel):
            self.cancelled.add(call.request.id)

    def answered(self, call, reply):
        require("internal error" not in str(reply.error), "no request breaks the scheduler", call, reply)
        if is_final_reply(reply) and call.answered_at == math.inf:
            call.answered_at, call.was_refused = self._timeline.mono, bool(reply.error)
            call.value = None if reply.error else msgspec.msgpack.decode(reply.value)
            if isinstance(call.request, requests.Submit):
                self.acknowledged += call.value["ids"]

    def step_began(self, mark, name):
        stored = self._store.workflows.waits(keys=[(mark.run, name, 0)])
        require(not stored, "a stored step never runs again", mark, stored)

    def wait_checked(self, mark, step, given):
        name, until = step["name"], step["until"] and step["until"].timestamp()
        if step["ended"] and step["kind"] == "gather":
            is_whole = step["result"] == list(range(len(given)))
            require(is_whole, "a gather has the result of each child, in order", mark, step)
        elif step["ended"] and not step["message"]:
            require(
                self._timeline.highest_wall_since(0) + _ROUNDING_S >= until, "no wait ends early", mark, step
            )
        elif not step["ended"]:
            earlier, earlier_name = self._last_wait.get(mark.run, (None, None))
            self._last_wait[mark.run] = mark, name
            if earlier_name == name and earlier.how == "suspend" and mark.run not in self.in_doubt:
                by_the_clock = until and (
                    self._timeline.jumped_since(earlier.started.mono)
                    or until - self._timeline.wall < _ROUNDING_S
                )
                require(by_the_clock, "a suspended run wakes once", mark, step)


class WorkflowWorld(World):
    jobs = _JOBS
    schedules = ()
    parts = (WorkflowPromises, WorkflowClients, Promptness, NodeFaults)
    test = "workflows_hold"

    def run(self, only=None):
        self._inject_faults(only)
        self._end_faults()
        self._await_every_run()
        history = self._store.history
        runs = history.runs(history.ids(None, None, None, None, _MANY)).get()
        children = Counter(run.parent for run in runs.values())
        for run in runs.values():
            root = run
            while root.parent:
                root = runs[root.parent]
            is_doomed = root.id in self._promises.cancelled
            require(
                run.state is (State.CANCELLED if is_doomed else State.SUCCEEDED), "a workflow ends well", run
            )
            steps = self._store.workflows.steps(run.id, 0, _MANY, _MANY)
            require(
                children[run.id] == sum(step.children for step in steps), "no child is made twice", run, steps
            )
        require(
            history.size().get() == sum(run.size for run in runs.values() if run.state in FINAL),
            "the counts are true",
        )
        self.metrics.update(mark.how for mark in self.node.marks)
        self.metrics["cancelled child"] = sum(
            bool(run.parent) and run.state is State.CANCELLED for run in runs.values()
        )

    def _audit(self):
        """A suspended run is neither prompt nor late."""
