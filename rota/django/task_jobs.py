"""The job that stands for each of Django's tasks. It calls the task as `django.tasks` prescribes."""

from __future__ import annotations

import inspect
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from asgiref.sync import sync_to_async
from django.tasks import Task, TaskContext, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from rota.django import task_results
from rota.django.django_app import app, client
from rota_protocol.messages.work import Stop
from rota_workers.api.current import Fail, Retry, current
from rota_workers.api.job import Job

# Any other annotation would have Rota convert an argument that Django promises to pass as plain JSON.
_PLAIN_TYPES = {kind.__name__: kind for kind in (bool, int, float, str, list, dict)}
_registering = threading.Lock()


def register(task: Task[..., Any]) -> None:
    """The first task of a function is the one that its decorator made. Later ones come from `using`."""
    name = task.module_path
    with _registering:
        known = task_results.declared.get(name)
        if known is None or known.func is not task.func:
            if known:  # its module has been imported again
                del app.jobs[name]
            options: dict[str, Any] = {"priority": int(task.priority)} if task.priority else {}
            app.job(_job_function(task), name=name, pool=task.queue_name, **options)
            task_results.declared[name] = task


def job_of(task: Task[..., Any]) -> Job[..., Any, Any]:
    job = app.jobs[task.module_path]
    if (name := task_results.job_name(task)) != job.name:
        original, job = job, object.__new__(type(job))
        vars(job).update(vars(original), name=name)
    return job


def _job_function(task: Task[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        result = _start()
        try:
            value = normalize_json(task.func(*_context(result), *args, **kwargs))
        except BaseException as error:
            _fail(result, error)
            raise
        _succeed(result, value)
        return value

    async def run_async(*args: Any, **kwargs: Any) -> Any:
        # Receivers may use the ORM. `sync_to_async` also lets them see the exception that is being handled.
        result = await sync_to_async(_start)()
        try:
            value = normalize_json(await task.func(*_context(result), *args, **kwargs))
        except BaseException as error:
            await sync_to_async(_fail)(result, error)
            raise
        await sync_to_async(_succeed)(result, value)
        return value

    function: Any = run_async if inspect.iscoroutinefunction(task.func) else run
    if hasattr(task.func, "__wrapped__"):
        # A decorator may change the arguments, so the job is shown to Rota as decorated too.
        function.__wrapped__ = _with_parameters(lambda: None, task)
        function.__annotations__ = function.__wrapped__.__annotations__
        return function  # type: ignore[no-any-return]
    return _with_parameters(function, task)


def _with_parameters(function: Any, task: Task[..., Any]) -> Callable[..., Any]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        signature = inspect.signature(task.func, annotation_format=Format.STRING)
    else:
        signature = inspect.signature(task.func)
    parameters = [
        parameter.replace(annotation=_plain(parameter.annotation))
        for parameter in list(signature.parameters.values())[task.takes_context :]
    ]
    function.__signature__ = inspect.Signature(parameters)
    function.__annotations__ = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
    return function  # type: ignore[no-any-return]


def _plain(annotation: object) -> object:
    name = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return _PLAIN_TYPES.get(name, inspect.Parameter.empty)


def _context(result: TaskResult[..., Any]) -> list[TaskContext[..., Any]]:
    return [TaskContext(task_result=result)] if result.task.takes_context else []


def _start() -> TaskResult[..., Any]:
    result = task_results.read(client().run(current().id))
    now = timezone.now()
    task_results.update(result, started_at=result.started_at or now, last_attempted_at=now)
    task_started.send_robust(type(result.task.get_backend()), task_result=result)
    return result


def _succeed(result: TaskResult[..., Any], value: Any) -> None:
    _finish(result, TaskResultStatus.SUCCESSFUL, _return_value=value)


def _fail(result: TaskResult[..., Any], error: BaseException) -> None:
    if isinstance(error, SystemExit) and not error.code:  # the node counts this as returning None
        _succeed(result, None)
        return
    errors = list(result.errors)
    if not isinstance(error, Retry):
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        errors.append(
            TaskError(exception_class_path=path, traceback="".join(traceback.format_exception(error)))
        )
    _finish(
        result, TaskResultStatus.READY if _will_run_again(error) else TaskResultStatus.FAILED, errors=errors
    )


def _will_run_again(error: BaseException) -> bool:
    attempt = current()
    if attempt.stop_asked not in (Stop.NONE, Stop.TIMEOUT):
        return attempt.stop_asked is not Stop.CANCEL
    return isinstance(error, Retry) or not (attempt.is_last_attempt or isinstance(error, Fail))


def _finish(result: TaskResult[..., Any], status: TaskResultStatus, **fields: Any) -> None:
    """A receiver's error is logged, and changes nothing: the task's work is done."""
    finished_at = None if status is TaskResultStatus.READY else timezone.now()
    task_results.update(result, status=status, finished_at=finished_at, **fields)
    task_finished.send_robust(type(result.task.get_backend()), task_result=result)
