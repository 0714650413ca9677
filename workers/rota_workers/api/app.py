"""The user's collection of jobs and hooks."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from msgspec.structs import replace

from rota_protocol.client import ambient
from rota_protocol.client.ambient import find_transport
from rota_protocol.client.transport import Transport
from rota_protocol.errors import CeleryAttribute, Refused
from rota_protocol.jobs.limits import Limit
from rota_protocol.messages.reports import REPORT_JOB
from rota_protocol.messages.work import Function
from rota_protocol.system.home import PathLike, refuse_url
from rota_protocol.values.times import Duration, seconds
from rota_workers.api.current import Current
from rota_workers.api.job import Job
from rota_workers.api.job_keywords import JobKeywords
from rota_workers.api.parameters import takes_an_argument
from rota_workers.api.submit_hooks import SubmitHook

if TYPE_CHECKING:
    from rota_workers.tracing.tracer import Tracer
    from rota_workers.tracing.tracers import Tracers

P = ParamSpec("P")
R = TypeVar("R")
Hook = TypeVar("Hook", bound=Callable[..., Any])
HeaderHook = TypeVar("HeaderHook", bound=Callable[[str, dict[str, str]], object])


class JobDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Job[P, Coroutine[Any, Any, R], R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Job[P, R, R]: ...


class App:
    """Making one starts and connects nothing. `home` or `url` is where its jobs are submitted by default."""

    if not TYPE_CHECKING:
        task = CeleryAttribute("task", "@app.job")

    def __init__(
        self, *, home: PathLike | None = None, url: str | None = None, token: str | None = None
    ) -> None:
        refuse_url(home)
        self.home, self.url, self.token = home, url, token
        self.jobs: dict[str, Job[..., Any, Any]] = {}
        self.start_hooks: list[Callable[[], Any]] = []
        self.run_hooks: list[Callable[[Current], Any]] = []
        self._limits: dict[str, Limit] = {}
        self.submit_hooks: list[SubmitHook] = []
        self.tracers: Tracers | None = None

    @overload
    def job(
        self,
        function: Callable[P, Coroutine[Any, Any, R]],
        /,
        *,
        name: str | None = None,
        **options: Unpack[JobKeywords],
    ) -> Job[P, Coroutine[Any, Any, R], R]: ...
    @overload
    def job(
        self, function: Callable[P, R], /, *, name: str | None = None, **options: Unpack[JobKeywords]
    ) -> Job[P, R, R]: ...
    @overload
    def job(self, /, *, name: str | None = None, **options: Unpack[JobKeywords]) -> JobDecorator: ...
    def job(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        **options: Unpack[JobKeywords],
    ) -> Any:
        """Declares a function as a job. docs/reference.md lists the options."""

        def declare(function: Callable[..., Any]) -> Job[..., Any, Any]:
            if not callable(function):
                raise Refused(f"@app.job takes a function, not {function!r:.80}; give a name as name=")
            return self._add(Job(self, function, name or getattr(function, "__name__", ""), {**options}))

        return declare if function is None else declare(function)

    def reminders(
        self,
        name: str,
        *,
        get_next: Callable[..., Any],
        bump: Callable[..., Any],
        remind: Callable[..., Any] | None = None,
        deserialize: Callable[..., Any] | None = None,
        on_error: Callable[..., Any] | None = None,
        interval: Duration = "1m",
        retry: Duration = "15s",
        concurrency: int = 1,
        **options: Any,
    ) -> Job[..., Any, int]:
        """Declares a job that sends reminders for entities in your own database."""
        from rota_workers.api.reminders import Reminders  # imported late, as most apps never need it

        loop = Reminders(get_next, bump, remind, deserialize, on_error, seconds(retry, "retry"))
        if "tasks" in options:
            raise Refused(f"reminders {name!r} take no tasks: get_next says what there is to do")
        # The default retries make the job back off while `get_next` is failing.
        fixed = {"interval": interval, "concurrency": concurrency}
        return self._add(Job(self, loop.run, name, {"retries": 3} | options | fixed, is_reminder=True))

    def on_worker_start(self, hook: Hook) -> Hook:
        """Runs once in each worker, before its first job. It may be async."""
        self.start_hooks.append(hook)
        return hook

    def around_run(self, hook: Hook) -> Hook:
        """Wraps each attempt. The hook yields once or returns a context manager, and may take the attempt."""
        manager: Callable[..., Any] = hook
        if inspect.isgeneratorfunction(hook):
            manager = contextlib.contextmanager(hook)
        elif inspect.isasyncgenfunction(hook):
            manager = contextlib.asynccontextmanager(hook)
        self.run_hooks.append(manager if takes_an_argument(hook) else lambda _: manager())
        return hook

    def on_submit(self, hook: HeaderHook) -> HeaderHook:
        """Runs in the submitting process before each submit of the app's jobs, and may change its headers."""
        if inspect.iscoroutinefunction(hook):
            raise Refused(
                "on_submit takes a plain function, as it also runs for submits outside any event loop"
            )
        self.submit_hooks.append(lambda job, headers: contextlib.nullcontext(hook(job, headers)))
        return hook

    def add_tracer(self, name: str, tracer: Tracer) -> bool:
        """For `rota.otel` and `rota.sentry`. Returns False, and does nothing, if the app has one of that name."""
        from rota_workers.tracing.tracers import REPORT_OPTIONS, Tracers

        if self.tracers is None:
            self.tracers = Tracers()
            self.run_hooks.insert(0, self.tracers.around_run)  # the other hooks' errors are the attempt's too
            # `Job` refuses the names that are reserved for Rota's own jobs.
            report: Job[..., Any, Any] = Job(self, self.tracers.report_killed, "report", REPORT_OPTIONS)
            report.name, report.declaration = REPORT_JOB, replace(report.declaration, name=REPORT_JOB)
            self._add(report)
        if name in self.tracers.by_name:
            return False
        self.tracers.by_name[name] = tracer
        self.submit_hooks.append(tracer.submitting)
        return True

    def catalog(self) -> list[Function]:
        return [
            replace(job.declaration, has_retry_on=bool(job.retry_on), makes_pool=job.makes_pool)
            for job in self.jobs.values()
        ]

    def transport(self) -> Transport:
        return ambient.current_transport() or find_transport(self.home, self.url, self.token)

    def _add(self, job: Job[..., Any, Any]) -> Job[..., Any, Any]:
        if job.name in self.jobs:
            raise Refused(f"two jobs are named {job.name!r}; give one of them another name=")
        if job.limit:
            first = self._limits.setdefault(job.limit.name, job.limit)
            if first.settings != job.limit.settings:
                raise Refused(
                    f"job {job.name!r}: limit {first.name!r} is defined twice, in different ways; "
                    "define it once, and give every job that object or its name"
                )
        self.jobs[job.name] = job
        return job
