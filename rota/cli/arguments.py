"""A job's arguments as they are typed on a command line."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Sequence
from typing import Any

from rota.cli.common import local_time
from rota_protocol.errors import Refused
from rota_protocol.jobs import schema
from rota_protocol.jobs.schema import Schema
from rota_protocol.messages.requests import JobParameters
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
    "date-time": lambda text: local_time(text, "it"),
    "base64": str.encode,
    "object": lambda text: _structured(dict, text),
    "array": lambda text: _structured(list, text),
    # The job's code reads these.
    **dict.fromkeys(("duration", "time", "path"), str),
}


def parse(words: Sequence[str], job: JobParameters) -> dict[str, Any]:
    """`NAME=VALUE` is converted by the parameter's schema, and `NAME:=JSON` is JSON."""
    root, kwargs = job.schema, dict[str, Any]()
    properties = root.get("properties", {})
    for word in words:
        name, has_value, text = word.partition("=")
        is_json, name = name.endswith(":"), name.removesuffix(":")
        if not (has_value and name) or ":" in name:
            raise _not_an_argument(word, job)
        if name in kwargs:
            raise Refused(f"argument {name!r} is given twice")
        own = properties.get(name, root.get("additionalProperties"))
        own = own if isinstance(own, dict) else {}
        shown = "its value" if schema.holds_password(root) else f"{text!r:.80}"
        annotation = job.parameters.get(name)
        try:
            value = json.loads(text) if is_json else _convert(text, schema.alternatives(own, root))
            is_text = isinstance(value, str) and not is_json
            kwargs[name] = value if is_text else schema.from_json(value, own, root)
        except Refused as error:
            raise Refused(
                f"argument {name} must be {annotation or 'as annotated'}{error}, not {shown}"
            ) from None
        except (ValueError, RecursionError) as error:
            raise Refused(f"{name}:= takes JSON, and {shown} is not: {error}") from None
    return kwargs


def _not_an_argument(word: str, job: JobParameters) -> Refused:
    if schema.holds_password(job.schema):
        return Refused("write each argument as NAME=VALUE")
    example = f"{next(iter(job.parameters))}={word}" if job.parameters else "NAME=VALUE"
    return Refused(f"write an argument as {example:.80}, not {word!r:.80}; put -- before a program")


def _convert(text: str, members: list[Schema]) -> Any:
    """A refusal's message is only a hint at what would fit."""
    choices = [
        choice
        for member in members
        for choice in member.get("enum", [member["const"]] if "const" in member else [])
    ]
    kinds = {_kind(member) for member in members if "enum" not in member and "const" not in member}
    if "string" in kinds or text in choices:
        return text
    if ("null" in kinds or None in choices) and text.lower() in ("none", "null", ""):
        return None
    if not kinds - {"null"} <= _READERS.keys():
        return text
    for choice in choices:
        if codec.as_text(choice) == (text.lower() if isinstance(choice, bool) else text):
            return choice
    for kind, read in _READERS.items():
        if kind in kinds:
            with contextlib.suppress(ValueError, KeyError, ArithmeticError, RecursionError, Refused):
                return read(text)
    if choices:
        raise Refused(f" ({', '.join(map(codec.as_text, choices)):.200})")
    raise Refused(", written as JSON" if kinds & {"object", "array"} else "")


def _kind(member: Schema) -> str:
    return kind if (kind := schema.format_of(member)) in _READERS else str(member.get("type"))
