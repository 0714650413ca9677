"""Rota: a job scheduler and process supervisor. Importing it starts and connects nothing."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rota import otel as otel
    from rota import sentry as sentry
    from rota import testing
    from rota.embedding import serve
    from rota.periodic import Periodic
    from rota.reminder_table import ReminderTable
    from rota_protocol.client.aio import AsyncClient, AsyncGroup, AsyncJobHandle, AsyncRun
    from rota_protocol.client.sync import Client, Group, JobHandle, Run
    from rota_protocol.errors import Error, Forbidden, NotFound, Refused, RunCancelled, RunFailed, Unavailable
    from rota_protocol.jobs.limits import Limit
    from rota_protocol.messages.history import FailureGroup
    from rota_protocol.messages.model import (
        Attempt,
        ErrorInfo,
        JobInfo,
        NodeInfo,
        Pause,
        Previous,
        RunInfo,
        State,
        Status,
    )
    from rota_protocol.messages.services import InstanceInfo, ServiceInfo
    from rota_protocol.messages.steps import Step
    from rota_protocol.version import RELEASE as __version__
    from rota_workers.api.app import App
    from rota_workers.api.current import Current, Fail, Interrupted, Retry, Throttled, current
    from rota_workers.api.job import Job
    from rota_workers.workflows.state import WorkflowError
    from rota_workers.workflows.steps import step, step_async
    from rota_workers.workflows.waits import (
        call,
        call_async,
        gather,
        gather_async,
        receive,
        receive_async,
        sleep,
        sleep_async,
    )

__all__ = [
    "App", "AsyncClient", "AsyncGroup", "AsyncJobHandle", "AsyncRun", "Attempt", "Client", "Current", "Error",
    "ErrorInfo", "Fail", "FailureGroup", "Forbidden",
    "Group", "InstanceInfo", "Interrupted", "Job", "JobHandle", "JobInfo", "Limit", "NodeInfo", "NotFound", "Pause",
    "Periodic", "Previous", "Refused", "ReminderTable", "Retry", "Run", "RunCancelled", "RunFailed",
    "RunInfo", "ServiceInfo", "State", "Status", "Step", "Throttled", "Unavailable", "WorkflowError", "__version__",
    "call", "call_async", "current", "gather", "gather_async", "receive", "receive_async", "serve", "sleep",
    "sleep_async", "step", "step_async", "testing",
]  # fmt: skip

# Each name is imported on first use, so that a program pays only for the parts that it needs.
_MODULES = {
    "rota_protocol.client.aio": "AsyncClient AsyncGroup AsyncJobHandle AsyncRun",
    "rota_protocol.client.sync": "Client Group JobHandle Run",
    "rota_protocol.errors": "Error Forbidden NotFound Refused RunCancelled RunFailed Unavailable",
    "rota_protocol.messages.model": "Attempt ErrorInfo JobInfo NodeInfo Pause Previous RunInfo State Status",
    "rota_protocol.jobs.limits": "Limit",
    "rota_workers.api.app": "App",
    "rota_workers.api.current": "Current Fail Interrupted Retry Throttled current",
    "rota_workers.api.job": "Job",
    "rota_protocol.messages.history": "FailureGroup",
    "rota_protocol.messages.services": "InstanceInfo ServiceInfo",
    "rota_protocol.messages.steps": "Step",
    "rota_workers.workflows.state": "WorkflowError",
    "rota_workers.workflows.steps": "step step_async",
    "rota_workers.workflows.waits": "call call_async gather gather_async receive receive_async sleep sleep_async",
    "rota.periodic": "Periodic",
    "rota.reminder_table": "ReminderTable",
    "rota.embedding": "serve",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return importlib.import_module("rota_protocol.version").RELEASE
        # `otel` and `sentry` are not in `__all__`, where they would make `import *` need their extras.
        if name in ("otel", "sentry", "testing"):
            return importlib.import_module(f"rota.{name}")
        for module, names in _MODULES.items():
            if name in names.split():
                return globals().setdefault(name, getattr(importlib.import_module(module), name))
        raise AttributeError(f"module 'rota' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
