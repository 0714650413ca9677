"""Sending a column of many rows as one array, which a statement turns back into rows with `unnest`."""

from __future__ import annotations

import functools
import struct
import typing
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from psycopg.adapt import Dumper
from psycopg.pq import Format

# Keeps each statement far shorter than the wait after which the connection counts as dead.
ROWS_PER_STATEMENT = 5000

_SQL_TYPES = {bool: "boolean", int: "bigint", float: "float8", bytes: "bytea", str: "text"}
_BYTEA, _TEXT = 17, 25
# Dimensions, whether there may be nulls, the items' type, their number, and the first index.
_HEADER = struct.Struct("!5i")
_NULL = b"\xff" * 4


def parts(total: int) -> Iterator[slice]:
    return (slice(start, start + ROWS_PER_STATEMENT) for start in range(0, total, ROWS_PER_STATEMENT))


@functools.cache
def sql_types(record: type) -> dict[str, str]:
    """By the annotations of a record's fields. That of a list is its items'."""
    found = {}
    for name, hint in typing.get_type_hints(record).items():
        kind = hint
        while inner := typing.get_args(kind):
            kind = inner[0]
        found[name] = next(sql for python, sql in _SQL_TYPES.items() if issubclass(kind, python))
    return found


def literal(values: Sequence[float | str | None]) -> str:
    """For numbers, flags and workers' ids, which read the same in JSON. psycopg takes ten times as long over a list."""
    return f"{{{msgspec.json.encode(values).decode()[1:-1]}}}"


@dataclass(slots=True)
class Packed:
    """An array in the server's binary format. Its placeholder is `%b`, with a cast."""

    data: bytes


class PackedDumper(Dumper):
    format = Format.BINARY

    def dump(self, obj: Packed) -> bytes:
        return obj.data


def of_bytes(values: Sequence[bytes | None], item_type: int = _BYTEA) -> Packed:
    items = [_NULL if item is None else len(item).to_bytes(4) + item for item in values]
    return Packed(_HEADER.pack(1, 1, item_type, len(items), 1) + b"".join(items))


def of_text(values: Iterable[str | None]) -> Packed:
    return of_bytes([None if item is None else item.encode() for item in values], _TEXT)


def parameter(sql_type: str) -> str:
    return f"%{'b' if sql_type in ('bytea', 'text') else 's'}::{sql_type}[]"


def value(sql_type: str, values: list[Any]) -> object:
    """What to pass for `parameter`."""
    if sql_type == "text":
        return of_text(values)
    return of_bytes(values) if sql_type == "bytea" else literal(values)


def unnest(record: type) -> str:
    """A source of rows with the record's fields. It takes `of_records`."""
    return f"unnest({', '.join(map(parameter, sql_types(record).values()))})"


def of_records(records: Sequence[msgspec.Struct]) -> list[object]:
    types = sql_types(type(records[0]))
    return [value(sql_type, [getattr(one, name) for one in records]) for name, sql_type in types.items()]
