"""The attempts that ended last: for timelines, a job's recent outcomes, and the latest failures."""

from __future__ import annotations

from rota_protocol.messages import requests
from rota_protocol.messages.history import Spans, WorkerName
from rota_protocol.messages.model import FINAL, State
from rota_protocol.messages.stats import Span
from rota_supervisor.core.context import Context
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.store.columns import FAILED, KEYED, KINDS_WITH_CHILDREN, UNSTARTED

# Where no index has just those that are wanted, so many of the latest are looked at.
_LOOKED_AT = 3000
_KINDS = {
    "ended": KINDS_WITH_CHILDREN,
    "failed": [kind for kind in KINDS_WITH_CHILDREN if kind & FAILED],
    "keyed": [kind for kind in KINDS_WITH_CHILDREN if kind & KEYED],
    "started": [kind for kind in KINDS_WITH_CHILDREN if not kind & UNSTARTED],
}


def timeline(context: Context, registry: Registry, request: requests.GetSpans) -> Spans:
    spans, cut_at = latest(context, request)
    ids = {span.worker for span in spans if span.worker}
    node = context.store.cluster.name if context.store.cluster else ""
    here = (*registry.arrivals, *registry.workers)
    names = {one.id: WorkerName(one.pid, one.pool, node) for one in here if one.id in ids and one.pid}
    if others := ids - names.keys():
        stored = context.store.reports.workers(others).get()
        names |= {one.id: WorkerName(one.pid, one.pool, one.node) for one in stored}
    return Spans(spans=spans, cut_at=cut_at, workers=names)


def latest(context: Context, request: requests.GetSpans) -> tuple[list[Span], float | None]:
    """Also the time at and before which some may be missing."""
    reports, job, which = context.store.reports, request.job, request.which
    # One more than is wanted shows whether any are left out.
    limit = request.limit + 1
    bounds = (job, request.since, request.until, limit, _LOOKED_AT)
    asked = [reports.ended(_KINDS[which], *bounds)]
    if which in ("started", "keyed"):
        asked.append(reports.earlier_attempts(which == "keyed", *bounds))
    # A job's runs may all have ended before those that are looked at. Its newest are then the best guess.
    states = [State.FAILED] if which == "failed" else sorted(FINAL)
    newest = [reports.newest(job, state, limit) for state in states] if job is not None else []
    found = [span for part in asked for span in part.get()[0]]
    cuts = [part.get()[1] for part in asked]
    if newest:
        found += [span for part in newest for span in part.get() if _is_wanted(span, request)]
        if all(len(part.get()) < limit for part in newest):
            cuts[0] = None
    distinct = {(span.id, span.ended, span.is_earlier): span for span in found}
    spans = sorted(distinct.values(), key=lambda span: (span.ended, span.id), reverse=True)
    cuts += [span.ended for span in spans[request.limit : limit]]
    return spans[: request.limit], max((at for at in cuts if at is not None), default=None)


def _is_wanted(span: Span, request: requests.GetSpans) -> bool:
    if request.which in ("started", "keyed") and span.started is None:
        return False
    return request.since <= span.ended <= request.until and (request.which != "keyed" or span.key is not None)
