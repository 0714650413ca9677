"""The worker's loop: receive a dispatch, execute its runs, and notify the scheduler of their outcomes."""

from __future__ import annotations

import atexit
import os
import signal
from time import monotonic
from typing import TYPE_CHECKING, Any

import zmq

from rota_protocol.client.sockets import dealer, try_send
from rota_protocol.journal.logged_spools import LoggedSpools
from rota_protocol.journal.reader import Journal
from rota_protocol.journal.writer import JournalWriter
from rota_protocol.messages.launch import Launch, Quit
from rota_protocol.messages.work import WORKER_PREFIX, Dispatch, RunProgram, decode_dispatch
from rota_protocol.system.framed_socket import FramedSocket
from rota_protocol.system.home import Home
from rota_workers.cleanup import descriptors
from rota_workers.cleanup.attempt_cleanup import AttemptCleanup
from rota_workers.cleanup.descriptors import Descriptor, OwnDescriptors
from rota_workers.cleanup.process_state import ProcessState
from rota_workers.cleanup.recycling import Recycling
from rota_workers.dispatch.attempts import Attempts
from rota_workers.dispatch.batches import Batches
from rota_workers.dispatch.lanes import Lanes
from rota_workers.dispatch.outcomes import Outcomes, exit_without_descriptors
from rota_workers.dispatch.slots import Slots
from rota_workers.dispatch.threads import Threads
from rota_workers.process import orphans
from rota_workers.process.capture import Capture
from rota_workers.process.node_signals import NodeSignals
from rota_workers.process.supervisor_watch import SupervisorWatch
from rota_workers.process.wakeup import Wakeup
from rota_workers.run.runner import Runner
from rota_workers.threads import sleep

if TYPE_CHECKING:
    from rota_workers.tracing.tracers import Tracers

_REAP_EVERY_S = 1.0


class Worker:
    def __init__(self, launch: Launch, link: FramedSocket[Quit], supervisor_pid: int) -> None:
        home = Home(launch.home)
        self._launch, self._link, self._pid = launch, link, os.getpid()
        self._journal_path = home.journal(launch.worker)
        self._journal = JournalWriter(self._journal_path)

        self._state = ProcessState()
        self._node_signals = NodeSignals(self._journal)
        self._wakeup = Wakeup()
        self._attempts = Attempts(self._wakeup.set)
        self._attempts.handle_interrupts()
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

        self._socket = dealer(home.socket, WORKER_PREFIX + launch.worker.encode())
        self._capture = Capture(
            launch.output_fd,
            lambda seq: home.spool(launch.worker, seq),
            self._journal.count_pipe_read,
            LoggedSpools(home, launch.worker, self._pid) if launch.log_output else None,
        )
        atexit.register(self.flush_output)  # the first to be registered runs last, after the app's
        if launch.slots > 1 or launch.threads > 1:
            self._capture.route_streams(self._attempts.printing_seq)
        if launch.threads > 1:
            sleep.install()
        link_descriptor = Descriptor(link.fileno())
        self._supervisor = SupervisorWatch(launch, link_descriptor, supervisor_pid)
        self._first_descriptors = [link_descriptor, self._capture.pipe, *descriptors.open_so_far()]

    def prepare(self, runner: Runner, tracers: Tracers | None) -> None:
        """Call it once the app is loaded. Every run will start from the process as it is now."""
        if not all(map(Descriptor.is_intact, self._first_descriptors)):
            exit_without_descriptors("importing the app")
        launch, journal, attempts, capture = self._launch, self._journal, self._attempts, self._capture
        self._runner, self._tracers = runner, tracers
        if tracers:
            tracers.worker_ends_attempts = True
        cleanup = AttemptCleanup(journal, self.flush_tracers)
        attempts.handle_interrupts()  # the app's imports may have replaced the handler
        self._state.remember()
        own = OwnDescriptors(
            [*self._first_descriptors, *self._state.descriptors], journal.fileno(), capture.pipe.fd
        )
        self._recycling = Recycling(launch, journal, self._state, own, capture)
        self._outcomes = Outcomes(
            journal, self._journal_path, attempts, capture, own, self._recycling, self._supervisor, tracers
        )
        self._batches = Batches(
            launch.worker,
            journal,
            runner,
            attempts,
            self._outcomes,
            capture,
            cleanup,
            self._recycling,
            self._node_signals,
            self._supervisor,
            self._notify_scheduler,
        )
        self._lanes = lanes = Lanes(
            launch.worker,
            list(range(max(launch.slots, launch.threads))),
            journal,
            attempts,
            self._outcomes,
            own,
            cleanup,
            self._node_signals,
            capture,
        )
        self._slots = Slots(lanes, runner, attempts, self._revoke_unstarted, self._notify_scheduler)
        self._threads = Threads(
            launch.threads,
            lanes,
            runner,
            attempts,
            self._state,
            self._recycling,
            capture,
            self._supervisor,
            self._wakeup,
            self._revoke_unstarted,
            self._notify_scheduler,
        )
        capture.drain()

    def serve(self) -> None:
        watched: list[Any] = [(self._socket, zmq.POLLIN), (self._link.fileno(), zmq.POLLIN)]
        if self._launch.threads > 1:
            watched.insert(0, (self._wakeup.fd, zmq.POLLIN))
        slots, reap_at = self._slots, 0.0
        while True:
            if slots.is_busy:
                has_message = bool(int(self._socket.get(zmq.EVENTS)) & zmq.POLLIN)
                self._slots.run_loop(self._socket.fileno(), has_message)
                if not slots.is_busy:
                    self._outcomes.check_process()
            for source, _ in zmq.zmq_poll(watched, 0 if slots.is_busy else int(_REAP_EVERY_S * 1000)):
                if source is self._socket:
                    if not self._take(decode_dispatch(self._socket.recv())):
                        return
                elif source == self._wakeup.fd:
                    self._attend_threads()
                elif self._link.receive():
                    return
                elif self._link.ended:
                    self._supervisor.await_end()
            if monotonic() >= reap_at:
                orphans.reap(self._lanes.oldest_start_ticks())
                reap_at = monotonic() + _REAP_EVERY_S

    def flush_output(self) -> None:
        if os.getpid() == self._pid:
            self._capture.flush()

    def flush_tracers(self) -> None:
        if self._tracers:
            self._tracers.flush()

    def _attend_threads(self) -> None:
        self._threads.attend()
        if not self._lanes.runs:
            self._outcomes.check_process()

    def _take(self, dispatch: Dispatch) -> bool:
        """False if the worker can start no more runs and has none executing, so that it must exit."""
        if isinstance(dispatch.work, RunProgram):
            # A program inherits the process's state, which a job's leftover thread may have changed meanwhile.
            self._outcomes.check_process()
        is_unfit = self._recycling.is_unfit
        is_past_limit = self._recycling.is_needed and dispatch.unless_recycling
        is_outdated = self._outcomes.throttled_seq in dispatch.unsettled
        self._slots.forget_revoked()
        if is_unfit or is_past_limit or is_outdated or (self._lanes.runs and not self._may_join(dispatch)):
            self._revoke_unstarted(dispatch)
            self._notify_scheduler()
            return bool(self._lanes.runs) or not is_unfit
        self._journal.forget(dispatch.runs[0].seq, dispatch.unsettled)
        self._recycling.begin_batch()
        if dispatch.together:
            (self._slots if self._runner.is_async(dispatch.work) else self._threads).start(dispatch)
            return True
        self._batches.execute(dispatch)
        self._revoke_unstarted(dispatch)
        self._notify_scheduler()
        if self._runner.calls_user_code(dispatch.work):
            self._outcomes.check_process()  # the scheduler is committing now, so this delays no run
        return True

    def _may_join(self, dispatch: Dispatch) -> bool:
        """Runs in slots and runs in threads never mix: one that blocked the loop would hold up the others' ends."""
        return dispatch.together and self._runner.is_async(dispatch.work) == bool(self._attempts.tasks)

    def _revoke_unstarted(self, dispatch: Dispatch) -> None:
        """The scheduler would otherwise wait for the rest of a batch that ended early."""
        if self._journal.horizon < dispatch.runs[-1].seq:
            Journal(self._journal.fileno()).read(revoke_through=dispatch.runs[-1].seq)

    def _notify_scheduler(self) -> None:
        try_send(self._socket, b"")
