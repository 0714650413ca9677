"""A job's arguments as they are typed on a command line."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import Any
from uuid import UUID

from rota.cli.common import local_time
from rota_protocol.errors import Refused

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


def _structured(kind: type, text: str) -> Any:
    value = json.loads(text)
    if not isinstance(value, kind):
        raise ValueError(text)
    return value


_CONVERTERS: dict[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "Decimal": Decimal,
    "bool": lambda text: _BOOLEANS[text.strip().lower()],
    "UUID": UUID,
    "date": date.fromisoformat,
    "datetime": lambda text: local_time(text, "it"),
    "bytes": str.encode,
    "dict": functools.partial(_structured, dict),
    **dict.fromkeys(("list", "tuple"), functools.partial(_structured, list)),
}
_ALIASES = {
    "List": "list",
    "Sequence": "list",
    "Tuple": "tuple",
    "Dict": "dict",
    "Mapping": "dict",
    "NoneType": "None",
}


def parse(words: Sequence[str], annotations: Mapping[str, str | None]) -> dict[str, Any]:
    """`NAME=VALUE` is converted by the parameter's annotation, and `NAME:=JSON` is JSON."""
    kwargs: dict[str, Any] = {}
    for word in words:
        match = re.fullmatch(r"([^=:]+)(:?)=(.*)", word, re.DOTALL)
        if match is None:
            example = f"{next(iter(annotations))}={word}" if annotations else "NAME=VALUE"
            raise Refused(f"write an argument as {example:.80}, not {word!r:.80}; put -- before a program")
        name, is_json, text = match.groups()
        if name in kwargs:
            raise Refused(f"argument {name!r} is given twice")
        try:
            kwargs[name] = json.loads(text) if is_json else _convert(name, text, annotations.get(name))
        except (ValueError, RecursionError) as error:
            raise Refused(f"{name}:= takes JSON, and {text!r:.80} is not: {error}") from None
    return kwargs


def _convert(name: str, text: str, annotation: str | None) -> Any:
    kinds = _kinds(re.sub(r"Literal\[[-\d, ]+\]", "int", annotation or "str"))
    if "str" not in kinds and "None" in kinds and text.lower() in ("none", "null", ""):
        return None
    if "str" in kinds or not kinds - {"None"} <= _CONVERTERS.keys():
        return text
    for kind, convert in _CONVERTERS.items():
        if kind in kinds:
            try:
                return convert(text)
            except (ValueError, KeyError, ArithmeticError, RecursionError, Refused):
                pass
    form = ", written as JSON" if kinds & {"list", "tuple", "dict"} else ""
    raise Refused(f"argument {name} must be {annotation}{form}, not {text!r:.80}")


def _kinds(annotation: str) -> set[str]:
    """The outer names of a union's members: `Optional[list[int]]` gives list and None."""
    text = re.sub(r"""\w+\.|['"\s]""", "", annotation)
    text = re.sub(r"^Annotated\[(.*?),.*\]$", r"\1", text)
    text = re.sub(r"^Optional\[(.*)\]$", r"\1|None", text)
    text = re.sub(r"^Union\[(.*)\]$", r"\1", text)
    while text != (bare := re.sub(r"\[[^\[\]]*\]", "", text)):
        text = bare
    return {_ALIASES.get(kind, kind) for kind in re.split(r"[|,]", text)}
