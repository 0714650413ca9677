"""Spawning a program, and ending whatever it leaves behind."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from rota_protocol import codec, processes
from rota_protocol.options import FIELD
from rota_protocol.work import RunProgram
from rota_workers.current import current

if TYPE_CHECKING:
    import psutil

_TAIL_BYTES = 2000
# Only a process that is none of our descendants can keep a program's stderr open for this long after its end.
_LAST_OUTPUT_S = 1.0


class ProgramFailed(Exception):
    def __init__(self, name: str, code: int) -> None:
        super().__init__(f"{name} {processes.describe_exit(code)}")
        self.exit_status = code if code >= 0 else None
        self.signal = -code if code < 0 else None


class Programs:
    """`output_fd` is where programs write; by default they share this process's stdout and stderr."""

    def __init__(self, folder: str, output_fd: int | None = None) -> None:
        self._folder, self._output_fd = folder, output_fd

    def run(self, program: RunProgram, /, *args: Any, **kwargs: Any) -> int:
        return self._spawn(program, *self._command_line(program, args, kwargs), self._output_fd)

    def run_with(self, program: RunProgram, words: list[str], stderr_tail: bytearray) -> int:
        """Adds arguments to the command, and keeps the end of its stderr as well as passing it on."""
        argv, cwd, env = self._command_line(program, (), {})
        if isinstance(program.command, str):
            argv = [*argv[:2], f'{argv[2].rstrip()} "$@"', "sh"]
        with _tapped(self._output_fd or 2, stderr_tail) as stderr_fd:
            return self._spawn(program, [*argv, *words], cwd, env, stderr_fd)

    def _spawn(
        self, program: RunProgram, argv: list[str], cwd: str, env: dict[str, str], stderr_fd: int | None
    ) -> int:
        kept = set(processes.children())
        child = None
        try:
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=self._output_fd,
                stderr=stderr_fd,
                process_group=0,
            )
            current().record_program(child.pid)
            code = child.wait()
        except OSError as error:
            cause = _hidden_cause(error, argv[0], cwd, env) or error.strerror
            raise OSError(error.errno, f"cannot start {argv[0]}: {cause}", error.filename) from None
        finally:
            _end(lambda: [p for p in processes.children() if p not in kept], program.kill_after)
            if child:
                child.poll()
        if code:
            raise ProgramFailed("the command" if isinstance(program.command, str) else argv[0], code)
        return code

    def _command_line(
        self, program: RunProgram, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[list[str], str, dict[str, str]]:
        attempt = current()
        given = dict(zip(program.params, args, strict=False)) | kwargs
        values = {name: codec.as_text(given[name]) for name in program.params}
        if program.command is None:
            argv, cwd = kwargs["argv"], kwargs["cwd"]
        elif isinstance(program.command, str):
            argv, cwd = [program.env.get("SHELL", "/bin/sh"), "-c", program.command], program.cwd
        else:
            # One pass, so braces inside a value stay text.
            argv = [FIELD.sub(lambda m: values.get(m[1], m[0]), item) for item in program.command]
            cwd = program.cwd
        cwd = os.path.normpath(os.path.join(self._folder, os.path.expanduser(cwd or "")))
        env = os.environ | {"PWD": cwd} | program.env
        env |= {f"ROTA_ARG_{name.upper()}": value for name, value in values.items()}
        env |= {
            "ROTA_RUN_ID": str(attempt.id),
            "ROTA_ATTEMPT": str(attempt.attempt),
            "ROTA_CALLER": attempt.token,
        }
        return argv, cwd, env


def _hidden_cause(error: OSError, name: str, cwd: str, env: dict[str, str]) -> str | None:
    """The kernel says "no such file" of a script that is there, when it is its interpreter that is not."""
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
def _tapped(target_fd: int, tail: bytearray) -> Iterator[int]:
    """A descriptor that leads to the target, and leaves in `tail` the last of what went through."""
    read_fd, write_fd = os.pipe()

    def copy() -> None:
        with open(read_fd, "rb", buffering=0) as source, open(target_fd, "wb", closefd=False) as target:
            while data := source.read(2**16):
                tail[:] = (tail + data)[-_TAIL_BYTES:]
                target.write(data)
                target.flush()

    copier = threading.Thread(target=copy, name="rota-stderr", daemon=True)
    copier.start()
    try:
        yield write_fd
    finally:
        os.close(write_fd)
        copier.join(_LAST_OUTPUT_S)


def _end(offspring: Callable[[], list[psutil.Process]], kill_after_s: float) -> None:
    """A worker adopts orphans, so everything a program started is still among its descendants."""
    if not (tree := processes.with_descendants(offspring())):
        return
    for process in tree:
        processes.send(process, signal.SIGTERM)
    deadline, pause_s = time.monotonic() + kill_after_s, 0.001
    while time.monotonic() < deadline and any(map(processes.is_alive, offspring())):
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 0.05)
    processes.kill_all(offspring)
    for process in offspring():
        os.waitpid(process.pid, os.WNOHANG)
