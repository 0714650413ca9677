"""Finding the runs that match a filter, no more in one turn than leaves time for other work."""

from __future__ import annotations

import math

import msgspec
from msgspec import Struct

from rota_protocol.errors import Refused
from rota_protocol.messages import requests
from rota_protocol.messages.model import State
from rota_protocol.messages.selections import Action, Found, RunFilter
from rota_supervisor.config.job_kinds import JobKind, kind_by_name
from rota_supervisor.core.context import Context, NotYet
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.runs import causes
from rota_supervisor.store.scans import Scan

LOOKED_AT_PER_STEP = 4000
# Even a step that finds nothing costs a few statements.
_LEAST_SHARE = 0.05
# Clients see times to the microsecond, and a run must match the very time that they were shown for it.
_ROUNDING_S = 1e-6


class _Cause(Struct):
    """The part of a stored error that is searched."""

    type: str
    message: str


_decode_cause = msgspec.msgpack.Decoder(_Cause).decode


class Search:
    def __init__(self, context: Context, catalog: Catalog) -> None:
        self._context = context
        self._catalog = catalog
        self._steps_taken = 0.0

    def begin_turn(self) -> None:
        self._steps_taken = 0.0

    def admit(self, where: RunFilter, action: Action | None = None) -> RunFilter:
        """Checks a request's filter, and fixes its times and newest run. Raises NotYet if the turn has done enough."""
        if action:
            where.states_for(action)
            if where.job is not None and kind_by_name(where.job) is JobKind.NEXT_DELAY:
                raise Refused(f"{where.job} is Rota's own; disable the job whose delay it computes")
            self._check_job(where.job)
        if where.error is not None and not where.error.strip():
            raise Refused("error is empty; give some text to look for")
        since = self._time("since", where.since, where.since_ago)
        until = self._time("until", where.until, where.until_ago)
        if since is not None and until is not None and since > until:
            raise Refused("since is later than until, so no run can match; a duration means that long ago")
        if self._steps_taken >= 1:
            raise NotYet("it is busy with other searches", is_queued=True)
        newest = self._context.store.history.ids(None, None, None, where.before, 1)
        before = newest[0] + 1 if newest else 0
        return msgspec.structs.replace(
            where, since=since, until=until, since_ago=None, until_ago=None, before=before
        )

    def _check_job(self, job: str | None) -> None:
        """A mistyped name must not pass for a job without such runs."""
        is_known = job is None or job in self._catalog.known or job.startswith("rota.")
        if not (is_known or self._context.store.history.ids(None, job, None, None, 1)):
            self._catalog.find(job or "")

    def _time(self, name: str, at: float | None, ago_s: float | None) -> float | None:
        if at is not None and ago_s is not None:
            raise Refused(f"give {name} or {name}_ago, not both")
        return at if ago_s is None else self._context.now.wall - ago_s

    def count(self, request: requests.CountRuns) -> Found:
        where = self.admit(request.where, request.action)
        # Fixing the end keeps out of the retry any run that fails after the count, though its id is low.
        is_open_ended = (
            request.action == "retry" and where.until is None and where.state is not State.SCHEDULED
        )
        fixed = msgspec.structs.replace(where, until=self._context.now.wall) if is_open_ended else where
        if (count := self._stored_count(request)) is not None:
            return Found(where=fixed, before=None, count=count)
        ids, last = self.step(fixed, request.action)
        return Found(where=fixed, before=last, count=len(ids))

    def _stored_count(self, request: requests.CountRuns) -> int | None:
        """For the filters whose runs the store keeps count of."""
        store, where, states = self._context.store, request.where, request.where.states_for(request.action)
        if where != RunFilter(state=where.state, job=where.job, cause=where.cause):
            return None
        if where.cause is None and (request.action, where.state) != ("retry", State.SCHEDULED):
            counts = store.history.counts_by_job(None if where.job is None else [where.job]).get()
            return sum(
                own.get(state, 0) for job, own in counts.items() if not _is_spared(job) for state in states
            )
        if where.cause is not None and where.state in (None, State.FAILED):
            rows, _ = store.reports.causes(where.job, causes.number_of(where.cause), 0, 1).get()
            return sum(
                row.failed if request.action == "retry" else row.retrying
                for row in rows
                if not _is_spared(row.job)
            )
        return None

    def submitted(self, run_id: int | None) -> float | None:
        run = run_id and self._context.store.history.runs([run_id]).get().get(run_id)
        return run.created if run else None

    def step(
        self,
        where: RunFilter,
        action: Action | None = None,
        after: int | None = None,
        limit: int | None = None,
    ) -> tuple[list[int], int | None]:
        """Some matches, and the id from which to go on unless that was all. Newest first, or upwards from `after`."""
        scan = Scan(
            states=where.states_for(action) if action else [where.state] if where.state else list(State),
            job=where.job,
            key=where.key,
            parent=where.parent,
            unique=where.unique,
            cause=causes.number_of(where.cause),
            since=-math.inf if where.since is None else where.since - _ROUNDING_S,
            until=math.inf if where.until is None else where.until + _ROUNDING_S,
            in_back_off=action == "retry" and where.state is State.SCHEDULED,
            reads_errors=where.error is not None,
            after=after or 0,
            before=where.before or 0,
            newest_first=after is None,
            limit=limit or LOOKED_AT_PER_STEP,
        )
        matches, last, share = self._context.store.history.scan(scan)
        self._steps_taken += max(share, _LEAST_SHARE)
        if where.error is not None:
            text = where.error.casefold()
            matches = [match for match in matches if text in _searched_text(match[2] or b"")]
        jobs = {job for _, job, _ in matches} if action else ()
        spared = {job for job in jobs if _is_spared(job)}
        return [run_id for run_id, job, _ in matches if job not in spared], last

    def note_work(self, share: float) -> None:
        self._steps_taken += share


def _is_spared(job: str) -> bool:
    """A schedule depends on the runs that compute its delays, so those are never changed along with others."""
    return kind_by_name(job) is JobKind.NEXT_DELAY


def _searched_text(error: bytes) -> str:
    try:
        cause = _decode_cause(error)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return ""
    return f"{cause.type}: {cause.message}".casefold()
