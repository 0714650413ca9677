"""Stored records to which a newer Rota may add fields. This one carries them along when it writes the record."""

from __future__ import annotations

from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field, inspect, msgpack

E = TypeVar("E", bound="Extensible")

_UNKNOWN = "unknown_fields"


class Extensible(Struct, omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    unknown_fields: dict[str, Any] = field(default_factory=dict)


def decode(data: bytes, kind: type[E]) -> E:
    try:
        return msgpack.decode(data, type=kind)
    except msgspec.ValidationError:
        gathered = _gather(msgpack.decode(data), inspect.type_info(kind))
        return msgpack.decode(msgpack.encode(gathered), type=kind)


def encode(record: Extensible) -> bytes:
    data = msgpack.encode(record)
    return msgpack.encode(_spread(msgpack.decode(data))) if _UNKNOWN.encode() in data else data


def _gather(value: Any, kind: inspect.Type) -> Any:
    """Moves each record's unknown fields into its `unknown_fields`."""
    if isinstance(kind, inspect.UnionType):
        for member in kind.types:
            value = _gather(value, member)
    elif isinstance(kind, inspect.ListType) and isinstance(value, list):
        return [_gather(item, kind.item_type) for item in value]
    elif isinstance(kind, inspect.StructType) and isinstance(value, dict):
        types = {one.encode_name: one.type for one in kind.fields if one.encode_name in value}
        known = {name: _gather(value.pop(name), field_type) for name, field_type in types.items()}
        return known | {_UNKNOWN: value}
    return value


def _spread(value: Any) -> Any:
    if isinstance(value, list):
        return [_spread(item) for item in value]
    if isinstance(value, dict):
        unknown = value.pop(_UNKNOWN, {})
        return unknown | {name: _spread(item) for name, item in value.items()}
    return value
