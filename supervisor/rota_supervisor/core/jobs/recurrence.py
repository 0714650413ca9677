"""Schedules and occurrences. A job's state is locked, changed and saved in the turn that makes its runs."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from rota_protocol.errors import Refused
from rota_protocol.messages.model import WAITING, State
from rota_protocol.schedules.intervals import after_occurrence
from rota_protocol.values import codec, failures, times
from rota_protocol.values.text import counted
from rota_supervisor.config.specs import DELAY_PREFIX, GROUP_PREFIX, JobSpec
from rota_supervisor.core.context import Context
from rota_supervisor.core.jobs import fire_times
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.requests import submit
from rota_supervisor.core.requests.waiters import Waiters
from rota_supervisor.store.records import HistoryEntry, Hold, JobState, NewRuns, Occurrence, RunRow

MAX_WAITING_TRIGGERS = 1000
_JOBS_PER_TURN = 100
# A slot counts as missed if it is this late, or if it fell due before the node started.
_MISSED_AFTER_S = 60.0
_ON_TIME_S = 1.0
_LONGEST_ASK_PAUSE_S = 300.0


def is_enabled(spec: JobSpec, state: JobState) -> bool:
    return spec.options.enabled if state.enabled is None else state.enabled


def check_room(name: str, state: JobState) -> None:
    if len(state.occurrences) > MAX_WAITING_TRIGGERS:
        raise Refused(f"{name} has {MAX_WAITING_TRIGGERS} triggers waiting their turn, which is the limit")


class Recurrence:
    def __init__(self, context: Context, catalog: Catalog, waiters: Waiters) -> None:
        self._context, self._catalog, self._waiters = context, catalog, waiters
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
        if name not in self._catalog.known and not state.occurrences:
            jobs.delete(name)
            return
        jobs.save_state(name, state)
        if state.next_due is not None:
            context.jobs_due = min(context.jobs_due, state.next_due)

    def follow(self, name: str) -> None:
        with self.editing(name):
            pass

    def realign(self, stepped_s: float = 0.0) -> None:
        """At a start and after a step of the wall clock: intervals keep their pace, and no job is left stranded."""
        now = self._context.now.wall
        recurring = {name: spec for name, spec in self._catalog.present.items() if spec.options.recurs}
        self._context.store.jobs.load(list(recurring))
        for name, spec in sorted(recurring.items()):
            state = self._context.store.jobs.state(name)
            if fire_times.realign(spec, state, now, stepped_s) or state.rhythm != self._rhythm(spec, state):
                with self.editing(name) as locked:
                    fire_times.realign(spec, locked, now, stepped_s)

    def fire_due(self) -> None:
        context, jobs = self._context, self._context.store.jobs
        names = sorted(jobs.due(context.now.wall, _JOBS_PER_TURN))
        jobs.load(names, lock=True)
        for name in names:
            with self.editing(name) as state:
                spec = self._catalog.present.get(name)
                is_due = state.next_due is not None and state.next_due <= context.now.wall
                if spec and is_due and state.rhythm == self._rhythm(spec, state):
                    self._fire(spec, state)
        due = jobs.next_due()
        context.jobs_due = float("inf") if due is None else due

    def _fire(self, spec: JobSpec, state: JobState) -> None:
        assert state.next_due is not None
        now, policy, self_paced = self._context.now.wall, spec.options.missed, fire_times.is_self_paced(spec)
        missed = self._is_missed(state.next_due)
        if spec.options.next_delay or (self_paced and not missed):
            passed = fire_times.Passed([state.next_due], 1, None)
        else:
            passed = fire_times.passed(
                spec, state.next_due, now, fire_times.MAX_CATCH_UP if policy == "all" else 1
            )
        to_run = passed.latest
        if policy == "skip":
            to_run = [slot for slot in to_run if not self._is_missed(slot)]
        if state.occurrences and not self_paced and (policy == "skip" or not missed):
            to_run = []
        backlog = (state.backlog + to_run)[-(fire_times.MAX_CATCH_UP if policy == "all" else 1) :]
        self._skip(spec, state, passed.total + len(state.backlog) - len(backlog), missed)
        state.backlog, state.last_slot = backlog, passed.latest[-1] - fire_times.jitter_s(spec)
        state.next_due = None if self_paced and backlog else passed.upcoming
        if spec.options.next_delay and not backlog:
            self._ask(spec, state, None, now)

    def _is_missed(self, slot: float) -> bool:
        late_s = self._context.now.wall - slot
        return late_s > _MISSED_AFTER_S or (late_s > _ON_TIME_S and slot < self._context.setup.started)

    def _skip(self, spec: JobSpec, state: JobState, how_many: int, missed: bool) -> None:
        if how_many:
            state.skipped += how_many
            cause = "missed" if missed or not state.occurrences else "the one before is still under way"
            what = counted(how_many, "occurrence")
            self._context.report(logging.INFO, "%s: skipped %s: %s", spec.name, what, cause, job=spec.name)

    def prepare(self, spec: JobSpec, due: float, tasks: list[Any] | None = None) -> NewRuns:
        """Raises Refused if the job cannot be called that way."""
        if spec.is_reminder and tasks is None:
            tasks = list(range(spec.options.concurrency or 1))
        return submit.prepare(spec, [codec.encode_call(*call) for call in spec.occurrence_calls(tasks)], due)

    def open(self, runs: NewRuns, state: JobState, scheduled: bool) -> Sequence[int]:
        state.occurrence_count += 1
        runs.occurrence = state.occurrence_count
        runs.hold = Hold.EARLIER_OCCURRENCE if state.occurrences else Hold.NONE
        state.occurrences.append(Occurrence(runs.occurrence, runs.due, len(runs.payloads), scheduled))
        return self._context.store.queue.add(runs, self._context.now.wall)

    def retry(self, run: RunRow) -> None:
        """An ended run goes back into its occurrence. If that is over, it waits its turn as a trigger does."""
        queue, now = self._context.store.queue, self._context.now.wall
        with self.editing(run.job) as state:
            joined = next((o for o in state.occurrences if run.occurrence in (o.number, o.retry_of)), None)
            if joined is None:
                check_room(run.job, state)
                state.occurrence_count += 1
                joined = Occurrence(state.occurrence_count, now, 0, False, retry_of=run.occurrence)
                state.occurrences.append(joined)
            joined.remaining += 1
            queue.requeue(run, now)
            queue.join_occurrence(run, joined.number, must_wait=joined is not state.occurrences[0])

    def _open_slot(self, spec: JobSpec, state: JobState, due: float, scheduled: bool) -> None:
        due = min(due, self._context.now.wall)  # the clock may have been set back while the slot waited
        if spec.is_reminder:
            self._loops[spec.name] = self._context.setup.generation
        try:
            self.open(self.prepare(spec, due), state, scheduled)
        except Refused as error:
            state.error = f"its occurrence could not be made: {error}"
            self._context.report(logging.ERROR, "%s: %s", spec.name, state.error, job=spec.name)
            # It ends at once, as a failure, so that a schedule which counts from its end goes on.
            state.occurrence_count += 1
            failed = Occurrence(state.occurrence_count, due, 0, scheduled, outcome=State.FAILED)
            failed.error = failures.pack(failures.describe(error))
            state.occurrences.append(failed)
        else:
            state.error = state.error if state.asking else None

    def _fire_group(self, group: str, dues: list[float]) -> None:
        for spec in sorted(self._catalog.members(group), key=lambda member: member.name):
            with self.editing(spec.name) as state:
                if is_enabled(spec, state) and state.occurrences:
                    self._skip(spec, state, len(dues), missed=False)
                elif is_enabled(spec, state):
                    for due in dues:
                        self._open_slot(spec, state, due, scheduled=False)

    def _advance(self, name: str, spec: JobSpec | None, state: JobState) -> None:
        while True:
            if state.occurrences and not state.occurrences[0].remaining:
                self._close(name, spec, state)
            elif (
                spec and state.backlog and not state.occurrences and state.rhythm == self._rhythm(spec, state)
            ):
                if spec.work is None:
                    self._fire_group(name.removeprefix(GROUP_PREFIX), state.backlog)
                    state.backlog = []
                else:
                    self._open_slot(spec, state, state.backlog.pop(0), scheduled=True)
            else:
                return

    def _close(self, name: str, spec: JobSpec | None, state: JobState) -> None:
        over = state.occurrences.pop(0)
        context = self._context
        ended = over.ended or context.now.wall
        took_s = ended - (over.started or ended)
        ended = min(ended, context.now.wall)  # the clock may have been set back meanwhile
        started = ended - took_s
        state.last_started, state.last_ended, state.last_outcome = started, ended, over.outcome
        state.terminating = False
        self._waiters.answer((name, over.number), codec.NIL)
        if state.occurrences:
            context.store.queue.release_occurrence(name, state.occurrences[0].number)
        if not (spec and over.scheduled and fire_times.is_self_paced(spec)) or state.backlog:
            return
        if state.rhythm is None or state.rhythm != self._rhythm(spec, state):
            return
        generation = context.setup.generation
        if spec.is_reminder and (context.draining or self._loops.pop(name, generation) != generation):
            state.next_due = ended  # the loop was cut short, and may have left a backlog
        elif interval_s := spec.options.interval:
            due, _ = after_occurrence(
                spec.options.interval_from, interval_s, due=over.due, started=started, ended=ended
            )
            state.next_due = fire_times.within_range(due)
        else:
            previous = {"duration": took_s, "error": over.error and codec.decode(over.error)}
            self._ask(spec, state, previous, ended)

    def _rhythm(self, spec: JobSpec | None, state: JobState) -> str | None:
        return fire_times.rhythm(spec) if spec and is_enabled(spec, state) and not state.terminating else None

    def _follow(self, spec: JobSpec | None, state: JobState) -> None:
        rhythm, now = self._rhythm(spec, state), self._context.now.wall
        if rhythm == state.rhythm:
            return
        is_overdue = state.backlog or (state.next_due is not None and state.next_due <= now)
        if (
            is_overdue
            and fire_times.differ_only_in_zone(rhythm, state.rhythm)
            and spec
            and spec.options.calendar()
        ):
            state.rhythm = rhythm  # what was missed is still owed, and the zone may only have a new name
            return
        self._stop_asking(state)
        state.rhythm, state.next_due, state.backlog, state.error = rhythm, None, [], None
        if spec is None or rhythm is None:
            return
        if fire_times.is_self_paced(spec) and any(occurrence.scheduled for occurrence in state.occurrences):
            return  # its end will set the next time
        if spec.options.next_delay:
            self._ask(spec, state, None, now + fire_times.jitter_s(spec))
        elif spec.is_reminder:
            state.next_due = now
        elif spec.options.interval:
            state.next_due = fire_times.after(spec, now + fire_times.jitter_s(spec))
        else:
            state.next_due = fire_times.first_unfired(spec, state, now)

    def _ask(self, spec: JobSpec, state: JobState, previous: object, counted_from: float) -> None:
        now = self._context.now.wall
        runs = NewRuns(
            DELAY_PREFIX + spec.name, [codec.encode_call([previous], {})], [None], now, spec.options.priority
        )
        state.asking = self._context.store.queue.add(runs, now)[0]
        state.asking_from, state.asking_failures = counted_from, 0

    def _stop_asking(self, state: JobState) -> None:
        if state.asking is not None:
            self._withdraw_question(state.asking)
        state.asking = None

    def delay_put_back(self, name: str, run_id: int) -> None:
        """A run of `next_delay` waits again. If the schedule changed meanwhile, nobody may ever run it."""
        if self._context.store.jobs.state(name, lock=True).asking != run_id:
            self._withdraw_question(run_id)

    def _withdraw_question(self, run_id: int) -> None:
        store = self._context.store
        run = store.history.run(run_id, brief=True, lock=True)
        if run and run.state in WAITING:
            store.queue.withdraw(run, self._context.now.wall)
            self._erase(run.id)

    def delay_answered(self, name: str, run_id: int) -> None:
        """A run of a job's `next_delay` has ended. It leaves no history: its failure shows on the job."""
        store, now = self._context.store, self._context.now.wall
        with self.editing(name) as state:
            run = store.history.run(run_id, lock=True)
            assert run
            if state.asking == run_id and run.state is not State.SUCCEEDED:
                cause = failures.unpack(run.error).summary if run.error else "it was cancelled"
                state.error = f"next_delay failed: {cause}"
                store.queue.requeue(
                    run, now + min(2.0 ** min(state.asking_failures, 20), _LONGEST_ASK_PAUSE_S)
                )
                state.asking_failures += 1
                return
            if state.asking == run_id:
                state.asking, state.error = None, None
                state.next_due = min(state.asking_from + codec.decode(run.result or b""), times.LATEST)
            self._erase(run_id)

    def _erase(self, run_id: int) -> None:
        history = self._context.store.history
        run = history.run(run_id, brief=True)
        assert run and run.ended is not None
        history.delete([HistoryEntry(run.id, run.job, run.state, run.ended, run.size)])
