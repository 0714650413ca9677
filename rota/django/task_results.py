"""A run, as Django's `TaskResult`. Its task is looked up among those that this process has defined, never imported."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from datetime import datetime
from typing import Any, ParamSpec, TypeVar, cast

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus, task_backends
from django.tasks.base import TaskError
from django.utils import timezone
from django.utils.json import normalize_json

from rota_protocol.client.sync import Run
from rota_protocol.errors import NotFound
from rota_protocol.messages.model import FINAL, Attempt, RunInfo, State
from rota_protocol.values import codec
from rota_workers.api.current import Retry

P = ParamSpec("P")
R = TypeVar("R")

# Each task as its decorator made it, by its dotted path.
declared: dict[str, Task[..., Any]] = {}

_BACKEND, _RUN_AFTER = "django-backend", "django-run-after"
_RETRY = f"{Retry.__module__}.{Retry.__qualname__}"
_STATUSES = {
    State.RUNNING: TaskResultStatus.RUNNING,
    State.SUCCEEDED: TaskResultStatus.SUCCESSFUL,
    State.FAILED: TaskResultStatus.FAILED,
    State.CANCELLED: TaskResultStatus.FAILED,
}


def job_name(task: Task[..., Any]) -> str:
    is_own_queue = task.queue_name == declared[task.module_path].queue_name
    return task.module_path if is_own_queue else f"{task.module_path}@{task.queue_name}"


def headers_for(task: Task[..., Any]) -> dict[str, str] | None:
    """What `using` has changed, and a run's record would not tell."""
    headers = {_RUN_AFTER: task.run_after.isoformat()} if task.run_after else {}
    if task.backend != declared[task.module_path].backend:
        headers[_BACKEND] = task.backend
    return headers or None


def of_new_run(
    task: Task[P, R], run_id: int, args: Sequence[Any], kwargs: dict[str, Any]
) -> TaskResult[P, R]:
    return TaskResult(
        task=task,
        id=str(run_id),
        status=TaskResultStatus.READY,
        enqueued_at=timezone.now(),
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=list(args),
        kwargs=kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def update(instance: object, **fields: object) -> None:
    """Django's records are frozen, and its own back ends fill them in this way too."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)


def read(run: Run[Any]) -> TaskResult[..., Any]:
    """Raises NotFound if there is no such run, or it is no task's."""
    info = run.info()
    is_on_first_attempt = info.attempts <= 1 and info.state in (State.RUNNING, State.SUCCEEDED)
    earlier = [] if is_on_first_attempt or not (info.attempts or info.error) else run.attempts()
    workers = {attempt.number: attempt.worker for attempt in earlier}
    workers[info.attempts] = info.worker or workers.get(info.attempts)
    starts = [attempt.started for attempt in earlier] + ([info.started] if info.started else [])
    try:
        args, kwargs = cast(Any, normalize_json([info.args, info.kwargs]))
    except (TypeError, ValueError):  # it was submitted by its job's name, with values that JSON lacks
        args, kwargs = codec.jsonable([info.args, info.kwargs])
    result = of_new_run(_task_of(info), info.id, args, kwargs)
    update(
        result,
        status=_STATUSES.get(info.state, TaskResultStatus.READY),
        enqueued_at=_for_django(info.created),
        started_at=_for_django(min(starts, default=None)),
        last_attempted_at=_for_django(max(starts, default=None)),
        finished_at=_for_django(info.ended if info.state in FINAL else None),
        errors=_errors(info, earlier),
        worker_ids=[workers.get(number) or "" for number in range(1, info.attempts + 1)],
        _return_value=info.result,
    )
    return result


def _task_of(info: RunInfo) -> Task[..., Any]:
    path, _, queue = info.job.partition("@")
    if path not in declared:
        raise NotFound(f"run {info.id} is of {info.job}, which is no task")
    # `using` would validate the copy, but the run may be older than the settings.
    task = object.__new__(type(declared[path]))
    update(task, **{field.name: getattr(declared[path], field.name) for field in dataclasses.fields(task)})
    update(task, priority=info.priority, queue_name=queue or task.queue_name)
    if info.headers.get(_BACKEND) in task_backends.settings:
        update(task, backend=info.headers[_BACKEND])
    with contextlib.suppress(KeyError, ValueError):
        update(task, run_after=datetime.fromisoformat(info.headers[_RUN_AFTER]))
    return task


def _errors(info: RunInfo, earlier: list[Attempt]) -> list[TaskError]:
    errors = [_error(one.error_class, one.error) for one in earlier if one.error_class != _RETRY]
    if info.state is State.FAILED:
        errors.append(_error(info.error_class, info.error or ""))
    elif info.state is State.CANCELLED:
        errors.append(_error("rota.RunCancelled", f"run {info.id} of {info.job} was cancelled"))
    return errors


def _error(class_path: str | None, text: str) -> TaskError:
    """A timeout or a worker's death raised nothing, and Django wants a class all the same."""
    stand_in = "builtins.TimeoutError" if text.startswith("Timeout:") else "rota.RunFailed"
    return TaskError(exception_class_path=class_path or stand_in, traceback=text)


def _for_django(moment: datetime | None) -> datetime | None:
    if moment is None or settings.USE_TZ:
        return moment
    return timezone.make_naive(moment, timezone.get_default_timezone())
