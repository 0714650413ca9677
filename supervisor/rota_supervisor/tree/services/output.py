"""Copying what services print from their pipes to their files, and with `log_output` to the node's log.

A thread does it, so that a slow disk holds up no supervisor. A service waits for the disk, and never for the log.
"""

from __future__ import annotations

import contextlib
import logging
import math
import os
import re
import select
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator

from msgspec import Struct

from rota_protocol.system import threads
from rota_protocol.system.home import Home
from rota_protocol.values.text import counted, first_line
from rota_supervisor import logs, service_logs
from rota_supervisor.tree.children.child_processes import log
from rota_supervisor.tree.output_log import LINE_BYTES, LOGGER, split_lines

_READ_BYTES = 2**16
_LAST_BYTES = 2000
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception): ")
# Instances share a file, so the start of a line waits this long for its end.
_REST_OF_LINE_S = 0.25
# The log gets a few thousand lines in each such time, and this much may wait for it.
_LOG_EVERY_S = 0.05
_LOG_ROUND_LINES = 2000
_LOG_BACKLOG_BYTES = 4 * 2**20
_LEAST_CHUNK_BYTES = 256
_REPORT_DROPS_EVERY_S = 5.0
_PAUSE_TIMEOUT_S = 1.0
_LAST_OUTPUT_S = 1.0


class Pipe(Struct, eq=False):
    fd: int
    service: str
    number: int
    pid: int
    log_size: int
    unfinished_line: bytes = b""
    finish_line_at: float = math.inf
    last_output: bytes = b""
    has_ended: bool = False

    @property
    def telling_line(self) -> str:
        """The last that names an exception, which a server may follow with its farewells, or else the last."""
        lines = self.last_output.decode(errors="replace").strip().splitlines() or [""]
        return first_line(
            next((line for line in reversed(lines[-12:]) if _EXCEPTION.match(line)), lines[-1]).strip()
        )


class Output:
    def __init__(self, home: Home) -> None:
        self._folder = home.logs
        self.pipes: dict[int, Pipe] = {}
        self.goes_to_log = False
        # By service, why its last output could not be written.
        self.errors: dict[str, str] = {}
        self._for_log: dict[str, deque[tuple[Pipe, bytes]]] = {}
        self._backlog_bytes: Counter[str] = Counter()
        self._dropped_bytes: Counter[str] = Counter()
        self._log_at = self._report_drops_at = 0.0
        self._working = threading.Lock()
        self._wake_fd: int | None = None

    def add(self, pipe: Pipe) -> None:
        self.pipes[pipe.fd] = pipe
        if self._wake_fd is None:
            woken_fd, self._wake_fd = os.pipe()
            os.set_blocking(self._wake_fd, False)
            threads.start(lambda: self._copy_continually(woken_fd), log.error)
        with contextlib.suppress(BlockingIOError):
            os.write(self._wake_fd, b".")

    def close(self) -> None:
        """Waits a moment for the last output."""
        give_up_at = time.monotonic() + _LAST_OUTPUT_S
        while (self.pipes or self._for_log) and time.monotonic() < give_up_at:
            time.sleep(0.005)
        if self._working.acquire(timeout=_PAUSE_TIMEOUT_S):
            self._give_up_backlog()
            self._working.release()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For an exec. The pipes are handed over, while what still waits for the log is counted as dropped."""
        has_lock = self._working.acquire(timeout=_PAUSE_TIMEOUT_S)
        try:
            if has_lock:
                self._log_some()
                self._give_up_backlog()
            yield
        finally:
            if has_lock:
                self._working.release()

    def _copy_continually(self, woken_fd: int) -> None:
        while True:
            poller = select.poll()
            pipes = self.pipes.copy()
            for fd in (woken_fd, *pipes):
                poller.register(fd, select.POLLIN)
            while True:
                has_work = (
                    self._for_log or self._dropped_bytes or any(p.unfinished_line for p in pipes.values())
                )
                readable = dict(poller.poll(1000 * _LOG_EVERY_S if has_work else None))
                if woken_fd in readable:
                    os.read(woken_fd, 4096)
                with self._working:
                    self._copy_round(list(pipes.values()), readable)
                if any(fd == woken_fd or pipes[fd].has_ended for fd in readable):
                    break

    def _copy_round(self, pipes: list[Pipe], readable: dict[int, int]) -> None:
        now = time.monotonic()
        for pipe in pipes:
            if pipe.fd in readable:
                self._read(pipe, now)
            elif now >= pipe.finish_line_at:
                self._write(pipe, len(pipe.unfinished_line))
        if now >= self._log_at and (self._for_log or self._dropped_bytes):
            self._log_at = now + _LOG_EVERY_S
            self._log_some()

    def _read(self, pipe: Pipe, now: float) -> None:
        data = os.read(pipe.fd, _READ_BYTES)
        pipe.last_output = (pipe.last_output + data[-_LAST_BYTES:])[-_LAST_BYTES:]
        if not data and pipe.unfinished_line:
            pipe.unfinished_line += b"\n"
        pipe.unfinished_line = gathered = pipe.unfinished_line + data
        whole = gathered.rfind(b"\n") + 1
        is_due = len(gathered) - whole > LINE_BYTES or (not whole and now >= pipe.finish_line_at)
        self._write(pipe, len(gathered) if is_due else whole)
        if pipe.unfinished_line:
            pipe.finish_line_at = min(pipe.finish_line_at, now + _REST_OF_LINE_S)
        if not data:
            del self.pipes[pipe.fd]
            os.close(pipe.fd)
            pipe.has_ended = True

    def _write(self, pipe: Pipe, size: int) -> None:
        if not size:
            return
        name = pipe.service
        data, pipe.unfinished_line = pipe.unfinished_line[:size], pipe.unfinished_line[size:]
        pipe.finish_line_at = math.inf
        try:
            service_logs.append(self._folder, name, data, pipe.log_size)
            self.errors.pop(name, None)
        except OSError as error:
            self.errors[name] = (
                f"its output is lost, as it cannot be written to {self._folder}: {error.strerror}"
            )
        if not self.goes_to_log:
            return
        if self._backlog_bytes[name] > _LOG_BACKLOG_BYTES:
            self._dropped_bytes[name] += size
        else:
            self._backlog_bytes[name] += max(size, _LEAST_CHUNK_BYTES)
            self._for_log.setdefault(name, deque()).append((pipe, data))

    def _log_some(self) -> None:
        """Each service gets its turn, so that one which floods delays no other."""
        # This comes first, as a flood leaves no room after its lines.
        if self._dropped_bytes and logs.has_room() and time.monotonic() >= self._report_drops_at:
            self._report_drops()
        for name in list(self._for_log):
            if not logs.has_room():
                return
            waiting, logged = self._for_log.pop(name), 0
            while waiting and logged < _LOG_ROUND_LINES and logs.has_room():
                pipe, data = waiting.popleft()
                lines, used = split_lines(data, is_last=True)
                fields = {"pid": pipe.pid, "service": name, "instance": pipe.number}
                logs.write_lines(LOGGER, logging.INFO, f"{name}[{pipe.number}]: ", lines, fields)
                logged += len(lines)
                self._backlog_bytes[name] -= max(len(data), _LEAST_CHUNK_BYTES)
                if rest := data[used:]:
                    self._backlog_bytes[name] += max(len(rest), _LEAST_CHUNK_BYTES)
                    waiting.appendleft((pipe, rest))
            if waiting:
                self._for_log[name] = waiting

    def _report_drops(self) -> None:
        self._report_drops_at = time.monotonic() + _REPORT_DROPS_EVERY_S
        for name, size in self._dropped_bytes.items():
            text = f"{counted(size, 'byte')} of the output of {name} are only in its file, as the log fell behind"
            logs.write_lines(LOGGER, logging.WARNING, "", [text], {"service": name, "dropped_bytes": size})
        self._dropped_bytes.clear()

    def _give_up_backlog(self) -> None:
        for name, waiting in self._for_log.items():
            self._dropped_bytes[name] += sum(len(data) for _, data in waiting)
        self._for_log.clear()
        self._backlog_bytes.clear()
        self._report_drops()
