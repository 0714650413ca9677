"""One numbered place of a service: keeping an instance in it, and replacing that instance by a new version."""

from __future__ import annotations

import logging
import time
from typing import Any

from msgspec import Struct

from rota_protocol.errors import Refused
from rota_protocol.messages import services as shown
from rota_protocol.system.accounts import Account
from rota_protocol.values import times
from rota_supervisor.tree.services.definition import Definition
from rota_supervisor.tree.services.instance import Host, Instance, Start, report

# An instance that has been ready for this long makes its next death count as the first.
_STABLE_AFTER_S = 10.0
_LEAST_RECOVERY_S = 1.0


class SlotState(Struct):
    number: int
    definition: Definition
    # The service's revision that it was last told to move to.
    revision: int
    # Whether an instance of `definition` has yet to become ready, or to fail.
    is_on_trial: bool = True
    # What it goes back to if that instance fails.
    fallback: Definition | None = None
    has_started: bool = False
    start_at: float = 0.0
    failures: int = 0
    timeouts: int = 0
    restarts: int = 0
    error: str | None = None
    # How long an instance must be ready before `error` is over.
    recovery_s: float = 0.0
    last_exit: str | None = None
    last_exit_code: int | None = None
    last_exit_at: float | None = None
    # The pid of the current instance, for a handover.
    current: int | None = None


class TrialFailed(Exception):
    def __init__(self, cause: str, has_gone_back: bool) -> None:
        super().__init__(cause)
        self.has_gone_back = has_gone_back


class Slot:
    def __init__(self, host: Host, state: SlotState, instances: list[Instance]) -> None:
        self._host = host
        self.state = state
        # Those that are stopping too.
        self.instances = instances
        self._current = next((one for one in instances if one.state.pid == state.current), None)
        self._logged_error: str | None = None

    def handed_over(self) -> SlotState:
        self.state.current = self._current.state.pid if self._current else None
        return self.state

    @property
    def is_serving(self) -> bool:
        return bool(self._current and self._current.is_ready)

    @property
    def may_have_requests(self) -> bool:
        """A server answers from some moment before it is known to be ready."""
        return self.is_serving or bool(self._current and not self.state.error)

    @property
    def wants_start(self) -> bool:
        """Without `listen` an instance may own a port or a lock, so its whole tree must be gone first."""
        listen = self.state.definition.settings.listen
        may_overlap = listen and all(one.state.start.definition.settings.listen for one in self.instances)
        return self._current is None and bool(may_overlap or not self.instances)

    def follow(self, definition: Definition) -> None:
        """For a change that needs no restart."""
        self.state.definition = definition
        if self._current:
            self._current.definition = definition

    def move_to(self, definition: Definition, revision: int) -> None:
        """Stops the current instance, so that one of this version starts."""
        state = self.state
        state.fallback = state.definition if self.is_serving else None
        self.stop()
        state.definition, state.revision, state.is_on_trial = definition, revision, True
        state.failures, state.start_at = 0, 0.0

    def take(self, successor: Instance, revision: int) -> None:
        """The instance that it replaces goes on until `stop_replaced`."""
        state = self.state
        state.definition, state.revision, state.has_started = successor.state.start.definition, revision, True
        state.is_on_trial, state.fallback, state.failures, state.error = False, None, 0, None
        self._current = successor
        self.instances.append(successor)
        self._report(logging.INFO, f"pid {successor.state.pid} has taken over")

    def stop_replaced(self) -> None:
        for instance in self.instances:
            if instance is not self._current:
                instance.stop()

    def stop(self) -> None:
        self._current = None
        self.state.is_on_trial = False
        self.stop_replaced()

    def start(self, account: Account | None, is_deploy: bool) -> None:
        """Raises TrialFailed."""
        state = self.state
        # Doubled after each timeout, so that a program which is merely slow gets to start in the end.
        timeout_s = state.definition.settings.ready_timeout * 2 ** min(state.timeouts, 10)
        must_prove = bool(state.fallback) or (is_deploy and state.is_on_trial)
        start = Start(state.definition, state.number, account, timeout_s, must_prove, overlaps=False)
        state.has_started = True
        try:
            self._current = Instance.start(self._host, start)
        except (Refused, OSError) as error:
            self.fail(str(error) if isinstance(error, Refused) else f"cannot start it: {error}", None)
        else:
            self.instances.append(self._current)
            self._report(
                logging.DEBUG if state.error else logging.INFO, f"started, with pid {self._current.state.pid}"
            )

    def advance(self) -> None:
        """Acts on what has become of its instances. Raises TrialFailed."""
        state, current = self.state, self._current
        self.instances = [instance for instance in self.instances if not instance.is_gone]
        if current and current.state.failure:
            self._current = None
            current.stop()
            state.last_exit, state.last_exit_code = current.state.failure, current.state.exit_code
            state.last_exit_at = time.time()
            state.restarts += 1
            state.timeouts += current.has_timed_out and not state.fallback
            ready_at = current.state.ready_at
            self.fail(current.cause, None if ready_at is None else time.monotonic() - ready_at)
        elif current and current.state.ready_at is not None:
            state.is_on_trial, state.fallback = False, None
            if state.error and time.monotonic() >= current.state.ready_at + state.recovery_s:
                state.error = self._logged_error = None
                self._report(logging.INFO, "works again")

    def fail(self, cause: str, served_s: float | None) -> None:
        """`served_s` is how long the instance had been ready, if it had. Raises TrialFailed."""
        state, settings = self.state, self.state.definition.settings
        was_on_trial, state.is_on_trial = state.is_on_trial, False
        if state.fallback:
            state.definition, state.fallback = state.fallback, None
            raise TrialFailed(cause, has_gone_back=True)
        state.failures = 1 if served_s and served_s >= _STABLE_AFTER_S else state.failures + 1
        pauses = state.failures - (served_s is not None)
        pause_s = min(settings.backoff * 2.0 ** min(pauses - 1, 40), settings.backoff_max) if pauses else 0.0
        state.start_at = time.monotonic() + pause_s
        state.error = cause if pauses else None
        state.recovery_s = min(_LEAST_RECOVERY_S + 2 * (served_s or 0.0), _STABLE_AFTER_S)
        if cause != self._logged_error:
            self._report(logging.ERROR, f"{cause}; it will be started again")
        self._logged_error = state.error
        if was_on_trial:
            raise TrialFailed(cause, has_gone_back=False)

    def describe(
        self, is_wanted: bool, successors: list[Instance], memory: dict[int, int]
    ) -> list[shown.InstanceInfo]:
        state = self.state
        facts: dict[str, Any] = {
            "number": state.number,
            "restarts": state.restarts,
            "last_exit": state.last_exit,
            "last_exit_code": state.last_exit_code,
            "last_exit_at": times.moment(state.last_exit_at) if state.last_exit_at else None,
        }
        living = [one for one in (*self.instances, *successors) if one.state.exit_code is None]
        if not living:
            if is_wanted:
                idle = shown.InstanceState.BACKOFF if state.failures else shown.InstanceState.WAITING
                return [shown.InstanceInfo(state=idle, **facts)]
            if not all(instance.is_gone for instance in self.instances):
                return [shown.InstanceInfo(state=shown.InstanceState.STOPPING, **facts)]
        return [
            shown.InstanceInfo(
                state=self._state_of(one, one in successors),
                pid=one.state.pid,
                started=times.moment(one.state.started_wall),
                memory=memory.get(one.state.pid),
                **facts,
            )
            for one in living
        ]

    def _report(self, level: int, text: str) -> None:
        report(level, self.state.definition.name, self.state.number, text)

    def _state_of(self, instance: Instance, is_successor: bool) -> shown.InstanceState:
        if instance.is_stopping or not (is_successor or instance is self._current):
            return shown.InstanceState.STOPPING
        return (
            shown.InstanceState.RUNNING
            if instance.is_ready and not is_successor
            else shown.InstanceState.STARTING
        )
