"""A node's settings, as data. `toml_file` reads them."""

from __future__ import annotations

import re
from typing import Any, Literal

from msgspec import Struct, field

from rota_protocol.errors import Refused
from rota_protocol.jobs.options import (
    Count,
    Layer,
    Positive,
)

# Every page of the dashboard but the overview is in here, which leaves all other paths free for the API.
DASHBOARD_PAGES = "/ui"
GROUP_OPTIONS = ("cron", "schedule", "interval", "timezone", "jitter", "missed")


class Pool(Struct, frozen=True):
    min: Count = 2
    # On a machine with many cores, `toml_file` gives a higher default.
    max: Positive = 16
    slots: Positive = 1
    max_memory: int | None = None
    max_runs: Positive | None = None
    idle_timeout: float = 10.0
    threads: Positive = 1

    @property
    def lanes(self) -> int:
        """The most runs that one worker executes at once. It uses its slots or its threads, and never both."""
        return max(self.slots, self.threads)


class Web(Struct, frozen=True):
    listen: str = "127.0.0.1:8765"
    endpoint: str = "/api"

    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        if not (host and "/" not in host and re.fullmatch("[0-9]{1,5}", port) and int(port) < 2**16):
            raise Refused(f"listen must be HOST:PORT, such as 127.0.0.1:8765, not {self.listen!r}")
        return host, int(port)

    def prefix(self) -> str:
        """What the API's routes begin with."""
        path = f"/{self.endpoint.strip('/')}".rstrip("/")
        if not re.fullmatch(r"(/[\w-][\w.-]*)*", path, re.ASCII):
            raise Refused(f"endpoint must be a plain path such as /api, not {self.endpoint!r}")
        if f"{path}/".startswith(f"{DASHBOARD_PAGES}/"):
            raise Refused(f"endpoint cannot be in {DASHBOARD_PAGES}, where the dashboard's pages are")
        return path


class JobTable(Struct, frozen=True):
    connection: str
    options: Layer
    table: str = "job"
    channel: str = "newJob"
    exclusive: Literal["user", "name+user"] = "user"
    time_unit: Literal["ms", "s"] = "ms"


class Probe(Struct, frozen=True):
    """It has one of `http` and `command`."""

    http: str | None = None
    command: str | list[str] | None = None
    every: float = 10.0
    timeout: float = 5.0
    failures: Positive = 3


class Service(Struct, frozen=True):
    command: str | list[str]
    count: Count = 1
    cwd: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    user: str | None = None
    # HOST:PORT, or an absolute path.
    listen: str | None = None
    listen_group: str | None = None
    ready: Literal["notify"] | float | Probe = 1.0
    ready_timeout: float = 30.0
    health: Probe | None = None
    after: list[str] = field(default_factory=list)
    backoff: float = 0.1
    backoff_max: float = 10.0
    stop_signal: str = "TERM"
    kill_after: float = 10.0
    on_reload: Literal["restart", "keep"] = "restart"
    log_size: int = 50 * 10**6
    remote_restart: bool = False


class Settings(Struct, frozen=True, kw_only=True):
    """The keys of the file. Durations are in seconds and sizes in bytes."""

    app: str | None = None
    timezone: str | None = None
    database: str | None = None
    schema: str = "rota"
    lease: float = 10.0
    keep: float = 7 * 86400.0
    keep_size: int = 2 * 10**9
    grace: float | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"
    log_output: bool = False
    env_file: str | None = None
    socket: str | None = None
    socket_group: str | None = None
    defaults: Layer = field(default_factory=dict)
    pools: dict[str, Pool] = field(default_factory=lambda: {"default": Pool()})
    jobs: dict[str, Layer] = field(default_factory=dict)
    groups: dict[str, Layer] = field(default_factory=dict)
    limits: dict[str, dict[str, Any]] = field(default_factory=dict)
    services: dict[str, Service] = field(default_factory=dict)
    web: Web | None = None
    job_table: JobTable | None = None


class Config(Settings, frozen=True, kw_only=True):
    """`folder` is the project's, with its symlinks as they stood when the file was read."""

    folder: str = "."
    # What `env_file` adds to the real environment.
    environment: dict[str, str] = field(default_factory=dict)
