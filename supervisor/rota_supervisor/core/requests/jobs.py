"""Answering requests about jobs and groups."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Any

from msgspec import Raw

from rota_protocol.errors import Forbidden, NotFound, Refused, suggest
from rota_protocol.jobs.options import MAX_TASKS, OWNER_OPTIONS, check_job_name, read_layer
from rota_protocol.jobs.submit_checks import describe_parameters
from rota_protocol.messages import requests
from rota_protocol.messages.model import FINAL, WAITING, JobInfo, State, Status
from rota_protocol.values import codec
from rota_supervisor.config.job_kinds import (
    group_schedule_name,
)
from rota_supervisor.config.known_keys import read_group
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context
from rota_supervisor.core.dispatch.dispatcher import Dispatcher
from rota_supervisor.core.drain import wind_up_reminders
from rota_supervisor.core.jobs import last_outcome, overdue
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.jobs.recurrence import Recurrence, check_room, is_enabled
from rota_supervisor.core.reports import run_info
from rota_supervisor.core.requests.deadlocks import Deadlocks
from rota_supervisor.core.requests.waiters import Wait
from rota_supervisor.core.runs import absent_jobs
from rota_supervisor.core.runs.new_runs import RunWriter
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.store.run_records import RunRow


class JobRequests:
    def __init__(
        self,
        context: Context,
        catalog: Catalog,
        registry: Registry,
        recurrence: Recurrence,
        deadlocks: Deadlocks,
        dispatcher: Dispatcher,
        writer: RunWriter,
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._registry = registry
        self._recurrence = recurrence
        self._deadlocks = deadlocks
        self._dispatcher = dispatcher
        self._writer = writer

    def parameters(self, request: requests.GetParameters) -> requests.JobParameters:
        spec = self._catalog.find(request.job)
        return describe_parameters(spec.name, spec.parameters, spec.secret)

    def describe(self, request: requests.ListJobs) -> list[JobInfo]:
        if request.job is not None or request.group is not None:
            names: Iterable[str] = [spec.name for spec in self._chosen(request.job, request.group)]
        else:
            names = filter(self._is_listed, sorted(self._catalog.names()))
        return self.infos(list(islice((name for name in names if name > request.after), request.limit)))

    def infos(self, names: list[str]) -> list[JobInfo]:
        """However many there are, it takes the same few round trips."""
        if not names:
            return []
        store = self._context.store
        store.jobs.load(names)
        counted = store.history.counts_by_job(names).get()
        counts = {name: dict.fromkeys(State, 0) | counted.get(name, {}) for name in names}
        specs = [self._catalog.known[name] for name in names]
        newest = self._newest_ended(
            {spec.name: counts[spec.name] for spec in specs if not spec.options.recurs}
        )
        return [self._info(spec, counts[spec.name], newest[spec.name]) for spec in specs]

    def _is_listed(self, name: str) -> bool:
        if name in self._catalog.present or self._catalog.added(name) is not None:
            return True
        return any(
            runs for state, runs in self._context.store.history.counts(name).items() if state not in FINAL
        )

    def info(self, spec: JobSpec) -> JobInfo:
        return self.infos([spec.name])[0]

    def _info(self, spec: JobSpec, counts: dict[State, int], submitted: list[RunRow]) -> JobInfo:
        store, options = self._context.store, spec.options
        state = store.jobs.state(spec.name)
        available = spec.name in self._catalog.present
        status = Status.ACTIVE if available and is_enabled(spec, state) else Status.INACTIVE
        schedules = [run_info.schedule_text(options)]
        dues = [state.next_due if available else None]
        skipped = state.skipped
        for group in options.group:
            if group_spec := self._catalog.present.get(group_schedule_name(group)):
                text = run_info.schedule_text(group_spec.options)
                schedules.append(text and f"{text}, with group {group}")
                group_state = store.jobs.state(group_spec.name)
                dues.append(group_state.next_due if status is Status.ACTIVE else None)
                skipped += group_state.skipped
        started = state.last_started
        ended = state.last_ended
        outcome = state.last_outcome
        succeeded = last_outcome.last_success(state)
        for run in submitted:
            if run.occurrence or not (run.started and run.ended):
                continue  # an occurrence counts only as a whole
            if run.state is State.SUCCEEDED:
                succeeded = max(succeeded or 0.0, run.ended)
            if run.ended >= (ended or 0.0):
                started = run.started
                ended = run.ended
                outcome = run.state
        is_watched = overdue.watched(self._context, self._catalog, spec.name) is not None
        return JobInfo(
            name=spec.name,
            status=Status.TERMINATING if state.terminating else status,
            is_executing=bool(state.occurrences or counts[State.RUNNING]),
            schedule="; ".join(filter(None, schedules)) or None,
            next_due=run_info.moment(min((due for due in dues if due is not None), default=None)),
            last_started=run_info.moment(started),
            last_duration=None if started is None or ended is None else ended - started,
            last_outcome=outcome,
            skipped=skipped,
            error=(spec.schedule_error or state.error)
            if available
            else "no worker has this job; its runs wait until one does",
            groups=options.group,
            pool=options.pool,
            available=available,
            parameters={p.name: p.annotation for p in spec.parameters if "*" not in p.kind},
            schema=spec.schema,
            is_paused=self._dispatcher.starts.pauses.of_job(spec.name) is not None,
            is_enabled=is_enabled(spec, state),
            last_success=run_info.moment(succeeded),
            is_overdue=is_watched and overdue.is_overdue(spec, state, self._context.now.wall),
        )

    def _newest_ended(self, counts: dict[str, dict[State, int]]) -> defaultdict[str, list[RunRow]]:
        """Of each job, the newest run in each final state, oldest first."""
        store = self._context.store
        asked = [
            store.reports.newest(job, final, 1) for job in counts for final in FINAL if counts[job][final]
        ]
        ids = [span.id for spans in asked for span in spans.get()]
        by_job = defaultdict[str, list[RunRow]](list)
        for _, run in sorted(store.history.runs(ids).get().items()) if ids else ():
            by_job[run.job].append(run)
        return by_job

    def add(self, request: requests.AddJob) -> None:
        name = check_job_name(request.job)
        given = _decoded(request.options, dict, "options")
        if request.guest:
            for option in OWNER_OPTIONS:
                if option in given:
                    raise Forbidden(f"only the node's owner may set {option}")
            self._check_guest_may_change(name)
        self._catalog.add(name, read_layer(given, f"job {name!r}"))
        self._redefined(name)

    def remove(self, request: requests.RemoveJob) -> None:
        name = self._catalog.find(request.job).name
        if request.guest:
            self._check_guest_may_change(name)
        self._catalog.remove(name)
        self._redefined(name)

    def _redefined(self, name: str) -> None:
        store = self._context.store
        self._recurrence.follow(name)
        counts = store.history.counts(name)
        if counts[State.READY] or counts[State.BLOCKED]:
            if name in self._catalog.present:
                absent_jobs.unblock_runs(self._context, name)
            self._dispatcher.resync()

    def _check_guest_may_change(self, name: str) -> None:
        if (self._catalog.added(name) or {}).keys() & OWNER_OPTIONS:
            raise Forbidden(f"job {name!r} names a program or code, so only the node's owner may change it")

    def schedule_group(self, request: requests.ScheduleGroup) -> None:
        name = group_schedule_name(request.group)
        # A stored schedule can be dropped after the group's last member has left.
        if self._catalog.added(name) is None:
            self._chosen(None, request.group)
        if layer := read_group(_decoded(request.options, dict, "options"), f"group {request.group!r}"):
            self._catalog.add(name, layer)
        elif self._catalog.added(name) is not None:
            self._catalog.remove(name)
        self._recurrence.follow(name)

    def set_enabled(self, request: requests.SetEnabled) -> dict[str, int]:
        under_way = {}
        for spec in self._chosen(request.job, request.group):
            with self._recurrence.editing(spec.name) as state:
                state.enabled = request.enabled
                if state.occurrences and not request.enabled:
                    state.terminating = True
                if state.occurrences and state.terminating:
                    under_way[spec.name] = state.occurrences[0].number
        for worker in self._registry.workers:  # a reminder loop is told to wind up
            if any(claim.job in under_way for claim in worker.claims.values()):
                wind_up_reminders(self._context, self._catalog, [worker])
                # The next look finds the loops that the worker has yet to begin.
                self._context.deadlines.set(worker, self._context.now.mono)
        return under_way

    def wait(self, request: requests.WaitJob) -> int | Wait | None:
        if request.occurrence is None:
            self._catalog.find(request.job)
        open_numbers = [
            occurrence.number for occurrence in self._context.store.jobs.state(request.job).occurrences
        ]
        if request.occurrence is None:
            return open_numbers[0] if open_numbers else 0
        if request.occurrence not in open_numbers:
            return None
        if calling := self._registry.claim_of(request.caller):
            if self._deadlocks.must_end_first(calling[1], request.job):
                return None  # the occurrence cannot end before its caller does
            counts = self._context.store.history.counts(request.job)
            if self._context.draining and not counts[State.RUNNING] and any(counts[s] for s in WAITING):
                raise Refused(f"cannot wait for {request.job}: it cannot go on, because the node is draining")
        return Wait((request.job, request.occurrence), f"the occurrence of {request.job} has not ended yet")

    def trigger(self, request: requests.Trigger) -> list[int]:
        store, now = self._context.store, self._context.now.wall
        if store.refusal:
            raise Refused(store.refusal)
        tasks = _decoded(request.tasks, list | None, "tasks")
        if tasks and len(tasks) > MAX_TASKS:
            raise Refused(f"tasks has {len(tasks)} items; the limit is {MAX_TASKS}")
        prepared = []
        for spec in self._chosen(request.job, request.group):
            state = store.jobs.state(spec.name, lock=True)
            check_room(spec.name, state)
            if request.group is None or is_enabled(spec, state):
                prepared.append(self._recurrence.prepare(spec, now, tasks))
        ids: list[int] = []
        for runs in prepared:
            with self._recurrence.editing(runs.job) as state:
                ids += self._writer.add([self._recurrence.open(runs, state, scheduled=False)]).get()[0]
        return ids

    def _chosen(self, job: str | None, group: str | None) -> list[JobSpec]:
        if job is not None and group is None:
            return [self._catalog.find(job)]
        if group is None or job is not None:
            raise Refused("name either a job or a group")
        if members := self._catalog.members(group):
            return sorted(members, key=lambda spec: spec.name)
        groups = {name for spec in self._catalog.present.values() for name in spec.options.group}
        raise NotFound(f"no job is in group {group!r}{suggest(group, groups)}")


def _decoded(raw: Raw, kind: Any, what: str) -> Any:
    try:
        value = codec.decode(bytes(raw))
    except Exception as error:
        raise Refused(f"cannot decode the {what}: {error}") from None
    if not isinstance(value, kind):
        raise Refused(f"{what} cannot be of type {type(value).__qualname__}")
    return value
