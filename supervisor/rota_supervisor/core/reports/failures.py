"""Failures grouped by cause, and giving causes to the failures that an earlier version stored."""

from __future__ import annotations

import functools
import math

from rota_protocol.messages import requests
from rota_protocol.messages.history import TREND_COLUMNS, FailureGroup, Failures
from rota_protocol.messages.model import State
from rota_protocol.messages.stats import Period
from rota_protocol.values import times
from rota_supervisor.core.context import Context
from rota_supervisor.core.deadlines import Deadline
from rota_supervisor.core.reports.charts import OF_A_CAUSE, Charts, Columns, series_of_cause
from rota_supervisor.core.runs import causes, transitions
from rota_supervisor.store.report_records import CauseRow
from rota_supervisor.store.scans import Scan

_MESSAGE_LENGTH = 500
_GROUPED_PER_STEP = 400
_BETWEEN_STEPS_S = 0.03
# A run in any other state may be claimed without its cause. It gets one if it fails again.
_GROUPED_STATES = (State.FAILED, State.SCHEDULED)


def groups(context: Context, charts: Charts, request: requests.ListFailures) -> Failures:
    cause = causes.number_of(request.cause)
    rows, totals = context.store.reports.causes(request.job, cause, request.offset, request.limit).get()
    rows.sort(key=lambda row: row.last, reverse=True)
    columns = Columns.up_to(context.now.wall, request.trend_s, TREND_COLUMNS, OF_A_CAUSE)
    trends = charts.read([series_of_cause(row.cause) for row in rows], columns).get() if rows else {}
    return Failures(
        groups=[_group(row, trends[series_of_cause(row.cause)]) for row in rows],
        total=totals.groups,
        ungrouped=totals.ungrouped,
        trend_start=columns.start,
        trend_step_s=columns.width,
    )


def _group(row: CauseRow, trend: list[Period]) -> FailureGroup:
    _, error, place = causes.cause_of(row.job, row.error)
    return FailureGroup(
        cause=causes.name_of(row.cause),
        job=row.job,
        error_type=error.type,
        place=place,
        failed=row.failed,
        retrying=row.retrying,
        first=times.moment(row.first),
        last=times.moment(row.last),
        run=row.run,
        message=error.message[:_MESSAGE_LENGTH],
        trend=[period.unsuccessful for period in trend],
    )


class Backfill:
    """It goes from the newest run down. Each step is committed together with its cursor."""

    def __init__(self, context: Context, charts: Charts) -> None:
        self._context = context
        self._charts = charts
        self._is_done = False

    def keep_up(self, has_room: bool) -> None:
        if has_room and not (self._is_done or self._context.draining):
            self._context.when_read(self._context.store.reports.backfill(), self._step)

    def _step(self, before: int | None) -> None:
        context, store = self._context, self._context.store
        if not before:
            self._is_done = before == 0
            return
        scan = Scan(
            states=_GROUPED_STATES,
            job=None,
            key=None,
            since=-math.inf,
            until=math.inf,
            in_back_off=False,
            reads_errors=True,
            after=0,
            before=before,
            newest_first=True,
            limit=_GROUPED_PER_STEP,
        )
        matches, last, _ = store.history.scan(scan)
        runs = store.history.runs([match[0] for match in matches], lock=True).get() if matches else {}
        found = [
            (run, causes.cause_of(run.job, run.error).number, run.ended or run.started or run.created)
            for run in runs.values()
            if run.cause is None
            and (run.state is State.FAILED or (run.state is State.SCHEDULED and run.failures and run.error))
        ]
        store.queue.apply(transitions.give_causes(found))
        store.reports.save_backfill(last or 0)
        context.after_commit += [functools.partial(self._charts.add_failure, *one[1:]) for one in found]
        context.deadlines.set_by(Deadline.PRUNE, context.now.mono + _BETWEEN_STEPS_S)
