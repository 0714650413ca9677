"""Spawning a program, and ending whatever it leaves behind."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rota_protocol import codec, processes
from rota_protocol.options import FIELD
from rota_protocol.work import RunProgram
from rota_workers.current import current

if TYPE_CHECKING:
    import psutil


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
        argv, cwd, env = self._command_line(program, args, kwargs)
        kept = set(processes.children())
        child = None
        try:
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=self._output_fd,
                stderr=self._output_fd,
                process_group=0,
            )
            current().record_program(child.pid)
            code = child.wait()
        except OSError as error:
            raise OSError(error.errno, f"cannot start {argv[0]}: {error.strerror}", error.filename) from None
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
            argv, cwd = ["/bin/sh", "-c", program.command], program.cwd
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
