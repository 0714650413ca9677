"""The running node's side of a trial: before a restart changes anything, the new program shows that it can start."""

from __future__ import annotations

import os
import shutil
import tempfile
import time

from msgspec import Struct

from rota_protocol.system.home import Home
from rota_protocol.system.processes import describe_exit
from rota_supervisor.messages import Answer
from rota_supervisor.tree import systemd
from rota_supervisor.tree.children.child_processes import ChildProcesses
from rota_supervisor.tree.children.workers import LOAD_TIMEOUT_S
from rota_supervisor.tree.deploy.installation import StartCommand, with_search_path

FLAG = "--trial="
SCRATCH_FOLDER = "trial"
_TIMEOUT_S = LOAD_TIMEOUT_S + 120
_LAST_OUTPUT_BYTES = 4000


class StartTrial(Struct, tag=True):
    """`handover` is the node's state as the new program would get it."""

    handover: bytes


class Trial:
    def __init__(
        self, home: Home, child_processes: ChildProcesses, start: StartCommand, handover: bytes
    ) -> None:
        self._scratch = home.path / SCRATCH_FOLDER
        self._program = " ".join(start.program)
        self._output = tempfile.TemporaryFile(dir=home.work)  # noqa: SIM115
        environment = {name: value for name, value in os.environ.items() if name != systemd.VARIABLE}
        self.destination = start.destination()
        self._child = child_processes.spawn_command(
            lambda link_fd: [*start.program, *start.arguments, f"{FLAG}{link_fd}"],
            Answer,
            with_search_path(environment, start.search_path),
            cwd=start.existing_folder(),
            stdout=self._output.fileno(),
            stderr=self._output.fileno(),
        )
        self._child.kill_at = time.monotonic() + _TIMEOUT_S
        self._child.link.send(StartTrial(handover))
        self._answers: list[Answer] = []

    @property
    def is_over(self) -> bool:
        self._answers += self._child.link.receive()
        return self._child.exit_code is not None

    @property
    def error(self) -> str | None:
        if self._answers:
            return self._answers[0].error
        if self._child.exit_requested:
            return f"{self._program} did not start within {_TIMEOUT_S:.0f}s"
        size = os.fstat(self._output.fileno()).st_size
        said = os.pread(self._output.fileno(), _LAST_OUTPUT_BYTES, max(0, size - _LAST_OUTPUT_BYTES))
        if FLAG.rstrip("=").encode() in said:
            return f"{self._program} is Rota 0.1.0, which cannot take over a node; stop the node and start it again"
        ended = describe_exit(self._child.exit_code or 0)
        return f"{self._program} {ended} as it started:\n{said.decode(errors='replace').strip()}"

    def close(self) -> None:
        self._child.kill()
        self._child.link.close()
        self._output.close()
        shutil.rmtree(self._scratch, ignore_errors=True)
