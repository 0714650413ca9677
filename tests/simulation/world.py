"""One seed's simulation: a node under random load and faults, then a time without faults in which all must end."""

import contextlib
import logging
import random
import tempfile
from collections import Counter

from rota_protocol.messages import requests
from rota_protocol.messages.model import FINAL, State
from rota_supervisor.store.sqlite.store import SqliteStore
from simulation.audits import Promptness, check_ceilings, check_history
from simulation.clients import Clients
from simulation.conditions import SLOWEST_COMMIT_S, RandomFaults
from simulation.faults import NodeFaults
from simulation.key_templates import REKEYED, TEMPLATES
from simulation.node import Node, Observer
from simulation.outcomes import UNUSABLE
from simulation.promises import REMOVABLE, Promises, require
from simulation.timeline import Timeline
from support.stores import stored_run

_KEY = "user:{user}"
_RETRIES = {"retries": 2, "backoff": 0.05}
_TIMEOUT = {"timeout": 0.4, "kill_after": 0.2}
JOBS = {
    "plain": {},
    "keyed": {"key": _KEY, "on_failure": "alert", **_RETRIES},
    "ordered": {"key": _KEY, "ordered": True, **_RETRIES, **_TIMEOUT},
    "limited": {"concurrency": 2, "priority": 1, "rerun_lost": 1, **_TIMEOUT},
    "once": {"rerun_lost": 0, "on_failure": "alert"},
    "shared": {"is_async": True, "pool": "lanes", **_RETRIES, **_TIMEOUT},
    "shared_keyed": {"is_async": True, "pool": "lanes", "key": _KEY, "concurrency": 3},
    # These two are in threads where the seed gives their pool some, and the third never is.
    "plain_in_lanes": {"pool": "lanes"},
    "keyed_in_lanes": {"pool": "lanes", "key": _KEY, **_RETRIES, **_TIMEOUT},
    "once_in_lanes": {"pool": "lanes", "rerun_lost": 0},
    REMOVABLE: {"key": _KEY},
    REKEYED: TEMPLATES[0],
    "alert": {},
}
SCHEDULES = {
    "calendar": {"cron": "* * * * * *"},
    "catch_up": {"cron": "*/2 * * * * *", "missed": "all", "tasks": [1, 2], **_RETRIES},
    "after_end": {"interval": 0.8, "tasks": [1, 2, 3], "concurrency": 2},
    "grid": {"interval": 0.9, "interval_from": "grid", "missed": "skip"},
    "member": {"group": "nightly", "key": _KEY, "kwargs": {"user": 0}},
    "self_paced": {"next_delay": "jobs:delay"},
}
# The chance of each, for every message, statement, commit or effect.
RATES = {
    "lost message": 0.04,
    "repeated message": 0.04,
    "late message": 0.04,
    "failed statement": 0.002,
    "failed commit": 0.02,
    "commit in doubt": 0.02,
    "slow commit": 0.01,
    "death before commit": 0.004,
    "death after commit": 0.004,
    "death between effects": 0.004,
}
_FAULTS_S = 8.0
# A lost message is made up for within this time.
_RECOVERY_S = 2.5
_WAIT_TIMEOUT_S = 600.0
_RUNS_ON_A_SLOW_DISK = 10
# One for each run, as on a single worker, and some for the submit and for starting that worker.
_COMMITS_FOR_THOSE_RUNS = _RUNS_ON_A_SLOW_DISK + 5


class World:
    jobs = JOBS
    schedules = SCHEDULES
    parts = (Promises, Clients, Promptness, NodeFaults)
    test = "promises_hold"

    def __init__(self, seed, folder):
        self._random = rng = random.Random(seed)
        self.metrics = Counter()
        self._timeline = Timeline()
        self._conditions = RandomFaults(self._timeline, rng, self.metrics)
        self._jobs = self.jobs | {
            name: SCHEDULES[name]
            for name in rng.sample(list(SCHEDULES), rng.randrange(4))
            if name in self.schedules
        }
        default = {"min": rng.randint(0, 2), "max": rng.randint(2, 5), "idle_timeout": rng.choice([0.3, 10])}
        default |= rng.choice([{}, {}, {"max_runs": 25}])
        default |= rng.choice([{}, {}, {}, {"threads": 3}])
        lanes = {"min": 1, "max": 2, "slots": 3, "threads": rng.choice([1, 2, 4])}
        config = {"pools": {"default": default, "lanes": lanes}, "keep": "36500d"}
        config["groups"] = {"nightly": {"cron": "*/2 * * * * *"}}
        self.node = Node(folder, self._timeline, self._conditions, self._jobs, config)
        self._store = SqliteStore(self.node.home.store)
        promises, clients, promptness, faults = self.parts
        self.node.observer = self._promises = promises(self.node, self._jobs, self._store)
        self._clients = clients(self.node, self._promises, rng, self._jobs)
        self._promptness = promptness(self.node, self._promises, self._store)
        self.node.default_script = lambda mark: {} if mark.tag else self._clients.script(mark.job, 0.15)
        self.node.await_another = self._clients.await_another
        self._node_faults = faults(self.node, rng, self._jobs, self._promises, self._store)
        self._is_injecting = True

    def _inject_faults(self, only):
        rng = self._random
        # Each seed has only some kinds of fault: all at once would hide those that need a quiet stretch.
        share = 0.0 if only else rng.choice([0.0, 0.15, 0.4, 0.8])
        self._conditions.rates = {kind: rate for kind, rate in RATES.items() if rng.random() < share}
        self.node.start()
        self._repeat(self._clients.act, rng.choice([0.03, 0.1]))
        for fault in self._node_faults.ALL:
            if rng.random() < share or NodeFaults.name_of(fault) == only:
                self._repeat(
                    lambda fault=fault: self._node_faults.inject(fault),
                    0.3 if only else rng.choice([1.0, 4.0]),
                )
        self._audit()
        self._timeline.run_for(_FAULTS_S)

    def run(self, only=None):
        rng = self._random
        self._inject_faults(only)
        self._end_faults()
        self._check_schedules_go_on()
        self._enable_schedules(False)
        self._await_every_run()
        if rng.random() < 0.3 or only == "slow disk alone":
            self._check_work_goes_on_with_slow_commits()
        if rng.random() < 0.3 or only == "many waiting parents":
            self.metrics["many waiting parents"] += 1
            self._clients.submit_parents(30)
            self._await_every_run()
        self._check_at_rest()
        self.node.stop()
        self._await(lambda: not self.node.is_up, "the drain")
        check_history(self.node, self._promises, self._store)
        self.metrics["attempt"] = len(self.node.marks)
        self.metrics["attempt in a batch"] = sum(mark.batch > 1 for mark in self.node.marks)
        in_threads = [mark for mark in self.node.marks if mark.together and not mark.is_async]
        self.metrics["attempt in a thread"] = len(in_threads)
        self.metrics["batch for threads"] = sum(
            mark.batch > mark.worker.settings.threads for mark in in_threads
        )
        self.metrics.update(mark.how for mark in self.node.marks if mark.how in UNUSABLE)
        self.metrics["turn"] = self.node.turns

    def close(self):
        self.node.observer = Observer()
        self.node.kill()
        self._store.close()

    def _repeat(self, action, mean_s):
        def act():
            if self._is_injecting:
                self._repeat(action, mean_s)
                action()

        self._timeline.after(self._random.expovariate(1 / mean_s), act)

    def _audit(self):
        self._timeline.after(0.02, self._audit)
        check_ceilings(self.node)
        if self._conditions.fault_free_s > _RECOVERY_S and self.node.scheduler and not self.node.drain:
            self._promptness.check()
        else:
            self._promptness.forget()

    def _end_faults(self):
        self._is_injecting = False
        self._conditions.rates = {}
        node = self.node
        self._await(
            lambda: node.is_up and not node.drain and self._conditions.fault_free_s > 0.5, "the node to be up"
        )
        # The deploy below makes the core read the store afresh, which would hide what it had lost track of.
        self._timeline.run_for(_RECOVERY_S + 0.5)
        node.reload(self._jobs)
        # Deadlines follow the wall clock, so they must be given back the time by which it was set back.
        node.suspend(self._timeline.highest_wall_since(0) - self._timeline.wall)
        self._conditions.note_fault("the last deploy")
        self._await(lambda: self._clients.are_all_answered, "every request to be answered")

    def _check_at_rest(self):
        """Every run has ended, and the node is still up."""

    def _check_schedules_go_on(self):
        since = len(self.node.marks)
        self._enable_schedules(True)
        silent = set(self._promises.recurring)

        def all_fired():
            silent.difference_update(m.job for m in self.node.marks[since:] if m.due > enabled_at)
            return not silent

        enabled_at = self._timeline.wall
        self._await(all_fired, silent)

    def _check_work_goes_on_with_slow_commits(self):
        timeout_s = _COMMITS_FOR_THOSE_RUNS * SLOWEST_COMMIT_S
        since = len(self.node.marks)
        self._conditions.note_fault("slow disk alone", self._conditions.slow_down(timeout_s))
        self._clients.submit_well_behaved("once", _RUNS_ON_A_SLOW_DISK)
        self._timeline.run_for(timeout_s, until=lambda: len(self.node.marks) - since >= _RUNS_ON_A_SLOW_DISK)
        started = len(self.node.marks) - since
        require(started >= _RUNS_ON_A_SLOW_DISK, "work goes on in proportion", started, "runs started")
        self._conditions.slow_down(0.0)
        self._await_every_run()

    def _await_every_run(self):
        def have_ended():
            counts = self._store.history.counts()
            return self._clients.are_all_answered and not any(
                n for state, n in counts.items() if state not in FINAL
            )

        self._await(have_ended, "runs to end")

    def _enable_schedules(self, enabled):
        for job in self._promises.recurring:
            self._clients.send(requests.SetEnabled(job=job, enabled=enabled))
        self._await(lambda: self._clients.are_all_answered, "every request to be answered")

    def _await(self, condition, what):
        deadline = self._timeline.mono + _WAIT_TIMEOUT_S
        while not condition():
            if self._timeline.mono > deadline:
                history = self._store.history
                left = [i for s in State if s not in FINAL for i in history.ids(s, None, None, None, 2)]
                require(False, "everything ends", "waited for", what, [stored_run(history, i) for i in left])
            self._timeline.run_for(0.1)


def simulate(seed, only=None, kind=World):
    """Returns the finished world. Raises what went wrong, with a note of how to replay it.

    `only` names one of `NodeFaults`, or one of the checks that follow the faults. That one is then certain to happen,
    and no other fault does.
    """
    with contextlib.ExitStack() as exits:
        logging.disable(logging.CRITICAL)
        exits.callback(logging.disable, logging.NOTSET)
        world = kind(seed, exits.enter_context(tempfile.TemporaryDirectory()))
        exits.callback(world.close)
        try:
            world.run(only)
        except Exception as error:
            error.add_note(f"At {world.node.timeline.mono:.4f} s, after {dict(world.metrics)}")
            replay = f"ROTA_SEEDS={seed} pytest tests/simulation -k {kind.test}"
            error.add_note(
                f"Replay it with: {f'simulate({seed}, {only!r}, {kind.__name__})' if only else replay}"
            )
            raise
        return world
