"""What the supervisor and a worker tell each other."""

from __future__ import annotations

import signal

from msgspec import Raw, Struct

from rota_protocol.version import UNSTATED, Version

# Ignored by default and all but unused, so it disturbs neither users' handlers nor their children.
INTERRUPT_SIGNAL = signal.SIGURG


class Launch(Struct, tag=True):
    """All that a new worker is told."""

    worker: str
    home: str
    folder: str
    app: str | None
    output_fd: int
    slots: int = 1
    max_runs: int | None = None
    max_memory: int | None = None
    log_level: str = "info"
    # Identifies the processes of the worker's node. It is None for a worker that only inspects an app.
    mark: str | None = None
    # The user's soft limit on descriptors. The supervisor has raised its own, which a child inherits.
    open_files: int | None = None
    version: Version = UNSTATED
    threads: int = 1
    log_output: bool = False


class Quit(Struct, tag=True):
    pass


class Loaded(Struct, tag=True):
    functions: Raw
    version: Version = UNSTATED


class LoadFailed(Struct, tag=True):
    error: str
