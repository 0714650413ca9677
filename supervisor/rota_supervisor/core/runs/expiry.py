"""Ending the runs that have not started in time."""

from __future__ import annotations

import logging
from collections import Counter

from rota_protocol.values.text import counted
from rota_supervisor.core.context import Context
from rota_supervisor.core.runs import lookup
from rota_supervisor.core.runs.completion import Completion
from rota_supervisor.store.run_records import RunRow


def expire_due(context: Context, completion: Completion) -> None:
    summary, now = context.store.summary, context.now.wall
    note_new(context)
    if not context.expiry_due.is_reached(now):
        return
    context.expiry_due.at = None
    changes = summary.changes

    def expire(found: tuple[list[RunRow], float | None]) -> None:
        runs, upcoming = found
        if runs and summary.changes != changes:  # the turn may have changed those very runs since it asked
            runs, upcoming = context.store.queue.expired(now, lookup.PAGE).get()
        completion.cancel(runs, has_expired=True)
        context.expiry_due.set_by(now if len(runs) == lookup.PAGE else upcoming)
        for job, how_many in Counter(run.job for run in runs).items():
            context.report(logging.WARNING, "%s of %s expired", counted(how_many, "run"), job, job=job)

    context.when_read(context.store.queue.expired(now, lookup.PAGE), expire, changes_runs=True)


def note_new(context: Context) -> None:
    summary = context.store.summary
    context.expiry_due.set_by(summary.earliest_expiry)
    summary.earliest_expiry = None
