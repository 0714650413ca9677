"""Faults that happen to a node at one moment. Each returns how long its effect lasts, if it lasts at all."""

from rota_protocol.messages.model import State
from simulation.key_templates import REKEYED, TEMPLATES
from simulation.promises import REMOVABLE
from support.stores import stored_run

_EVERY_RUN = 10**6


class NodeFaults:
    def __init__(self, node, random, jobs, promises, store):
        self._node = node
        self._timeline = node.timeline
        self._conditions = node.conditions
        self._random = random
        self._jobs = jobs
        self._promises = promises
        self._history = store.history
        self._with_damaged_journals = set()
        self._conditions.on_commit.append(self._doubt_damaged_claims)

    def inject(self, fault):
        if self._node.is_up:
            self._conditions.note_fault(self.name_of(fault), fault(self) or 0.0)

    @staticmethod
    def name_of(fault):
        return fault.__name__.strip("_").replace("_", " ")

    def _some_worker(self):
        workers = list(self._node.workers.values())
        busy = [worker for worker in workers if not worker.is_idle]
        return self._random.choice(busy + workers) if workers else None

    def _worker_killed(self):
        lingers_s = self._random.choice([0.0, 0.5]) * self._random.random()
        if worker := self._some_worker():
            self._node.kill_worker(worker, lingers_s)
        return lingers_s

    def _worker_frozen(self):
        duration_s = self._random.choice([0.1, 2.5]) * self._random.random()
        if worker := self._some_worker():
            worker.freeze(duration_s, holding_lock=self._random.random() < 0.2)
        return duration_s

    def _journal_overwritten(self):
        if worker := self._some_worker():
            worker.overwrite_journal(self._random.choice([b"\0", b"\xff"]), self._random.random() < 0.4)
            self._with_damaged_journals.add(worker.id)
            self._doubt_damaged_claims()

    def _doubt_damaged_claims(self):
        """Only the runs that such a worker holds may suffer for it."""
        self._with_damaged_journals = {
            worker for worker in self._with_damaged_journals if self._node.home.journal(worker).exists()
        }
        if self._with_damaged_journals:
            for run_id in self._history.ids(State.RUNNING, None, None, None, _EVERY_RUN):
                if stored_run(self._history, run_id).worker in self._with_damaged_journals:
                    self._promises.in_doubt.add(run_id)

    def _scheduler_killed(self):
        down_s = self._random.random()
        self._node.kill_scheduler(down_s)
        return down_s

    def _node_killed(self):
        self._node.kill()
        return self._start_again()

    def _power_cut(self):
        self._promises.in_doubt.update(self._history.ids(State.RUNNING, None, None, None, _EVERY_RUN))
        self._node.cut_power()
        return self._start_again()

    def _drain(self):
        self._node.stop(force=self._random.random() < 0.5)
        return self._start_again()

    def _start_again(self):
        def start_once_down():
            self._conditions.note_fault("restart", 0.3)
            if not self._node.is_up:
                self._node.start()
            elif self._node.drain:
                self._timeline.after(0.1, start_once_down)

        down_s = self._random.random() / 2
        self._timeline.after(down_s, start_once_down)
        return down_s

    def _reload(self):
        absent = self._random.choice([None, REMOVABLE])
        if self._promises.acknowledged:  # by then the job has been in the catalog, so submits to it are taken
            self._node.reload({name: options for name, options in self._jobs.items() if name != absent})

    def _key_template_changed(self):
        self._node.reload(self._jobs | {REKEYED: self._random.choice(TEMPLATES)})

    def _slow_disk(self):
        return self._conditions.slow_down(self._random.uniform(1, 5))

    def _store_outage(self):
        duration_s = self._random.random()
        self._conditions.outage_until = self._timeline.mono + duration_s
        return duration_s

    def _clock_step(self):
        self._node.step_clock(self._random.choice([-3600, -5, -1, 1, 5, 3600]) * self._random.uniform(0.5, 1))

    def _suspend(self):
        self._node.suspend(self._random.choice([2, 8 * 3600]) * self._random.random())

    ALL = (
        _worker_killed,
        _worker_frozen,
        _journal_overwritten,
        _scheduler_killed,
        _node_killed,
        _power_cut,
        _drain,
        _reload,
        _key_template_changed,
        _slow_disk,
        _store_outage,
        _clock_step,
        _suspend,
    )
