"""Checking submits, and storing them as runs."""

from __future__ import annotations

from collections.abc import Callable

from rota_protocol.errors import Forbidden, Refused
from rota_protocol.jobs.signature import check_key
from rota_protocol.messages import requests
from rota_protocol.messages.work import ONE_OFF_JOB
from rota_protocol.values import codec, times
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context, NotYet
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.runs.pruning import Pruning
from rota_supervisor.store.interface import disk_full
from rota_supervisor.store.records import ROW_BYTES, NewRuns, RunRow

# While the app is still being imported, submits wait this long before the stored catalogue judges them.
_AWAIT_CODE_S = 3.0


def prepare(spec: JobSpec, payloads: list[bytes], due: float, key: str | None = None) -> NewRuns:
    """Checks each call against the job's parameters, and fills in its key."""
    signature, keys = spec.signature, []
    for index, payload in enumerate(payloads):
        try:
            args, kwargs = codec.check_call(payload)
            signature.check(args, kwargs)
            keys.append(key or signature.key(args, kwargs))
        except Refused as error:
            raise Refused(f"call {index}: {error}" if len(payloads) > 1 else str(error)) from None
    return NewRuns(spec.name, payloads, keys, due, spec.options.priority, has_own_key=key is not None)


def due_time(now: float, delay: float | None, at: float | None) -> float:
    if at is None:
        return (
            now if delay is None else times.checked(now + times.seconds(delay, "delay"), "now plus the delay")
        )
    if delay is not None:
        raise Refused("give delay or at, not both")
    return times.checked(at, "at")


class Submits:
    def __init__(
        self, context: Context, catalog: Catalog, pruning: Pruning, unstarted: Callable[[str], list[RunRow]]
    ) -> None:
        self._context, self._catalog, self._unstarted = context, catalog, unstarted
        self._pruning = pruning
        self._born = context.now.mono

    def submit(self, request: requests.Submit) -> requests.Submitted:
        context = self._context
        runs = self._checked(request) if context.is_loaded else self._checked_while_loading(request)
        fits = self._pruning.make_room(sum(map(len, runs.payloads)) + ROW_BYTES * len(runs.payloads))
        if context.store.refusal or not fits:
            raise Refused(context.store.refusal or disk_full(context.store.location))
        queue = context.store.queue
        if runs.unique is not None and (twins := self._unstarted(runs.unique)):
            twin = twins[-1]
            if twin.job != runs.job:
                raise Refused(
                    f"the name {runs.unique!r} is taken by run {twin.id} of another job, {twin.job}"
                )
            if request.replace:
                queue.requeue(twin, runs.due, runs)
            return requests.Submitted([twin.id], existed=True)
        return requests.Submitted(list(queue.add(runs, context.now.wall)))

    def _checked_while_loading(self, request: requests.Submit) -> NewRuns:
        if self._context.now.mono > self._born + _AWAIT_CODE_S:
            try:
                return self._checked(request)
            except Refused:
                pass
        raise NotYet("it is still importing its app")

    def _checked(self, request: requests.Submit) -> NewRuns:
        if len(request.calls) > requests.MAX_CALLS:
            raise Refused(f"a submit takes at most {requests.MAX_CALLS:,} calls")
        if request.unique is not None and len(request.calls) != 1:
            raise Refused("unique names one run, so it takes exactly one call")
        if request.replace and request.unique is None:
            raise Refused("replace needs unique, to name the run that it replaces")
        runs = prepare(
            self._spec(request),
            [bytes(call) for call in request.calls],
            due_time(self._context.now.wall, request.delay, request.at),
            None if request.key is None else check_key(request.key, "key"),
        )
        runs.unique = None if request.unique is None else check_key(request.unique, "unique")
        if request.priority is not None:
            runs.priority = request.priority
        return runs

    def _spec(self, request: requests.Submit) -> JobSpec:
        if request.job != ONE_OFF_JOB:
            return self._catalog.find(request.job)
        if request.guest:
            raise Forbidden("only the node's owner may submit a program")
        spec = self._catalog.local.get(self._catalog.one_off_name)
        if spec is None:
            raise Refused("the node has not loaded its jobs")
        return spec
