"""Rota: a job scheduler and process supervisor. Importing it starts and connects nothing."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from rota_protocol.client.aio import AsyncClient, AsyncGroup, AsyncJobHandle, AsyncRun
from rota_protocol.client.sync import Client, Group, JobHandle, Run
from rota_protocol.errors import Error, NotFound, Refused, RunCancelled, RunFailed, Unavailable
from rota_protocol.model import Attempt, ErrorInfo, JobInfo, NodeInfo, Previous, RunInfo, State, Status
from rota_workers.app import App
from rota_workers.current import Current, Fail, Interrupted, Retry, current
from rota_workers.job import Job

if TYPE_CHECKING:
    from rota import testing
    from rota.embedding import serve
    from rota_workers.periodic import Periodic

__version__ = "0.1.0"

__all__ = [
    "App", "AsyncClient", "AsyncGroup", "AsyncJobHandle", "AsyncRun", "Attempt", "Client", "Current", "Error",
    "ErrorInfo", "Fail", "Group", "Interrupted", "Job", "JobHandle", "JobInfo", "NodeInfo", "NotFound",
    "Periodic", "Previous", "Refused", "Retry", "Run", "RunCancelled", "RunFailed", "RunInfo", "State",
    "Status", "Unavailable", "current", "serve", "testing",
]  # fmt: skip

# Imported on first use, because they bring in asyncio, subprocess or the scheduler.
_LAZY = {"Periodic": "rota_workers.periodic", "serve": "rota.embedding"}


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "testing":
            return importlib.import_module("rota.testing")
        if name in _LAZY:
            return getattr(importlib.import_module(_LAZY[name]), name)
        raise AttributeError(f"module 'rota' has no attribute {name!r}")
