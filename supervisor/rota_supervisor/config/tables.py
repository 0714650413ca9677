"""Turning a table of `rota.toml` into a record, with complaints that say where."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct

from rota_protocol.errors import Refused
from rota_protocol.jobs.options import check_name, convert
from rota_supervisor.config.known_keys import check_keys

S = TypeVar("S", bound=Struct)


def read_struct(table: dict[str, Any], kind: type[S], readers: dict[str, Any], where: str) -> S:
    """A reader is given a value and its key."""
    check_keys(table, kind.__struct_fields__, where)
    try:
        return convert({k: readers[k](v, k) if k in readers else v for k, v in table.items()}, kind)
    except Refused as error:
        raise Refused(f"{where}: {error}".removeprefix(": ")) from None


def as_table(value: Any, where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Refused(f"{where} must be a table, not {type(value).__qualname__}")
    return value


def read_each(tables: Any, section: str, read: Callable[[dict[str, Any], str], Any]) -> dict[str, Any]:
    found = {}
    for name, table in as_table(tables, f"[{section}]").items():
        where = f"[{section}.{check_name(name, f'a name in [{section}]')}]"
        found[name] = read(as_table(table, where), where)
    return found
