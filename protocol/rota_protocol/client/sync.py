# Generated from aio.py by `make generate`. Do not edit.
"""The blocking client, and its handles on runs, jobs and groups."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack, overload

from msgspec.structs import replace

from rota_protocol.client import conversions
from rota_protocol.client.base import BaseClient
from rota_protocol.client.job_code import JobCode, JobReturning
from rota_protocol.client.tracebacks import without_variables
from rota_protocol.errors import CeleryAttribute
from rota_protocol.jobs.submit_options import SubmitKeywords, SubmitManyKeywords, check_submit_many_keywords
from rota_protocol.messages import requests
from rota_protocol.messages.history import FailureGroup, Failures
from rota_protocol.messages.model import Attempt, JobInfo, NodeInfo, Pause, RunInfo, State, Status
from rota_protocol.messages.selections import Action, Changed, Found, RunFilter
from rota_protocol.messages.services import ServiceOutput
from rota_protocol.messages.steps import Step, StepPage
from rota_protocol.values.times import Duration, Time

T = TypeVar("T")

# A search for a page begins no further step after this long.
_BUDGET_S = 0.03


class Client(BaseClient):
    """Connects on its first call. Safe to share between threads and event loops, and to use after a fork."""

    def ask(self, request: requests.Request, returns: type[T], wait: Duration | None = None) -> T:
        """Sends any request, and decodes the answer as `returns`. `wait` limits a long poll."""
        request = self._with_caller(request)
        data = self.transport.call(request, self.timeout, conversions.wait_seconds(wait))
        return conversions.decode_answer(data, returns)

    @overload
    def submit(
        self,
        job: JobReturning[T],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        connection: Any = None,
        **options: Unpack[SubmitKeywords],
    ) -> Run[T]: ...
    @overload
    def submit(
        self,
        job: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        connection: Any = None,
        **options: Unpack[SubmitKeywords],
    ) -> Run[Any]: ...
    @without_variables
    def submit(
        self,
        job: str | JobCode,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        connection: Any = None,
        **options: Unpack[SubmitKeywords],
    ) -> Run[Any]:
        """Returns once the run is on disk, or in the transaction of your own `connection`.

        `key` and `priority` default to the job's.
        """
        code = conversions.code_of(job)
        payload = conversions.encode_call(code, args, {} if kwargs is None else kwargs)
        stored = self._store(job, [payload], {**options}, connection)
        return Run(self, stored.ids[0], stored.existed, code)

    @overload
    def submit_many(
        self,
        job: JobReturning[T],
        arguments: Iterable[Sequence[Any] | Mapping[str, Any]],
        *,
        connection: Any = None,
        **options: Unpack[SubmitManyKeywords],
    ) -> list[Run[T]]: ...
    @overload
    def submit_many(
        self,
        job: str,
        arguments: Iterable[Sequence[Any] | Mapping[str, Any]],
        *,
        connection: Any = None,
        **options: Unpack[SubmitManyKeywords],
    ) -> list[Run[Any]]: ...
    @without_variables
    def submit_many(
        self,
        job: str | JobCode,
        arguments: Iterable[Sequence[Any] | Mapping[str, Any]],
        *,
        connection: Any = None,
        **options: Unpack[SubmitManyKeywords],
    ) -> list[Run[Any]]:
        """Stores a run for each list or dict of arguments: all of them, or none."""
        check_submit_many_keywords(options)
        code = conversions.code_of(job)
        stored = self._store(job, conversions.encode_calls(code, arguments), {**options}, connection)
        return [Run(self, run_id, False, code) for run_id in stored.ids]

    def _store(
        self, job: str | JobCode, payloads: list[bytes], options: dict[str, Any], connection: Any
    ) -> requests.Submitted:
        with conversions.submitting(job, options):
            request = conversions.submit_request(job, payloads, options)
            if connection is None:
                return self.ask(request, requests.Submitted)
            from rota_protocol.client.postgres.transactions import submit_over

            self.check_destination()
            answer = submit_over(connection, request, self.transport)
            return conversions.decode_answer(answer, requests.Submitted)

    def run(self, run_id: int | str) -> Run[Any]:
        return Run(self, conversions.run_id(run_id))

    def cancel(self, run_id: int | str | None = None, *, unique: str | None = None) -> bool:
        number = None if run_id is None else conversions.run_id(run_id)
        return self.ask(requests.Cancel(id=number, unique=unique), bool)

    def send(
        self, name: str, value: Any = None, *, run_id: int | str | None = None, unique: str | None = None
    ) -> list[int]:
        """Stores a message for a run, or for the unfinished runs submitted under `unique`. Returns their ids."""
        return self.ask(conversions.send_request(name, value, run_id, unique), list[int])

    def runs(
        self,
        state: State | str | None = None,
        job: str | None = None,
        key: str | int | None = None,
        limit: int = 100,
        *,
        since: Time | Duration | None = None,
        until: Time | Duration | None = None,
        error: str | None = None,
        parent: int | str | None = None,
        unique: str | None = None,
        cause: str | None = None,
        before: int | None = None,
        brief: bool = False,
    ) -> list[RunInfo]:
        """Newest first. `before` is a run's id, for paging; `brief` leaves out arguments and results.

        `since` and `until` go by when a run ended, or else is due, and a duration means that long ago. `error` is
        text to look for in the error's type and message, in any case. `cause` is that of a group of `failures`.
        """
        where = conversions.run_filter(state, job, key, since, until, error, before, parent, unique, cause)
        found: list[RunInfo] = []
        while len(found) < limit:
            page = find_page(self, where, limit - len(found), brief)
            found += page.runs
            if page.before is None:
                break
            where = replace(page.where, before=page.before)
        return found

    def failures(self, job: str | None = None, limit: int = 100) -> list[FailureGroup]:
        """The runs that have failed or are being tried again, by job, exception and place. The latest come first."""
        return (failure_groups(self, job, limit)).groups

    def retry_many(
        self,
        *,
        state: State | str | None = None,
        job: str | None = None,
        key: str | int | None = None,
        since: Time | Duration | None = None,
        until: Time | Duration | None = None,
        error: str | None = None,
        cause: str | None = None,
        dry_run: bool = False,
    ) -> int:
        """Retries the failed runs that match, or those in `state`, and returns how many. `dry_run` only counts."""
        where = conversions.run_filter(state, job, key, since, until, error, cause=cause)
        done = count_matches(self, "retry", where) if dry_run else change_matches(self, "retry", where)
        return done.count

    def cancel_many(
        self,
        *,
        state: State | str | None = None,
        job: str | None = None,
        key: str | int | None = None,
        since: Time | Duration | None = None,
        until: Time | Duration | None = None,
        error: str | None = None,
        cause: str | None = None,
        dry_run: bool = False,
    ) -> int:
        """Cancels the runs that match and have not ended, and returns how many. It needs at least one filter."""
        where = conversions.run_filter(state, job, key, since, until, error, cause=cause)
        done = count_matches(self, "cancel", where) if dry_run else change_matches(self, "cancel", where)
        return done.count

    def service_output(self, name: str, tail: int = 64_000) -> bytes:
        """The whole lines among the last `tail` bytes that a service printed, up to a megabyte."""
        request = requests.GetServiceOutput(name=name, tail=min(tail, 10**6))
        return (self.ask(request, ServiceOutput)).data

    def restart_service(self, name: str) -> None:
        """Begins a rolling restart. The service's `is_restarting` and `error` in `status()` tell how it goes."""
        self.ask(requests.RestartService(name=name), object)

    def pause(self, *, job: str | None = None, key: str | int | None = None, pool: str | None = None) -> bool:
        """Once it has returned, no node starts such a run. False if it was paused already."""
        is_new = self.ask(conversions.pause_request(job, key, pool, paused=True), bool)
        self.ask(requests.ListPauses(in_force=True), object)
        return is_new

    def resume(
        self, *, job: str | None = None, key: str | int | None = None, pool: str | None = None
    ) -> bool:
        """False if it was not paused."""
        return self.ask(conversions.pause_request(job, key, pool, paused=False), bool)

    def pauses(self) -> list[Pause]:
        """Oldest first."""
        return self.ask(requests.ListPauses(), list[Pause])

    def status(self) -> NodeInfo:
        return self.ask(requests.GetStatus(), NodeInfo)

    def job(self, name: str) -> JobHandle:
        return JobHandle(self, getattr(name, "name", name))

    def jobs(self) -> list[JobInfo]:
        return self.ask(requests.ListJobs(), list[JobInfo])

    def add_job(self, name: str, **options: Any) -> JobHandle:
        """Defines a job in the store; the same name again redefines it."""
        self.ask(requests.AddJob(job=name, options=conversions.encode_job_options(options)), object)
        return JobHandle(self, name)

    def group(self, name: str) -> Group:
        return Group(self, name)

    def close(self) -> None:
        self.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@dataclass(unsafe_hash=True, slots=True)
class Run(Generic[T]):
    client: Client = field(repr=False, compare=False)
    id: int
    existed: bool = field(default=False, compare=False)
    code: JobCode | None = field(default=None, repr=False, compare=False)

    if not TYPE_CHECKING:
        get = CeleryAttribute("get", "run.result()")

    def wait(self, timeout: Duration | None = None) -> RunInfo:
        """The run's record once it has ended, however it did. Raises TimeoutError."""
        return self.client.ask(requests.WaitRun(id=self.id), RunInfo, timeout)

    def result(self, timeout: Duration | None = None) -> T:
        """Raises RunFailed, RunCancelled or TimeoutError."""
        plain = conversions.result_of(self.wait(timeout))
        value: T = self.code.typed_result(plain) if self.code else plain
        return value

    def info(self) -> RunInfo:
        return self.client.ask(requests.GetRun(id=self.id), RunInfo)

    def attempts(self) -> list[Attempt]:
        """The attempts that did not end the run."""
        return self.client.ask(requests.GetAttempts(id=self.id), list[Attempt])

    def send(self, name: str, value: Any = None) -> None:
        """Stores a message for `rota.receive`. Raises Refused if the run has ended."""
        self.client.send(name, value, run_id=self.id)

    def steps(self) -> list[Step]:
        """In the order in which they were stored."""
        page = self.client.ask(requests.ListSteps(id=self.id), StepPage)
        found = page.steps
        while not page.is_last:
            page = self.client.ask(requests.ListSteps(id=self.id, after=found[-1].position), StepPage)
            found += page.steps
        return found

    def children(self, limit: int | None = None, *, brief: bool = False) -> list[RunInfo]:
        """Oldest first. `brief` leaves out arguments and results."""
        found: list[RunInfo] = []
        while limit is None or len(found) < limit:
            request = requests.ListChildren(id=self.id, after=found[-1].id if found else 0, brief=brief)
            if not (page := self.client.ask(request, list[RunInfo])):
                break
            found += page
        return found[:limit]

    def cancel(self) -> bool:
        """False if it had already ended. A running one is asked to stop, and then killed."""
        return self.client.cancel(self.id)

    def retry(self) -> Self:
        """Runs a failed or cancelled run again, under the same id and with fresh retries."""
        self.client.ask(requests.RetryRun(id=self.id), object)
        return self

    def reschedule(self, delay: Duration | None = None, at: Time | None = None) -> Self:
        self.client.ask(requests.Reschedule(id=self.id, **conversions.due_fields(delay, at)), object)
        return self

    def output(self) -> str:
        """An attempt that executes on another node is included from a second or two after the first call."""
        part = self.client.ask(requests.GetOutput(id=self.id), requests.OutputPart)
        return part.data.decode(errors="replace")

    def why(self) -> str:
        return self.client.ask(requests.Why(id=self.id), str)


@dataclass(frozen=True)
class JobHandle:
    """Every attribute asks the node; `info` takes one snapshot."""

    client: Client = field(repr=False)
    name: str

    def info(self) -> JobInfo:
        jobs = self.client.ask(requests.ListJobs(job=self.name), list[JobInfo])
        return jobs[0]

    @property
    def status(self) -> Status:
        info = self.info()
        return info.status

    @property
    def is_executing(self) -> bool:
        info = self.info()
        return info.is_executing

    @property
    def next_due(self) -> datetime | None:
        info = self.info()
        return info.next_due

    def enable(self) -> None:
        self.client.ask(requests.SetEnabled(job=self.name, enabled=True), object)

    def disable(self, wait: bool = True) -> None:
        """Stops the schedule, and returns once the current occurrence has ended."""
        _disable(self.client, requests.SetEnabled(job=self.name, enabled=False), wait)

    def wait(self, timeout: Duration | None = None) -> None:
        if current := self.client.ask(requests.WaitJob(job=self.name), int):
            self.client.ask(requests.WaitJob(job=self.name, occurrence=current), object, timeout)

    def trigger(self, tasks: Iterable[Any] | None = None) -> list[Run[Any]]:
        ids = self.client.ask(
            requests.Trigger(job=self.name, tasks=conversions.encode_tasks(tasks)), list[int]
        )
        return [Run(self.client, run_id) for run_id in ids]

    def remove(self) -> None:
        self.client.ask(requests.RemoveJob(job=self.name), object)

    def why(self) -> str:
        return self.client.ask(requests.Why(job=self.name), str)


@dataclass(frozen=True)
class Group:
    client: Client = field(repr=False)
    name: str

    def jobs(self) -> list[JobInfo]:
        return self.client.ask(requests.ListJobs(group=self.name), list[JobInfo])

    def enable(self) -> None:
        self.client.ask(requests.SetEnabled(group=self.name, enabled=True), object)

    def disable(self, wait: bool = True) -> None:
        _disable(self.client, requests.SetEnabled(group=self.name, enabled=False), wait)

    def trigger(self) -> list[Run[Any]]:
        """Starts an occurrence of every enabled member."""
        ids = self.client.ask(requests.Trigger(group=self.name), list[int])
        return [Run(self.client, run_id) for run_id in ids]

    def schedule(self, **options: Any) -> None:
        """Takes `cron`, `schedule` or `interval`, and their settings. With none, drops the stored schedule."""
        self.client.ask(
            requests.ScheduleGroup(group=self.name, options=conversions.encode_job_options(options)), object
        )


def _disable(client: Client, request: requests.SetEnabled, wait: bool) -> None:
    open_occurrences = client.ask(request, dict[str, int])
    for job, occurrence in open_occurrences.items() if wait else ():
        client.ask(requests.WaitJob(job=job, occurrence=occurrence), object)


def find_page(client: Client, where: RunFilter, limit: int, brief: bool) -> Found:
    """One request. A search may give an empty page before its end."""
    limit = min(limit, requests.MAX_PAGE)
    if where.needs_search:
        return client.ask(requests.FindRuns(where=where, limit=limit, brief=brief), Found)
    request = requests.ListRuns(
        state=where.state, job=where.job, key=where.key, before=where.before, limit=limit, brief=brief
    )
    runs = client.ask(request, list[RunInfo])
    return Found(where=where, before=runs[-1].id if runs else None, count=len(runs), runs=runs)


def find_within(
    client: Client, where: RunFilter, limit: int, brief: bool, budget_s: float = _BUDGET_S
) -> Found:
    """One page. Unless its `before` is None there may be more, even if the page is short or empty."""
    give_up_at = time.monotonic() + budget_s
    page = find_page(client, where, limit, brief)
    if not where.needs_search:
        if page.runs and not (find_page(client, replace(where, before=page.before), 1, True)).runs:
            page.before = None
        return page
    while (
        page.before
        and page.count < limit
        and page.size < requests.PAGE_BYTES
        and time.monotonic() < give_up_at
    ):
        step = find_page(client, replace(page.where, before=page.before), limit - page.count, brief)
        runs = page.runs + step.runs
        page = replace(step, where=page.where, runs=runs, count=len(runs), size=page.size + step.size)
    return page


def count_within(client: Client, action: Action, where: RunFilter, budget_s: float = _BUDGET_S) -> Found:
    """Unless its `before` is None, the count is only of the runs from that id up."""
    give_up_at = time.monotonic() + budget_s
    total = client.ask(requests.CountRuns(action=action, where=where), Found)
    while total.before is not None and time.monotonic() < give_up_at:
        rest = replace(total.where, before=total.before)
        step = client.ask(requests.CountRuns(action=action, where=rest), Found)
        total.count, total.before = total.count + step.count, step.before
    return total


def count_matches(client: Client, action: Action, where: RunFilter) -> Found:
    return count_within(client, action, where, math.inf)


def latest_failures(client: Client, limit: int) -> list[RunInfo]:
    return client.ask(requests.ListLatestFailures(limit=limit), list[RunInfo])


def failure_groups(client: Client, job: str | None, limit: int) -> Failures:
    """A group that has a new failure between two pages changes its place, and is not listed twice."""
    groups: dict[str, FailureGroup] = {}
    request = requests.ListFailures(
        job=getattr(job, "name", job), limit=max(1, min(limit, requests.MAX_GROUPS))
    )
    while True:
        page = client.ask(request, Failures)
        groups |= {group.cause: group for group in page.groups}
        request = replace(request, offset=request.offset + request.limit)
        if request.offset >= min(limit, page.total):
            return replace(page, groups=list(groups.values())[: max(0, limit)])


def change_matches(client: Client, action: Action, where: RunFilter) -> Changed:
    begun = client.ask(requests.ChangeRuns(action=action, where=where), Changed)
    if begun.selection is None:
        return begun
    return client.ask(requests.WaitSelection(selection=begun.selection), Changed)
