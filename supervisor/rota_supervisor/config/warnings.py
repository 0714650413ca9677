"""Settings that are valid, but unlikely to do what was meant."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from rota_protocol.errors import Refused, suggest
from rota_protocol.messages.work import CallFunction, Function
from rota_protocol.system.accounts import find_account
from rota_supervisor.config.settings import Config
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.config.toml_file import store_of_clients


def about_jobs(functions: Iterable[Function], specs: Mapping[str, JobSpec]) -> Iterator[str]:
    retried = {s.work for s in specs.values() if isinstance(s.work, CallFunction) and s.options.retries}
    for function in functions:
        if function.has_retry_on and CallFunction(function.name) not in retried:
            yield f"job {function.name!r} has retry_on but no retries, so it is never retried"
    for spec in specs.values():
        try:
            if spec.options.user:
                find_account(spec.options.user)
        except Refused as error:
            yield f"job {spec.name!r} cannot run: {error}"


def about_limits(config: Config, specs: Mapping[str, JobSpec]) -> Iterator[str]:
    named = {spec.options.limit for spec in specs.values() if spec.options.limit}
    for name, settings in config.limits.items():
        if name not in named:
            yield f"[limits.{name}] limits nothing, unless `add_job` names it{suggest(name, named)}"
        if settings.get("burst", 1) > 1 and not settings.get("rate"):
            yield f"limit {name!r} has a burst but no rate, so the burst has no effect"


def about_store(config: Config) -> Iterator[str]:
    """Neither URL is quoted, as it may hold a password."""
    if (named := store_of_clients(config.environment)) is None:
        return
    url, schema = named
    if not config.database:
        yield (
            "ROTA_URL names a PostgreSQL database, but this node keeps its runs in SQLite, and will not run what "
            "is submitted there; set `database`, or move the store with `rota migrate`"
        )
    elif _place(url) != _place(config.database) or schema not in (None, config.schema):
        yield (
            "ROTA_URL names another host, database or schema than this node's; unless both lead to one store, "
            "this node will not run what is submitted there"
        )


def _place(url: str) -> str:
    return url.partition("://")[2].partition("?")[0].rpartition("@")[2].replace(":5432/", "/")
