"""Recording that attempts are over, and all that follows when a run ends."""

from __future__ import annotations

import functools
import logging
from collections import defaultdict
from typing import NamedTuple

from rota_protocol.client.calls import answer
from rota_protocol.errors import Refused
from rota_protocol.messages import requests
from rota_protocol.messages.model import FINAL, RunInfo, State
from rota_protocol.values import codec, failures, times
from rota_protocol.values.text import first_line
from rota_supervisor.config.specs import DELAY_PREFIX
from rota_supervisor.core.context import Context, log
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.jobs.recurrence import Recurrence
from rota_supervisor.core.reports import run_info
from rota_supervisor.core.reports.metrics import Metrics
from rota_supervisor.core.requests import submit
from rota_supervisor.core.requests.waiters import Waiters
from rota_supervisor.core.workers.dispatcher import Dispatcher
from rota_supervisor.store.records import Hint, RunRow, Settlement


class _Part(NamedTuple):
    """What one attempt adds to its occurrence."""

    occurrence: int
    state: State
    started: float | None
    ended: float
    error: bytes | None


class Completion:
    def __init__(
        self,
        context: Context,
        catalog: Catalog,
        dispatcher: Dispatcher,
        recurrence: Recurrence,
        waiters: Waiters,
    ) -> None:
        self._context, self._catalog = context, catalog
        self._dispatcher, self._recurrence, self._waiters = dispatcher, recurrence, waiters
        self.metrics = Metrics()

    def record(self, settlements: list[Settlement]) -> None:
        if not settlements:
            return
        self._context.store.queue.settle(settlements)
        jobs = {settlement.claim.job for settlement in settlements}
        self._dispatcher.made_room(jobs)
        self._context.tell_others(Hint.ENDED)
        for job in jobs:
            own = (
                settlements
                if len(jobs) == 1
                else [settlement for settlement in settlements if settlement.claim.job == job]
            )
            self._context.after_commit.append(
                functools.partial(self.metrics.add, job, own, self._context.now.wall)
            )
        awaited = self._waiters.by_topic
        look_at_all = log.isEnabledFor(logging.DEBUG) or any(job.startswith(DELAY_PREFIX) for job in jobs)
        parts: defaultdict[str, list[_Part]] = defaultdict(list)
        for settlement in settlements:
            claim = settlement.claim
            if claim.occurrence:
                parts[claim.job].append(
                    _Part(
                        claim.occurrence,
                        settlement.state,
                        settlement.started,
                        settlement.ended,
                        settlement.error,
                    )
                )
            if settlement.state is not State.SUCCEEDED or claim.id in awaited or look_at_all:
                self._log(settlement)
                if settlement.state in FINAL:
                    self._follow_up(claim.id, claim.job, settlement.state)
                elif claim.job.startswith(DELAY_PREFIX):
                    self._recurrence.delay_put_back(claim.job.removeprefix(DELAY_PREFIX), claim.id)
        for job in sorted(parts):
            self._add_to_occurrences(job, parts[job])

    def withdraw(self, run: RunRow) -> None:
        """Cancels a waiting run."""
        now = self._context.now.wall
        self._context.store.queue.withdraw(run, now)
        self._context.tell_others(Hint.ENDED)
        self._follow_up(run.id, run.job, State.CANCELLED)
        if run.occurrence:
            self._add_to_occurrences(run.job, [_Part(run.occurrence, State.CANCELLED, None, now, None)])

    def withdraw_job(self, job: str) -> list[int]:
        """Cancels all its waiting runs, and returns their ids."""
        now = self._context.now.wall
        withdrawn = self._context.store.queue.withdraw_job(job, now)
        self._context.tell_others(Hint.ENDED)
        for run_id, _ in withdrawn:
            self._follow_up(run_id, job, State.CANCELLED)
        if parts := [_Part(number, State.CANCELLED, None, now, None) for _, number in withdrawn if number]:
            self._add_to_occurrences(job, parts)
        return [run_id for run_id, _ in withdrawn]

    def announce(self, run_id: int) -> None:
        """Answers those who wait for the run, if it has ended."""
        run = self._context.store.history.run(run_id)
        if run and run.state in FINAL:
            self._waiters.answer(run_id, requests.encode(run_info.run_info(run)))

    def _follow_up(self, run_id: int, job: str, state: State) -> None:
        if run_id in self._waiters.by_topic:
            self.announce(run_id)
        if job.startswith(DELAY_PREFIX):
            self._recurrence.delay_answered(job.removeprefix(DELAY_PREFIX), run_id)
        elif state is State.FAILED and (handler := self._catalog.options(job).on_failure):
            self._report_failure(run_id, handler)

    def _add_to_occurrences(self, job: str, parts: list[_Part]) -> None:
        with self._recurrence.editing(job) as state:
            by_number = {occurrence.number: occurrence for occurrence in state.occurrences}
            for part in parts:
                occurrence = by_number[part.occurrence]
                if part.started is not None:
                    occurrence.started = min(occurrence.started or part.started, part.started)
                if part.state not in FINAL:
                    continue
                occurrence.remaining -= 1
                occurrence.ended = max(occurrence.ended or part.ended, part.ended)
                if part.state is not State.SUCCEEDED and occurrence.outcome is not State.FAILED:
                    occurrence.outcome, occurrence.error = part.state, part.error

    def _report_failure(self, run_id: int, handler: str) -> None:
        context, history = self._context, self._context.store.history
        failed = cause = history.run(run_id)
        assert failed
        while cause:  # a handler never hears of its own failure, however many others lie between
            if cause.job == handler:
                return
            cause = history.run(cause.parent, brief=True) if cause.parent else None
        info = answer(requests.encode(run_info.run_info(failed)), RunInfo).as_dict()
        try:
            spec = self._catalog.find(handler)
            try:
                payload = codec.encode_call(*spec.failure_call(info))
            except Refused:  # the arguments were near a limit already
                payload = codec.encode_call(*spec.failure_call(info | {"args": [], "kwargs": {}}))
            runs = submit.prepare(spec, [payload], context.now.wall)
        except Refused as error:
            context.report(logging.ERROR, "on_failure of run %d cannot run: %s", run_id, error, run=run_id)
            return
        runs.parent = run_id
        context.store.queue.add(runs, context.now.wall)

    def _log(self, settlement: Settlement) -> None:
        claim, state = settlement.claim, settlement.state
        if settlement.started is None:
            return
        cause = f": {first_line(failures.unpack(settlement.error).summary)}" if settlement.error else ""
        level, what = logging.DEBUG, str(state)
        if state is State.FAILED:
            level = logging.ERROR
        elif state is State.CANCELLED:
            level = logging.INFO
        elif state is State.READY:
            level, what = logging.WARNING, "will run again"
        elif state is State.SCHEDULED:
            level = logging.WARNING if settlement.failed else logging.DEBUG
            what = f"will run again in {times.spoken(settlement.due - settlement.ended)}"
        self._context.report(
            level, "run %d of %s %s%s", claim.id, claim.job, what, cause, run=claim.id, job=claim.job
        )
