"""With `log_output`, how workers offer their spools to the supervisor, which copies them to the node's log.

Each spool gets a second name, a hard link in a folder of its own, with a label beside it. So what a run printed
outlives its worker and the scheduler's deletion of the spool, and is complete once the link is its only name.
"""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

import msgspec
from msgspec import Struct

from rota_protocol.journal.spool import Spool
from rota_protocol.system.home import Home

# Its spool has what a worker printed for no one run.
NO_RUN_SEQ = 0


class Label(Struct, array_like=True):
    """Whose output a spool is. `offset` is how much of it has been logged."""

    pid: int
    seq: int = NO_RUN_SEQ
    job: str | None = None
    run: int = 0
    attempt: int = 0
    created: float = 0.0
    offset: int = 0


def folder_of(home: Home) -> Path:
    return home.work / "log"


def write_label(spool: str, label: Label) -> None:
    """The file is never truncated, so that a kill cannot leave it empty. JSON allows the spaces that pad it."""
    fd = _open_label(spool)
    try:
        os.write(fd, msgspec.json.encode(label).ljust(os.fstat(fd).st_size))
    finally:
        os.close(fd)


def _open_label(spool: str) -> int:
    return os.open(f"{spool}.label", os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o600)


def read_label(spool: str) -> Label | None:
    try:
        with open(f"{spool}.label", "rb", buffering=0, opener=_open_without_waiting) as file:
            return msgspec.json.decode(file.read(2**13) or b"", type=Label)
    except (OSError, ValueError):
        return None


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


class LoggedSpools:
    """Those of one worker."""

    def __init__(self, home: Home, worker: str, pid: int) -> None:
        self._home, self._worker, self._pid = home, worker, pid
        self._prefix = str(folder_of(home) / worker)
        self._owner_fd = self._owner_bytes = 0

    def label(self, seq: int = NO_RUN_SEQ, job: str | None = None, run: int = 0, attempt: int = 0) -> Label:
        return Label(self._pid, seq, job, run, attempt)

    def offer(self, label: Label) -> None:
        """Call it before the spool's first byte is written. A full disk costs the lines, not the job."""
        spool, link = self._home.spool(self._worker, label.seq), f"{self._prefix}.{label.seq}.out"
        with contextlib.suppress(OSError):
            if not os.path.exists(link):
                label.created = time.monotonic()
                write_label(link, label)
                os.close(os.open(spool, os.O_WRONLY | os.O_CREAT, 0o600))
                os.link(spool, link)

    def note_pipe_owner(self, label: Label) -> None:
        """Says whose bytes are in the worker's pipe, for when the supervisor must read it."""
        try:
            # Every run pays for this, so the file stays open.
            self._owner_fd = self._owner_fd or _open_label(self._prefix)
            data = msgspec.json.encode(label).ljust(self._owner_bytes)
            self._owner_bytes = len(data)
            os.pwrite(self._owner_fd, data, 0)
        except OSError:
            pass

    def pipe_owner(self, executing: list[int]) -> Label:
        label = read_label(self._prefix)
        return label if label and executing == [label.seq] else self.label()

    def add_apart(self, label: Label, output: bytes) -> None:
        """For output that the supervisor took from the pipe of a living worker, whose spools are its own."""
        label.created = time.monotonic()
        path = f"{self._prefix}.{label.seq}.{time.monotonic_ns()}"
        with contextlib.suppress(OSError):
            write_label(f"{path}.out", label)
            with contextlib.closing(Spool(Path(path))) as spool:
                spool.write(output)
            os.rename(path, f"{path}.out")

    def close(self, label: Label, last_output: bytes) -> None:
        """For a worker that has exited. Adds what was left in its pipe to the spool that it was meant for."""
        if last_output:
            self.offer(label)
            with contextlib.closing(Spool.resume(self._home.spool(self._worker, label.seq))) as spool:
                spool.write(last_output)
        for path in (self._home.spool(self._worker, NO_RUN_SEQ), f"{self._prefix}.label"):
            with contextlib.suppress(OSError):
                os.unlink(path)
