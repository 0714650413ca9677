"""Routing a turn's requests to their handlers, and making a resent change take effect once.

Requests of different channels are concurrent, so those of one kind are served together, whatever came between them.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from rota_protocol.errors import Refused
from rota_protocol.messages import requests
from rota_protocol.messages.requests import LongPoll, Problem, Request
from rota_supervisor.core.context import Context, NotYet, too_many_large_replies
from rota_supervisor.core.events import Asked
from rota_supervisor.core.requests.receipts import Receipts
from rota_supervisor.core.requests.waiters import Wait, Waiters
from rota_supervisor.store.interface import Receipt
from rota_supervisor.store.later import Later

# A handler answers with a value or a `Wait`, or raises `Refused` or `NotYet` before it has changed anything.
Handlers = dict[type[Request], Callable[[Any], object]]
# A handler of sets answers each request in order, and gives those two exceptions as answers. An answer that is itself
# a `Later` is known once the turn is committed, and the store has saved its receipt.
SetHandlers = dict[type[Request], Callable[[list[Any]], Later[Iterable[object]]]]
# A request, and then any copies of it that were resent before the turn began.
_Copies = list[Asked]

# Until the app is imported, the jobs are not known for sure.
_NEED_THE_APP = (
    requests.GetStatus,
    requests.ListJobs,
    requests.GetParameters,
    requests.AddJob,
    requests.RemoveJob,
    requests.SetEnabled,
    requests.WaitJob,
    requests.Trigger,
    requests.ScheduleGroup,
    requests.Why,
    requests.SetPaused,
    requests.ChangeRuns,
)
_MAY_READ_MUCH = (
    requests.ListRuns,
    requests.FindRuns,
    requests.GetOutput,
    requests.GetServiceOutput,
    requests.ListSteps,
    requests.ListChildren,
    requests.GetResults,
    requests.GetSpans,
    requests.GetTree,
)


class Router:
    def __init__(
        self, context: Context, waiters: Waiters, handlers: Handlers, set_handlers: SetHandlers
    ) -> None:
        self._context = context
        self._waiters = waiters
        self._handlers = handlers
        self._set_handlers = set_handlers
        self._receipts = Receipts(context)
        # One of these is to blame if the turn raises now.
        self.serving: Sequence[Asked] = ()

    def serve(self, asked: Sequence[Asked], after_each_set: Callable[[], None]) -> None:
        """Some may be answered only in `Context.finish_reads`, after which `save_receipts` must be called."""
        for number, sets in enumerate(self._rounds(asked)):
            if number:
                self._context.finish_reads()
            self.serving = asked
            firsts = (copies[0].request for same_kind in sets for copies in same_kind)
            receipts = self._receipts.find(
                request for request in firsts if request.changes and request.channel
            )
            for same_kind in sets:
                if new := [copies for copies in same_kind if not self._repeat(copies, receipts)]:
                    self.serving = [copies[0] for copies in new]
                    self._serve_set(new)
                    after_each_set()
        self.serving = ()

    def save_receipts(self) -> None:
        self._receipts.save()

    def forget_receipts(self) -> None:
        self._receipts.forget()

    def repeat_answer(self, asked: Asked) -> bool:
        """Answers a change that has been made already. Returns whether this was one."""
        channel = asked.request.channel
        return bool(channel) and self._repeat([asked], self._context.store.receipts([channel]))

    def _rounds(self, asked: Sequence[Asked]) -> list[list[list[_Copies]]]:
        """Each has sets of one kind. A channel's second request is in the second round, and so keeps its order."""
        if len(asked) == 1:
            return [[[[asked[0]]]]]
        earlier: Counter[bytes] = Counter()
        latest: dict[bytes, _Copies] = {}
        rounds: list[dict[object, list[_Copies]]] = []
        for index, one in enumerate(asked):
            kind = type(one.request)
            channel = one.request.channel
            if (copies := latest.get(channel)) and channel and copies[0].request == one.request:
                copies.append(one)
                continue
            copies = latest[channel] = [one]
            if earlier[channel] == len(rounds):
                rounds.append({})
            rounds[earlier[channel]].setdefault(kind if kind in self._set_handlers else index, []).append(
                copies
            )
            earlier[channel] += 1
        return [list(sets.values()) for sets in rounds]

    def _serve_set(self, same_kind: list[_Copies]) -> None:
        def reply(answers: Iterable[object]) -> None:
            for copies, answer in zip(same_kind, answers, strict=True):
                self._reply(copies, answer)

        request = same_kind[0][0].request
        if handler := self._set_handlers.get(type(request)):
            answers = handler([copies[0].request for copies in same_kind])
            self._context.when_read(answers, reply, request.changes)
        else:
            self._context.finish_reads()
            reply([self._answer_alone(request)])

    def _answer_alone(self, request: Request) -> object:
        context = self._context
        if context.has_replied_enough and isinstance(request, _MAY_READ_MUCH):
            return too_many_large_replies()
        if not context.is_loaded and isinstance(request, _NEED_THE_APP):
            return NotYet("it is still importing its app")
        try:
            return self._handlers[type(request)](request)
        except (Refused, NotYet) as error:
            return error

    def _reply(self, copies: _Copies, answer: object) -> None:
        context, request = self._context, copies[0].request
        has_receipt = request.changes and request.channel
        if isinstance(answer, Later):
            if has_receipt:
                self._receipts.note_saved(request)
            if answer.is_ready:
                self._reply_stored(copies, answer.get())
            else:
                context.when_committed(answer, functools.partial(self._reply_stored, copies))
        elif isinstance(answer, NotYet):
            for one in copies:
                context.put_off(one, answer)
        elif isinstance(answer, Wait) and isinstance(request, LongPoll):
            self._waiters.add(copies[-1], answer, request.hold)
        else:
            if isinstance(answer, Refused):
                # A copy of the request may be on its way, and must not succeed after its client was told no.
                encoded = requests.REFUSAL_RECEIPT + requests.encode(requests.problem_of(answer))
            else:
                encoded = requests.encode(answer)
            self._send(copies, encoded)
            if has_receipt:
                self._receipts.add(request, encoded)

    def _reply_stored(self, copies: _Copies, answer: object) -> None:
        self._send(copies, encoded := requests.encode(answer))
        if copies[0].request.channel:
            self._receipts.note_saved(copies[0].request, encoded)

    def _send(self, copies: _Copies, encoded: bytes) -> None:
        """`encoded` is as a receipt keeps it."""
        for one in copies:
            if encoded.startswith(requests.REFUSAL_RECEIPT):
                problem = msgspec.msgpack.decode(encoded[1:], type=Problem)
                self._context.decline(one, problem.code, problem.message)
            else:
                self._context.answer(one, encoded)

    def _repeat(self, copies: _Copies, receipts: dict[bytes, Receipt]) -> bool:
        request = copies[0].request
        receipt = receipts.get(request.channel)
        if receipt is None or receipt.seq < request.seq or not request.changes:
            return False
        if receipt.seq == request.seq:
            self._send(copies, receipt.answer)
            return True
        for one in copies:
            self._context.decline(one, "refused", f"seq {request.seq} is behind this channel's {receipt.seq}")
        return True
