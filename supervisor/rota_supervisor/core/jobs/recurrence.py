"""Schedules and occurrences. A job's state is locked, changed and saved in the turn that makes its runs."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from rota_protocol.errors import Refused
from rota_protocol.messages.model import State
from rota_protocol.schedules.intervals import after_occurrence
from rota_protocol.values import codec, failures
from rota_protocol.values.text import counted
from rota_supervisor.config.job_kinds import (
    JobKind,
    subject_of,
)
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context
from rota_supervisor.core.jobs import fire_times, last_outcome, next_delay
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.jobs.overdue import OverdueChecks
from rota_supervisor.core.requests.waiters import Waiters
from rota_supervisor.core.runs import lookup, new_runs, transitions
from rota_supervisor.core.runs.new_runs import RunWriter
from rota_supervisor.store.job_records import JobState, Occurrence
from rota_supervisor.store.run_records import NewRuns, RunRow, Selection, WaitReason

MAX_WAITING_TRIGGERS = 1000
_JOBS_PER_TURN = 100
# A fire time counts as missed if it is this late, or if it fell due before the node started.
_MISSED_AFTER_S = 60.0
_ON_TIME_S = 1.0


def is_enabled(spec: JobSpec, state: JobState) -> bool:
    return spec.options.enabled if state.enabled is None else state.enabled


def check_room(name: str, state: JobState) -> None:
    if len(state.occurrences) > MAX_WAITING_TRIGGERS:
        raise no_room(name)


def no_room(name: str) -> Refused:
    return Refused(f"{name} has {MAX_WAITING_TRIGGERS} triggers waiting their turn, which is the limit")


class Recurrence:
    def __init__(
        self, context: Context, catalog: Catalog, waiters: Waiters, writer: RunWriter, overdue: OverdueChecks
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._waiters = waiters
        self._writer = writer
        self._overdue = overdue
        # The generation of the code under which each reminder loop began.
        self._loops: dict[str, int] = {}

    @contextlib.contextmanager
    def editing(self, name: str) -> Iterator[JobState]:
        """After any change, ends the occurrences that are over and makes the schedule follow the spec."""
        context, jobs = self._context, self._context.store.jobs
        state = jobs.state(name, lock=True)
        yield state
        spec = self._catalog.present.get(name)
        self._advance(name, spec, state)
        if context.is_loaded:
            self._follow(spec, state)
            self._overdue.follow(name, state)
        if name not in self._catalog.known and not state.occurrences:
            jobs.delete(name)
            return
        jobs.save_state(name, state)
        context.jobs_due.set_by(state.next_due)

    def follow(self, name: str) -> None:
        with self.editing(name):
            pass

    def realign(self, stepped_s: float = 0.0) -> None:
        """At a start and after a step of the wall clock: intervals keep their length, and every job gets a time."""
        now = self._context.now.wall
        recurring = {name: spec for name, spec in self._catalog.present.items() if spec.options.recurs}
        self._context.store.jobs.load(list(recurring))
        for name, spec in sorted(recurring.items()):
            state = self._context.store.jobs.state(name)
            if fire_times.realign(spec, state, now, stepped_s) or state.schedule_id != self._schedule_id(
                spec, state
            ):
                with self.editing(name) as locked:
                    fire_times.realign(spec, locked, now, stepped_s)

    def fire_due(self) -> None:
        context, jobs = self._context, self._context.store.jobs

        def fire(names: list[str]) -> None:
            with self._writer.gathering():
                for name in sorted(names):
                    self._fire_if_due(name)
            context.jobs_due.at = None
            context.when_committed(jobs.next_due(), context.jobs_due.set_by)

        context.when_read(jobs.due(context.now.wall, _JOBS_PER_TURN), fire, changes_runs=True)

    def _fire_if_due(self, name: str) -> None:
        with self.editing(name) as state:
            spec = self._catalog.present.get(name)
            is_due = state.next_due is not None and state.next_due <= self._context.now.wall
            if spec and is_due and state.schedule_id == self._schedule_id(spec, state):
                self._fire(spec, state)

    def _fire(self, spec: JobSpec, state: JobState) -> None:
        assert state.next_due is not None
        now = self._context.now.wall
        policy = spec.options.missed
        counts_from_last = fire_times.counts_from_last(spec)
        missed = self._is_missed(state.next_due)
        if spec.options.next_delay or (counts_from_last and not missed):
            passed = fire_times.Passed([state.next_due], 1, None)
        else:
            passed = fire_times.passed(
                spec, state.next_due, now, fire_times.MAX_CATCH_UP if policy == "all" else 1
            )
        to_run = passed.latest
        if policy == "skip":
            to_run = [fire_time for fire_time in to_run if not self._is_missed(fire_time)]
        if state.occurrences and not counts_from_last and (policy == "skip" or not missed):
            to_run = []
        backlog = (state.backlog + to_run)[-(fire_times.MAX_CATCH_UP if policy == "all" else 1) :]
        self._skip(spec, state, passed.total + len(state.backlog) - len(backlog), missed)
        state.backlog = backlog
        state.last_fire_time = passed.latest[-1] - fire_times.jitter_s(spec)
        state.next_due = None if counts_from_last and backlog else passed.upcoming
        if spec.options.next_delay and not backlog:
            next_delay.ask(self._context, self._writer, spec, state, None, now)

    def fire_at_start(self, spec: JobSpec, node: str) -> None:
        """For `@reboot`. A run that still waits from an earlier start of that node stands for this one too."""
        now = self._context.now.wall
        with self.editing(spec.name) as state:
            if not is_enabled(spec, state):
                return
            if spec.kind is JobKind.GROUP_SCHEDULE:
                return self._fire_group(subject_of(spec.name), [now])
            is_running = bool(
                state.occurrences and self._context.store.history.counts(spec.name)[State.RUNNING]
            )
            waiting = state.occurrences[is_running:]
            if len(waiting) >= MAX_WAITING_TRIGGERS or any(one.node == node for one in waiting):
                self._skip(spec, state, 1, missed=False)
            else:
                self._open_fire_time(spec, state, now, scheduled=True)
                state.occurrences[-1].node = node

    def _is_missed(self, fire_time: float) -> bool:
        late_s = self._context.now.wall - fire_time
        return late_s > _MISSED_AFTER_S or (late_s > _ON_TIME_S and fire_time < self._context.setup.started)

    def _skip(self, spec: JobSpec, state: JobState, how_many: int, missed: bool) -> None:
        if how_many:
            state.skipped += how_many
            cause = "missed" if missed or not state.occurrences else "the one before is still under way"
            what = counted(how_many, "occurrence")
            self._context.report(logging.INFO, "%s: skipped %s: %s", spec.name, what, cause, job=spec.name)

    def prepare(self, spec: JobSpec, due: float, tasks: list[Any] | None = None) -> NewRuns:
        """Raises Refused if the job cannot be called that way."""
        if spec.kind is JobKind.REMINDER and tasks is None:
            tasks = list(range(spec.options.concurrency or 1))
        return new_runs.prepare(
            spec, [codec.encode_call(*call) for call in spec.occurrence_calls(tasks)], due
        )

    def open(self, runs: NewRuns, state: JobState, scheduled: bool) -> NewRuns:
        """Makes them the job's next occurrence. The caller stores them."""
        state.occurrence_count += 1
        runs.occurrence = state.occurrence_count
        runs.waits_for = WaitReason.EARLIER_OCCURRENCE if state.occurrences else None
        state.occurrences.append(Occurrence(runs.occurrence, runs.due, len(runs.payloads), scheduled))
        return runs

    def retry(self, job: str, runs: list[RunRow]) -> int:
        """Each ended run goes back into its occurrence. If that is over, it waits its turn as a trigger does.

        Returns for how many there was room.
        """
        store, now = self._context.store, self._context.now.wall
        with self.editing(job) as state:
            by_number = {n: one for one in reversed(state.occurrences) for n in (one.number, one.retry_of)}
            retries = []
            for run in runs:
                if (joined := by_number.get(run.occurrence)) is None:
                    if len(state.occurrences) > MAX_WAITING_TRIGGERS:
                        continue
                    state.occurrence_count += 1
                    joined = Occurrence(state.occurrence_count, now, 0, False, retry_of=run.occurrence)
                    state.occurrences.append(by_number.setdefault(run.occurrence, joined))
                last_outcome.note_retried(joined, run.state)
                retries.append((run, joined.number))
            store.queue.apply(transitions.retry(retries, now, self._catalog.options(job).expires))
            if later := [run.id for run, number in retries if number != state.occurrences[0].number]:
                retried = store.history.runs(later).get().values()
                store.queue.apply(transitions.block(retried, WaitReason.EARLIER_OCCURRENCE))
        return len(retries)

    def _open_fire_time(self, spec: JobSpec, state: JobState, due: float, scheduled: bool) -> None:
        due = min(due, self._context.now.wall)  # the clock may have been set back while the fire time waited
        if spec.kind is JobKind.REMINDER:
            self._loops[spec.name] = self._context.setup.generation
        try:
            runs = self.open(self.prepare(spec, due), state, scheduled)
        except Refused as error:
            state.error = f"its occurrence could not be made: {error}"
            self._context.report(logging.ERROR, "%s: %s", spec.name, state.error, job=spec.name)
            # It ends at once, as a failure, so that a schedule which counts from its end goes on.
            state.occurrence_count += 1
            failed = Occurrence(state.occurrence_count, due, 0, scheduled, outcome=State.FAILED)
            failed.error = failures.pack(failures.describe(error))
            state.occurrences.append(failed)
        else:
            self._writer.add_soon(runs)
            state.error = state.error if state.delay_run else None

    def _fire_group(self, group: str, dues: list[float]) -> None:
        for spec in sorted(self._catalog.members(group), key=lambda member: member.name):
            with self.editing(spec.name) as state:
                if is_enabled(spec, state) and state.occurrences:
                    self._skip(spec, state, len(dues), missed=False)
                elif is_enabled(spec, state):
                    for due in dues:
                        self._open_fire_time(spec, state, due, scheduled=False)

    def _advance(self, name: str, spec: JobSpec | None, state: JobState) -> None:
        while True:
            if state.occurrences and not state.occurrences[0].remaining:
                self._close(name, spec, state)
            elif (
                spec
                and state.backlog
                and not state.occurrences
                and state.schedule_id == self._schedule_id(spec, state)
            ):
                if spec.kind is JobKind.GROUP_SCHEDULE:
                    self._fire_group(subject_of(name), state.backlog)
                    state.backlog = []
                else:
                    self._open_fire_time(spec, state, state.backlog.pop(0), scheduled=True)
            else:
                return

    def _close(self, name: str, spec: JobSpec | None, state: JobState) -> None:
        over = state.occurrences.pop(0)
        context = self._context
        ended = over.ended or context.now.wall
        took_s = ended - (over.started or ended)
        ended = min(ended, context.now.wall)  # the clock may have been set back meanwhile
        started = ended - took_s
        last_outcome.note_closed(state, over, started, ended, has_tasks=bool(spec and spec.options.tasks))
        state.terminating = False
        self._waiters.answer((name, over.number), codec.NIL)
        if state.occurrences:
            self._release(name, state.occurrences[0].number)
        if not (spec and over.scheduled and fire_times.counts_from_last(spec)) or state.backlog:
            return
        if state.schedule_id is None or state.schedule_id != self._schedule_id(spec, state):
            return
        generation = context.setup.generation
        if spec.kind is JobKind.REMINDER and (
            context.draining or self._loops.pop(name, generation) != generation
        ):
            state.next_due = ended  # the loop was cut short, so reminders may still be due
        elif interval_s := spec.options.interval:
            due, _ = after_occurrence(
                spec.options.interval_from, interval_s, due=over.due, started=started, ended=ended
            )
            state.next_due = fire_times.within_range(due)
        else:
            previous = {"duration": took_s, "error": over.error and codec.decode(over.error)}
            next_delay.ask(self._context, self._writer, spec, state, previous, ended)

    def _release(self, name: str, number: int) -> None:
        self._writer.flush()  # its runs may have been made in this very turn
        selection = Selection(name, [State.BLOCKED], WaitReason.EARLIER_OCCURRENCE, number)
        for runs in lookup.pages(self._context, selection):
            self._context.store.queue.apply(transitions.unblock(runs))

    def _schedule_id(self, spec: JobSpec | None, state: JobState) -> str | None:
        return (
            fire_times.schedule_id(spec)
            if spec and is_enabled(spec, state) and not state.terminating
            else None
        )

    def _follow(self, spec: JobSpec | None, state: JobState) -> None:
        schedule_id = self._schedule_id(spec, state)
        now = self._context.now.wall
        if schedule_id == state.schedule_id:
            return
        is_overdue = state.backlog or (state.next_due is not None and state.next_due <= now)
        if (
            is_overdue
            and fire_times.differ_only_in_zone(schedule_id, state.schedule_id)
            and spec
            and spec.options.calendar()
        ):
            # What was missed is still owed, and the zone may only have a new name.
            state.schedule_id = schedule_id
            return
        next_delay.stop_asking(self._context, state)
        state.schedule_id = schedule_id
        state.next_due = None
        state.backlog = []
        state.error = None
        if spec is None or schedule_id is None:
            return
        if fire_times.counts_from_last(spec) and any(
            occurrence.scheduled for occurrence in state.occurrences
        ):
            return  # its end will set the next time
        if spec.options.next_delay:
            next_delay.ask(self._context, self._writer, spec, state, None, now + fire_times.jitter_s(spec))
        elif spec.kind is JobKind.REMINDER:
            state.next_due = now
        elif spec.options.interval:
            state.next_due = fire_times.after(spec, now + fire_times.jitter_s(spec))
        else:
            state.next_due = fire_times.first_unfired(spec, state, now)

    def follow_delay_run(self, name: str, run_id: int, has_ended: bool) -> None:
        """A run that calls the job's `next_delay` has ended, or has been put back to wait."""
        if has_ended:
            with self.editing(name) as state:
                next_delay.take_answer(self._context, state, run_id)
        elif self._context.store.jobs.state(name, lock=True).delay_run != run_id:
            next_delay.drop_run(
                self._context, run_id
            )  # the schedule has changed, so no worker may ever take it
