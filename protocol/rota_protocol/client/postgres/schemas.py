"""Finding the schema that holds a database's Rota store."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from rota_protocol.errors import Forbidden, Refused
from rota_protocol.system.store_settings import configured_schema

FIND = """
    select nspname::text, bool_or(proname = 'submit_calls'), bool_or(has_schema_privilege(pronamespace, 'usage'))
    from pg_catalog.pg_proc join pg_catalog.pg_namespace on pg_namespace.oid = pronamespace
    where proname in ('submit_encoded', 'submit_calls') group by nspname order by nspname
"""


class NoStore(Refused):
    """No node has ever started on the database."""


def choose(rows: Sequence[Sequence[Any]], named: str | None) -> str:
    """`rows` are those of FIND."""
    found = {schema: (is_current, is_usable) for schema, is_current, is_usable in rows}
    if not found or (named and named not in found):
        where = f" in the schema {named!r}" if named else ""
        raise NoStore(f"this database has no Rota store{where}; start a node with it as `database` first")
    schema = named or (configured_schema() if len(found) > 1 else next(iter(found)))
    if schema is None or schema not in found:
        raise Refused(
            f"this database has several Rota stores ({', '.join(found)}); name one with `?schema=` in the "
            "client's URL, or as `schema` in a rota.toml in or above the working folder"
        )
    is_current, is_usable = found[schema]
    if not is_current:
        raise Refused(
            f"the store in the schema {schema!r} is older than this client; upgrade its nodes first"
        )
    if not is_usable:
        raise Forbidden(f"this role may not use Rota's store; it needs `grant usage on schema {schema}`")
    return schema


def quoted(name: str) -> str:
    """Punctuation is written by its number, because each driver takes some of it for a parameter."""
    if re.fullmatch(r"\w+", name):
        return f'"{name}"'
    return 'U&"' + re.sub(r"[!-/:-@\[-^`{-~]", lambda mark: f"\\{ord(mark[0]):04x}", name) + '"'
