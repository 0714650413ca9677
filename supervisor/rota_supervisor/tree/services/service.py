"""One service: as many instances as it should have, and rolling them onto a new version."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from rota_protocol.errors import Refused
from rota_protocol.messages.services import ServiceInfo
from rota_protocol.values.text import counted
from rota_supervisor.tree.children.child_processes import log
from rota_supervisor.tree.services.account_lookup import AccountLookup
from rota_supervisor.tree.services.definition import Definition
from rota_supervisor.tree.services.instance import Host, Instance, InstanceState
from rota_supervisor.tree.services.slot import Slot, SlotState, TrialFailed
from rota_supervisor.tree.services.takeover import Takeover, TakeoverState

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
    # Whether it is part of a deploy, and not an operator's restart of this service alone.
    is_deploy: bool = False
    # What went wrong since the last command or deploy.
    outcome: str | None = None
    roll_error: str | None = None
    # Why its `after` can never be met.
    mistake: str | None = None
    is_removed: bool = False
    slots: list[SlotState] = []
    instances: list[InstanceState] = []
    takeover: TakeoverState | None = None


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
        self._accounts = AccountLookup()
        self._takeover = Takeover(host, state.takeover) if state.takeover else None

    def handed_over(self) -> ServiceState:
        self.state.slots = [slot.handed_over() for slot in self._slots.values()]
        self.state.instances = [instance.state for instance in self._in_slots]
        self.state.takeover = self._takeover.handed_over() if self._takeover else None
        return self.state

    @property
    def name(self) -> str:
        return self.state.definition.name

    @property
    def instances(self) -> list[Instance]:
        return self._in_slots + self._successors

    @property
    def addresses(self) -> set[str]:
        definitions = [slot.state.definition for slot in self._wanted]
        definitions += [self._takeover.state.definition] if self._takeover else []
        definitions += [instance.state.start.definition for instance in self.instances]
        return {listen for definition in definitions if (listen := definition.settings.listen)}

    @property
    def needs(self) -> set[str]:
        """The services that come before any version of it which runs, or may be gone back to."""
        definitions = [one for slot in self._wanted for one in (slot.state.definition, slot.state.fallback)]
        definitions += [instance.definition for instance in self.instances]
        return {name for one in definitions if one for name in one.settings.after}

    @property
    def is_serving(self) -> bool:
        return any(slot.is_serving for slot in self._wanted)

    @property
    def is_stuck(self) -> bool:
        """It fails, or so does one that it comes after."""
        return bool(self.error or (self._hold and self._hold.is_lasting))

    @property
    def is_changing(self) -> bool:
        return self.state.is_rolling or any(slot.state.is_on_trial for slot in self._wanted)

    @property
    def is_settled(self) -> bool:
        """Whether the last command or deploy is over."""
        return not (self.is_changing or self._takeover or self._is_ending_instances)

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
            self.restart(is_deploy=True)
        else:
            for slot in self._wanted:
                slot.follow(definition)
            state.roll_error = None

    def rename(self, name: str) -> None:
        """The old version goes on under the new name, until a roll replaces it."""
        for address in self.addresses:
            self._host.listeners.pass_on(address, self.name, name)
        self.state.definition = replace(self.state.definition, name=name)
        for slot in self._slots.values():
            slot.follow(replace(slot.state.definition, name=name))
            slot.state.fallback = slot.state.fallback and replace(slot.state.fallback, name=name)

    def restart(self, is_deploy: bool = False) -> None:
        state = self.state
        state.revision += 1
        state.is_deploy = is_deploy
        state.is_rolling, state.is_proven, state.outcome = True, False, None
        self._accounts = AccountLookup()
        if self._takeover:
            self._takeover.give_up()

    def hurry(self) -> None:
        """Ends the pauses of the instances that keep failing, so that a command can tell how their next start goes."""
        self.state.outcome = None
        for slot in self._wanted:
            if not slot.is_serving:
                slot.state.is_on_trial, slot.state.start_at = True, 0.0

    def resize(self, count: int) -> None:
        has_failed = self.state.roll_error and not self.state.is_rolling
        definition = self._working_definition if has_failed else self.state.definition
        for number in range(self.count, count):
            former = self._slots.get(number)
            state = SlotState(number, definition, self.state.revision)
            self._slots[number] = Slot(self._host, state, former.instances if former else [])
        for number in range(count, self.count):
            self._slots[number].stop()
        self.count = count
        if not count:
            self.state.roll_error = None
            if self._takeover:
                self._takeover.give_up()

    def abandon_roll(self, cause: str) -> None:
        if self.is_changing:
            self._end_roll(cause)

    def stay_behind(self, failed: str) -> None:
        """A deploy has failed in a service that this one comes after, whose new version it may need."""
        if self.state.is_rolling and self.state.is_deploy and self.is_serving:
            self._fail_roll(f"it comes after {failed}, which was not deployed", self.count)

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
        look_at = min(self._advance_takeover(), self._start_what_is_missing(hold))
        is_on_trial = any(slot.state.is_on_trial for slot in self._wanted)
        if state.is_rolling and not (self._outdated or is_on_trial or self._takeover):
            state.is_rolling, state.roll_error = False, None
        return look_at

    def describe(self, note: str | None, memory: dict[int, int]) -> ServiceInfo:
        settings = self.state.definition.settings
        successors = self._successors
        instances = []
        for number, slot in sorted(self._slots.items()):
            own = [one for one in successors if one.state.start.number == number]
            instances += slot.describe(number < self.count, own, memory)
        return ServiceInfo(
            name=self.name,
            count=self.count,
            instances=instances,
            listen=settings.listen,
            error=self.error,
            note=self._hold.reason if self._hold and not self.error else note,
            is_restarting=self.state.is_rolling,
            remote_restart=settings.remote_restart,
        )

    @property
    def _in_slots(self) -> list[Instance]:
        return [one for slot in self._slots.values() for one in slot.instances if not one.is_gone]

    @property
    def _is_ending_instances(self) -> bool:
        """What a dead instance left does not count while its slot is wanted, as a crash loop always has some."""
        return any(
            one.is_stopping and not one.is_gone and (number >= self.count or not one.state.failure)
            for number, slot in self._slots.items()
            for one in slot.instances
        )

    @property
    def _successors(self) -> list[Instance]:
        return [one for one in self._takeover.successors if not one.is_gone] if self._takeover else []

    @property
    def _wanted(self) -> list[Slot]:
        return [self._slots[number] for number in range(self.count)]

    @property
    def _working_definition(self) -> Definition:
        """After a roll has failed, more instances mean more of the version that works."""
        serving = [slot.state.definition for slot in self._wanted if slot.is_serving]
        return serving[-1] if serving else self.state.definition

    @property
    def _outdated(self) -> list[Slot]:
        return [slot for slot in self._wanted if slot.state.revision != self.state.revision]

    def _roll(self) -> None:
        state = self.state
        if self._takeover or not self._outdated:
            return
        listened = {slot.state.definition.settings.listen for slot in self._wanted if slot.may_have_requests}
        if (listen := state.definition.settings.listen) and listened and None not in listened:
            self._takeover = Takeover(
                self._host, TakeoverState(state.definition, state.revision, listen in listened)
            )
            return
        # The first instance goes alone, so that a broken version costs one at most. Then a quarter go at once.
        room = max(1, self.count // 4) if self.state.is_proven else 1
        room -= sum(bool(slot.state.fallback) for slot in self._wanted)
        for slot in self._outdated:
            if slot.state.fallback or (slot.is_serving and room <= 0):
                continue
            room -= slot.is_serving
            slot.move_to(self.state.definition, self.state.revision)

    def _advance_takeover(self) -> float:
        if self._takeover is None:
            return math.inf
        if not self._is_ending_instances and self._takeover.finish():
            self._takeover = None
            return 0.0
        try:
            return self._takeover.advance(self._wanted, self._accounts)
        except TrialFailed as failure:
            self._fail_roll(f"a new instance failed: {failure}", self.count)
            return 0.0

    def _start_what_is_missing(self, hold: Hold | None) -> float:
        """Only a first start waits for other services. An instance that dies is replaced whatever they do."""
        look_at, starts = math.inf, 0
        self._hold = None
        for slot in filter(lambda slot: slot.wants_start, self._wanted):
            now = time.monotonic()
            if self._takeover and self._takeover.is_undecided and not slot.state.has_started:
                continue  # it gets one of the successors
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
        return look_at

    def _start(self, slot: Slot) -> bool:
        """False while its account is being looked up."""
        user = slot.state.definition.settings.user
        if not self._accounts.has_answer(user):
            return False
        with self._noting_failure(slot):
            try:
                account = self._accounts.answer(user)
            except (Refused, OSError) as error:
                slot.fail(str(error), None)
            else:
                slot.start(account, self.state.is_rolling and self.state.is_deploy)
        return True

    @contextlib.contextmanager
    def _noting_failure(self, slot: Slot) -> Iterator[None]:
        try:
            yield
        except TrialFailed as failure:
            state = self.state
            if slot.state.revision != state.revision:  # a newer roll has begun since
                return
            if state.is_rolling and (failure.has_gone_back or not self._takeover):
                self._fail_roll(
                    f"a new instance failed: {failure}", len(self._outdated) + failure.has_gone_back
                )
            else:
                state.outcome = state.outcome or str(failure)

    def _fail_roll(self, cause: str, left_as_they_were: int) -> None:
        self._end_roll(cause)
        for slot in self._wanted:
            if not slot.state.has_started:
                slot.follow(self._working_definition)
        if left_as_they_were:
            where = (
                ""
                if left_as_they_were == self.count
                else f" in {left_as_they_were} of {self.count} instances"
            )
            self.state.roll_error = self.state.outcome = f"the old version stays{where}: {cause}"
            log.error("service %s: %s", self.name, self.state.roll_error)

    def _end_roll(self, cause: str) -> None:
        if self._takeover:
            self._takeover.give_up()
        for slot in self._outdated:
            if not slot.state.has_started:
                slot.follow(self.state.definition)
            slot.state.revision = self.state.revision
        self.state.is_rolling, self.state.outcome = False, cause
