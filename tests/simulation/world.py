"""One seed's story: a node under random load and faults, then a calm in which everything must end."""

import contextlib
import logging
import random
import tempfile
from collections import Counter

from rota_protocol import requests
from rota_protocol.model import FINAL, State
from rota_supervisor.store.sqlite.store import SqliteStore
from simulation.audits import Promptness, check_history
from simulation.clients import Clients
from simulation.node import Node, Witness
from simulation.promises import REMOVABLE, Promises, require
from simulation.timeline import Timeline
from simulation.weather import Storm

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
    "unshared": {"pool": "lanes"},
    REMOVABLE: {"key": _KEY},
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
_STORM_S = 8.0
# A lost message is made up for within this time.
_RECOVERY_S = 2.5
_CALM_S = 600.0


class World:
    def __init__(self, seed, folder):
        self._random = rng = random.Random(seed)
        self.tally = Counter()
        self._timeline = Timeline()
        self._storm = Storm(self._timeline, rng, self.tally)
        self._jobs = JOBS | {name: SCHEDULES[name] for name in rng.sample(list(SCHEDULES), rng.randrange(4))}
        default = {"min": rng.randint(0, 2), "max": rng.randint(2, 5), "idle_timeout": rng.choice([0.3, 10])}
        default |= rng.choice([{}, {}, {"max_runs": 25}])
        config = {"pools": {"default": default, "lanes": {"min": 1, "max": 2, "slots": 3}}, "keep": "36500d"}
        config["groups"] = {"nightly": {"cron": "*/2 * * * * *"}}
        self.node = Node(folder, self._timeline, self._storm, self._jobs, config)
        self._store = SqliteStore(self.node.home.store)
        self.node.witness = self._promises = Promises(self.node, self._jobs, self._store)
        self._clients = Clients(self.node, self._promises, rng, self._jobs)
        self._promptness = Promptness(self.node, self._promises, self._store)
        self.node.improvise = lambda mark: {} if mark.tag else self._clients.script(mark.job, 0.15)
        self.node.await_another = self._clients.await_another
        self._is_stormy = True

    def run(self):
        rng, timeline = self._random, self._timeline
        # Each seed has only some kinds of fault: all at once would hide those that need a quiet stretch.
        share = rng.choice([0.0, 0.15, 0.4, 0.8])
        self._storm.rates = {kind: rate for kind, rate in RATES.items() if rng.random() < share}
        self.node.start()
        self._repeat(self._clients.act, rng.choice([0.03, 0.1]))
        for blow in self.BLOWS:
            if rng.random() < share:
                self._repeat(lambda blow=blow: self._strike(blow), rng.choice([1.0, 4.0]))
        self._audit()
        timeline.run_for(_STORM_S)
        self._calm_down()
        self._check_schedules_go_on()
        self._check_everything_ends()
        check_history(self.node, self._promises, self._store)
        self.tally["attempt"] = len(self.node.marks)
        self.tally["attempt in a batch"] = sum(mark.batch > 1 for mark in self.node.marks)
        self.tally["turn"] = self.node.turns

    def close(self):
        self.node.witness = Witness()
        self.node.kill()
        self._store.close()

    def _repeat(self, action, mean_s):
        def act():
            if self._is_stormy:
                self._repeat(action, mean_s)
                action()

        self._timeline.after(self._random.expovariate(1 / mean_s), act)

    def _audit(self):
        self._timeline.after(0.02, self._audit)
        if self._storm.calm_s > _RECOVERY_S and self.node.scheduler and not self.node.drain:
            self._promptness.check()
        else:
            self._promptness.forget()

    def _calm_down(self):
        self._is_stormy, self._storm.rates = False, {}
        node = self.node
        self._await(lambda: node.is_up and not node.drain and self._storm.calm_s > 0.5, "the node to be up")
        # The deploy below makes the core read the store afresh, which would hide what it had lost track of.
        self._timeline.run_for(_RECOVERY_S + 0.5)
        node.reload(self._jobs)
        # Timers follow the wall clock, so they must be given back the time by which it was set back.
        node.suspend(self._timeline.highest_wall_since(0) - self._timeline.wall)
        self._storm.trouble("the last deploy")
        self._await(lambda: self._clients.are_content, "every request to be answered")

    def _check_schedules_go_on(self):
        since = len(self.node.marks)
        self._enable_schedules(True)
        silent = set(self._promises.recurring)

        def all_fired():
            silent.difference_update(m.job for m in self.node.marks[since:] if m.due > enabled_at)
            return not silent

        enabled_at = self._timeline.wall
        self._await(all_fired, silent)

    def _check_everything_ends(self):
        self._enable_schedules(False)
        history = self._store.history
        self._await(lambda: not any(n for s, n in history.counts().items() if s not in FINAL), "runs to end")
        self.node.stop()
        self._await(lambda: not self.node.is_up, "the drain")

    def _enable_schedules(self, enabled):
        for job in self._promises.recurring:
            self._clients.send(requests.SetEnabled(job=job, enabled=enabled))
        self._await(lambda: self._clients.are_content, "every request to be answered")

    def _await(self, condition, what):
        deadline = self._timeline.mono + _CALM_S
        while not condition():
            if self._timeline.mono > deadline:
                history = self._store.history
                left = [i for s in State if s not in FINAL for i in history.runs(s, None, None, None, 2)]
                require(False, "everything ends", "waited for", what, [history.run(i) for i in left])
            self._timeline.run_for(0.1)

    # Blows. Each returns how long its effect lasts, if that is more than a moment.

    def _strike(self, blow):
        if self.node.is_up:
            self._storm.trouble(self.name_of(blow), blow(self) or 0.0)

    @staticmethod
    def name_of(blow):
        return blow.__name__.strip("_").replace("_", " ")

    def _some_worker(self):
        workers = list(self.node.workers.values())
        busy = [worker for worker in workers if not worker.is_idle]
        return self._random.choice(busy + workers) if workers else None

    def _worker_killed(self):
        lingers_s = self._random.choice([0.0, 0.5]) * self._random.random()
        if worker := self._some_worker():
            self.node.kill_worker(worker, lingers_s)
        return lingers_s

    def _worker_frozen(self):
        duration_s = self._random.choice([0.1, 2.5]) * self._random.random()
        if worker := self._some_worker():
            worker.freeze(duration_s, holding_lock=self._random.random() < 0.2)
        return duration_s

    def _scheduler_killed(self):
        down_s = self._random.random()
        self.node.kill_scheduler(down_s)
        return down_s

    def _node_killed(self):
        self.node.kill()
        return self._start_again()

    def _power_cut(self):
        self._promises.in_doubt.update(self._store.history.runs(State.RUNNING, None, None, None, 10**6))
        self.node.cut_power()
        return self._start_again()

    def _drain(self):
        self.node.stop(force=self._random.random() < 0.5)
        return self._start_again()

    def _start_again(self):
        def start_once_down():
            self._storm.trouble("restart", 0.3)
            if not self.node.is_up:
                self.node.start()
            elif self.node.drain:
                self._timeline.after(0.1, start_once_down)

        down_s = self._random.random() / 2
        self._timeline.after(down_s, start_once_down)
        return down_s

    def _reload(self):
        absent = self._random.choice([None, REMOVABLE])
        if self._promises.acknowledged:  # by then the job has been catalogued, so submits to it are taken
            self.node.reload({name: options for name, options in self._jobs.items() if name != absent})

    def _store_outage(self):
        duration_s = self._random.random()
        self._storm.outage_until = self._timeline.mono + duration_s
        return duration_s

    def _clock_step(self):
        self.node.step_clock(self._random.choice([-3600, -5, -1, 1, 5, 3600]) * self._random.uniform(0.5, 1))

    def _suspend(self):
        self.node.suspend(self._random.choice([2, 8 * 3600]) * self._random.random())

    BLOWS = (
        _worker_killed,
        _worker_frozen,
        _scheduler_killed,
        _node_killed,
        _power_cut,
        _drain,
        _reload,
        _store_outage,
        _clock_step,
        _suspend,
    )


def simulate(seed):
    """Returns the finished world. Raises what went wrong, with a note of how to replay it."""
    with contextlib.ExitStack() as exits:
        logging.disable(logging.CRITICAL)
        exits.callback(logging.disable, logging.NOTSET)
        world = World(seed, exits.enter_context(tempfile.TemporaryDirectory()))
        exits.callback(world.close)
        try:
            world.run()
        except Exception as error:
            error.add_note(f"At {world.node.timeline.mono:.4f} s, after {dict(world.tally)}")
            error.add_note(f"Replay it with: ROTA_SEEDS={seed} pytest tests/simulation -k promises_hold")
            raise
        return world
