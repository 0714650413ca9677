"""The worker's loop: take a batch, start each run that is not revoked, journal its outcome, ring the scheduler."""

from __future__ import annotations

import contextlib
import os
import resource
import select
import signal
import threading
import time
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn

import zmq

from rota_protocol import failures, processes
from rota_protocol.client import ambient
from rota_protocol.client.ipc import dealer, try_send
from rota_protocol.home import Home
from rota_protocol.journal.writer import JournalWriter
from rota_protocol.link import INTERRUPT_SIGNAL, Launch, Link, Quit
from rota_protocol.work import (
    WORKER_PREFIX,
    Assignment,
    Dispatch,
    Ended,
    Outcome,
    RunProgram,
    Stop,
    decode_dispatch,
)
from rota_workers import event_loop, orphans
from rota_workers.capture import Capture
from rota_workers.current import Current, Interrupted
from rota_workers.remains import Remains
from rota_workers.runner import Ending, Runner, Target, raised
from rota_workers.surroundings import Surroundings

if TYPE_CHECKING:
    import asyncio

_REAP_EVERY_S = 1.0
# Shorter runs would be over before the scheduler had answered.
_WORTH_RINGING_AHEAD_S = 0.001
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# How long a child's death by SIGTERM waits to see whether the whole node was sent one.
_SHARED_SIGNAL_WINDOW_S = 0.05


class Worker:
    def __init__(self, launch: Launch, link: Link[Quit]) -> None:
        home = Home(launch.home)
        self._launch, self._link = launch, link
        self._journal = JournalWriter(home.journal(launch.worker))
        self._socket = dealer(home.socket, WORKER_PREFIX + launch.worker.encode())
        self._capture = Capture(launch.output_fd, lambda seq: home.spool(launch.worker, seq))
        self._executing: dict[int, Current] = {}
        self._tasks: dict[int, asyncio.Task[Ending]] = {}
        self._free_lanes = list(range(launch.slots))
        self._runs_done = 0
        self._signalled_at = float("-inf")
        self._is_fork = False
        self._is_orphaned = False
        self._reap_at = 0.0
        self._news: asyncio.Future[None] | None = None

        signal.signal(INTERRUPT_SIGNAL, self._interrupt)
        for number in _STOP_SIGNALS:
            signal.signal(number, self._note_signal)
        os.register_at_fork(after_in_child=self._become_fork)
        self._capture.watch(link.fileno(), self._journal.count_pipe_read, self._die_with_node)
        if launch.slots > 1:
            self._capture.tell_apart(self._printing_seq)

    def serve(self, runner: Runner) -> None:
        self._runner, self._remains = runner, Remains(self._journal)
        signal.signal(INTERRUPT_SIGNAL, self._interrupt)  # the app's imports may have replaced it
        self._surroundings = Surroundings((INTERRUPT_SIGNAL, *_STOP_SIGNALS))
        watched: list[Any] = [(self._socket, zmq.POLLIN), (self._link.fileno(), zmq.POLLIN)]
        while True:
            if self._tasks:
                event_loop.loop().run_until_complete(self._await_news())
            for source, _ in zmq.zmq_poll(watched, 0 if self._tasks else int(_REAP_EVERY_S * 1000)):
                if source is self._socket:
                    self._take(decode_dispatch(self._socket.recv()))
                elif self._link.receive():
                    return
                elif self._link.ended:
                    threading.Event().wait()  # the capture thread has seen it too, and ends the process
            if not self._tasks and monotonic() >= self._reap_at:
                orphans.reap()
                self._reap_at = monotonic() + _REAP_EVERY_S

    def flush_output(self) -> None:
        self._capture.drain()

    def _take(self, dispatch: Dispatch) -> None:
        if not self._executing:
            self._surroundings.restore_handlers()
        self._journal.forget(dispatch.runs[0].seq, dispatch.unsettled)
        target = self._runner.target(dispatch.work)
        if dispatch.together:
            for run in dispatch.runs:
                self._start_beside(dispatch, run, target)
            if dispatch.runs[-1].seq not in self._tasks:
                try_send(self._socket, b"")  # revoked: the scheduler is waiting to hear that we are back
            return
        is_async = self._runner.is_async(dispatch.work)
        last, began = dispatch.runs[-1], monotonic()
        for run in dispatch.runs:
            if run is last and monotonic() - began > _WORTH_RINGING_AHEAD_S * len(dispatch.runs):
                try_send(self._socket, b"")  # the next batch can be on its way while this run executes
            if not self._run_alone(dispatch, run, target, is_async):
                break
        try_send(self._socket, b"")

    def _run_alone(self, dispatch: Dispatch, run: Assignment, target: Target, is_async: bool) -> bool:
        """Whether to go on with the batch."""
        seq, started = run.seq, _await_start(run) if run.start_at else monotonic()
        if not self._journal.begin(seq, 0, started, dispatch.timeout, dispatch.kill_after):
            return False
        attempt = self._executing[seq] = Current(dispatch.job, run, self._launch.worker, self._journal, 0)
        ambient.set_attempt(attempt, True)
        self._capture.begin(seq)
        ending = (
            self._await_alone(run, target) if is_async else self._runner.call(target, run.payload, attempt)
        )
        if self._is_fork:
            os._exit(0 if ending[0] is Ended.RETURNED else 1)
        ambient.set_attempt(None, True)
        if ending[0] and self._shared_its_signal(ending, started, isinstance(dispatch.work, RunProgram)):
            attempt.interrupted = attempt.interrupted or Stop.DRAIN
        if attempt.interrupted:
            self._remains.end_all(attempt, ending)
        return self._finish(seq, attempt, started, ending)

    def _await_alone(self, run: Assignment, target: Target) -> Ending:
        loop = event_loop.loop()
        task = self._tasks[run.seq] = loop.create_task(self._runner.call_async(target, run.payload))
        try:
            while not task.done():
                # Any task's `sys.exit` breaks out of the loop, even one that an earlier run left behind.
                with contextlib.suppress(SystemExit, KeyboardInterrupt):
                    loop.run_until_complete(task)
            return task.result()
        except BaseException as error:  # cancelled before its first step
            return raised(error)
        finally:
            del self._tasks[run.seq]

    def _start_beside(self, dispatch: Dispatch, run: Assignment, target: Target) -> None:
        started = _await_start(run)
        if not self._free_lanes or not self._journal.begin(
            run.seq, self._free_lanes[-1], started, dispatch.timeout, dispatch.kill_after
        ):
            return
        lane = self._free_lanes.pop()
        attempt = self._executing[run.seq] = Current(
            dispatch.job, run, self._launch.worker, self._journal, lane
        )

        async def call() -> Ending:
            ambient.set_attempt(attempt, False)
            began_ticks = processes.ticks_now()
            ending = await self._runner.call_async(target, run.payload)
            if ending[0] and self._shared_its_signal(ending, started, False):
                attempt.interrupted = attempt.interrupted or Stop.DRAIN
            if attempt.interrupted:
                await self._remains.outlast(attempt, began_ticks, self._executing.values())
            return ending

        def done(task: asyncio.Task[Ending]) -> None:
            ending = raised(Interrupted()) if task.cancelled() else task.result()
            del self._tasks[run.seq]
            self._free_lanes.append(lane)
            self._finish(run.seq, attempt, started, ending)
            try_send(self._socket, b"")
            self._announce()

        self._tasks[run.seq] = event_loop.loop().create_task(call())
        self._tasks[run.seq].add_done_callback(done)

    async def _await_news(self) -> None:
        """Lets the runs work until one ends or the mailbox may have something."""
        loop = event_loop.loop()
        self._news = loop.create_future()
        loop.add_reader(self._socket.fileno(), self._announce)
        if int(self._socket.get(zmq.EVENTS)) & zmq.POLLIN:
            self._announce()
        await self._news
        loop.remove_reader(self._socket.fileno())

    def _announce(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    def _finish(self, seq: int, attempt: Current, started: float, ending: Ending) -> bool:
        if self._is_orphaned and (ending[0] is not Ended.RETURNED or self._may_have_lost_a_child()):
            threading.Event().wait()  # the node's end may be the cause, so this is no outcome of the run's
        del self._executing[seq]
        how, value, retry_after = ending
        stop = attempt.interrupted
        is_spoilt = not (self._executing or self._surroundings.restore())
        has_output = self._capture.end(seq)
        outcome = Outcome(seq, how, started, monotonic(), value, has_output, retry_after, stop)
        self._runs_done += 1
        if worn := is_spoilt or self._is_worn():
            self._journal.set_worn()
        while True:
            try:
                self._journal.finish(outcome, attempt.lane)
                return not (worn or self._is_orphaned)
            except OSError:
                time.sleep(0.2)  # the disk is full; the outcome is kept until there is room

    def _is_worn(self) -> bool:
        if self._launch.max_runs and self._runs_done >= self._launch.max_runs:
            return True
        if not self._launch.max_memory:
            return False
        import psutil

        return psutil.Process().memory_info().rss > self._launch.max_memory

    def _interrupt(self, *_: object) -> None:
        for seq, attempt in list(self._executing.items()):
            if attempt.interrupted or not (why := attempt.stop_asked):
                continue
            if task := self._tasks.get(seq):
                attempt.interrupted = why
                event_loop.loop().call_soon_threadsafe(task.cancel)
            elif attempt.interruptible:
                attempt.interrupted = why
                raise Interrupted(f"stopped by {why.name.lower()}")

    def _note_signal(self, *_: object) -> None:
        """A signal meant for the whole node must not end a job; the supervisor says when to go."""
        self._signalled_at = monotonic()
        self._journal.set_worn()

    def _shared_its_signal(self, ending: Ending, started: float, is_program: bool) -> bool:
        """Whether a program, or a function's subprocess, failed because every process was sent SIGTERM."""
        data = failures.unpack(ending[1]).data
        died_of_it = data.get("signal") == signal.SIGTERM or any(
            data.get(name) in (-signal.SIGTERM, 128 + signal.SIGTERM)
            for name in ("exit_status", "returncode")
        )
        if died_of_it and self._signalled_at < started:
            time.sleep(_SHARED_SIGNAL_WINDOW_S)
        return (died_of_it or is_program) and self._signalled_at >= started

    def _printing_seq(self) -> int | None:
        attempt = ambient.attempt()
        return attempt.seq if isinstance(attempt, Current) and attempt.seq in self._tasks else None

    def _become_fork(self) -> None:
        """A job's `multiprocessing` children must die of SIGTERM, and must not carry on as the worker."""
        self._is_fork = True
        self._tasks, self._executing = {}, {}
        with contextlib.suppress(ValueError):
            for number in _STOP_SIGNALS:
                if signal.getsignal(number) == self._note_signal:
                    signal.signal(number, signal.SIG_DFL)

    def _may_have_lost_a_child(self) -> bool:
        """The usage of children grows whenever one is reaped."""
        has_reaped = resource.getrusage(resource.RUSAGE_CHILDREN) != self._reaped_when_orphaned
        return has_reaped or bool(processes.children())

    def _die_with_node(self) -> NoReturn:
        """Without a supervisor nothing may run on, not even a worker whose job holds the GIL."""
        self._reaped_when_orphaned = resource.getrusage(resource.RUSAGE_CHILDREN)
        self._is_orphaned = True
        try:
            if self._launch.mark:
                processes.end_node(self._launch.mark, Home(self._launch.home).work)
            else:
                processes.kill_all(processes.children)
        finally:
            os._exit(1)


def _await_start(run: Assignment) -> float:
    while (now := monotonic()) < run.start_at:
        select.select([], [], [], run.start_at - now)
    return now
