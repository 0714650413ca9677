"""The back end for `django.tasks`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

from django.apps import apps
from django.core import checks
from django.tasks import Task, TaskResult, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone
from django.utils.json import normalize_json

from rota.django import task_jobs, task_results
from rota.django.django_app import app, client
from rota_protocol.client.sync import Client, Run
from rota_protocol.errors import NotFound, Refused
from rota_protocol.jobs.submit_options import SubmitKeywords

P = ParamSpec("P")
R = TypeVar("R")


class Backend(BaseTaskBackend):
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def validate_task(self, task: Task[..., Any]) -> None:
        """Django calls this as each task is defined, which is how its job comes to be declared."""
        super().validate_task(task)
        try:
            task_jobs.register(task)
        except Refused as error:
            raise InvalidTask(str(error)) from None

    def enqueue(self, task: Task[P, R], args: Any, kwargs: Any) -> TaskResult[P, R]:
        """It stores the run at once, also inside a transaction, as Django documents."""
        self.validate_task(task)
        args, kwargs = normalize_json(args), normalize_json(kwargs)
        run = _submit(client(), task, args, kwargs)
        result = task_results.of_new_run(task, run.id, args, kwargs)
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult[..., Any]:
        if not re.fullmatch("[1-9][0-9]{0,17}", str(result_id)):
            raise TaskResultDoesNotExist(result_id)
        try:
            return task_results.read(client().run(int(result_id)))
        except NotFound:
            raise TaskResultDoesNotExist(result_id) from None

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        if apps.is_installed("rota.django"):
            return []
        message = f"TASKS[{self.alias!r}] uses Rota, so 'rota.django' must be in INSTALLED_APPS."
        return [checks.Error(message, id="rota.E001")]


def _submit(node: Client, task: Task[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Run[Any]:
    declared, job = task_results.declared[task.module_path], task_jobs.job_of(task)
    options: SubmitKeywords = {"headers": task_results.headers_for(task)}
    if task.priority != declared.priority:
        options["priority"] = int(task.priority)
    if due := task.run_after:
        options["at"] = (
            due if timezone.is_aware(due) else timezone.make_aware(due, timezone.get_default_timezone())
        )
    try:
        try:
            return node.submit(job, args, kwargs, **options)
        except NotFound:
            if task.queue_name == declared.queue_name:
                raise
        _add_job_for_queue(node, job.name, task)
        return node.submit(job, args, kwargs, **options)
    except NotFound as error:
        raise NotFound(
            f"{error}. Workers know the tasks in each app's tasks.py and jobs.py, and in the modules that "
            "ROTA['imports'] names, as of the node's last reload"
        ) from None


def _add_job_for_queue(node: Client, name: str, task: Task[..., Any]) -> None:
    """A job has one pool, so a task that is sent to another queue needs a second job."""
    from rota.testing import Node

    # The test kit has only the pools that the code names, and runs the jobs of all alike.
    pool = {} if isinstance(node.transport, Node) else {"pool": task.queue_name}
    node.add_job(name, method=task.module_path, **pool)


def _backends() -> list[Backend]:
    return [backend for backend in task_backends.all() if isinstance(backend, Backend)]


def register_tasks_in(modules: Iterable[ModuleType]) -> None:
    """A task that is defined for another back end can come to this one through `using(backend=...)`."""
    if _backends():
        for module in modules:
            for value in list(vars(module).values()):
                if issubclass(type(value), Task):  # `isinstance` would evaluate a lazy object
                    task_jobs.register(value)
    # A node learns the queues as it starts. This tells it of those that a reload brings.
    queues = queue_names()
    for name, task in task_results.declared.items():
        app.jobs[name].makes_pool = task.queue_name in queues


def queue_names() -> list[str]:
    """Those that every node is to have a pool for."""
    backends = [backend for backend in _backends() if backend.options.get("create_pools", True)]
    declared = [task.queue_name for task in task_results.declared.values()] if backends else []
    return sorted(set(declared).union(*(backend.queues for backend in backends)))
