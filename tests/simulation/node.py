"""A whole node on simulated time. This plays the supervisor and the sockets; the core and the store are real."""

import itertools
from collections import defaultdict, deque

import msgspec

import rota
from rota_protocol.messages import requests
from rota_protocol.messages.work import decode_dispatch
from rota_protocol.system.home import Home
from rota_supervisor import messages
from rota_supervisor.config.toml_file import read_config
from rota_supervisor.core.events import Answered, Asked, Send, WorkerNotified
from rota_supervisor.tree.deploy.generation import Generation
from simulation.scheduler import Scheduler
from simulation.timeline import ClockStep
from simulation.worker import Worker, scripted, scripted_async

_NODE_WENT_DOWN = "the node went down while it was running"


def catalog(jobs):
    """`jobs` gives each name its options, and `is_async` where it is."""
    app = rota.App()
    for name, options in jobs.items():
        options = dict(options)
        app.job(scripted_async if options.pop("is_async", False) else scripted, name=name, **options)
    return msgspec.Raw(msgspec.msgpack.encode(app.catalog()))


class Observer:
    """Is told of each event as it happens. `Promises` overrides these methods to check them."""

    def started(self, mark):
        pass

    def ended(self, mark):
        pass

    def ordered(self, order, worker):
        """The scheduler has the supervisor retire, interrupt or kill a worker, or close the node."""

    def garbled(self, error):
        """A reply cannot be decoded."""

    def answered(self, peer, reply):
        """The reply has left the scheduler, though it may never arrive."""


class Link:
    """Between supervisor and scheduler, messages may be slow but keep their order."""

    def __init__(self, node, deliver):
        self._node = node
        self._deliver = deliver
        self.under_way = deque()

    def send(self, message):
        self.under_way.append(message)
        self._node.timeline.after(self._node.conditions.latency_s(), self._arrive)

    def _arrive(self):
        if self.under_way:
            self._deliver(self.under_way.popleft())


class Node:
    def __init__(self, folder, timeline, conditions, jobs, config):
        self.timeline = timeline
        self.conditions = conditions
        self.observer = Observer()
        self.home = Home(folder)
        self.home.work.mkdir(parents=True)
        self._config = read_config({"timezone": "UTC"} | config, ".")
        self._jobs_by_functions = {}
        self._write_app(jobs)
        self.workers = {}
        self.scheduler = None
        self.generation = None
        self.drain = None
        # Every generation that has served, oldest first, and each step of the clock.
        self.deploys = []
        self.clock_steps = []
        self.marks = []
        self.marks_of = defaultdict(list)
        # Gives the script of a run whose arguments have none, such as a schedule's.
        self.default_script = lambda mark: {}
        # Called for a job that waits, with its mark and what to call when it may go on.
        self.await_another = None
        # Likewise for a workflow. It is to call back with a word and a result.
        self.follow_plan = None
        self.longest_sleep_s = 1.0
        self.turns = 0
        self.suspended_before_turn_s = 0.0
        self._numbers = itertools.count(1)
        self._gone = []
        self._started = 0.0
        self._is_deploying = False
        self._to_scheduler = Link(self, lambda message: self.scheduler.post(message))
        self._to_supervisor = Link(self, self._handle_order)

    @property
    def is_up(self):
        return self.generation is not None

    @property
    def executing(self):
        return [mark for worker in self.workers.values() for mark in worker.executing.values()]

    def jobs_of(self, generation):
        return self._jobs_by_functions[bytes(generation.functions)]

    def _write_app(self, jobs):
        self._functions = catalog(jobs)
        self._jobs_by_functions[bytes(self._functions)] = jobs

    # What an operator or a fault does to it

    def start(self):
        self.generation = Generation(0, self._config)
        self.drain = None
        self._started = self.timeline.wall
        journals = sorted(self.home.work.glob("*.journal"))
        self._gone = [messages.WorkerGone(path.stem, _NODE_WENT_DOWN) for path in journals]
        self._start_scheduler()
        self.reload()

    def reload(self, jobs=None):
        if jobs is not None:
            self._write_app(jobs)
        if self.is_up and not self.drain and not self._is_deploying:
            generation = Generation(self.generation.number + 1, self._config)
            generation.check(self._functions)
            self._is_deploying = True
            self.timeline.after(self.conditions.start_up_s(), self._switch, self.generation, generation)

    def stop(self, force=False):
        if self.is_up and not self.generation.number:
            self.kill()
        elif self.is_up:
            self.drain = messages.Drain(force or bool(self.drain and self.drain.force))
            self._tell(self.drain)

    def kill(self):
        """The whole tree, at once."""
        self.generation = None
        self._is_deploying = False
        self.kill_scheduler()
        for worker in list(self.workers.values()):
            worker.die()
            self._remove(worker)

    def cut_power(self):
        """Journals are never synced, so nothing of them is left."""
        self.kill()
        for path in self.home.work.iterdir():
            path.write_bytes(b"")

    def kill_scheduler(self, down_s=None):
        if self.scheduler:
            self.scheduler.close()
            self.scheduler = None
            self._to_scheduler.under_way.clear()
            self._to_supervisor.under_way.clear()
            self.timeline.after(down_s or self.conditions.start_up_s(), self._start_scheduler)

    def kill_worker(self, worker, lingers_s=0.0):
        """Its descendants take `lingers_s` to die."""
        if not worker.is_dead:
            worker.die()
            self.timeline.after(lingers_s + self.conditions.latency_s(), self._remove, worker)

    def step_clock(self, by_s):
        self.timeline.jump_wall(by_s)
        self.clock_steps.append(step := ClockStep(self.timeline.mono, by_s))
        if self.scheduler:
            self.scheduler.note_step(step)

    def suspend(self, duration_s):
        """The monotonic clock stands still meanwhile."""
        self.timeline.jump_wall(duration_s)
        self.timeline.suspended_s += duration_s

    # The sockets

    def ask(self, peer, frame):
        """`peer` is called with each reply that arrives."""
        self._transmit(lambda: self._post(Asked(peer, requests.decode_request(frame))))

    def notify(self, worker):
        self._transmit(lambda: self._post(WorkerNotified(worker.id)))

    def carry_out(self, effect):
        if isinstance(effect, Answered):
            try:
                reply = requests.decode_reply(effect.frame)
            except msgspec.DecodeError as error:
                self.observer.garbled(error)
                raise
            self.observer.answered(effect.peer, reply)
            self._transmit(lambda: effect.peer(reply))
        elif isinstance(effect, Send):
            frame = requests.encode(effect.dispatch)
            if worker := self.workers.get(effect.worker):
                worker.suspended_before_claim_s[effect.dispatch.runs[0].seq] = self.suspended_before_turn_s
                self._transmit(lambda: worker.receive(decode_dispatch(frame)))
        else:
            self._to_supervisor.send(effect)

    def note_start(self, mark):
        """Returns how many times the run has started before."""
        self.observer.started(mark)
        self.marks.append(mark)
        self.marks_of[mark.run].append(mark)
        return len(self.marks_of[mark.run]) - 1

    def _transmit(self, arrive):
        for delay_s in self.conditions.deliveries():
            self.timeline.after(delay_s, arrive)

    def _post(self, event):
        if self.scheduler:
            self.scheduler.post(event)

    # The supervisor

    def _tell(self, message):
        if self.scheduler:
            self._to_scheduler.send(message)

    def _setup(self):
        generation = self.generation
        return messages.Setup(generation.config, generation.number, generation.functions, 1, self._started)

    def _start_scheduler(self):
        if self.is_up and not self.scheduler:
            self._gone = [gone for gone in self._gone if self.home.journal(gone.id).exists()]
            living = [self._up_message(worker) for worker in self.workers.values() if worker.is_announced]
            self.scheduler = Scheduler(
                self, [*living, *self._gone, *filter(None, [self.drain]), self._setup()]
            )

    def _switch(self, old, new):
        if self.generation is not old or self.drain:
            return
        self.generation = new
        self.deploys.append(new)
        self._is_deploying = False
        for pool, size in new.wanted.items():
            for _ in range(size):
                self._announce(self._spawn(pool))
        self._tell(self._setup())

    def _spawn(self, pool):
        worker = Worker(self, f"w{next(self._numbers)}", pool, self.generation)
        self.workers[worker.id] = worker
        return worker

    def _up_message(self, worker):
        generation = worker.generation
        identity = (worker.id, 2, worker.pool, generation.number)
        return messages.WorkerUp(
            *identity, worker.settings.slots, generation.functions, worker.settings.threads
        )

    def _announce(self, worker):
        if self.drain or worker.generation is not self.generation:
            self.kill_worker(worker)
        elif not worker.is_dead:
            worker.is_announced = True
            self._tell(self._up_message(worker))

    def serving(self, pool):
        """The pool's workers, those that are starting included."""
        return [
            worker
            for worker in self.workers.values()
            if (worker.pool, worker.generation) == (pool, self.generation)
            and not (worker.exit_requested or worker.is_dead)
        ]

    def _fill(self):
        if self.is_up and self.generation.number and not self.drain:
            for pool, size in self.generation.wanted.items():
                for _ in range(size - len(self.serving(pool))):
                    self.timeline.after(self.conditions.start_up_s(), self._announce, self._spawn(pool))

    def _remove(self, worker):
        if self.workers.pop(worker.id, None) is None:
            return
        worker.clean_up()
        if worker.is_announced:
            self._gone.append(messages.WorkerGone(worker.id, "its worker was killed by SIGKILL"))
            self._tell(self._gone[-1])
        else:
            self.home.journal(worker.id).unlink()
        self._fill()

    def _handle_order(self, order):
        if isinstance(order, messages.Want) and order.generation == self.generation.number:
            self.generation.wanted = order.workers
            self._fill()
        elif isinstance(order, messages.Drained):
            self.observer.ordered(order, None)
            self.kill()
        elif (worker := self.workers.get(getattr(order, "worker", None))) and not worker.is_dead:
            self.observer.ordered(order, worker)
            if isinstance(order, messages.Interrupt):
                worker.interrupt()
            else:
                worker.exit_requested = isinstance(order, messages.Retire)
                self.kill_worker(worker)
