"""Spawning a program, and ending whatever it leaves behind."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
import shutil
import signal
import stat
import subprocess
import time
from _thread import allocate_lock
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from rota_protocol.errors import Error
from rota_protocol.jobs.templates import FIELD
from rota_protocol.messages.work import RunProgram
from rota_protocol.system import processes, threads
from rota_protocol.system.accounts import Account, find_account, own_environment, working_folder
from rota_protocol.values import codec
from rota_workers.api.current import current
from rota_workers.cleanup import signal_state
from rota_workers.cleanup.baseline import Baseline
from rota_workers.process.capture import report

if TYPE_CHECKING:
    import psutil

_TAIL_BYTES = 2000
# How long to wait for the end of a finished program's stderr, which an unrelated process may be holding open.
_LAST_OUTPUT_S = 1.0
# Without `inherit_env`, a program still learns its account, its locale and its node.
_ALWAYS_INHERITED = re.compile(rf"HOME|USER|LOGNAME|LANG|LC_\w+|TZ|ROTA_HOME|ROTA_SOCKET|{processes.MARK}")


class ProgramFailed(Exception):
    def __init__(self, name: str, code: int) -> None:
        super().__init__(f"{name} {processes.describe_exit(code)}")
        self.exit_status = code if code >= 0 else None
        self.signal = -code if code < 0 else None


class _Launch(NamedTuple):
    argv: list[str]
    cwd: str
    env: dict[str, str]
    stdin: str | None
    account: Account | None


class Programs:
    """`output_fd` is where programs write; by default they share this process's stdout and stderr.

    `bin_folder` holds only the node's own `rota`, and goes first on every program's PATH.
    """

    def __init__(
        self, folder: str, baseline: Baseline, output_fd: int | None = None, bin_folder: Path | None = None
    ) -> None:
        self._folder, self._baseline, self._output_fd = folder, baseline, output_fd
        # PATH has no way to quote its separator.
        self._bin_folder = None if os.pathsep in str(bin_folder) else bin_folder

    def run(self, program: RunProgram, /, *args: Any, **kwargs: Any) -> int:
        return self._spawn(program, self._launch(program, args, kwargs), self._output_fd)

    def run_with(self, program: RunProgram, words: list[str], stderr_tail: bytearray) -> int:
        """Adds arguments to the command, and keeps the end of its stderr as well as passing it on."""
        launch = self._launch(program, (), {})
        argv = launch.argv
        if isinstance(program.command, str):
            argv = [*argv[:2], f'{argv[2].rstrip()} "$@"', "sh"]
        with _keeping_tail(self._output_fd or 2, stderr_tail) as stderr_fd:
            return self._spawn(program, launch._replace(argv=[*argv, *words]), stderr_fd)

    def _spawn(self, program: RunProgram, launch: _Launch, stderr_fd: int | None) -> int:
        argv, cwd, env, text, account = launch
        as_user = account.spawn_options if account else {}
        if as_user:
            _let_others_reopen(self._output_fd or 1)
        earlier = set(processes.children())
        child = None
        with signal_state.keeping_exit_statuses():
            try:
                try:
                    with _reading(text) as stdin, signal_state.for_spawning():
                        child = subprocess.Popen(
                            argv,
                            cwd=cwd,
                            env=env,
                            stdin=stdin,
                            stdout=self._output_fd,
                            stderr=stderr_fd,
                            process_group=0,
                            **as_user,
                        )
                except OSError as error:
                    cause = _real_cause(error, argv[0], cwd, env) or error.strerror
                    raise OSError(error.errno, f"cannot start {argv[0]}: {cause}", error.filename) from None
                current().record_program(child.pid)
                code = _await_exit(child)
            finally:
                _end_process_trees(
                    lambda: [p for p in processes.children() if p not in earlier], program.kill_after
                )
                if child:
                    child.poll()
        if code:
            raise ProgramFailed("the command" if isinstance(program.command, str) else argv[0], code)
        return code

    def _launch(self, program: RunProgram, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Launch:
        attempt = current()
        account = find_account(program.user) if program.user else None
        given = dict(zip(program.params, args, strict=False)) | kwargs
        values = {name: codec.as_text(given[name]) for name in program.params}
        if program.command is None:
            argv, cwd = kwargs["argv"], kwargs["cwd"]
        elif isinstance(program.command, str):
            argv, cwd = [program.env.get("SHELL", "/bin/sh"), "-c", program.command], program.cwd
        else:
            argv = [_filled(item, values) for item in program.command]
            cwd = program.cwd
        cwd = working_folder(self._folder, cwd, account)
        env = own_environment() | self._baseline.environment
        if not program.inherit_env:
            env = {name: value for name, value in env.items() if _ALWAYS_INHERITED.fullmatch(name)}
        env |= (account.environment if account else {}) | {"PWD": cwd} | program.env
        if self._bin_folder:
            shell = argv[0] if isinstance(program.command, str) else None
            path = env["PATH"] if "PATH" in env else _default_path(shell)
            env["PATH"] = f"{self._bin_folder}{os.pathsep}{path}"
        env |= {f"ROTA_ARG_{name.upper()}": value for name, value in values.items()}
        env |= {
            "ROTA_RUN_ID": str(attempt.id),
            "ROTA_ATTEMPT": str(attempt.attempt),
            "ROTA_CALLER": attempt.token,
        }
        return _Launch(argv, cwd, env, program.stdin and _filled(program.stdin, values), account)


def _filled(template: str, values: dict[str, str]) -> str:
    """It makes one pass, so braces inside a value stay text."""
    return FIELD.sub(lambda field: values.get(field[1], field[0]), template)


@contextlib.contextmanager
def _reading(text: str | None) -> Iterator[IO[bytes] | int]:
    """A file, unlike a pipe, cannot hold up its writer when the program does not read."""
    if not text:
        yield subprocess.DEVNULL
        return
    import tempfile

    with tempfile.TemporaryFile() as file:
        file.write(os.fsencode(text))
        file.seek(0)
        os.fchmod(file.fileno(), 0o444)  # it has no name, and another user's program may open /dev/stdin
        yield file


def _let_others_reopen(fd: int) -> None:
    """`echo > /dev/stderr` opens the pipe anew, which Linux allows only by the pipe's mode."""
    with contextlib.suppress(OSError):
        if stat.S_ISFIFO(os.fstat(fd).st_mode):
            os.fchmod(fd, 0o622)


def _await_exit(child: subprocess.Popen[bytes]) -> int:
    """`Popen.wait` would report success for a child whose status was taken."""
    try:
        child.returncode = code = os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])
    except ChildProcessError:
        raise Error("the program's exit status is unknown: a thread of the app collected it first") from None
    return code


@functools.cache
def _default_path(shell: str | None) -> str:
    """Where a program is looked for when there is no PATH. Each shell has its own default."""
    if shell:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            printed = subprocess.check_output([shell, "-c", 'printf %s "$PATH"'], env={}, timeout=5)
            return os.fsdecode(printed) or os.defpath
    return os.defpath


def _real_cause(error: OSError, name: str, cwd: str, env: dict[str, str]) -> str | None:
    """Explains a misleading error: for example, "no such file" for a script whose interpreter is missing."""
    if error.errno == errno.ENOEXEC:
        return "it is no program for this machine, or a script that does not begin with a #! line"
    if error.errno != errno.ENOENT:
        return None
    if not os.path.isdir(cwd):
        return "its working folder does not exist"
    path = shutil.which(os.path.join(cwd, name) if os.sep in name else name, path=env.get("PATH"))
    if path is None:
        return "there is no such program; give each argument as an item of its own" if " " in name else None
    with contextlib.suppress(OSError), open(path, "rb") as file:
        if (line := file.readline(256)).startswith(b"#!"):
            if line.endswith(b"\r\n"):
                return "its #! line ends in a carriage return; save it with Unix line endings"
            return (
                f"the interpreter in its first line, {line.strip().decode(errors='replace')}, does not exist"
            )
    return None


@contextlib.contextmanager
def _keeping_tail(target_fd: int, tail: bytearray) -> Iterator[int]:
    """Yields a descriptor whose data is copied to the target. The last bytes are also kept in `tail`."""
    read_fd, write_fd = os.pipe()
    copying = allocate_lock()

    def copy() -> None:
        with open(read_fd, "rb", buffering=0) as source:
            while data := source.read(2**16):
                tail[:] = (tail + data)[-_TAIL_BYTES:]
                with contextlib.suppress(OSError), open(target_fd, "wb", closefd=False) as target:
                    target.write(data)
        copying.release()

    copying.acquire()
    threads.start(copy, report)
    try:
        yield write_fd
    finally:
        os.close(write_fd)
        copying.acquire(timeout=_LAST_OUTPUT_S)


def _end_process_trees(children: Callable[[], list[psutil.Process]], kill_after_s: float) -> None:
    """A worker adopts orphans, so everything a program started is still among its descendants."""
    if not (tree := processes.with_descendants(children())):
        return
    for process in tree:
        processes.send(process, signal.SIGTERM)
    deadline, pause_s = time.monotonic() + kill_after_s, 0.001
    while time.monotonic() < deadline and any(map(processes.is_alive, children())):
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 0.05)
    processes.kill_all(children, await_forbidden=True)
    for process in children():
        with contextlib.suppress(ChildProcessError):
            os.waitpid(process.pid, os.WNOHANG)
