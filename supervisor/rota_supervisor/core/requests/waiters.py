"""Long polls: requests that are answered when a run, an occurrence or a selection ends."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from rota_protocol.messages.requests import LongPoll
from rota_supervisor.core.context import Context, declined
from rota_supervisor.core.events import Asked
from rota_supervisor.core.workers.worker import Worker

# A run's id, or a job's name and the number of an occurrence.
Topic = int | tuple[str, int]
# A client asks again as soon as its request expires. It counts as waiting for this long meanwhile.
_RENEWAL_S = 0.5
# A crowd's renewals queue behind each other, and one that comes too late costs a read.
_RENEWAL_WITHOUT_CALLER_S = 5.0


class Wait(NamedTuple):
    """A handler's answer of "not yet". `pending` is what the client is told if its time runs out first.

    A topic that is text stands for something other than runs, such as a selection.
    """

    topic: Topic | str
    pending: str


@dataclass(eq=False, slots=True)
class Waiter:
    asked: Asked
    topic: Topic | str
    pending: str
    is_unanswered: bool = True
    # A turn has failed since its topic was read, and may have ended it unnoticed.
    is_in_doubt: bool = False


class Waiters:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._by_channel: dict[bytes, Waiter] = {}
        self.by_topic: dict[Hashable, dict[Waiter, None]] = {}
        self._by_caller: defaultdict[str, dict[Waiter, None]] = defaultdict(dict)

    def add(self, asked: Asked, wait: Wait, timeout_s: float) -> None:
        request = asked.request
        (topic, pending) = wait
        if earlier := self._by_channel.get(request.channel):
            self._drop(earlier)
        waiter = Waiter(asked, topic, pending)
        if request.channel:
            self._by_channel[request.channel] = waiter
        self.by_topic.setdefault(topic, {})[waiter] = None
        if request.caller:
            self._by_caller[request.caller][waiter] = None
        self._context.deadlines.set(waiter, self._context.now.mono + timeout_s)

    def renew(self, asked: Asked) -> bool:
        """Whether this repeats a wait that is still on, and so needs no read. A job's is checked for deadlock anew."""
        request = asked.request
        waiter = self._by_channel.get(request.channel)
        if waiter is None or waiter.is_in_doubt or request.caller or not isinstance(request, LongPoll):
            return False
        if msgspec.structs.replace(request, hold=0.0) != msgspec.structs.replace(
            waiter.asked.request, hold=0.0
        ):
            return False
        waiter.asked = asked
        waiter.is_unanswered = True
        self._context.deadlines.set(waiter, self._context.now.mono + request.hold)
        return True

    def note_rollback(self) -> None:
        for waiter in self._by_channel.values():
            waiter.is_in_doubt = True

    def ask_again(self, topic: Topic) -> None:
        """Has those who wait for it send their requests anew, and serves those in full."""
        for waiter in list(self.by_topic.get(topic, ())):
            waiter.is_in_doubt = True
            self.expire(waiter)

    def answer(self, topic: Topic | str, encoded: bytes) -> None:
        for waiter in list(self.by_topic.get(topic, ())):
            if waiter.is_unanswered:
                self._context.answer(waiter.asked, encoded)
                self._context.after_rollback.append(functools.partial(setattr, waiter, "is_unanswered", True))
                waiter.is_unanswered = False
            self._context.after_commit.append(functools.partial(self._drop, waiter))

    def expire(self, waiter: Waiter) -> None:
        was_unanswered = waiter.is_unanswered
        waiter.is_unanswered = False
        if was_unanswered:
            self._context.effects.append(declined(waiter.asked, "pending", waiter.pending))
        if was_unanswered:
            self._await_renewal(waiter, self._context.now.mono)
            self._context.after_sending.append(functools.partial(self._await_renewal, waiter))
        else:
            self._drop(waiter)

    def _await_renewal(self, waiter: Waiter, since: float) -> None:
        if not waiter.is_unanswered and waiter in self.by_topic.get(waiter.topic, ()):
            renewal_s = _RENEWAL_S if waiter.asked.request.caller else _RENEWAL_WITHOUT_CALLER_S
            self._context.deadlines.set(waiter, since + renewal_s)

    def refuse(self, caller: str, reason: str) -> None:
        for waiter in list(self._by_caller.get(caller, ())):
            if waiter.is_unanswered:
                self._context.effects.append(declined(waiter.asked, "refused", reason))
                self._drop(waiter)

    @property
    def callers(self) -> Collection[str]:
        """The tokens of the attempts that wait."""
        return self._by_caller.keys()

    def expire_callers(self) -> None:
        """Makes jobs that are waiting ask again, and so learn of a drain."""
        for waiters in list(self._by_caller.values()):
            for waiter in list(waiters):
                self.expire(waiter)

    def is_waiting(self, worker: Worker) -> bool:
        """Whether all that the worker is doing is to wait for other runs."""
        callers = self._by_caller
        return bool(callers and worker.claims) and all(
            f"{worker.id}/{seq}" in callers for seq in worker.claims
        )

    def awaited_by(self, token: str) -> Iterable[Topic]:
        return [one.topic for one in self._by_caller.get(token, ()) if not isinstance(one.topic, str)]

    def _drop(self, waiter: Waiter) -> None:
        request = waiter.asked.request
        self._context.deadlines.cancel(waiter)
        if self._by_channel.get(request.channel) is waiter:
            del self._by_channel[request.channel]
        _discard(self.by_topic, waiter.topic, waiter)
        if request.caller:
            _discard(self._by_caller, request.caller, waiter)


def _discard(index: dict[Any, dict[Waiter, None]], name: Hashable, waiter: Waiter) -> None:
    waiters = index.get(name, {})
    waiters.pop(waiter, None)
    if not waiters:
        index.pop(name, None)
