"""Saying in a sentence why a run is not running, and what would start it."""

from __future__ import annotations

import shlex
from collections import Counter

from rota_protocol.errors import Refused
from rota_protocol.messages import job_table, requests
from rota_protocol.messages.model import FINAL, State, Status
from rota_protocol.values import failures, times
from rota_protocol.values.text import counted, first_line
from rota_supervisor.config.job_kinds import (
    JobKind,
)
from rota_supervisor.core.context import Context
from rota_supervisor.core.jobs import overdue
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.limits.starts import Starts
from rota_supervisor.core.reports import why_suspended
from rota_supervisor.core.reports.place_in_line import Place
from rota_supervisor.core.reports.why_limited import WhyLimited
from rota_supervisor.core.requests.jobs import JobRequests
from rota_supervisor.core.requests.waiters import Waiters
from rota_supervisor.core.runs import lookup, transitions
from rota_supervisor.core.runs.started_keys import awaited_for
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.store.run_records import RunRow, WaitReason

_ABSENT = "no worker knows this job; it runs once the job is back, by `rota reload` or by `add_job`"


class Why:
    def __init__(
        self,
        context: Context,
        catalog: Catalog,
        registry: Registry,
        jobs: JobRequests,
        waiters: Waiters,
        starts: Starts,
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._registry = registry
        self._jobs = jobs
        self._waiters = waiters
        self._limited = WhyLimited(context, catalog, starts, self._time)

    def explain(self, request: requests.Why) -> str:
        if request.job is not None:
            return f"Job {request.job} {self._job(request.job)}."
        if request.id is None:
            raise Refused("name a run or a job")
        run = lookup.existing_run(self._context, request.id)
        return f"Run {run.id} of {run.job} {self._run(run)}."

    def _run(self, run: RunRow) -> str:
        if run.state in FINAL:
            return self._ended(run)
        if run.state is State.RUNNING:
            return self._running(run)
        is_suspended = transitions.is_suspended(run)
        reasons = [self._timer(run)] if run.state is State.SCHEDULED and not is_suspended else []
        paused = self._limited.paused(run.job, run.key)
        if is_suspended:
            reasons.append(why_suspended.explain(self._context, run, self._time, self._child))
        elif run.waits_for is WaitReason.LIMIT and not paused:
            reasons.append(self._limited.at_limit(run))
        elif run.state is State.BLOCKED and run.waits_for not in (
            WaitReason.JOB,
            WaitReason.LIMIT,
            WaitReason.PAUSE,
        ):
            reasons.append(self._blocked(run))
        reasons += paused
        if not self._catalog.is_present(run.job):
            reasons.append(_ABSENT)
        elif self._context.draining:
            elsewhere = "on another node, or " if self._context.store.cluster else ""
            reasons.append(
                f"the node is draining and starts nothing new; it runs {elsewhere}after the next `rota serve`"
            )
        expiry = f"; it expires at {self._time(run.expires)}" if run.expires else ""
        if not reasons:
            return f"is due, but {self._limited.job_is_held(run) or self._no_worker(run)}{expiry}"
        is_timer = run.state is State.SCHEDULED and not is_suspended
        return ("" if is_timer else "is waiting: ") + "; also, ".join(reasons) + expiry

    def _child(self, run_id: int) -> str:
        run = lookup.existing_run(self._context, run_id)
        if transitions.is_suspended(run):
            return f"run {run.id} of {run.job} is suspended too, see `rota why {run.id}`"
        return f"run {run.id} of {run.job} {self._run(run)}"

    def _ended(self, run: RunRow) -> str:
        ended = f"{'was ' if run.state is State.CANCELLED else ''}{run.state} at {self._time(run.ended or 0)}"
        if run.state is State.SUCCEEDED:
            return ended
        cause = (
            f" after {counted(run.attempts, 'attempt')} ({_cause(run)})" if run.state is State.FAILED else ""
        )
        if run.state is State.CANCELLED and run.error and failures.unpack(run.error).type == "Expired":
            cause = ", as it had expired"
        return f"{ended}{cause}; `rota retry {run.id}` runs it again"

    def _running(self, run: RunRow) -> str:
        worker = self._registry.get(run.worker)
        where = f"in worker {worker.pid} of pool {worker.pool}" if worker else "on another node"
        if worker and worker.journal and (run.seq or 0) > worker.journal.horizon:
            return f"has been handed to worker {worker.pid} of pool {worker.pool}, and is about to start"
        text = f"is running {where}, since {self._time(run.started or 0)}"
        if worker and (claim := worker.claims.get(run.seq or 0)) and claim.cancelling:
            return f"{text}; it was cancelled, and will be killed if it does not stop"
        awaited = [
            f"run {t}" for t in self._waiters.awaited_by(f"{run.worker}/{run.seq}") if isinstance(t, int)
        ]
        return f"{text}, and is waiting for {', '.join(awaited[:3])}" if awaited else text

    def _timer(self, run: RunRow) -> str:
        if not run.attempts or not run.error:
            return f"is not due until {self._time(run.due)}"
        if (error := failures.unpack(run.error)).type == job_table.WAITS:
            return f"is waiting: {error.message}; it asks again at {self._time(run.due)}"
        return (
            f"is in retry back-off until {self._time(run.due)}, after attempt {run.attempts} ({_cause(run)}); "
            f"`rota retry {run.id}` starts it now"
        )

    def _blocked(self, run: RunRow) -> str:
        if run.waits_for is WaitReason.EARLIER_OCCURRENCE:
            return "it was triggered or retried during an earlier occurrence of the job, and starts when that has ended"
        if run.waits_for is WaitReason.RUN_UNDER_OLD_KEY:
            others = (
                " and ".join(f"run {other}" for other in awaited_for(self._context, run.key)) or "another run"
            )
            return f"{others} started before a deploy made {run.key!r} its key too; it starts when that has ended"
        holder = lookup.run(self._context, lookup.key_holder(self._context, run.key) or 0)
        if holder is None:  # another node has just freed the key
            return f"key {run.key!r} is passing to the next run in its line"
        doing = (
            f"in retry back-off until {self._time(holder.due)}"
            if holder.state is State.SCHEDULED
            else holder.state
        )
        if not self._catalog.is_present(holder.job) and holder.state is not State.RUNNING:
            doing = "ordered, and no worker knows its job"
        elif transitions.is_suspended(holder):
            doing = f"ordered and suspended, see `rota why {holder.id}`"
        elif holder.state in (State.READY, State.BLOCKED):
            doing = f"not started yet, see `rota why {holder.id}`"
        place = Place.of(self._context, run)
        others = counted(place.ahead, "other") if place.is_exact else "others"
        turn = f"after that run and the {others} ahead of it" if place.ahead else "when that run ends"
        return (
            f"key {run.key!r} is held by run {holder.id} of {holder.job} ({doing}); "
            f"it is {place}, and starts {turn}"
        )

    def _no_worker(self, run: RunRow) -> str:
        options = self._catalog.options(run.job)
        spec = self._catalog.runnable(run.job)
        running = self._context.store.history.counts(run.job)[State.RUNNING]
        if (limit := self._catalog.concurrency(run.job)) is not None and running >= limit:
            return f"the job is at its concurrency limit of {limit}; it starts when a run of it ends"
        if cannot_start_reason := self._context.cannot_start_reason:
            return f"nothing can start while {cannot_start_reason}"
        pool = self._context.config.pools.get(options.pool)
        if spec is None or pool is None:
            return (
                f"this node does not run it; it waits for a node that has the job and pool {options.pool!r}"
            )
        workers = self._registry.current(options.pool)
        jobs = Counter(claim.job for worker in workers for claim in worker.claims.values())
        busy = ", ".join(f"{counted(runs, 'run')} of {job}" for job, runs in jobs.most_common(4))
        if len(jobs) > 4:
            busy += f" and runs of {counted(len(jobs) - 4, 'other job')}"
        if self._context.imports_fail(options.pool):
            return f"pool {options.pool!r} cannot start workers; `rota status` shows the error"
        if waiting := sum(map(self._waiters.is_waiting, workers)):
            busy += f" ({counted(waiting, 'worker')} waiting for other runs)"
        if closed := sum(worker.together and worker.is_stopping for worker in workers):
            busy += f" ({counted(closed, 'worker')} closed to new runs until a run there has stopped)"
        if shortage := self._context.shortage(options.pool):
            return (
                f"pool {options.pool!r} cannot grow: {shortage}; it starts when a worker or memory comes free"
            )
        frees = "has room for it" if any(worker.shares(spec) for worker in workers) else "comes free"
        if sum(bool(worker.claims) for worker in workers) >= pool.max:
            return f"pool {options.pool!r} is full (max {pool.max}), with {busy}; it starts when a worker {frees}"
        if busy:
            return f"pool {options.pool!r} is busy with {busy}; it starts when a worker {frees} or is added"
        return f"pool {options.pool!r} has no worker for it yet, and is starting one"

    def _job(self, name: str) -> str:
        spec = self._catalog.find(name)
        info = self._jobs.info(spec)
        if not info.available:
            return "is not in the code or config now; its runs wait, and its schedule is stopped, until it is back"
        if spec.kind is JobKind.TABLE_ROWS:
            parts = ["runs each row of its table when that is due, whether it is enabled or not"]
        elif info.status is Status.TERMINATING:
            parts = ["was disabled, and its current occurrence is still ending", *self._unfinished(name)]
        elif info.status is Status.INACTIVE:
            parts = [f"is disabled; `rota enable {shlex.quote(name)}` turns it on"]
        elif spec.schedule_error:
            parts = []
        elif info.schedule is None:
            parts = ["has no schedule, and runs only when it is submitted or triggered"]
        elif info.next_due:
            parts = [
                f"runs on the schedule {info.schedule!r}, next at {self._time(info.next_due.timestamp())}"
            ]
        elif spec.options.fires_at_start:
            parts = ["runs each time the node is started"]
        elif info.is_executing:
            parts = [f"runs {info.schedule}; its next time is set when the current occurrence ends"]
        elif self._context.store.jobs.state(name).delay_run:
            parts = ["is waiting for its next_delay function to answer"]
        else:
            parts = [f"has the schedule {info.schedule!r}, which never fires again"]
        if info.is_executing and info.next_due:
            parts.append("its last occurrence has not ended, and two never overlap")
        if info.is_overdue:
            parts.append(f"it is overdue: {overdue.describe(spec, self._context.store.jobs.state(name))}")
        if info.skipped:
            parts.append(f"{counted(info.skipped, 'occurrence')} skipped so far")
        parts += self._limited.paused(name)
        if self._context.draining:
            parts.append("this node is draining, and fires nothing")
        if spec.schedule_error:
            return "; ".join([f"does not fire: {spec.schedule_error}", *parts])
        return "; ".join([*parts, info.error] if info.error else parts)

    def _unfinished(self, name: str) -> list[str]:
        """One run that the current occurrence waits for, if any is among the job's newest."""
        store = self._context.store
        current = store.jobs.state(name).occurrences[0].number
        for state in (State.RUNNING, State.SCHEDULED, State.READY, State.BLOCKED):
            for run_id in store.history.ids(state, name, None, None, 20):
                if (run := lookup.run(self._context, run_id)) and run.occurrence == current:
                    return [f"run {run.id} {self._run(run)}", f"`rota cancel {run.id}` ends that run"]
        return []

    def _time(self, moment: float) -> str:
        gap_s = moment - self._context.now.wall
        zone = self._context.config.timezone
        shown = times.moment(moment).astimezone(times.zone(zone) if zone else None)
        relative = (
            f"in {times.format_duration(gap_s)}" if gap_s > 0 else f"{times.format_duration(-gap_s)} ago"
        )
        return f"{shown:%Y-%m-%d %H:%M:%S %Z} ({relative})"


def _cause(run: RunRow) -> str:
    return first_line(failures.unpack(run.error).summary) if run.error else "no error was recorded"
