"""One start of a service's program: its readiness, its health, and the end of its whole tree."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import os
import signal
import time
from concurrent.futures import Future
from typing import NamedTuple

import psutil
from msgspec import Struct

from rota_protocol.system import processes
from rota_protocol.system.accounts import Account
from rota_protocol.system.home import Home
from rota_protocol.values import times
from rota_protocol.values.text import counted
from rota_supervisor.config.settings import Probe, Service
from rota_supervisor.tree import systemd
from rota_supervisor.tree.children.child_processes import ChildProcesses, call_in_thread, log
from rota_supervisor.tree.services import notifications, probes
from rota_supervisor.tree.services.definition import Definition, Launcher
from rota_supervisor.tree.services.listeners import Listeners, Target
from rota_supervisor.tree.services.output import Output, Pipe

_RETRY_CHECK_S = 0.1
# The last line that a program printed is the best explanation of its death, and is worth this wait.
_LAST_OUTPUT_S = 0.05


class Host(NamedTuple):
    """What all instances share."""

    home: Home
    child_processes: ChildProcesses
    launcher: Launcher
    listeners: Listeners
    output: Output


class Start(Struct, frozen=True):
    """`must_prove` says that a deploy rests on it, and `overlaps` that an old version has the same address."""

    definition: Definition
    number: int
    account: Account | None
    timeout_s: float
    must_prove: bool
    overlaps: bool


class InstanceState(Struct):
    start: Start
    pid: int
    # The value of `processes.MARK` in its processes.
    mark: str
    # The file by which it is found if the supervisor is killed.
    record: str
    started: float
    started_wall: float
    notify_fd: int | None
    has_notified: bool = False
    checks_passed: int = 0
    ready_at: float | None = None
    has_taken_over: bool = False
    probe_at: float = 0.0
    probe_pid: int | None = None
    probe_error: str | None = None
    probe_failures: int = 0
    # Why it must be replaced.
    failure: str | None = None
    exit_code: int | None = None
    exited_at: float = math.inf
    kill_at: float = math.inf
    has_told_the_rest: bool = False


class Instance:
    def __init__(self, host: Host, state: InstanceState, pipe: Pipe | None) -> None:
        self._host = host
        self.state = state
        self._pipe = pipe
        # Unlike the one that it was started from, this follows the changes that need no restart.
        self.definition = state.start.definition
        self._probing: Future[str | None] | None = None
        self._probe_ends_at = 0.0
        self._was_killed = False
        self.has_timed_out = False
        self.is_gone = False

    @classmethod
    def start(cls, host: Host, start: Start) -> Instance:
        """Raises Refused or OSError."""
        definition, account = start.definition, start.account
        settings = definition.settings
        listen_fd = host.listeners.descriptor(definition, account, start.overlaps)
        mark = f"{host.child_processes.mark}/{os.urandom(4).hex()}"
        variables, notify_fd = {processes.MARK: mark}, None
        with contextlib.ExitStack() as always, contextlib.ExitStack() as undo:
            read_fd, write_fd = os.pipe()
            always.callback(os.close, write_fd)
            undo.callback(os.close, read_fd)
            if account and account.spawn_options:
                os.fchown(write_fd, account.uid, -1)  # or it could not open /dev/stdout
            if settings.ready == "notify":
                notify_fd, variables[systemd.VARIABLE] = notifications.open_socket()
                undo.callback(os.close, notify_fd)
            pid = host.launcher.start(
                settings.command, definition, start.number, account, variables, write_fd, listen_fd
            )
            undo.pop_all()
        record = processes.record(host.home.work, pid)
        host.output.add(pipe := Pipe(read_fd, definition.name, start.number, pid, settings.log_size))
        return cls(
            host, InstanceState(start, pid, mark, record, time.monotonic(), time.time(), notify_fd), pipe
        )

    @classmethod
    def resume(cls, host: Host, state: InstanceState) -> Instance:
        for pid in filter(None, (state.pid if state.exit_code is None else None, state.probe_pid)):
            host.child_processes.programs[pid] = None
        pipe = next((pipe for pipe in host.output.pipes.values() if pipe.pid == state.pid), None)
        instance = cls(host, state, pipe)
        instance._cancel_probe()
        return instance

    @property
    def settings(self) -> Service:
        return self.definition.settings

    @property
    def is_ready(self) -> bool:
        return self.state.ready_at is not None and self.state.exit_code is None

    @property
    def is_stopping(self) -> bool:
        return self.state.kill_at < math.inf

    @property
    def must_be_killed(self) -> bool:
        return time.monotonic() >= self.state.kill_at

    @property
    def cause(self) -> str:
        """Of its failure. What it printed last explains nothing after a kill, or a hang."""
        code = self.state.exit_code
        if code == 0:
            return "it exited with status 0, but a service must keep running, in the foreground"
        line = self._pipe.telling_line if self._pipe and (self.has_timed_out or (code or 0) > 0) else ""
        return f"it {self.state.failure}" + (f": {line}" if line else "")

    def note_taken_over(self) -> None:
        """A probe that is under way may be aimed at the socket that has just become the old one."""
        self.state.has_taken_over = True
        self._cancel_probe()

    def stop(self) -> None:
        """Only the program itself is told, so that it can stop its own children in order."""
        if not self.is_stopping:
            self.state.kill_at = time.monotonic() + self.settings.kill_after
            self._cancel_probe()
            if self._is_unreaped(self.state.pid):
                with contextlib.suppress(PermissionError):
                    os.kill(self.state.pid, self._stop_signal)
                _signal_group(self.state.pid, signal.SIGCONT)

    def note_rest(self, rest: list[psutil.Process]) -> None:
        """The processes that outlive the program are told to stop, once."""
        if not self.state.has_told_the_rest:
            self.state.has_told_the_rest = True
            for process in rest:
                processes.send(process, self._stop_signal)
                processes.send(process, signal.SIGCONT)

    def close(self) -> None:
        self.is_gone = True
        with contextlib.suppress(OSError):
            os.unlink(self.state.record)

    def advance(self, is_shared: bool) -> float:
        """`is_shared` says that other instances have its socket. Returns when to look again."""
        state, now = self.state, time.monotonic()
        if state.exit_code is None and not self._is_unreaped(state.pid):
            self._note_exit(now)
        if state.notify_fd is not None:
            uid = state.start.account.uid if state.start.account else os.geteuid()
            state.has_notified |= notifications.says_ready(state.notify_fd, uid, state.pid)
        if self.is_stopping:
            if now >= state.kill_at and state.exit_code is None:
                self._kill()
            return state.kill_at if now < state.kill_at else math.inf
        if state.exit_code is not None:
            if self._pipe and not self._pipe.has_ended and now < state.exited_at + _LAST_OUTPUT_S:
                return now + 0.001
            state.failure = processes.describe_exit(state.exit_code)
            return math.inf
        return self._watch_health(now, is_shared) if self.is_ready else self._await_ready(now, is_shared)

    @property
    def _stop_signal(self) -> int:
        return signal.Signals[f"SIG{self.settings.stop_signal}"]

    def _is_unreaped(self, pid: int) -> bool:
        """Until then its pid cannot be another process's."""
        return self._host.child_processes.programs.get(pid, 0) is None

    def _kill(self) -> None:
        _signal_group(self.state.pid, signal.SIGKILL)
        if not self._was_killed:
            self._was_killed = True
            waited = times.format_duration(self.settings.kill_after)
            text = f"killed, as it had not ended {waited} after SIG{self.settings.stop_signal}"
            report(
                logging.WARNING,
                self.definition.name,
                self.state.start.number,
                f"{text}; see `stop_signal` and `kill_after`",
            )

    def _note_exit(self, now: float) -> None:
        state = self.state
        state.exit_code = self._host.child_processes.programs.pop(state.pid)
        state.exited_at = now
        self._cancel_probe()
        if state.notify_fd is not None:
            os.close(state.notify_fd)
            state.notify_fd = None

    def _await_ready(self, now: float, is_shared: bool) -> float:
        state, start = self.state, self.state.start
        ready = start.definition.settings.ready
        alive_at = state.started + (ready if isinstance(ready, float) else 0.0)
        is_notified = state.has_notified or ready != "notify"
        if now >= alive_at + start.timeout_s:
            silence = probes.NO_CONNECTION if self.settings.listen else "no probe has ended"
            cause = state.probe_error or (silence if is_notified else "it sent no READY=1")
            state.failure = f"was not ready within {times.format_duration(start.timeout_s)} ({cause})"
            self.has_timed_out = True
            return math.inf
        if now < alive_at or not is_notified:
            return alive_at if is_notified else alive_at + start.timeout_s
        for check in self._checks()[state.checks_passed :]:
            if (look_at := self._run(check, now, is_shared)) is not None:
                return look_at
            if state.probe_error:
                state.probe_at = now + (check.every if check and check is ready else _RETRY_CHECK_S)
                return state.probe_at
            state.checks_passed += 1
        state.ready_at = now
        state.probe_at = now + (self.settings.health.every if self.settings.health else 0.0)
        return now

    def _checks(self) -> list[Probe | None]:
        """What it must pass to be ready. None stands for taking a connection."""
        start = self.state.start
        settings = start.definition.settings
        given = [p for p in (settings.ready, start.must_prove and settings.health) if isinstance(p, Probe)]
        is_proven = any(probe.http and probes.goes_through(probe.http, settings.listen) for probe in given)
        return [*given, *([None] if start.must_prove and settings.listen and not is_proven else [])]

    def _watch_health(self, now: float, is_shared: bool) -> float:
        state = self.state
        if (health := self.settings.health) is None:
            self._cancel_probe()
            return math.inf
        if (look_at := self._run(health, now, is_shared)) is not None:
            return look_at
        state.probe_failures = state.probe_failures + 1 if state.probe_error else 0
        if state.probe_failures >= health.failures:
            state.failure = f"failed {counted(health.failures, 'health probe')} ({state.probe_error})"
        state.probe_at = now + health.every
        return state.probe_at

    def _run(self, probe: Probe | None, now: float, is_shared: bool) -> float | None:
        """Returns when to look again, or None once the probe has ended and set `probe_error`."""
        state = self.state
        if state.probe_pid is None and self._probing is None:
            if now < state.probe_at:
                return state.probe_at
            try:
                self._begin(probe, now, is_shared)
            except (OSError, RuntimeError) as error:  # the machine is out of processes or descriptors
                state.probe_error = f"the probe could not be started: {error}"
                return None
        if self._probing and self._probing.done():
            state.probe_error, self._probing = self._probing.result(), None
        elif state.probe_pid and not self._is_unreaped(state.probe_pid):
            code = self._host.child_processes.programs.pop(state.probe_pid)
            state.probe_error = f"its command {processes.describe_exit(code)}" if code else None
            state.probe_pid = None
        elif now >= self._probe_ends_at:
            state.probe_error = "the probe timed out"
            # A thread cannot be ended. It is awaited again, so that each instance has one at most.
            self._probe_ends_at = now + (probe or Probe()).timeout
            if state.probe_pid:
                self._cancel_probe()
        else:
            return self._probe_ends_at
        return None

    def _begin(self, probe: Probe | None, now: float, is_shared: bool) -> None:
        state, start = self.state, self.state.start
        listen = start.definition.settings.listen
        target = Target(listen, start.overlaps and not state.has_taken_over) if listen else None
        timeout_s = (probe or Probe()).timeout
        if probe and probe.command:
            variables = {processes.MARK: str(self._host.child_processes.mark), "MAINPID": str(state.pid)}
            state.probe_pid = self._host.launcher.start(
                probe.command, self.definition, start.number, start.account, variables
            )
            self._probe_ends_at = now + timeout_s
            return
        if probe and probe.http:
            pid = state.pid if is_shared else None
            check = functools.partial(probes.get, probe.http, start.number, target, pid, timeout_s)
        else:
            assert target
            check = functools.partial(probes.takes_connections, target, state.pid)
        self._probing = call_in_thread(check)
        # Connecting and answering each have the timeout, and the thread's own error says more than ours.
        self._probe_ends_at = now + 2 * timeout_s + 1

    def _cancel_probe(self) -> None:
        self._probing = None
        if (pid := self.state.probe_pid) is not None:
            if self._is_unreaped(pid):
                _signal_group(pid, signal.SIGKILL)
            del self._host.child_processes.programs[pid]
            self.state.probe_pid = None


def report(level: int, service: str, number: int, text: str) -> None:
    fields = {"service": service, "instance": number}
    log.log(level, "service %s[%d]: %s", service, number, text, extra={"fields": fields})


def _signal_group(pid: int, number: int) -> None:
    # A program may have become another account's, as under sudo.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)
