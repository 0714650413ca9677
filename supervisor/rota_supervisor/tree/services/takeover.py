"""Replacing a service that has `listen`: all its successors start beside it, and then take over the address at once."""

from __future__ import annotations

import math
import time

from msgspec import Struct

from rota_protocol.errors import Refused
from rota_supervisor.tree.services.account_lookup import AccountLookup
from rota_supervisor.tree.services.definition import Definition
from rota_supervisor.tree.services.instance import Host, Instance, InstanceState, Start
from rota_supervisor.tree.services.slot import Slot, TrialFailed

# After the switch, the old instances get this long for handshakes that were under way and requests not yet read.
_SETTLE_S = 0.3
_LOOK_EVERY_S = 0.02


class TakeoverState(Struct):
    definition: Definition
    revision: int
    # False if the new version listens elsewhere.
    has_same_address: bool
    switched_at: float | None = None
    is_ending: bool = False
    successors: list[InstanceState] = []


class Takeover:
    """Until the switch the slots go on as if there were none, so giving up changes nothing."""

    def __init__(self, host: Host, state: TakeoverState) -> None:
        self._host = host
        self.state = state
        self._address = str(state.definition.settings.listen)
        self.successors = [Instance.resume(host, one) for one in state.successors]

    def handed_over(self) -> TakeoverState:
        self.state.successors = [one.state for one in self.successors if not one.is_gone]
        return self.state

    @property
    def is_undecided(self) -> bool:
        return self.state.switched_at is None and not self.state.is_ending

    def give_up(self) -> None:
        if self.is_undecided:
            self.state.is_ending = True
            for successor in self.successors:
                successor.stop()

    def finish(self) -> bool:
        """Whether it is over. Call it once the instances that it replaced are gone."""
        if not (self.state.is_ending and all(one.is_gone for one in self.successors)):
            return False
        self._host.listeners.close_spare(self._address)
        return True

    def advance(self, slots: list[Slot], accounts: AccountLookup) -> float:
        """Returns when to look again. Raises TrialFailed."""
        if self.is_undecided:
            try:
                return self._prepare(slots, accounts)
            except (Refused, OSError) as error:
                self.give_up()
                raise TrialFailed(str(error), has_gone_back=True) from None
        if self.state.is_ending:
            return math.inf
        waited_s = time.monotonic() - (self.state.switched_at or 0.0)
        is_awaited = self._host.listeners.is_spare_awaited(self._address)
        if waited_s < _SETTLE_S or (is_awaited and waited_s < self.state.definition.settings.kill_after):
            return time.monotonic() + _LOOK_EVERY_S
        for slot in slots:
            slot.stop_replaced()
        self.state.is_ending = True
        return 0.0

    def _prepare(self, slots: list[Slot], accounts: AccountLookup) -> float:
        definition, settings = self.state.definition, self.state.definition.settings
        for successor in self.successors:
            if successor.state.start.number >= len(slots):
                successor.stop()
            elif successor.state.failure and not successor.is_stopping:
                raise Refused(successor.cause)
        by_number = {one.state.start.number: one for one in self.successors if not one.is_stopping}
        missing = [number for number in range(len(slots)) if number not in by_number]
        # The first goes alone, so that a broken version is started only once.
        if missing and (not by_number or any(one.is_ready for one in by_number.values())):
            if not accounts.has_answer(settings.user):
                return math.inf
            account = accounts.answer(settings.user)
            start = Start(
                definition, missing[0], account, settings.ready_timeout, True, self.state.has_same_address
            )
            self.successors.append(Instance.start(self._host, start))
            return 0.0
        if missing or not all(one.is_ready for one in by_number.values()):
            return math.inf
        self._host.listeners.switch(self._address)
        self.state.switched_at = time.monotonic()
        for number, successor in by_number.items():
            successor.note_taken_over()
            slots[number].take(successor, self.state.revision)
            self.successors.remove(successor)
        return 0.0
