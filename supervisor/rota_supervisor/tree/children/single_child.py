"""The children that a node has one each of, the scheduler and the gateways, and replacing them."""

from __future__ import annotations

import math
import signal
import time
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from rota_protocol.messages.model import ChildInfo
from rota_protocol.system.processes import describe_exit
from rota_supervisor.tree.children.child_processes import Backoff, Child, ChildProcesses, ChildState, log

_HEALTHY_AFTER_S = 2.0
_START_TIMEOUT_S = 60.0


class SingleChildState(Struct):
    child: ChildState | None
    is_wanted: bool
    is_ready: bool
    restarts: int
    complaint: str | None
    notes: list[str]


class SingleChild:
    """With `silence_s`, one that sends nothing for that long is taken to hang."""

    def __init__(self, name: str, start: Callable[[], Child], silence_s: float = math.inf) -> None:
        self.name = name
        self._start = start
        self._silence_s = silence_s
        self.child: Child | None = None
        self.is_wanted = True
        self.is_ready = False
        # What the child itself says is wrong.
        self.complaint: str | None = None
        self.notes: list[str] = []
        self.backoff = Backoff()
        self._restarts = 0
        self._last_failure: str | None = None
        self._hangs_at = math.inf
        self._hangs = 0
        self._failed_starts = 0

    def state(self) -> SingleChildState:
        child = self.child.state() if self.child else None
        return SingleChildState(
            child, self.is_wanted, self.is_ready, self._restarts, self.complaint, self.notes
        )

    def resume(self, state: SingleChildState, child_processes: ChildProcesses, receives: Any) -> None:
        self.child = child_processes.adopt(state.child, receives) if state.child else None
        self.is_wanted = state.is_wanted
        self.is_ready = state.is_ready
        self._restarts = state.restarts
        self.complaint = state.complaint
        self.notes = state.notes
        self._hangs_at = time.monotonic() + max(self._silence_s, _START_TIMEOUT_S)

    def info(self) -> ChildInfo:
        is_failing = self.child is None or self.backoff.failures > 1
        error = self.complaint or (self._last_failure if is_failing else None)
        return ChildInfo(self.name, self.child.pid if self.child else None, self._restarts, error, self.notes)

    @property
    def keeps_failing(self) -> bool:
        return self._failed_starts > 2

    def send(self, message: Struct) -> None:
        if self.child:
            self.child.link.send(message)

    def receive(self) -> list[Any]:
        messages = self.child.link.receive() if self.child else []
        if messages:
            # Doubled after each hang, so that a turn that is merely slow gets to finish in the end.
            self._hangs_at = time.monotonic() + self._silence_s * 2 ** min(self._hangs, 6)
        return messages

    def note_ready(self) -> None:
        """Ignored for a child that was told to exit: its message is late, and says nothing of its replacement."""
        if self.child and not self.child.exit_requested:
            self.is_ready = True
            self._failed_starts = 0

    def extend_hang_deadline(self) -> None:
        """For when the supervisor itself was suspended. The child may have been too, so its silence is no hang."""
        self._hangs_at = max(self._hangs_at, time.monotonic() + self._silence_s)

    def replace(self) -> None:
        self.is_ready = False
        self.backoff = Backoff()
        self._failed_starts = 0
        if self.child:
            self.child.request_exit()

    def stop(self) -> None:
        self.is_wanted = False
        self.replace()

    def reconcile(self) -> float:
        """Returns when to look again."""
        now = time.monotonic()
        child = self.child
        if child and child.exit_code is not None:
            child.link.close()
            self._failed_starts += not child.exit_requested
            self.child = None
            self.is_ready = False
            if not child.exit_requested:
                self._fail(self.complaint or f"it {describe_exit(child.exit_code)}")
        elif child and (now >= self._hangs_at or child.link.is_garbled):
            log.error("the %s makes no progress; killing it", self.name)
            self._hangs = self._hangs + 1
            self._hangs_at = math.inf
            child.signal(signal.SIGKILL)
        elif child and self.is_ready and now > child.started_at + _HEALTHY_AFTER_S:
            self.backoff = Backoff()
            if now > child.started_at + _START_TIMEOUT_S:
                self._hangs = 0
        if self.child is None and self.is_wanted:
            if now < self.backoff.until:
                return self.backoff.until
            try:
                self.child = self._start()
            except OSError as error:
                self._fail(f"could not be started: {error}")
                return self.backoff.until
            self._hangs_at = now + max(self._silence_s, _START_TIMEOUT_S)
        return self._hangs_at if self.child else math.inf

    def _fail(self, cause: str) -> None:
        self._last_failure = cause
        self._restarts = self._restarts + 1
        self.backoff.fail()
        if self.is_wanted:
            log.error("the %s stopped, and will be replaced: %s", self.name, cause)
