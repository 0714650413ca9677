"""Starting and reaping child processes. This is the supervisor's only reaper, so no status is lost."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil
from msgspec import Struct

from rota_protocol.messages.launch import Quit
from rota_protocol.system import processes, signals, threads
from rota_protocol.system.framed_socket import FramedSocket, FramedSocketState
from rota_supervisor.tree import systemd
from rota_supervisor.tree.deploy.installation import Installation, with_search_path

T = TypeVar("T")

log = logging.getLogger("rota.supervisor")

_EXIT_TIMEOUT_S = 5.0
_LONGEST_PAUSE_S = 10.0
# A process that outlives SIGKILL for this long is stuck in the kernel, or is another account's.
_UNKILLABLE_AFTER_S = 2.0


WITHHELD = (systemd.VARIABLE, "ROTA_SOCKET", "ROTA_CALLER", "ROTA_DATABASE")


def inherited_environment() -> dict[str, str]:
    """Children are told the database by message, so its password is in none of their environments."""
    return {name: value for name, value in os.environ.items() if name not in WITHHELD}


def call_in_thread(function: Callable[[], T]) -> Future[T]:
    """For a call that may hang, where the supervisor must not. Its end wakes the loop, as a child's does."""
    outcome = Future[T]()

    def work() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)
        os.kill(os.getpid(), signal.SIGCHLD)

    threads.start(work, log.error)
    return outcome


class ChildState(Struct):
    pid: int
    link: FramedSocketState
    started_at: float
    kill_at: float
    exit_requested: bool
    exit_code: int | None


@dataclass(eq=False)
class Child:
    pid: int
    link: FramedSocket[Any]
    started_at: float
    kill_at: float = math.inf
    exit_requested: bool = False
    exit_code: int | None = None

    def state(self) -> ChildState:
        return ChildState(
            self.pid, self.link.state(), self.started_at, self.kill_at, self.exit_requested, self.exit_code
        )

    def signal(self, number: int) -> None:
        # Its pid cannot be reused before we reap it.
        if self.exit_code is None:
            os.kill(self.pid, number)

    def request_exit(self) -> None:
        """Sends `Quit`. `ChildProcesses.reap` kills the child if it has not exited in time."""
        if not self.exit_requested:
            self.exit_requested = True
            self.kill_at = time.monotonic() + _EXIT_TIMEOUT_S
            self.link.send(Quit())

    def kill(self) -> None:
        self.exit_requested = True
        self.signal(signal.SIGKILL)


@dataclass
class Backoff:
    """The pause before a restart: none after the first failure, then doubling up to a limit. It never gives up."""

    failures: int = 0
    until: float = 0.0

    def fail(self) -> None:
        pause_s = min(0.05 * 2.0 ** min(self.failures, 20), _LONGEST_PAUSE_S) if self.failures else 0.0
        self.failures = self.failures + 1
        self.until = time.monotonic() + pause_s


class ChildProcesses:
    def __init__(
        self,
        installation: Installation,
        environment: dict[str, str],
        mark: str | None = None,
        foreign_processes: list[tuple[int, int]] | None = None,
    ) -> None:
        processes.adopt_orphans()
        self.installation = installation
        self.environment = environment
        self.mark = mark
        self.children: dict[int, Child] = {}
        # Children that have no link, such as services: by pid, the exit code once it is known.
        self.programs: dict[int, int | None] = {}
        # Picks, among orphans and their descendants, those that are a service's and so must live.
        self.spare: Callable[[list[psutil.Process]], set[psutil.Process]] = lambda _: set()
        # A shell that ran `sidecar & exec rota serve` left us children that are not ours to end.
        if foreign_processes is None:
            self._foreign = set(processes.with_descendants(processes.children()))
        else:
            self._foreign = set(filter(None, (processes.find(*identity) for identity in foreign_processes)))
        self._may_adopt_foreign = bool(self._foreign) or os.getpid() == 1
        self._orphans: dict[psutil.Process, float] = {}

    def foreign_processes(self) -> list[tuple[int, int]]:
        return [
            (one.pid, processes.start_ticks(one.pid) or 0) for one in self._foreign if processes.is_alive(one)
        ]

    def adopt(self, state: ChildState, receives: Any) -> Child:
        """For a child of the program that this process was before an exec."""
        link: FramedSocket[Any] = FramedSocket.resume(state.link, receives)
        child = Child(state.pid, link, state.started_at, state.kill_at, state.exit_requested, state.exit_code)
        if child.exit_code is None:
            self.children[child.pid] = child
        return child

    def spawn(
        self, module: str, receives: Any, arguments: Sequence[str] = (), fds: Sequence[int] = ()
    ) -> Child:
        """The child's first argument is the descriptor of its link."""
        return self.spawn_command(
            lambda link_fd: [*self.installation.command(module), str(link_fd), *arguments],
            receives,
            with_search_path(self.environment, self.installation.search_path),
            fds,
            cwd="/",
        )

    def spawn_command(
        self,
        command: Callable[[int], list[str]],
        receives: Any,
        environment: dict[str, str],
        fds: Sequence[int] = (),
        **options: Any,
    ) -> Child:
        """`command` is given the descriptor of the child's link."""
        ours, theirs = socket.socketpair()
        with theirs, signals.blocked(signals.IGNORED):
            try:
                process = subprocess.Popen(
                    command(theirs.fileno()),
                    env=environment | ({processes.MARK: self.mark} if self.mark else {}),
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno(), *fds],
                    start_new_session=True,  # Ctrl-C must reach the supervisor alone
                    **options,
                )
            except OSError:
                ours.close()
                raise
        process.returncode = 0  # or `subprocess` would reap it, and take its status from us
        child = self.children[process.pid] = Child(
            process.pid, FramedSocket(ours, receives), time.monotonic()
        )
        return child

    def spawn_program(self, command: list[str], **options: Any) -> int:
        """Returns the pid. The caller removes it from `programs` once it has read the exit code."""
        process = subprocess.Popen(command, cwd="/", start_new_session=True, **options)
        process.returncode = 0
        self.programs[process.pid] = None
        return process.pid

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                if child := self.children.pop(found[0], None):
                    child.exit_code = os.waitstatus_to_exitcode(found[1])
                elif found[0] in self.programs:
                    self.programs[found[0]] = os.waitstatus_to_exitcode(found[1])
        for child in self.children.values():
            if time.monotonic() >= child.kill_at:
                child.kill()

    def unkillable(self) -> set[psutil.Process]:
        return {
            orphan
            for orphan, since in self._orphans.items()
            if time.monotonic() > since + _UNKILLABLE_AFTER_S
        }

    def note_foreign_processes(self) -> None:
        """Records newly adopted orphans as foreign processes, which must not be killed.

        Call it only while no worker is dead. An orphan that appears then is a sidecar's, or came by `docker exec`.
        """
        if not (self._may_adopt_foreign and self.children):
            return
        adopted = self.adopted()
        if fresh := set(adopted) - self._orphans.keys() - self.spare(adopted):
            fresh -= set(processes.marked(self.mark)) if self.mark else set()
            # A worker that died during the scan could have left some of these orphans.
            if not processes.has_unreaped_child():
                self._foreign = fresh | set(filter(processes.is_alive, self._foreign))

    def adopted(self) -> list[psutil.Process]:
        """The orphans that are not foreign, and their descendants. Parents come first."""
        own = self.children.keys() | self.programs.keys()
        return processes.with_descendants(p for p in processes.children(own) if p not in self._foreign)

    def kill_orphans(self) -> set[psutil.Process]:
        """Kills the orphans of dead workers and of services that have ended, and returns those that it found.

        A living worker adopts its own orphans, so any that reach the supervisor, and are neither foreign nor a
        service's, are a dead one's.
        """
        adopted = self.adopted()
        spared = self.spare(adopted)
        orphans = [process for process in adopted if process not in spared]
        # All are stopped before any is killed, so that none can react to another's death.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for orphan in orphans:
                processes.send(orphan, number)
        self._orphans = {orphan: self._orphans.get(orphan, time.monotonic()) for orphan in orphans}
        return set(orphans)
