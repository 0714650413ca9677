"""A worker on simulated time. It keeps a real journal as the real worker does, and acts out scripted jobs."""

import fcntl
from collections import deque
from dataclasses import dataclass, field

import msgspec

from rota_protocol.journal import layout
from rota_protocol.journal.reader import Journal
from rota_protocol.journal.spool import Spool
from rota_protocol.journal.writer import JournalWriter
from rota_protocol.messages.work import AskDelay, Function, Stop
from rota_protocol.values import codec
from rota_supervisor.core.dispatch.batch_size import SHORT_S
from rota_supervisor.core.events import Now
from simulation.outcomes import IMPOSSIBLE_TIMES, outcome_of

NEXT_DELAY_S = 0.7


def scripted(
    item=None,
    *,
    tag=None,
    user=None,
    takes=0.0,
    does=(),
    after=None,
    deaf=False,
    prints=0,
    depth=0,
    plan=None,
):
    """The signature of every simulated job, whose arguments say how it behaves.

    `does` has a word for each attempt: return, raise, fail, retry or throttle (`after` so long), crash, hang, or
    wait (for another run). Later attempts return `tag`. A `deaf` job ignores requests to stop.
    `prints` is a number of bytes. With a `depth`, it waits for a child of its own, which has one less.
    With a `plan` it is a workflow, as in `simulation.workflows`.
    The words for strange outcomes are in `simulation.outcomes`.
    """


async def scripted_async(item=None, *, tag=None, user=None, takes=0.0, does=(), after=None, deaf=False):
    """The same, for a job that may share its worker."""


@dataclass(eq=False)
class Mark:
    """What a job itself would know of one attempt. `how` is a word of `does`, or stopped, or died."""

    run: int
    job: str
    attempt: int
    due: float
    args: list
    kwargs: dict
    worker: "Worker" = field(repr=False)
    seq: int
    lane: int
    batch: int
    started: Now
    ended: Now | None = None
    how: str | None = None
    stop: Stop = Stop.NONE
    together: bool = False
    is_async: bool = False
    was_claimed_before_a_suspend: bool = False
    has_steps: bool = False

    @property
    def tag(self):
        return self.kwargs.get("tag")

    @property
    def token(self):
        return f"{self.worker.id}/{self.seq}"


class Worker:
    def __init__(self, node, worker_id, pool, generation):
        self._node = node
        self._timeline = node.timeline
        self.id = worker_id
        self.pool = pool
        self.generation = generation
        self.settings = generation.config.pools[pool]
        functions = msgspec.msgpack.decode(generation.functions, type=list[Function])
        self._is_async = {function.name: function.is_async for function in functions}
        layout.create(node.home.journal(worker_id), self.settings.lanes)
        self.journal = JournalWriter(node.home.journal(worker_id))
        self.is_announced = self.exit_requested = self.is_dead = self.has_damaged_journal = False
        self.executing = {}
        # By the first claim of each dispatch.
        self.suspended_before_claim_s = {}
        self._inbox = deque()
        self._batch = deque()
        self._dispatch = None
        self._free_lanes = list(range(self.settings.lanes))
        # Runs that share the worker, and wait for a thread.
        self._waiting = deque()
        self._runs_done = self._throttled_seq = 0
        self._deferred = None
        self._lock = None

    @property
    def is_idle(self):
        has_work = self.executing or self._dispatch or self._inbox or self._waiting
        return not (has_work or self.is_dead or self.exit_requested)

    def receive(self, dispatch):
        self._inbox.append(dispatch)
        self._act(self._take_next)

    def interrupt(self):
        self._act(self._handle_stops)

    def freeze(self, duration_s, holding_lock=False):
        """As under SIGSTOP, which may come while the worker has its journal locked."""
        if self._deferred is not None or self.is_dead:
            return
        self._deferred = []
        if holding_lock:
            self._lock = self._node.home.journal(self.id).open("rb")
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._timeline.after(duration_s, self._thaw)

    def overwrite_journal(self, byte, only_the_log):
        """In place, because cutting short a file that is mapped here would be a SIGBUS for the whole test."""
        start = layout.Layout(self.settings.lanes).log_offset
        with self._node.home.journal(self.id).open("r+b") as file:
            file.seek(start if only_the_log else 0)
            file.write(byte * (layout.LOG_BYTES if only_the_log else start + layout.LOG_BYTES))
        self.has_damaged_journal = True

    def die(self):
        """Its attempts are not over until `clean_up`, as their children may live on."""
        self.is_dead = True
        self._unlock()

    def clean_up(self):
        for mark in list(self.executing.values()):
            mark.stop = self.journal.stop_asked(mark.seq, mark.lane)
            self._end(mark, "died")
        self.journal.close()

    def _thaw(self):
        self._unlock()
        deferred = self._deferred
        self._deferred = None
        for action, arguments in deferred:
            self._act(action, *arguments)

    def _unlock(self):
        if self._lock:
            self._lock.close()

    def _act(self, action, *arguments):
        if self._deferred is not None:
            self._deferred.append((action, arguments))
        elif not self.is_dead:
            try:
                action(*arguments)
            except (ValueError, OverflowError, OSError, MemoryError):
                if not self.has_damaged_journal:
                    raise
                self._node.kill_worker(self)  # the real worker dies of what it cannot read, too

    def _take_next(self):
        while self._inbox and not self._dispatch:
            dispatch = self._inbox.popleft()
            if self._throttled_seq in dispatch.unsettled:
                self._revoke_unstarted(dispatch)
                self._node.notify(self)
                continue
            self.journal.forget(dispatch.runs[0].seq, dispatch.unsettled)
            if not dispatch.together:
                self._dispatch = dispatch
                self._batch = deque(dispatch.runs)
                self._go_on()
                continue
            self._waiting += ((dispatch, run) for run in dispatch.runs)
            self._start_waiting()

    def _revoke_unstarted(self, dispatch):
        if self.journal.horizon < dispatch.runs[-1].seq:
            Journal(self.journal.fileno()).read(revoke_through=dispatch.runs[-1].seq)

    def _start_waiting(self):
        while self._waiting and len(self.executing) < self._places(self._waiting[0][0]):
            run = self._waiting[0][1]
            if run.seq > self.journal.horizon and self._must_wait(run.start_at, self._start_waiting):
                return
            if self._begin(*self._waiting.popleft(), self._free_lanes[-1]):
                self._free_lanes.pop()
            elif not self._waiting:
                self._node.notify(self)

    def _places(self, dispatch):
        is_async = self._is_async[dispatch.work.name]
        return self.settings.slots if is_async else self.settings.threads

    def _must_wait(self, start_at, then):
        if (wait_s := start_at - self._timeline.mono) > 0:
            self._timeline.after(max(wait_s, self._timeline.least_tick_s()), self._act, then)
        return wait_s > 0

    def _go_on(self):
        if self._batch and self._must_wait(self._batch[0].start_at, self._go_on):
            return
        if not (self._batch and self._begin(self._dispatch, self._batch.popleft(), 0)):
            self._revoke_unstarted(self._dispatch)
            self._dispatch = None
            self._node.notify(self)
            self._take_next()

    def _begin(self, dispatch, run, lane):
        now = self._timeline.now
        timeouts = (dispatch.timeout, dispatch.kill_after)
        if not self.journal.begin(run.seq, lane, now.mono, *timeouts, None, run.start_by):
            return False
        args, kwargs = codec.decode_call(run.payload)
        claim = (self, run.seq, lane, len(dispatch.runs))
        mark = Mark(run.id, dispatch.job, run.attempt, run.due, args, kwargs, *claim, now)
        mark.together, mark.has_steps = dispatch.together, run.has_steps
        mark.is_async = dispatch.together and self._is_async[dispatch.work.name]
        suspended_s = self.suspended_before_claim_s[dispatch.runs[0].seq]
        mark.was_claimed_before_a_suspend = suspended_s != self._timeline.suspended_s
        self.executing[run.seq] = mark
        if len(dispatch.runs) > 1 and run is dispatch.runs[-1] and not dispatch.together:
            self._node.notify(self)
        earlier = self._node.note_start(mark)
        mark.kwargs = kwargs = self._node.default_script(mark) | kwargs
        word = [*kwargs.get("does", ())[earlier:], "return"][0]
        result = NEXT_DELAY_S if isinstance(dispatch.work, AskDelay) else mark.tag
        if "plan" in kwargs:
            self._node.follow_plan(mark, lambda *ending: self._act(self._finish, mark, *ending))
        elif word == "wait":
            self._node.await_another(mark, lambda: self._act(self._finish, mark, "return", result))
        elif word != "hang":
            self._timeline.after(kwargs.get("takes", 0.0), self._act, self._finish, mark, word, result)
        return True

    def _handle_stops(self):
        for mark in list(self.executing.values()):
            if not mark.kwargs.get("deaf") and (why := self.journal.stop_asked(mark.seq, mark.lane)):
                mark.stop = why
                self._finish(mark, "stopped", None)

    def _finish(self, mark, word, result):
        if mark.ended:
            return
        if word == "crash":
            self._node.kill_worker(self)
            return
        if printed := b"x" * mark.kwargs.get("prints", 0):
            spool = Spool(self._node.home.spool(self.id, mark.seq))
            spool.write(printed)
            spool.close()
        self._runs_done += 1
        if self._runs_done == self.settings.max_runs:
            self.journal.ask_recycling()
        self.journal.finish(outcome_of(mark, word, result, self._timeline.mono, bool(printed)), mark.lane)
        self._end(mark, "return" if word == IMPOSSIBLE_TIMES else word)
        if word == "throttle":
            self._throttled_seq = mark.seq
        gives_back = self.journal.needs_recycling or word == "throttle"
        if self._dispatch:
            if gives_back:
                self._batch.clear()
            self._timeline.after(self._node.conditions.latency_s() / 10, self._act, self._go_on)
        else:
            self._free_lanes.append(mark.lane)
            if self._waiting and gives_back:
                self._revoke_unstarted(self._waiting[-1][0])
                self._waiting.clear()
            self._start_waiting()
            is_short = mark.ended.mono - mark.started.mono < SHORT_S
            if not (is_short and self._waiting and self._waiting[0][0].job == mark.job):
                self._node.notify(self)

    def _end(self, mark, how):
        del self.executing[mark.seq]
        mark.ended = self._timeline.now
        mark.how = how
        self._node.observer.ended(mark)
