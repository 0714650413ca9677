"""One worker as its supervisor sees it: the process, its journal and its output pipe."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import signal
from dataclasses import dataclass
from typing import Any

import psutil
from msgspec import Raw, Struct

from rota_protocol import version
from rota_protocol.journal import logged_spools
from rota_protocol.journal.reader import Journal
from rota_protocol.messages.launch import Launch, Loaded, LoadFailed
from rota_protocol.system import processes
from rota_protocol.system.home import Home
from rota_supervisor.messages import WorkerUp
from rota_supervisor.tree.children.child_processes import Child, ChildProcesses, ChildState
from rota_supervisor.tree.children.environment import app_environment
from rota_supervisor.tree.deploy.generation import Generation

_PIPE_BYTES = 2**20
_MESSAGES = Loaded | LoadFailed


class WorkerState(Struct):
    id: str
    pool: str
    generation: int
    child: ChildState
    journal_fd: int
    output_fd: int
    write_fd: int
    functions: bytes | None
    is_announced: bool


@dataclass(eq=False)
class WorkerProcess:
    id: str
    pool: str
    generation: Generation
    child: Child
    journal: Journal
    output_fd: int
    write_fd: int
    functions: Raw | None = None
    is_announced: bool = False
    error: str | None = None
    pipe_reads_seen: int = -1
    frozen_at: float | None = None
    # Set at its death: the unkillable orphans of earlier workers, for which its clean-up need not wait.
    earlier_orphans: set[Any] | None = None

    @classmethod
    def start(
        cls,
        home: Home,
        child_processes: ChildProcesses,
        generation: Generation,
        pool_name: str,
        open_files: int | None,
    ) -> WorkerProcess:
        config = generation.config
        pool = generation.config.pools[pool_name]
        worker_id = os.urandom(5).hex()
        with contextlib.ExitStack() as undo:
            journal = _create_journal(home, worker_id, pool.lanes)
            undo.callback(home.journal(worker_id).unlink)
            undo.callback(journal.close)
            output_fd, write_fd = os.pipe()
            undo.callback(os.close, output_fd)
            undo.callback(os.close, write_fd)
            os.set_blocking(output_fd, False)
            with contextlib.suppress(OSError, AttributeError):
                fcntl.fcntl(output_fd, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            if config.log_output:
                logged_spools.folder_of(home).mkdir(mode=0o700, exist_ok=True)
            child = _spawn(home, child_processes, generation, output_fd, write_fd)
            undo.pop_all()
        journal.set_worker(child.pid)
        where = (worker_id, str(home.path), config.folder, config.app, output_fd)
        limits = (pool.slots, pool.max_runs, pool.max_memory)
        child.link.send(
            Launch(
                *where,
                *limits,
                config.log_level,
                child_processes.mark,
                open_files,
                version.OURS,
                pool.threads,
                config.log_output,
            )
        )
        return cls(worker_id, pool_name, generation, child, journal, output_fd, write_fd)

    def state(self) -> WorkerState:
        identity = (self.id, self.pool, self.generation.number, self.child.state())
        fds = (self.journal.fileno(), self.output_fd, self.write_fd)
        functions = None if self.functions is None else bytes(self.functions)
        return WorkerState(*identity, *fds, functions, self.is_announced)

    @classmethod
    def resume(
        cls, state: WorkerState, child_processes: ChildProcesses, generation: Generation
    ) -> WorkerProcess:
        identity = (state.id, state.pool, generation, child_processes.adopt(state.child, _MESSAGES))
        files = (Journal(state.journal_fd), state.output_fd, state.write_fd)
        functions = None if state.functions is None else Raw(state.functions)
        return cls(*identity, *files, functions, state.is_announced)

    def up_message(self) -> WorkerUp:
        assert self.functions is not None
        pool = self.generation.config.pools[self.pool]
        identity = (self.id, self.child.pid, self.pool, self.generation.number)
        return WorkerUp(*identity, pool.slots, self.functions, pool.threads)

    def kill(self) -> None:
        if self.frozen_at is not None and self.child.exit_code is None:
            # Children go first: the kernel wakes a stopped process group that has lost its parent.
            for process in reversed(processes.with_descendants([psutil.Process(self.child.pid)])):
                processes.send(process, signal.SIGKILL)
        self.child.kill()

    def private_bytes(self) -> int:
        """The memory that another worker like it would take."""
        with contextlib.suppress(psutil.Error):
            memory = psutil.Process(self.child.pid).memory_info()
            return int(memory.rss - getattr(memory, "shared", 0))
        return 0

    def read_output(self) -> bytes:
        try:
            return os.read(self.output_fd, _PIPE_BYTES)
        except BlockingIOError:
            return b""

    def close(self) -> None:
        self.child.link.close()
        self.journal.close()
        os.close(self.output_fd)
        os.close(self.write_fd)


def _spawn(
    home: Home, child_processes: ChildProcesses, generation: Generation, output_fd: int, write_fd: int
) -> Child:
    """A worker has its own generation's environment, which during a reload is not that of the other children."""
    config, installation = generation.config, generation.installation or child_processes.installation
    # A worker that only inspects an app has no node, and a home that is thrown away.
    environment = app_environment(config, home if child_processes.mark else None, installation)
    return child_processes.spawn_command(
        lambda link_fd: [*installation.command("rota_workers"), str(link_fd)],
        _MESSAGES,
        environment,
        [output_fd],
        cwd="/",
        stdout=write_fd,
    )


def _create_journal(home: Home, worker_id: str, lanes: int) -> Journal:
    home.work.mkdir(mode=0o700, exist_ok=True)
    try:
        return Journal.create(home.journal(worker_id), lanes)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
    # The disk is full. The reserve is given up, because a node with no worker cannot start, and so cannot prune.
    home.reserve.unlink(missing_ok=True)
    return Journal.create(home.journal(worker_id), lanes)
