"""Routing each request to its handler, and making a resent change take effect once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec

from rota_protocol.errors import Forbidden, NotFound, Refused
from rota_protocol.messages import requests
from rota_protocol.messages.requests import Held, Problem, Request
from rota_supervisor.core.context import Context, NotYet
from rota_supervisor.core.events import Asked
from rota_supervisor.core.requests.waiters import Wait, Waiters
from rota_supervisor.store.interface import NameBusy
from rota_supervisor.store.records import Receipt

Handlers = dict[type[Request], Callable[[Any], Any]]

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
_MAY_READ_MUCH = (requests.GetRun, requests.ListRuns, requests.WaitRun, requests.GetOutput)
_CODES: dict[type, requests.ProblemCode] = {NotFound: "not_found", Forbidden: "forbidden"}


class Router:
    def __init__(self, context: Context, waiters: Waiters, handlers: Handlers) -> None:
        self._context, self._waiters, self._handlers = context, waiters, handlers

    def serve(self, asked: Asked) -> None:
        """A handler that refuses does so before it has changed anything."""
        context, request = self._context, asked.request
        if request.changes and self.repeat_answer(asked):
            return
        if context.has_replied_enough and isinstance(request, _MAY_READ_MUCH):
            return context.put_off(asked)
        try:
            if not context.is_loaded and isinstance(request, _NEED_THE_APP):
                raise NotYet("it is still importing its app")
            value = self._handlers[type(request)](request)
        except Refused as error:
            problem = Problem(_CODES.get(type(error), "refused"), str(error))
            # A copy of the request may be on its way, and must not succeed after its client was told no.
            self._keep_receipt(request, _REFUSAL + requests.encode(problem))
            context.decline(asked, problem.code, problem.message)
            return
        except (NotYet, NameBusy) as error:
            context.decline(asked, "unavailable", str(error))
            return
        if isinstance(value, Wait) and isinstance(request, Held):
            self._waiters.hold(asked, value, request.hold)
            return
        encoded = requests.encode(value)
        self._keep_receipt(request, encoded)
        context.answer(asked, encoded)

    def _keep_receipt(self, request: Request, answer: bytes) -> None:
        if request.changes and request.channel:
            self._context.store.save_receipt(
                request.channel, Receipt(request.seq, answer), self._context.now.wall
            )

    def repeat_answer(self, asked: Asked) -> bool:
        """Answers a change that has been made already. Returns whether this was one."""
        context, request = self._context, asked.request
        receipt = context.store.receipt(request.channel) if request.channel else None
        if receipt is None or receipt.seq < request.seq:
            return False
        if receipt.seq == request.seq and receipt.answer.startswith(_REFUSAL):
            problem = msgspec.msgpack.decode(receipt.answer[1:], type=Problem)
            context.decline(asked, problem.code, problem.message)
        elif receipt.seq == request.seq:
            context.answer(asked, receipt.answer)
        else:
            context.decline(asked, "refused", f"seq {request.seq} is behind this channel's {receipt.seq}")
        return True
