"""Recording that attempts are over, and all that follows when a run ends."""

from __future__ import annotations

import functools
import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from rota_protocol.messages import requests
from rota_protocol.messages.model import FINAL, State
from rota_protocol.messages.reports import REPORT_JOB
from rota_protocol.values import failures, times
from rota_protocol.values.text import first_line
from rota_supervisor.config.job_kinds import JobKind, kind_by_name, subject_of
from rota_supervisor.core.context import Context, log
from rota_supervisor.core.dispatch.dispatcher import Dispatcher
from rota_supervisor.core.jobs import last_outcome
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.jobs.overdue import OverdueChecks
from rota_supervisor.core.jobs.recurrence import Recurrence
from rota_supervisor.core.reports.metrics import Metrics
from rota_supervisor.core.reports.run_info import run_info
from rota_supervisor.core.requests.waiters import Waiters
from rota_supervisor.core.runs import handler_runs, killed_attempts, lookup, transitions
from rota_supervisor.core.runs.new_runs import RunWriter
from rota_supervisor.core.runs.transitions import Settlement
from rota_supervisor.core.workflows.wakes import Wakes
from rota_supervisor.store.cluster import Hint
from rota_supervisor.store.later import Later
from rota_supervisor.store.run_records import Claim, RunRow


class _Ended(NamedTuple):
    """A run that has ended, or whose attempt has."""

    id: int
    job: str
    occurrence: int | None
    state: State
    started: float | None
    ended: float
    error: bytes | None
    may_have_output: bool


class Completion:
    def __init__(
        self,
        context: Context,
        catalog: Catalog,
        dispatcher: Dispatcher,
        recurrence: Recurrence,
        waiters: Waiters,
        writer: RunWriter,
        wakes: Wakes,
        overdue: OverdueChecks,
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._dispatcher = dispatcher
        self._recurrence = recurrence
        self._waiters = waiters
        self._writer = writer
        self._wakes = wakes
        self._overdue = overdue
        self.metrics = Metrics()

    def settle(self, settlements: list[Settlement]) -> None:
        if not settlements:
            return
        context, store = self._context, self._context.store
        # A run's `size` is 0 unless an earlier attempt has left something.
        may_have_output = [one.claim.id for one in settlements if one.output and one.claim.size]
        earlier_outputs = store.history.outputs(may_have_output) if may_have_output else {}
        in_workflows = [
            one for one in settlements if one.claim.steps or one.claim.parent or one.awaits is not None
        ]
        if suspended := [one for one in in_workflows if one.awaits is not None]:
            self._wakes.plan(suspended)
        store.queue.apply(transitions.settle(settlements, earlier_outputs))
        if in_workflows:
            self._note_ended([one.claim for one in in_workflows if one.state in FINAL])
        jobs: defaultdict[str, list[Settlement]] = defaultdict(list)
        for one in settlements:
            jobs[one.claim.job].append(one)
        self._dispatcher.made_room(jobs)
        self._dispatcher.starts.note_settled(settlements)
        context.tell_others(Hint.ENDED)
        for job, own in jobs.items():
            context.after_commit.append(functools.partial(self.metrics.add, job, own, context.now.wall))
            self._note_submitted_success(job, own)
        awaited = self._waiters.by_topic
        ended = []
        look_at_all = log.isEnabledFor(logging.DEBUG) or JobKind.NEXT_DELAY in map(kind_by_name, jobs)
        look_at_all = look_at_all or any(self._catalog.options(job).on_output for job in jobs)
        for one in settlements:
            claim = one.claim
            if one.state is not State.SUCCEEDED or claim.occurrence or claim.id in awaited or look_at_all:
                self._log(one)
                how = one.state, one.started, one.ended, one.error, bool(one.output or claim.size)
                ended.append(_Ended(claim.id, claim.job, claim.occurrence, *how))
        self._follow_up(ended)
        if ended and (spec := self._catalog.present.get(REPORT_JOB)):
            killed = [one for one in settlements if (one.killed or one.lost) and one.claim.job != REPORT_JOB]
            if killed:
                self._writer.add_soon(killed_attempts.report_runs(spec, killed, context.now.wall))

    def _note_submitted_success(self, job: str, settlements: list[Settlement]) -> None:
        options = self._catalog.options(job)
        if not (options.overdue or options.recurs or options.group):
            return
        ends = [one.ended for one in settlements if one.state is State.SUCCEEDED and not one.claim.occurrence]
        if ends:
            self._overdue.note_success(job, max(ends))

    def cancel(self, waiting: Sequence[RunRow], has_expired: bool = False) -> None:
        now = self._context.now.wall
        if waiting:
            self._context.store.queue.apply(transitions.cancel(waiting, now, has_expired))
            self._context.tell_others(Hint.ENDED)
            self._note_ended(waiting)
        self._follow_up(
            [
                _Ended(run.id, run.job, run.occurrence, State.CANCELLED, None, now, None, bool(run.size))
                for run in waiting
            ]
        )

    def _note_ended(self, runs: Sequence[RunRow | Claim]) -> None:
        self._wakes.note_ended({run.parent for run in runs}, [run.id for run in runs if run.steps])

    def announce(self, run_ids: Collection[int]) -> None:
        """Answers those who wait for these runs, if they have ended."""

        def answer(runs: dict[int, RunRow]) -> None:
            for run_id in run_ids:
                if (run := runs.get(run_id)) is None:
                    self._waiters.ask_again(run_id)
                elif run.state in FINAL:
                    info = run_info(lookup.whole(self._context, run), self._catalog.known.get(run.job))
                    self._waiters.answer(run_id, requests.encode(info))

        if run_ids:
            self._context.when_read(self._context.store.history.runs(run_ids), answer)

    def _follow_up(self, ended: list[_Ended]) -> None:
        if not ended:
            return
        store = self._context.store
        self.announce([run.id for run in ended if run.state in FINAL and run.id in self._waiters.by_topic])
        to_report: list[int] = []
        delay_runs: list[_Ended] = []
        of_occurrences: defaultdict[str, list[_Ended]] = defaultdict(list)
        for run in ended:
            if run.occurrence:
                of_occurrences[run.job].append(run)
            if kind_by_name(run.job) is JobKind.NEXT_DELAY:
                delay_runs.append(run)
            elif self._may_have_handler(run):
                to_report.append(run.id)
        if not (to_report or delay_runs or of_occurrences):
            return
        loaded = store.jobs.load(list(of_occurrences), lock=True)
        rows = store.history.runs(to_report) if to_report else Later.of({})

        def make_runs(_: object) -> None:
            with self._writer.gathering():
                for run in delay_runs:
                    self._recurrence.follow_delay_run(subject_of(run.job), run.id, run.state in FINAL)
                reported = [rows.get()[run_id] for run_id in to_report]
                for runs in handler_runs.for_ended(self._context, self._catalog, reported):
                    self._writer.add_soon(runs)
                for job in sorted(of_occurrences):
                    self._add_to_occurrences(job, of_occurrences[job])

        self._context.when_read(rows if to_report else loaded, make_runs, changes_runs=True)

    def _may_have_handler(self, run: _Ended) -> bool:
        if run.state is State.FAILED:
            options = self._catalog.options(run.job)
            return bool(options.on_failure or options.on_output)
        return run.may_have_output and run.state in FINAL and bool(self._catalog.options(run.job).on_output)

    def _add_to_occurrences(self, job: str, runs: list[_Ended]) -> None:
        with self._recurrence.editing(job) as state:
            by_number = {occurrence.number: occurrence for occurrence in state.occurrences}
            for run in runs:
                occurrence = by_number[run.occurrence or 0]
                if run.started is not None:
                    occurrence.started = min(occurrence.started or run.started, run.started)
                if run.state in FINAL:
                    last_outcome.note_ended(occurrence, run.state, run.ended, run.error)

    def _log(self, settlement: Settlement) -> None:
        claim, state = settlement.claim, settlement.state
        if settlement.started is None:
            return
        cause = f": {first_line(failures.unpack(settlement.error).summary)}" if settlement.error else ""
        level = logging.DEBUG
        what = str(state)
        if state is State.FAILED:
            level = logging.ERROR
        elif state is State.CANCELLED:
            level = logging.INFO
        elif settlement.awaits is not None:
            what = "is suspended"
        elif settlement.throttled_until is not None:
            level = logging.INFO
            what = f"was throttled for {times.format_duration(settlement.throttled_until - settlement.ended)}"
        elif state is State.READY:
            level = logging.WARNING
            what = "will run again"
        elif state is State.SCHEDULED:
            level = logging.WARNING if settlement.failed else logging.DEBUG
            what = f"will run again in {times.format_duration(settlement.due - settlement.ended)}"
        self._context.report(
            level, "run %d of %s %s%s", claim.id, claim.job, what, cause, run=claim.id, job=claim.job
        )
