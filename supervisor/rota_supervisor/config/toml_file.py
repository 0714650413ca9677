"""Reading `rota.toml`."""

from __future__ import annotations

import os
import re
import tomllib
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from rota_protocol.client.locating import database_in
from rota_protocol.errors import Refused
from rota_protocol.jobs import limits
from rota_protocol.jobs.options import (
    SCHEDULE_OPTIONS,
    Layer,
    Options,
    check_job_name,
    read_layer,
)
from rota_protocol.system import project_environment
from rota_protocol.system.home import Home, find_config, working_folder
from rota_protocol.values import times
from rota_supervisor.config import capacity, crontab_mistakes
from rota_supervisor.config.known_keys import check_keys, read_group
from rota_supervisor.config.services import read_services
from rota_supervisor.config.settings import Config, JobTable, Pool, Settings, Web
from rota_supervisor.config.tables import as_table, read_each, read_struct

MAX_SLOTS = 10_000
MAX_THREADS = 1_000
_TABLE_JOB_OPTIONS = (
    "command", "timeout", "kill_after", "pool", "cwd", "env", "inherit_env", "user", "concurrency",
    "on_failure", "on_output",
)  # fmt: skip


class Source(Struct, frozen=True):
    """Where the config comes from, so that a reload can read it again."""

    folder: str
    file: str | None
    overrides: dict[str, Any]
    # Settings that a framework gives, which apply where the file does not have them.
    fallbacks: dict[str, Any] = {}
    # If this home has no SQLite store and no `database` is set, the store is the one that ROTA_URL names.
    home: str | None = None

    @classmethod
    def find(cls, file: Path | None = None, **overrides: Any) -> Source:
        file = working_folder() / file if file else find_config()
        given = {name: value for name, value in overrides.items() if value is not None}
        return cls(str(file.parent if file else working_folder()), str(file) if file else None, given)

    @property
    def path(self) -> Path:
        """Where the file is, or would be."""
        return Path(self.file or os.path.join(self.folder, "rota.toml"))

    def read(self) -> Config:
        file, folder = self.path, os.path.realpath(self.folder)
        try:
            exists = self.file or file.exists()
            table = _parse(file.read_text(encoding="utf-8-sig")) if exists else {}
            for name, value in self.fallbacks.items():
                given = table.get(name, value)
                table[name] = value | given if isinstance(value, dict) and isinstance(given, dict) else given
            if "web" in self.overrides:
                table.setdefault("web", {})
            table |= {name: value for name, value in self.overrides.items() if name != "web"}
            added = {}
            if "env_file" in table:
                added = project_environment.read_env_file(
                    project_environment.resolve(table["env_file"], folder)
                )
            if url := os.environ.get("ROTA_DATABASE") or added.get("ROTA_DATABASE"):
                table["database"] = url
            named = store_of_clients(added)
            if named and "database" not in table and self.home and not Home(self.home).store.exists():
                table |= {"database": named[0]} | ({"schema": named[1]} if named[1] else {})
            return replace(read_config(table, folder), environment=added)
        except UnicodeDecodeError:
            raise Refused(f"{file} is not UTF-8 text; save it as UTF-8") from None
        except OSError as error:
            raise Refused(f"cannot read {file}: {error.strerror}") from None
        except Refused as error:
            raise Refused(f"{file}: {error}") from None

    def read_into_environment(self) -> Config:
        """For a process that soon exits, and whose libraries need the env file's variables, as libpq does."""
        config = self.read()
        os.environ.update(config.environment)
        return config


def store_of_clients(from_env_file: dict[str, str]) -> tuple[str, str | None] | None:
    """The database and schema that ROTA_URL names."""
    return database_in(os.environ.get("ROTA_URL") or from_env_file.get("ROTA_URL", ""))


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise Refused("it is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise Refused(f"{error}{_syntax_hint(text, str(error))}") from None


def _syntax_hint(text: str, error: str) -> str:
    """It never quotes the line, which may hold a password."""
    if not (place := re.search(r"line (\d+), column (\d+)", error)):
        return ""
    line = text.split("\n")[int(place[1]) - 1]
    # A curly quote or a no-break space, pasted from a page, looks like the right character.
    if not (found := line[int(place[2]) - 1 :][:1]).isascii():
        return f"; the character there is {unicodedata.name(found, ascii(found))}"
    if "\\%" in line:
        return "; only a crontab needs \\%, so write a plain %"
    if re.match(r"\s*(@\w+|[\d*][\d*,/-]*\s+[\d*])", line):
        return "; a crontab's line becomes a [jobs.NAME] table, which `rota import-crontab` writes"
    if error.startswith(("Invalid value", "Expected newline")) and re.match(r"""[^=]+=\s*[^\s"'\[{]""", line):
        return "; text needs quotes"
    if error.startswith(("Unescaped", "Expected newline")) and re.match(r"""[^=]+=\s*["']""", line):
        return "; text that holds quotes or backslashes goes between ''' and '''"
    return ""


def read_config(table: dict[str, Any], folder: str) -> Config:
    readers: dict[str, Callable[[Any, str], Any]] = {
        "keep": times.seconds,
        "grace": times.seconds,
        "lease": _read_lease,
        "keep_size": times.size,
        "log_level": lambda level, _: str(level).lower(),
        "timezone": lambda name, _: str(times.zone(str(name))),
        "socket": lambda path, _: (
            os.path.join(folder, os.path.expanduser(path)) if isinstance(path, str) else path
        ),
        "database": _read_database,
        "defaults": _read_defaults,
        "pools": lambda pools, _: read_each({"default": {}} | as_table(pools, "pools"), "pools", _read_pool),
        "jobs": lambda jobs, _: read_each(jobs, "jobs", _read_job),
        "groups": lambda groups, _: read_each(groups, "groups", read_group),
        "limits": lambda tables, _: read_each(tables, "limits", limits.read_settings),
        "services": lambda tables, _: read_services(tables, folder),
        "web": _read_web,
        "job_table": _read_job_table,
    }
    settings = read_struct({"pools": {}} | table, Settings, readers, "")
    for name in settings.jobs:
        check_job_name(name)
    for name in settings.limits:
        limits.check_limit_name(name)
    if not 0 < len(settings.schema.encode()) <= 63 or "\0" in settings.schema:
        raise Refused("schema must be 1 to 63 bytes without a NUL")
    if settings.socket_group and not settings.socket:
        raise Refused("socket_group needs `socket`, a path outside the home, which only its owner can enter")
    return Config(folder=folder, **{name: getattr(settings, name) for name in Settings.__struct_fields__})


def _read_job(table: dict[str, Any], where: str) -> Layer:
    for key, value in table.items():
        if isinstance(value, dict) and value.keys() & {"command", "method"} and key not in ("env", "kwargs"):
            section, _, name = where.strip("[]").partition(".")
            raise Refused(f'{where}: a name with a dot needs quotes, as in [{section}."{name}.{key}"]')
    check_keys(table, Options.__struct_fields__, where)
    layer = read_layer(table, where)
    crontab_mistakes.check(layer, where)
    return layer


def _read_web(table: Any, _: str) -> Web:
    web = read_struct(as_table(table, "[web]"), Web, {}, "[web]")
    try:
        web.address(), web.prefix()
    except Refused as error:
        raise Refused(f"[web]: {error}") from None
    return web


def _read_lease(duration: Any, what: str) -> float:
    if not 1 <= (lease_s := times.seconds(duration, what)) <= 3600:
        raise Refused("lease must be between a second and an hour")
    return lease_s


def default_pool_max() -> int:
    return max(Pool().max, 2 * capacity.cores())


def _read_pool(table: dict[str, Any], where: str) -> Pool:
    defaults = {"max": default_pool_max()}
    pool = read_struct(
        defaults | table, Pool, {"max_memory": times.size, "idle_timeout": times.seconds}, where
    )
    if pool.slots > MAX_SLOTS:
        raise Refused(f"{where}: slots may be {MAX_SLOTS} at most")
    if pool.threads > MAX_THREADS:
        raise Refused(f"{where}: threads may be {MAX_THREADS} at most")
    if pool.min <= pool.max:
        return pool
    if "min" in table and "max" in table:
        raise Refused(f"{where}: min ({pool.min}) is more than max ({pool.max})")
    size = pool.min if "min" in table else pool.max
    return _read_pool(table | {"min": size, "max": size}, where)


def _read_defaults(table: Any, _: str) -> Layer:
    layer = _read_job(as_table(table, "[defaults]"), "[defaults]")
    for name in (*SCHEDULE_OPTIONS, "command", "params", "method"):
        if name in layer:
            raise Refused(f"[defaults]: {name} belongs to one job, not to all")
    return layer


def _read_database(url: Any, _: str) -> str:
    if not str(url).startswith(("postgresql://", "postgres://")):
        raise Refused("database must be a postgresql:// URL; leave it out for SQLite in the home")
    return str(url)


def _read_job_table(value: Any, _: str) -> JobTable:
    where = "[job_table]"
    own = tuple(name for name in JobTable.__struct_fields__ if name != "options")
    table = as_table(value, where)
    check_keys(table, own + _TABLE_JOB_OPTIONS, where)
    for required in ("connection", "command"):
        if required not in table:
            raise Refused(f"{where}: {required} is missing")
    options = read_layer({name: table[name] for name in _TABLE_JOB_OPTIONS if name in table}, where)
    return read_struct(
        {name: table[name] for name in own if name in table} | {"options": options}, JobTable, {}, where
    )
