"""The database that a project's node uses, as a client reads it. Checking the config is left to the node."""

from __future__ import annotations

import contextlib
import functools
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rota_protocol.errors import Refused
from rota_protocol.system import project_environment
from rota_protocol.system.home import find_config


class StoreSettings(NamedTuple):
    database: str | None
    # None where there is no config to say.
    schema: str | None


def read(config: Path | None) -> StoreSettings:
    table = _table(config)
    environment: Mapping[str, str] = os.environ
    if table and "env_file" in table:
        # A client's machine may lack the file, or its account the right to read it.
        with contextlib.suppress(Refused):
            environment = project_environment.read(config)
    database = environment.get("ROTA_DATABASE") or (table or {}).get("database")
    schema = None if table is None else table.get("schema", "rota")
    return StoreSettings(*(value if isinstance(value, str) else None for value in (database, schema)))


def configured_schema() -> str | None:
    return read(find_config()).schema


def _table(config: Path | None) -> dict[str, Any] | None:
    try:
        return None if config is None else _parse(config.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None


@functools.lru_cache(maxsize=4)
def _parse(data: bytes) -> dict[str, Any]:
    return tomllib.loads(data.decode("utf-8-sig"))
