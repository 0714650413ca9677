"""One service: as many instances as it should have, and rolling them onto a new version."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Iterator
from concurrent.futures import Future
from typing import NamedTuple

from msgspec import Struct

from rota_protocol.errors import Refused
from rota_protocol.messages.services import ServiceInfo
from rota_protocol.system import threads
from rota_protocol.system.accounts import Account, find_account
from rota_protocol.values.text import counted
from rota_supervisor.tree.children.child_processes import log
from rota_supervisor.tree.services.definition import Definition
from rota_supervisor.tree.services.instance import Host, Instance, InstanceState
from rota_supervisor.tree.services.slot import Slot, SlotState, TrialFailed

_LOOKUP_POLL_S = 0.01
# Starting a process takes a millisecond or two, during which the supervisor enforces nothing.
_STARTS_AT_ONCE = 20


class Hold(NamedTuple):
    """Why a service may not start yet. A lasting one ends a command's wait, as no time is in sight."""

    reason: str
    is_lasting: bool = False
    # False where the cause is a problem of its own already.
    is_problem: bool = False


class ServiceState(Struct):
    # The newest that the config gave. After a roll has failed, slots have older ones.
    definition: Definition
    revision: int = 0
    is_rolling: bool = False
    # Whether this roll has had a success, after which several instances are replaced at once.
    is_proven: bool = False
    # What went wrong since the last command or deploy.
    outcome: str | None = None
    roll_error: str | None = None
    # Why its `after` can never be met.
    mistake: str | None = None
    is_removed: bool = False
    slots: list[SlotState] = []
    instances: list[InstanceState] = []


class Service:
    def __init__(self, host: Host, state: ServiceState) -> None:
        self._host = host
        self.state = state
        instances = [Instance.resume(host, one) for one in state.instances]
        self._slots = {
            slot.number: Slot(host, slot, [one for one in instances if one.state.start.number == slot.number])
            for slot in state.slots
        }
        for slot in self._slots.values():
            slot.follow(slot.state.definition)
        self.count = 0
        self._hold: Hold | None = None
        # Accounts are looked up in a thread, since a directory server may hang.
        self._accounts: dict[str, Future[Account]] = {}

    def handed_over(self) -> ServiceState:
        self.state.slots = [slot.handed_over() for slot in self._slots.values()]
        self.state.instances = [instance.state for instance in self.instances]
        return self.state

    @property
    def name(self) -> str:
        return self.state.definition.name

    @property
    def instances(self) -> list[Instance]:
        return [one for slot in self._slots.values() for one in slot.instances if not one.is_gone]

    @property
    def addresses(self) -> set[str]:
        definitions = [slot.state.definition for slot in self._wanted]
        definitions += [instance.state.start.definition for instance in self.instances]
        return {listen for definition in definitions if (listen := definition.settings.listen)}

    @property
    def is_serving(self) -> bool:
        return any(slot.is_serving for slot in self._wanted)

    @property
    def is_changing(self) -> bool:
        return self.state.is_rolling or any(slot.state.is_on_trial for slot in self._wanted)

    @property
    def is_settled(self) -> bool:
        """Whether the last command or deploy is over."""
        return not self.is_changing and not any(instance.is_stopping for instance in self.instances)

    @property
    def error(self) -> str | None:
        failing = [slot.state for slot in self._wanted if slot.state.error]
        if self.state.mistake and self.count:
            return self.state.mistake
        if failing:
            which = (
                ""
                if len(failing) == self.count
                else f" ({len(failing)} of {counted(self.count, 'instance')})"
            )
            return f"{failing[0].error}{which}"
        if self._hold and self._hold.is_problem:
            return self._hold.reason
        return self.state.roll_error or self._host.output.errors.get(self.name)

    def follow(self, definition: Definition, restarts: bool) -> None:
        """Takes a new version. Unless `restarts`, instances stay if they would be started in the same way."""
        state = self.state
        state.definition, state.outcome, state.is_removed = definition, None, False
        if restarts or not all(slot.state.definition.starts_like(definition) for slot in self._wanted):
            self.restart()
        else:
            for slot in self._wanted:
                slot.follow(definition)
            state.roll_error = None

    def restart(self) -> None:
        state = self.state
        state.revision += 1
        state.is_rolling, state.is_proven, state.outcome = True, False, None
        self._accounts.clear()

    def hurry(self) -> None:
        """Ends the pauses of the instances that keep failing, so that a command can tell how their next start goes."""
        self.state.outcome = None
        for slot in self._wanted:
            if not slot.is_serving:
                slot.state.is_on_trial, slot.state.start_at = True, 0.0

    def resize(self, count: int) -> None:
        serving = [slot.state.definition for slot in self._wanted if slot.is_serving]
        # After a roll has failed, more instances mean more of the version that works.
        goes_on_as_before = self.state.roll_error and serving and not self.state.is_rolling
        definition = serving[-1] if goes_on_as_before else self.state.definition
        for number in range(self.count, count):
            former = self._slots.get(number)
            state = SlotState(number, definition, self.state.revision)
            self._slots[number] = Slot(self._host, state, former.instances if former else [])
        for number in range(count, self.count):
            self._slots[number].stop()
        self.count = count
        if not count:
            self.state.roll_error = None

    def abandon_roll(self, cause: str) -> None:
        if self.is_changing:
            self._end_roll(cause)

    def advance_instances(self) -> float:
        instances = self.instances
        is_shared = len(instances) > 1
        return min((instance.advance(is_shared) for instance in instances), default=math.inf)

    def advance(self, hold: Hold | None) -> float:
        """Returns when to look again."""
        state = self.state
        for slot in self._slots.values():
            was_replacing = slot.state.fallback
            with self._noting_failure(slot):
                slot.advance()
                state.is_proven |= (
                    bool(was_replacing) and not slot.state.fallback and slot.state.revision == state.revision
                )
        self._slots = {n: slot for n, slot in self._slots.items() if n < self.count or slot.instances}
        if state.mistake:
            hold = Hold(state.mistake, is_lasting=True)
            self.abandon_roll(state.mistake)
        if state.is_rolling and (hold is None or hold.is_lasting):
            self._roll()
        look_at = self._start_what_is_missing(hold)
        if state.is_rolling and not self._outdated and not any(s.state.is_on_trial for s in self._wanted):
            state.is_rolling, state.roll_error = False, None
        return look_at

    def describe(self, note: str | None, memory: dict[int, int]) -> ServiceInfo:
        settings = self.state.definition.settings
        slots = sorted(self._slots.items())
        return ServiceInfo(
            name=self.name,
            count=self.count,
            instances=[info for number, slot in slots for info in slot.describe(number < self.count, memory)],
            listen=settings.listen,
            error=self.error,
            note=self._hold.reason if self._hold and not self.error else note,
            is_restarting=self.state.is_rolling,
            remote_restart=settings.remote_restart,
        )

    @property
    def _wanted(self) -> list[Slot]:
        return [self._slots[number] for number in range(self.count)]

    @property
    def _outdated(self) -> list[Slot]:
        return [slot for slot in self._wanted if slot.state.revision != self.state.revision]

    def _roll(self) -> None:
        """The first instance goes alone, so that a broken version costs one at most. Then a quarter go at once."""
        room = max(1, self.count // 4) if self.state.is_proven else 1
        room -= sum(bool(slot.state.fallback) for slot in self._wanted)
        for slot in self._outdated:
            if slot.state.fallback or (slot.is_serving and room <= 0):
                continue
            room -= slot.is_serving
            slot.move_to(self.state.definition, self.state.revision)

    def _start_what_is_missing(self, hold: Hold | None) -> float:
        """Only a first start waits for other services. An instance that dies is replaced whatever they do."""
        look_at, starts = math.inf, 0
        self._hold = None
        for slot in filter(lambda slot: slot.wants_start, self._wanted):
            now = time.monotonic()
            if hold and not slot.state.has_started:
                self._hold = hold
                if hold.is_lasting and slot.state.is_on_trial:
                    slot.state.is_on_trial = False
                    self.state.outcome = hold.reason
            elif now < slot.state.start_at:
                look_at = min(look_at, slot.state.start_at)
            elif starts == _STARTS_AT_ONCE:
                return now
            elif self._start(slot):
                starts += 1
                look_at = now
            else:
                look_at = min(look_at, now + _LOOKUP_POLL_S)
        return look_at

    def _start(self, slot: Slot) -> bool:
        """False while its account is being looked up."""
        user = slot.state.definition.settings.user
        if user and user not in self._accounts:
            self._accounts[user] = threads.call(functools.partial(find_account, user), log.error)
        if user and not self._accounts[user].done():
            return False
        with self._noting_failure(slot):
            try:
                account = self._accounts[user].result() if user else None
            except (Refused, OSError) as error:
                self._accounts.clear()
                slot.fail(str(error), None)
            else:
                slot.start(account)
        return True

    @contextlib.contextmanager
    def _noting_failure(self, slot: Slot) -> Iterator[None]:
        try:
            yield
        except TrialFailed as failure:
            state = self.state
            if slot.state.revision != state.revision:  # a newer roll has begun since
                return
            if not state.is_rolling:
                state.outcome = state.outcome or str(failure)
                return
            old = len(self._outdated) + failure.has_gone_back
            self._end_roll(str(failure))
            if old:
                kept = (
                    "the old version stays"
                    if old == self.count
                    else f"{old} of {self.count} instances stay on the old version"
                )
                state.roll_error = state.outcome = f"a new instance failed, and {kept}: {failure}"
                log.error("service %s: %s", self.name, state.roll_error)

    def _end_roll(self, cause: str) -> None:
        for slot in self._outdated:
            if not slot.state.has_started:
                slot.follow(self.state.definition)
            slot.state.revision = self.state.revision
        self.state.is_rolling, self.state.outcome = False, cause
