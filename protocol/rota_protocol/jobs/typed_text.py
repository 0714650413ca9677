"""A parameter's value from text that a person typed, on a command line or in a form."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from datetime import datetime
from typing import Any

from rota_protocol.errors import Refused
from rota_protocol.jobs import schema
from rota_protocol.jobs.schema import Schema
from rota_protocol.values import codec

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


def _structured(kind: type, text: str) -> Any:
    value = json.loads(text)
    if not isinstance(value, kind):
        raise ValueError(text)
    return value


# By a schema's format or type, in the order in which a union's members are tried.
_READERS: dict[str, Callable[[str], Any]] = {
    "integer": int,
    "number": float,
    "decimal": schema.PARSERS["decimal"],
    "boolean": lambda text: _BOOLEANS[text.strip().lower()],
    "uuid": schema.PARSERS["uuid"],
    "date": schema.PARSERS["date"],
    "date-time": datetime.fromisoformat,
    "base64": str.encode,
    "object": lambda text: _structured(dict, text),
    "array": lambda text: _structured(list, text),
    # The job's code reads these.
    **dict.fromkeys(("duration", "time", "path"), str),
}


def from_text(text: str, own: Schema, root: Schema, read_time: Callable[[str], datetime]) -> Any:
    """A refusal's message is only a hint at what would fit."""
    value = _convert(text, schema.alternatives(own, root), _READERS | {"date-time": read_time})
    return value if isinstance(value, str) else schema.from_json(value, own, root)


def choices_of(members: list[Schema]) -> list[Any]:
    return [
        choice
        for member in members
        for choice in member.get("enum", [member["const"]] if "const" in member else [])
    ]


def kinds_of(members: list[Schema]) -> set[str]:
    """The formats or types of the members that are no fixed choices."""
    return {_kind(member) for member in members if "enum" not in member and "const" not in member}


def _convert(text: str, members: list[Schema], readers: dict[str, Callable[[str], Any]]) -> Any:
    choices, kinds = choices_of(members), kinds_of(members)
    if "string" in kinds or text in choices:
        return text
    if ("null" in kinds or None in choices) and text.lower() in ("none", "null", ""):
        return None
    if not kinds - {"null"} <= _READERS.keys():
        return text
    for choice in choices:
        if codec.as_text(choice) == (text.lower() if isinstance(choice, bool) else text):
            return choice
    for kind, read in readers.items():
        if kind in kinds:
            with contextlib.suppress(ValueError, KeyError, ArithmeticError, RecursionError, Refused):
                return read(text)
    if choices:
        raise Refused(f" ({', '.join(map(codec.as_text, choices)):.200})")
    raise Refused(", written as JSON" if kinds & {"object", "array"} else "")


def _kind(member: Schema) -> str:
    return kind if (kind := schema.format_of(member)) in _READERS else str(member.get("type"))
