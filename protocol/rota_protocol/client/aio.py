"""The asyncio client, and its handles on runs, jobs and groups. One socket serves all of an event loop's calls.

`make generate` writes the blocking client, sync.py, from this file. So the code below uses nothing from asyncio,
and its docstrings must be true of both clients.
"""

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


class AsyncClient(BaseClient):
    """Connects on its first call. Safe to share between threads and event loops, and to use after a fork."""

    async def ask(self, request: requests.Request, returns: type[T], wait: Duration | None = None) -> T:
        """Sends any request, and decodes the answer as `returns`. `wait` limits a long poll."""
        request = self._with_caller(request)
        data = await self.transport.call_async(request, self.timeout, conversions.wait_seconds(wait))
        return conversions.decode_answer(data, returns)

    @overload
    async def submit(
        self,
        job: JobReturning[T],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        connection: Any = None,
        **options: Unpack[SubmitKeywords],
    ) -> AsyncRun[T]: ...
    @overload
    async def submit(
        self,
        job: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        connection: Any = None,
        **options: Unpack[SubmitKeywords],
    ) -> AsyncRun[Any]: ...
    @without_variables
    async def submit(
        self,
        job: str | JobCode,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        connection: Any = None,
        **options: Unpack[SubmitKeywords],
    ) -> AsyncRun[Any]:
        """Returns once the run is on disk, or in the transaction of your own `connection`.

        `key` and `priority` default to the job's.
        """
        code = conversions.code_of(job)
        payload = conversions.encode_call(code, args, {} if kwargs is None else kwargs)
        stored = await self._store(job, [payload], {**options}, connection)
        return AsyncRun(self, stored.ids[0], stored.existed, code)

    @overload
    async def submit_many(
        self,
        job: JobReturning[T],
        arguments: Iterable[Sequence[Any] | Mapping[str, Any]],
        *,
        connection: Any = None,
        **options: Unpack[SubmitManyKeywords],
    ) -> list[AsyncRun[T]]: ...
    @overload
    async def submit_many(
        self,
        job: str,
        arguments: Iterable[Sequence[Any] | Mapping[str, Any]],
        *,
        connection: Any = None,
        **options: Unpack[SubmitManyKeywords],
    ) -> list[AsyncRun[Any]]: ...
    @without_variables
    async def submit_many(
        self,
        job: str | JobCode,
        arguments: Iterable[Sequence[Any] | Mapping[str, Any]],
        *,
        connection: Any = None,
        **options: Unpack[SubmitManyKeywords],
    ) -> list[AsyncRun[Any]]:
        """Stores a run for each list or dict of arguments: all of them, or none."""
        check_submit_many_keywords(options)
        code = conversions.code_of(job)
        stored = await self._store(job, conversions.encode_calls(code, arguments), {**options}, connection)
        return [AsyncRun(self, run_id, False, code) for run_id in stored.ids]

    async def _store(
        self, job: str | JobCode, payloads: list[bytes], options: dict[str, Any], connection: Any
    ) -> requests.Submitted:
        with conversions.submitting(job, options):
            request = conversions.submit_request(job, payloads, options)
            if connection is None:
                return await self.ask(request, requests.Submitted)
            from rota_protocol.client.postgres.transactions import submit_over_async

            self.check_destination()
            answer = await submit_over_async(connection, request, self.transport)
            return conversions.decode_answer(answer, requests.Submitted)

    def run(self, run_id: int | str) -> AsyncRun[Any]:
        return AsyncRun(self, conversions.run_id(run_id))

    async def cancel(self, run_id: int | str | None = None, *, unique: str | None = None) -> bool:
        number = None if run_id is None else conversions.run_id(run_id)
        return await self.ask(requests.Cancel(id=number, unique=unique), bool)

    async def send(
        self, name: str, value: Any = None, *, run_id: int | str | None = None, unique: str | None = None
    ) -> list[int]:
        """Stores a message for a run, or for the unfinished runs submitted under `unique`. Returns their ids."""
        return await self.ask(conversions.send_request(name, value, run_id, unique), list[int])

    async def runs(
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
            page = await find_page(self, where, limit - len(found), brief)
            found += page.runs
            if page.before is None:
                break
            where = replace(page.where, before=page.before)
        return found

    async def failures(self, job: str | None = None, limit: int = 100) -> list[FailureGroup]:
        """The runs that have failed or are being tried again, by job, exception and place. The latest come first."""
        return (await failure_groups(self, job, limit)).groups

    async def retry_many(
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
        done = (
            await count_matches(self, "retry", where)
            if dry_run
            else await change_matches(self, "retry", where)
        )
        return done.count

    async def cancel_many(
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
        done = (
            await count_matches(self, "cancel", where)
            if dry_run
            else await change_matches(self, "cancel", where)
        )
        return done.count

    async def service_output(self, name: str, tail: int = 64_000) -> bytes:
        """The whole lines among the last `tail` bytes that a service printed, up to a megabyte."""
        request = requests.GetServiceOutput(name=name, tail=min(tail, 10**6))
        return (await self.ask(request, ServiceOutput)).data

    async def restart_service(self, name: str) -> None:
        """Begins a rolling restart. The service's `is_restarting` and `error` in `status()` tell how it goes."""
        await self.ask(requests.RestartService(name=name), object)

    async def pause(
        self, *, job: str | None = None, key: str | int | None = None, pool: str | None = None
    ) -> bool:
        """Once it has returned, no node starts such a run. False if it was paused already."""
        is_new = await self.ask(conversions.pause_request(job, key, pool, paused=True), bool)
        await self.ask(requests.ListPauses(in_force=True), object)
        return is_new

    async def resume(
        self, *, job: str | None = None, key: str | int | None = None, pool: str | None = None
    ) -> bool:
        """False if it was not paused."""
        return await self.ask(conversions.pause_request(job, key, pool, paused=False), bool)

    async def pauses(self) -> list[Pause]:
        """Oldest first."""
        return await self.ask(requests.ListPauses(), list[Pause])

    async def status(self) -> NodeInfo:
        return await self.ask(requests.GetStatus(), NodeInfo)

    def job(self, name: str) -> AsyncJobHandle:
        return AsyncJobHandle(self, getattr(name, "name", name))

    async def jobs(self) -> list[JobInfo]:
        return await self.ask(requests.ListJobs(), list[JobInfo])

    async def add_job(self, name: str, **options: Any) -> AsyncJobHandle:
        """Defines a job in the store; the same name again redefines it."""
        await self.ask(requests.AddJob(job=name, options=conversions.encode_job_options(options)), object)
        return AsyncJobHandle(self, name)

    def group(self, name: str) -> AsyncGroup:
        return AsyncGroup(self, name)

    async def close(self) -> None:
        self.transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


@dataclass(unsafe_hash=True, slots=True)
class AsyncRun(Generic[T]):
    client: AsyncClient = field(repr=False, compare=False)
    id: int
    existed: bool = field(default=False, compare=False)
    code: JobCode | None = field(default=None, repr=False, compare=False)

    if not TYPE_CHECKING:
        get = CeleryAttribute("get", "run.result()")

    async def wait(self, timeout: Duration | None = None) -> RunInfo:
        """The run's record once it has ended, however it did. Raises TimeoutError."""
        return await self.client.ask(requests.WaitRun(id=self.id), RunInfo, timeout)

    async def result(self, timeout: Duration | None = None) -> T:
        """Raises RunFailed, RunCancelled or TimeoutError."""
        plain = conversions.result_of(await self.wait(timeout))
        value: T = self.code.typed_result(plain) if self.code else plain
        return value

    async def info(self) -> RunInfo:
        return await self.client.ask(requests.GetRun(id=self.id), RunInfo)

    async def attempts(self) -> list[Attempt]:
        """The attempts that did not end the run."""
        return await self.client.ask(requests.GetAttempts(id=self.id), list[Attempt])

    async def send(self, name: str, value: Any = None) -> None:
        """Stores a message for `rota.receive`. Raises Refused if the run has ended."""
        await self.client.send(name, value, run_id=self.id)

    async def steps(self) -> list[Step]:
        """In the order in which they were stored."""
        page = await self.client.ask(requests.ListSteps(id=self.id), StepPage)
        found = page.steps
        while not page.is_last:
            page = await self.client.ask(requests.ListSteps(id=self.id, after=found[-1].position), StepPage)
            found += page.steps
        return found

    async def children(self, limit: int | None = None, *, brief: bool = False) -> list[RunInfo]:
        """Oldest first. `brief` leaves out arguments and results."""
        found: list[RunInfo] = []
        while limit is None or len(found) < limit:
            request = requests.ListChildren(id=self.id, after=found[-1].id if found else 0, brief=brief)
            if not (page := await self.client.ask(request, list[RunInfo])):
                break
            found += page
        return found[:limit]

    async def cancel(self) -> bool:
        """False if it had already ended. A running one is asked to stop, and then killed."""
        return await self.client.cancel(self.id)

    async def retry(self) -> Self:
        """Runs a failed or cancelled run again, under the same id and with fresh retries."""
        await self.client.ask(requests.RetryRun(id=self.id), object)
        return self

    async def reschedule(self, delay: Duration | None = None, at: Time | None = None) -> Self:
        await self.client.ask(requests.Reschedule(id=self.id, **conversions.due_fields(delay, at)), object)
        return self

    async def output(self) -> str:
        """An attempt that executes on another node is included from a second or two after the first call."""
        part = await self.client.ask(requests.GetOutput(id=self.id), requests.OutputPart)
        return part.data.decode(errors="replace")

    async def why(self) -> str:
        return await self.client.ask(requests.Why(id=self.id), str)


@dataclass(frozen=True)
class AsyncJobHandle:
    """Every attribute asks the node; `info` takes one snapshot."""

    client: AsyncClient = field(repr=False)
    name: str

    async def info(self) -> JobInfo:
        jobs = await self.client.ask(requests.ListJobs(job=self.name), list[JobInfo])
        return jobs[0]

    @property
    async def status(self) -> Status:
        info = await self.info()
        return info.status

    @property
    async def is_executing(self) -> bool:
        info = await self.info()
        return info.is_executing

    @property
    async def next_due(self) -> datetime | None:
        info = await self.info()
        return info.next_due

    async def enable(self) -> None:
        await self.client.ask(requests.SetEnabled(job=self.name, enabled=True), object)

    async def disable(self, wait: bool = True) -> None:
        """Stops the schedule, and returns once the current occurrence has ended."""
        await _disable(self.client, requests.SetEnabled(job=self.name, enabled=False), wait)

    async def wait(self, timeout: Duration | None = None) -> None:
        if current := await self.client.ask(requests.WaitJob(job=self.name), int):
            await self.client.ask(requests.WaitJob(job=self.name, occurrence=current), object, timeout)

    async def trigger(self, tasks: Iterable[Any] | None = None) -> list[AsyncRun[Any]]:
        ids = await self.client.ask(
            requests.Trigger(job=self.name, tasks=conversions.encode_tasks(tasks)), list[int]
        )
        return [AsyncRun(self.client, run_id) for run_id in ids]

    async def remove(self) -> None:
        await self.client.ask(requests.RemoveJob(job=self.name), object)

    async def why(self) -> str:
        return await self.client.ask(requests.Why(job=self.name), str)


@dataclass(frozen=True)
class AsyncGroup:
    client: AsyncClient = field(repr=False)
    name: str

    async def jobs(self) -> list[JobInfo]:
        return await self.client.ask(requests.ListJobs(group=self.name), list[JobInfo])

    async def enable(self) -> None:
        await self.client.ask(requests.SetEnabled(group=self.name, enabled=True), object)

    async def disable(self, wait: bool = True) -> None:
        await _disable(self.client, requests.SetEnabled(group=self.name, enabled=False), wait)

    async def trigger(self) -> list[AsyncRun[Any]]:
        """Starts an occurrence of every enabled member."""
        ids = await self.client.ask(requests.Trigger(group=self.name), list[int])
        return [AsyncRun(self.client, run_id) for run_id in ids]

    async def schedule(self, **options: Any) -> None:
        """Takes `cron`, `schedule` or `interval`, and their settings. With none, drops the stored schedule."""
        await self.client.ask(
            requests.ScheduleGroup(group=self.name, options=conversions.encode_job_options(options)), object
        )


async def _disable(client: AsyncClient, request: requests.SetEnabled, wait: bool) -> None:
    open_occurrences = await client.ask(request, dict[str, int])
    for job, occurrence in open_occurrences.items() if wait else ():
        await client.ask(requests.WaitJob(job=job, occurrence=occurrence), object)


async def find_page(client: AsyncClient, where: RunFilter, limit: int, brief: bool) -> Found:
    """One request. A search may give an empty page before its end."""
    limit = min(limit, requests.MAX_PAGE)
    if where.needs_search:
        return await client.ask(requests.FindRuns(where=where, limit=limit, brief=brief), Found)
    request = requests.ListRuns(
        state=where.state, job=where.job, key=where.key, before=where.before, limit=limit, brief=brief
    )
    runs = await client.ask(request, list[RunInfo])
    return Found(where=where, before=runs[-1].id if runs else None, count=len(runs), runs=runs)


async def find_within(
    client: AsyncClient, where: RunFilter, limit: int, brief: bool, budget_s: float = _BUDGET_S
) -> Found:
    """One page. Unless its `before` is None there may be more, even if the page is short or empty."""
    give_up_at = time.monotonic() + budget_s
    page = await find_page(client, where, limit, brief)
    if not where.needs_search:
        if page.runs and not (await find_page(client, replace(where, before=page.before), 1, True)).runs:
            page.before = None
        return page
    while (
        page.before
        and page.count < limit
        and page.size < requests.PAGE_BYTES
        and time.monotonic() < give_up_at
    ):
        step = await find_page(client, replace(page.where, before=page.before), limit - page.count, brief)
        runs = page.runs + step.runs
        page = replace(step, where=page.where, runs=runs, count=len(runs), size=page.size + step.size)
    return page


async def count_within(
    client: AsyncClient, action: Action, where: RunFilter, budget_s: float = _BUDGET_S
) -> Found:
    """Unless its `before` is None, the count is only of the runs from that id up."""
    give_up_at = time.monotonic() + budget_s
    total = await client.ask(requests.CountRuns(action=action, where=where), Found)
    while total.before is not None and time.monotonic() < give_up_at:
        rest = replace(total.where, before=total.before)
        step = await client.ask(requests.CountRuns(action=action, where=rest), Found)
        total.count, total.before = total.count + step.count, step.before
    return total


async def count_matches(client: AsyncClient, action: Action, where: RunFilter) -> Found:
    return await count_within(client, action, where, math.inf)


async def latest_failures(client: AsyncClient, limit: int) -> list[RunInfo]:
    return await client.ask(requests.ListLatestFailures(limit=limit), list[RunInfo])


async def failure_groups(client: AsyncClient, job: str | None, limit: int) -> Failures:
    """A group that has a new failure between two pages changes its place, and is not listed twice."""
    groups: dict[str, FailureGroup] = {}
    request = requests.ListFailures(
        job=getattr(job, "name", job), limit=max(1, min(limit, requests.MAX_GROUPS))
    )
    while True:
        page = await client.ask(request, Failures)
        groups |= {group.cause: group for group in page.groups}
        request = replace(request, offset=request.offset + request.limit)
        if request.offset >= min(limit, page.total):
            return replace(page, groups=list(groups.values())[: max(0, limit)])


async def change_matches(client: AsyncClient, action: Action, where: RunFilter) -> Changed:
    begun = await client.ask(requests.ChangeRuns(action=action, where=where), Changed)
    if begun.selection is None:
        return begun
    return await client.ask(requests.WaitSelection(selection=begun.selection), Changed)
