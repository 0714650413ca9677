"""Routing a turn's requests to their handlers, and making a resent change take effect once.

Requests of different channels are concurrent, so those of one kind are served together, whatever came between them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from rota_protocol.errors import Forbidden, NotFound, Refused
from rota_protocol.messages import requests
from rota_protocol.messages.requests import LongPoll, Problem, Request
from rota_supervisor.core.context import Context, NotYet, too_many_large_replies
from rota_supervisor.core.events import Asked
from rota_supervisor.core.requests.waiters import Wait, Waiters
from rota_supervisor.store.interface import Receipt

# A handler answers with a value or a `Wait`, or raises `Refused` or `NotYet` before it has changed anything.
Handlers = dict[type[Request], Callable[[Any], object]]
# A handler of sets answers each request in order, and gives those two exceptions as answers.
SetHandlers = dict[type[Request], Callable[[list[Any]], Iterable[object]]]

# Begins the receipt of a refusal. No msgpack value begins with it.
_REFUSAL = b"\xc1"

# Until the app is imported, the jobs are not known for sure.
_NEED_THE_APP = (
    requests.GetStatus,
    requests.ListJobs,
    requests.AddJob,
    requests.RemoveJob,
    requests.SetEnabled,
    requests.WaitJob,
    requests.Trigger,
    requests.ScheduleGroup,
    requests.Why,
)
_MAY_READ_MUCH = (requests.ListRuns, requests.GetOutput)
_CODES: dict[type, requests.ProblemCode] = {NotFound: "not_found", Forbidden: "forbidden"}


class Router:
    def __init__(
        self, context: Context, waiters: Waiters, handlers: Handlers, set_handlers: SetHandlers
    ) -> None:
        self._context = context
        self._waiters = waiters
        self._handlers = handlers
        self._set_handlers = set_handlers
        # One of these is to blame if the turn raises now.
        self.serving: Sequence[Asked] = ()

    def serve(self, asked: Sequence[Asked], after_each_set: Callable[[], None]) -> None:
        self.serving = asked
        channels = {one.request.channel for one in asked if one.request.changes and one.request.channel}
        receipts = self._context.store.receipts(channels) if channels else {}
        new_receipts: dict[bytes, Receipt] = {}
        for same_kind in self._sets(asked):
            same_kind = [one for one in same_kind if not self._repeat(one, receipts.get(one.request.channel))]
            if same_kind:
                self.serving = same_kind
                for one, answer in zip(
                    same_kind, self._answers([one.request for one in same_kind]), strict=True
                ):
                    channel = one.request.channel
                    if (final := self._reply(one, answer)) and one.request.changes and channel:
                        receipts[channel] = new_receipts[channel] = Receipt(one.request.seq, final)
                after_each_set()
        self.serving = asked
        if new_receipts:
            self._context.store.save_receipts(new_receipts, self._context.now.wall)
        self.serving = ()

    def repeat_answer(self, asked: Asked) -> bool:
        """Answers a change that has been made already. Returns whether this was one."""
        channel = asked.request.channel
        return bool(channel) and self._repeat(asked, self._context.store.receipts([channel]).get(channel))

    def _sets(self, asked: Sequence[Asked]) -> Iterable[Sequence[Asked]]:
        """A channel's second request comes after all first ones, so that each channel keeps its order."""
        if len(asked) == 1:
            return [asked]
        earlier: Counter[bytes] = Counter()
        rounds: list[dict[object, list[Asked]]] = []
        for index, one in enumerate(asked):
            kind = type(one.request)
            channel = one.request.channel
            if earlier[channel] == len(rounds):
                rounds.append({})
            rounds[earlier[channel]].setdefault(kind if kind in self._set_handlers else index, []).append(one)
            earlier[channel] += 1
        return [same_kind for sets in rounds for same_kind in sets.values()]

    def _answers(self, same_kind: list[Request]) -> Iterable[object]:
        context = self._context
        request = same_kind[0]
        if handler := self._set_handlers.get(type(request)):
            return handler(same_kind)
        if context.has_replied_enough and isinstance(request, _MAY_READ_MUCH):
            return [too_many_large_replies()]
        if not context.is_loaded and isinstance(request, _NEED_THE_APP):
            return [NotYet("it is still importing its app")]
        try:
            return [self._handlers[type(request)](request)]
        except (Refused, NotYet) as error:
            return [error]

    def _reply(self, asked: Asked, answer: object) -> bytes | None:
        """Returns the answer as a receipt keeps it, if it is final."""
        if isinstance(answer, Refused):
            problem = Problem(_CODES.get(type(answer), "refused"), str(answer))
            self._context.decline(asked, problem.code, problem.message)
            # A copy of the request may be on its way, and must not succeed after its client was told no.
            return _REFUSAL + requests.encode(problem)
        if isinstance(answer, NotYet):
            self._context.put_off(asked, answer)
            return None
        if isinstance(answer, Wait) and isinstance(asked.request, LongPoll):
            self._waiters.add(asked, answer, asked.request.hold)
            return None
        encoded = requests.encode(answer)
        self._context.answer(asked, encoded)
        return encoded

    def _repeat(self, asked: Asked, receipt: Receipt | None) -> bool:
        context, request = self._context, asked.request
        if receipt is None or receipt.seq < request.seq or not request.changes:
            return False
        if receipt.seq > request.seq:
            context.decline(asked, "refused", f"seq {request.seq} is behind this channel's {receipt.seq}")
        elif receipt.answer.startswith(_REFUSAL):
            problem = msgspec.msgpack.decode(receipt.answer[1:], type=Problem)
            context.decline(asked, problem.code, problem.message)
        else:
            context.answer(asked, receipt.answer)
        return True
