"""The worker's loop: take a batch, start each run that is not revoked, journal its outcome, ring the scheduler."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import time
from select import select
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn

import zmq

from rota_protocol.client import ambient
from rota_protocol.client.sockets import dealer, try_send
from rota_protocol.journal.reader import Journal
from rota_protocol.journal.writer import JournalWriter
from rota_protocol.messages.launch import INTERRUPT_SIGNAL, Launch, Quit
from rota_protocol.messages.work import (
    WORKER_PREFIX,
    Assignment,
    Dispatch,
    Outcome,
    OutcomeKind,
    RunProgram,
    Stop,
    decode_dispatch,
)
from rota_protocol.system.framed_socket import FramedSocket
from rota_protocol.system.home import Home
from rota_workers.api.current import Current, Interrupted
from rota_workers.cleanup import descriptors
from rota_workers.cleanup.attempt_cleanup import AttemptCleanup
from rota_workers.cleanup.descriptors import Descriptor, OwnDescriptors
from rota_workers.cleanup.process_state import ProcessState
from rota_workers.cleanup.recycling import Recycling
from rota_workers.process import orphans
from rota_workers.process.capture import Capture, report
from rota_workers.process.node_signals import NodeSignals
from rota_workers.process.supervisor_watch import SupervisorWatch
from rota_workers.run import event_loop, greenlets
from rota_workers.run.results import AttemptResult, raised
from rota_workers.run.runner import Runner, Target

if TYPE_CHECKING:
    import asyncio

_REAP_EVERY_S = 1.0
# Shorter runs would be over before the scheduler had answered.
_WORTH_RINGING_AHEAD_S = 0.001
# A batch ends once its outcomes and output come to this, which bounds the journal and the scheduler's turn.
_MOST_BATCH_BYTES = 4 * 2**20


class Worker:
    def __init__(self, launch: Launch, link: FramedSocket[Quit], supervisor_pid: int) -> None:
        home = Home(launch.home)
        self._launch, self._link, self._pid = launch, link, os.getpid()
        self._journal_path = home.journal(launch.worker)
        self._journal = JournalWriter(self._journal_path)
        self._executing: dict[int, Current] = {}
        self._tasks: dict[int, asyncio.Task[AttemptResult]] = {}
        self._free_lanes = list(range(launch.slots))
        self._batch_bytes = 0
        self._reap_at = 0.0
        self._news: asyncio.Future[None] | None = None

        self._state = ProcessState()
        self._node_signals = NodeSignals(self._journal)
        signal.signal(INTERRUPT_SIGNAL, self._interrupt)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.register_at_fork(after_in_child=self._become_fork)

        self._socket = dealer(home.socket, WORKER_PREFIX + launch.worker.encode())
        self._capture = Capture(
            launch.output_fd, lambda seq: home.spool(launch.worker, seq), self._journal.count_pipe_read
        )
        atexit.register(self.flush_output)  # the first to be registered runs last, after the app's
        if launch.slots > 1:
            self._capture.tell_apart(self._printing_seq)
        link_descriptor = Descriptor(link.fileno())
        self._watch = SupervisorWatch(launch, link_descriptor, supervisor_pid)
        self._first_descriptors = [link_descriptor, self._capture.pipe, *descriptors.open_so_far()]

    def prepare(self, runner: Runner) -> None:
        """Takes the process as the app has left it for the state that every run starts from."""
        if not all(map(Descriptor.is_intact, self._first_descriptors)):
            _exit_without_descriptors("importing the app")
        self._runner, self._cleanup = runner, AttemptCleanup(self._journal)
        signal.signal(INTERRUPT_SIGNAL, self._interrupt)  # the app's imports may have replaced it
        state = self._state
        state.remember()
        self._descriptors = OwnDescriptors(
            [*self._first_descriptors, *state.descriptors], self._journal.fileno()
        )
        self._recycling = Recycling(self._launch, self._journal, state, self._descriptors, self._capture)
        self._capture.drain()

    def serve(self) -> None:
        watched: list[Any] = [(self._socket, zmq.POLLIN), (self._link.fileno(), zmq.POLLIN)]
        while True:
            if self._tasks:
                self._await_news()
                if not self._tasks:
                    self._check_process()
            for source, _ in zmq.zmq_poll(watched, 0 if self._tasks else int(_REAP_EVERY_S * 1000)):
                if source is self._socket:
                    if not self._take(decode_dispatch(self._socket.recv())):
                        return
                elif self._link.receive():
                    return
                elif self._link.ended:
                    self._watch.await_end()
            if not self._tasks and monotonic() >= self._reap_at:
                orphans.reap()
                self._reap_at = monotonic() + _REAP_EVERY_S

    def flush_output(self) -> None:
        if os.getpid() == self._pid:
            self._capture.flush()

    def _take(self, dispatch: Dispatch) -> bool:
        """False if the worker is unfit for it, and must exit so that it is given to another."""
        if isinstance(dispatch.work, RunProgram):
            self._check_process()  # a thread that a job left may have been at work since the last check
        if self._recycling.is_unfit:
            self._give_back(dispatch)
            try_send(self._socket, b"")
            return bool(self._tasks)
        self._journal.forget(dispatch.runs[0].seq, dispatch.unsettled)
        self._recycling.begin_batch()
        target = self._runner.target(dispatch.work)
        if dispatch.together:
            for run in dispatch.runs:
                self._start_beside(dispatch, run, target)
            if dispatch.runs[-1].seq not in self._tasks:
                try_send(self._socket, b"")  # revoked: the scheduler is waiting to hear that we are back
            return True
        is_async = self._runner.is_async(dispatch.work)
        last, began = dispatch.runs[-1], monotonic()
        self._batch_bytes = 0
        for run in dispatch.runs:
            if run is last and monotonic() - began > _WORTH_RINGING_AHEAD_S * len(dispatch.runs):
                try_send(self._socket, b"")  # the next batch can be on its way while this run executes
            if not self._run_alone(dispatch, run, target, is_async):
                self._give_back(dispatch)
                break
        try_send(self._socket, b"")
        self._check_process()  # while the scheduler commits, when it delays nothing
        return True

    def _give_back(self, dispatch: Dispatch) -> None:
        """Revokes the unstarted rest of a batch, for which the scheduler would otherwise wait."""
        if self._journal.horizon < dispatch.runs[-1].seq:
            Journal(self._journal.fileno()).read(revoke_through=dispatch.runs[-1].seq)

    def _check_process(self) -> None:
        if not self._descriptors.are_intact():
            _exit_without_descriptors("a job")
        if not self._executing:
            self._recycling.restore(thoroughly=True)

    def _run_alone(self, dispatch: Dispatch, run: Assignment, target: Target, is_async: bool) -> bool:
        """Whether to go on with the batch."""
        seq, started = run.seq, _await_start(run) if run.start_at else monotonic()
        if not self._journal.begin(seq, 0, started, dispatch.timeout, dispatch.kill_after):
            return False
        attempt = Current(dispatch.job, run, self._launch.worker, self._journal, 0, self._pid)
        self._executing[seq] = attempt
        ambient.set_attempt(attempt, True)
        self._capture.begin(seq)
        if is_async:
            result = self._await_alone(run, target)
        else:
            result = self._runner.call(dispatch.work, target, run.payload, attempt)
        ambient.set_attempt(None, True)
        if result[0] and self._node_signals.explain(result, started, isinstance(dispatch.work, RunProgram)):
            attempt.interrupted = attempt.interrupted or Stop.DRAIN
        if attempt.interrupted:
            self._cleanup.end_all(attempt, result)
        return self._finish(seq, attempt, started, result) and self._batch_bytes < _MOST_BATCH_BYTES

    def _await_alone(self, run: Assignment, target: Target) -> AttemptResult:
        call, context = self._runner.call_async(target, run.payload), self._runner.new_context()
        task = self._tasks[run.seq] = event_loop.loop().create_task(call, context=context)
        try:
            event_loop.run_until_done(task)
            return task.result()
        except BaseException as error:  # it was cancelled before its first step, or the loop broke under it
            if os.getpid() != self._pid:
                os._exit(1)
            return task.result() if task.done() and not task.cancelled() else raised(error)
        finally:
            del self._tasks[run.seq]

    def _start_beside(self, dispatch: Dispatch, run: Assignment, target: Target) -> None:
        started = _await_start(run)
        if not self._free_lanes or not self._journal.begin(
            run.seq, self._free_lanes[-1], started, dispatch.timeout, dispatch.kill_after
        ):
            return
        lane = self._free_lanes.pop()
        attempt = Current(dispatch.job, run, self._launch.worker, self._journal, lane, self._pid)
        self._executing[run.seq] = attempt

        def finish(result: AttemptResult) -> None:
            if os.getpid() != self._pid:  # a neighbour's forked child is running its copy of the loop
                os._exit(1)
            self._finish(run.seq, attempt, started, result)
            del self._tasks[run.seq]
            self._free_lanes.append(lane)
            try_send(self._socket, b"")
            self._announce()

        async def call() -> AttemptResult:
            ambient.set_attempt(attempt, False)
            start = self._cleanup.note_start()
            result = await self._runner.call_async(target, run.payload)
            if not self._descriptors.look_unchanged() and not self._descriptors.are_intact():
                self._finish_and_exit(run.seq, attempt, started, result)  # the loop cannot take another step
            if result[0] and self._node_signals.explain(result, started, False):
                attempt.interrupted = attempt.interrupted or Stop.DRAIN
            if attempt.interrupted:
                await self._cleanup.outlast(attempt, start, self._executing.values())
            return result

        task = event_loop.loop().create_task(call(), context=self._runner.new_context())
        task.add_done_callback(lambda _: finish(raised(Interrupted()) if task.cancelled() else task.result()))
        self._tasks[run.seq] = task

    def _await_news(self) -> None:
        """Lets the runs work until one ends or the mailbox may have something."""
        loop = event_loop.loop()
        self._news = loop.create_future()
        loop.add_reader(self._socket.fileno(), self._announce)
        if int(self._socket.get(zmq.EVENTS)) & zmq.POLLIN:
            loop.call_soon(self._announce)
        event_loop.run_until_done(self._news)
        if os.getpid() != self._pid:
            os._exit(1)
        loop.remove_reader(self._socket.fileno())

    def _announce(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    def _finish(self, seq: int, attempt: Current, started: float, result: AttemptResult) -> bool:
        """Whether the worker may start another run."""
        how, value, retry_after = result
        if self._watch.is_orphaned and (
            how is not OutcomeKind.RETURNED or self._watch.may_have_lost_a_child()
        ):
            self._watch.await_end()  # the node's end may be the cause, so this is no outcome of the run's
        looks_usual = self._descriptors.look_unchanged()
        if not (looks_usual or self._descriptors.are_intact()):
            self._finish_and_exit(seq, attempt, started, result)
        del self._executing[seq]
        ended = monotonic()
        may_go_on = self._recycling.after_run(
            attempt, self._executing.values(), ended, looks_usual and not how
        )
        output_bytes = self._capture.end(seq)
        self._batch_bytes += len(value) + output_bytes
        outcome = Outcome(seq, how, started, ended, value, output_bytes > 0, retry_after, attempt.interrupted)
        while True:
            try:
                self._journal.finish(outcome, attempt.lane)
                return may_go_on and not self._watch.is_orphaned
            except OSError:
                time.sleep(0.2)  # the disk is full; the outcome is kept until there is room
                self._check_process()  # or the job has lowered RLIMIT_FSIZE

    def _finish_and_exit(self, seq: int, attempt: Current, started: float, result: AttemptResult) -> NoReturn:
        """ZeroMQ would abort at its next use, so only the outcome is saved, through a new descriptor."""
        how, value, retry_after = result
        self._journal.ask_recycling()
        has_output = self._capture.end_without_descriptors(seq)
        outcome = Outcome(seq, how, started, monotonic(), value, has_output, retry_after, attempt.interrupted)
        with contextlib.suppress(OSError):
            JournalWriter(self._journal_path).finish(outcome, attempt.lane)
        _exit_without_descriptors(f"a run of {attempt.job}")

    def _interrupt(self, *_: object) -> None:
        for seq, attempt in list(self._executing.items()):
            if attempt.interrupted or not (why := attempt.stop_asked):
                continue
            if task := self._tasks.get(seq):
                attempt.interrupted = why
                event_loop.loop().call_soon_threadsafe(task.cancel)
            elif attempt.interruptible:
                attempt.interrupted = why
                error = Interrupted(f"stopped by {why.name.lower()}")
                if not greenlets.defer_to_main(error, attempt):
                    raise error

    def _printing_seq(self) -> int | None:
        attempt = ambient.attempt()
        return attempt.seq if isinstance(attempt, Current) and attempt.seq in self._tasks else None

    def _become_fork(self) -> None:
        """A job's forked child prints to the pipe, and takes no request to stop for its own."""
        self._tasks, self._executing = {}, {}


def _exit_without_descriptors(culprit: str) -> NoReturn:
    report(f"rota: ending this worker, as {culprit} closed or replaced its descriptors\n")
    os._exit(1)


def _await_start(run: Assignment) -> float:
    while (now := monotonic()) < run.start_at:
        select([], [], [], run.start_at - now)
    return now
