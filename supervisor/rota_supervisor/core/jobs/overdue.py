"""Noticing that a job has had no success for as long as its `overdue` allows.

A job's state has its last success and the lapse that was last reported, so each lapse is reported once, by whichever
scheduler locks that state first. Memory only says when to look.
"""

from __future__ import annotations

import functools
import logging
import math
from collections.abc import Iterator

from rota_protocol.values import times
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context
from rota_supervisor.core.deadlines import Deadlines
from rota_supervisor.core.jobs import last_outcome
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.runs import handler_runs
from rota_supervisor.core.runs.new_runs import RunWriter
from rota_supervisor.store.job_records import JobState

_JOBS_PER_TURN = 100
# The successes of a job's submitted runs are stored this often at most, or ten times in its `overdue`.
_SAVE_EVERY_S = 1.0


def watched(context: Context, catalog: Catalog, name: str) -> JobSpec | None:
    """The job, if it has `overdue`. In a cluster the others watch the jobs of a node that is down."""
    cluster = context.store.cluster
    is_expected = name in catalog.present or (cluster and name in cluster.jobs_of_gone_nodes)
    spec = catalog.known.get(name)
    return spec if is_expected and spec and spec.options.overdue else None


def all_watched(context: Context, catalog: Catalog) -> list[JobSpec]:
    return [
        spec
        for name, spec in catalog.known.items()
        if spec.options.overdue and watched(context, catalog, name)
    ]


def _counts_from(state: JobState) -> float:
    return (
        math.inf
        if state.watched_since is None
        else max(state.watched_since, last_outcome.last_success(state) or 0.0)
    )


def is_overdue(spec: JobSpec, state: JobState, now: float) -> bool:
    return _counts_from(state) + (spec.options.overdue or math.inf) <= now


def describe(spec: JobSpec, state: JobState) -> str:
    last = last_outcome.last_success(state)
    when = "it has never succeeded" if last is None else f"the last was at {times.moment(last):%F %T} UTC"
    return f"no success for {times.format_duration(spec.options.overdue or 0.0)}; {when}"


def problems(context: Context, catalog: Catalog) -> Iterator[str]:
    specs = sorted(all_watched(context, catalog), key=lambda spec: spec.name)
    context.store.jobs.load([spec.name for spec in specs])
    for spec in specs:
        if is_overdue(spec, state := context.store.jobs.state(spec.name), context.now.wall):
            yield f"job {spec.name!r} is overdue: {describe(spec, state)}"


class OverdueChecks:
    def __init__(self, context: Context, catalog: Catalog, writer: RunWriter) -> None:
        self._context = context
        self._catalog = catalog
        self._writer = writer
        # By job, on the wall clock. A look that comes too early only sets the next.
        self._looks = Deadlines()
        self._due: list[str] = []
        # By job, the end of a submitted run that its state does not have yet, and when one was last stored.
        self._unsaved: dict[str, float] = {}
        self._saved_at: dict[str, float] = {}

    def wake_at(self) -> float | None:
        return self._context.now.wall if self._due else self._looks.earliest()

    def resync(self) -> None:
        names = {spec.name for spec in all_watched(self._context, self._catalog)}
        self._looks = Deadlines()
        self._due = sorted(names | self._unsaved.keys())
        self._saved_at.clear()

    def note_success(self, job: str, ended: float) -> None:
        """Of a submitted run. An occurrence stores its own, with the rest of the job's state."""
        now = self._context.now.wall
        gap_s = min(_SAVE_EVERY_S, (self._catalog.options(job).overdue or math.inf) / 10)
        self._unsaved[job] = max(min(ended, now), self._unsaved.get(job, 0.0))
        self._looks.set_by(job, min(self._saved_at.get(job, -math.inf), now) + gap_s)

    def follow(self, name: str, state: JobState) -> None:
        """Fits a locked state to the job's present option, and plans the next look."""
        if (spec := watched(self._context, self._catalog, name)) is None:
            state.watched_since = state.reported_lapse = None
            return
        now = self._context.now.wall
        # A time in the future was stored before the clock was set back, and would keep the job from being overdue.
        state.watched_since = now if state.watched_since is None else min(state.watched_since, now)
        if (last := last_outcome.last_success(state)) is not None:
            state.last_success = min(last, now)
        self._plan(spec, state)

    def advance(self) -> None:
        context = self._context
        self._due += map(str, self._looks.pop_due(context.now.wall))
        if not self._due:
            return
        names = sorted(set(self._due[:_JOBS_PER_TURN]))
        del self._due[:_JOBS_PER_TURN]
        context.when_read(context.store.jobs.load(names), lambda _: self._look(names), changes_runs=True)

    def _look(self, names: list[str]) -> None:
        """Most looks change nothing, so a state is locked only when it must be written."""
        context, jobs = self._context, self._context.store.jobs
        to_write = []
        for name in names:
            spec, state = watched(context, self._catalog, name), jobs.state(name)
            if name not in self._catalog.known:
                self._unsaved.pop(name, None)
            elif name in self._unsaved or (spec and self._must_write(spec, state)):
                to_write.append(name)
            elif spec:
                self._plan(spec, state)
        jobs.load(to_write, lock=True)
        with self._writer.gathering():
            for name in to_write:
                self._update(name)

    def _update(self, name: str) -> None:
        context = self._context
        state = context.store.jobs.state(name, lock=True)
        if (ended := self._unsaved.pop(name, None)) is not None:
            context.after_rollback.append(functools.partial(self._unsaved.setdefault, name, ended))
            state.last_success = min(max(ended, last_outcome.last_success(state) or 0.0), context.now.wall)
            self._saved_at[name] = context.now.wall
        if (spec := watched(context, self._catalog, name)) and self._must_report(spec, state):
            state.reported_lapse = _counts_from(state)
            cause = describe(spec, state)
            context.report(logging.ERROR, "%s is overdue: %s", name, cause, job=name)
            if runs := handler_runs.for_overdue(context, self._catalog, spec, cause):
                self._writer.add_soon(runs)
        self.follow(name, state)
        context.store.jobs.save_state(name, state)

    def _must_write(self, spec: JobSpec, state: JobState) -> bool:
        """Its count has not begun, or begins in the future, or has run out."""
        return _counts_from(state) > self._context.now.wall or self._must_report(spec, state)

    def _must_report(self, spec: JobSpec, state: JobState) -> bool:
        return is_overdue(spec, state, self._context.now.wall) and state.reported_lapse != _counts_from(state)

    def _plan(self, spec: JobSpec, state: JobState) -> None:
        allowed_s = spec.options.overdue or 0.0
        if state.reported_lapse != _counts_from(state):
            self._looks.set_by(spec.name, _counts_from(state) + allowed_s)
        elif self._context.store.cluster:
            # Another node may end this lapse and then die. The next lapse cannot begin sooner than this.
            self._looks.set_by(spec.name, self._context.now.wall + max(allowed_s, _SAVE_EVERY_S))
