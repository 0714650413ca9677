"""The JSON Schema of a job's parameters, and what can be done with it without the job's code."""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Callable, Collection, Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import chain, repeat
from typing import Any
from uuid import UUID

import msgspec

from rota_protocol.errors import Refused, suggest
from rota_protocol.messages.model import Parameter
from rota_protocol.values import codec

Schema = dict[str, Any]

# Where a union's members look alike, a plain value names its own. One that is no dict stands under VALUE_KEY.
TYPE_KEY = "$type"
VALUE_KEY = "$value"
# In a field's schema: its other names, in the order in which they are tried. One that is a list is a path.
ALIASES = "x-aliases"

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_JSON_TYPES = {str: "string", int: "integer", float: "number", list: "array", dict: "object"}
# The plain types that JSON lacks, by their format.
PARSERS: dict[str, Callable[[str], Any]] = {
    "decimal": Decimal,
    "uuid": UUID,
    "date": date.fromisoformat,
    "date-time": datetime.fromisoformat,
    "base64": lambda text: base64.b64decode(text, validate=True),
}


def of_job(parameters: Sequence[Parameter], secret: Collection[str]) -> Schema:
    """The schema of a call's `kwargs`. A secret parameter is `writeOnly`, and its default is left out."""
    properties: dict[str, Schema] = {}
    definitions: dict[str, Schema] = {}
    others: Schema | bool = False
    for parameter in parameters:
        own = dict(parameter.schema or {})
        definitions |= own.pop("$defs", {})
        if parameter.name in secret or parameter.holds_secret:
            own["writeOnly"] = True
        elif parameter.default is not None and "*" not in parameter.kind:
            own["default"] = codec.jsonable(codec.decode(parameter.default))
        if parameter.kind == "**":
            others = own or True
            properties |= {name: {"writeOnly": True} for name in secret if _is_unnamed(name, parameters)}
        elif parameter.kind != "*":
            properties[parameter.name] = own
    return {
        "$schema": _DIALECT,
        "type": "object",
        "properties": properties,
        "required": [parameter.name for parameter in parameters if parameter.required],
        "additionalProperties": others,
    } | ({"$defs": definitions} if definitions else {})


def _is_unnamed(name: str, parameters: Sequence[Parameter]) -> bool:
    return all(parameter.name != name for parameter in parameters)


def alternatives(schema: Any, root: Schema) -> list[Schema]:
    """The members of a union, or else the schema alone, with references followed."""
    found, waiting = [], [schema]
    followed = set()
    while waiting:
        one = waiting.pop(0)
        if not isinstance(one, dict):
            found.append(Schema())
        elif "$ref" in one:
            if (name := one["$ref"].rpartition("/")[2]) not in followed:
                followed.add(name)
                waiting.insert(0, root.get("$defs", {}).get(name, {}))
        elif members := one.get("anyOf") or one.get("oneOf"):
            waiting[:0] = members
        else:
            found.append(one)
    return found


def format_of(schema: Schema) -> str:
    return str(schema.get("format") or schema.get("contentEncoding") or "")


def check_key_path(root: Schema, fields: Sequence[str]) -> None:
    """Refuses a path of fields that no value of this schema has, or that leads to a secret."""
    schemas = [root]
    for name in fields:
        members = [member for one in schemas for member in alternatives(one, root)]
        records = [
            member for member in members if "enum" not in member and member.get("type", "object") == "object"
        ]
        schemas = [
            record["properties"][name] if "properties" in record else record.get("additionalProperties", {})
            for record in records
            if name in record.get("properties", [name])
        ]
        if not schemas:
            known = [field for record in records for field in record.get("properties", ())]
            raise Refused(f"its annotation does not have{suggest(name, known)}")
    if leads_to_password(schemas, root):
        raise Refused("holds a secret, and keys are shown")


def leads_to_password(schemas: list[Schema], root: Schema) -> bool:
    reached = list(schemas)
    for one in reached:
        for name, definition in root.get("$defs", {}).items():
            reference = f"#/$defs/{name}"
            if definition not in reached and _holds(one, lambda part: part.get("$ref") == reference):  # noqa: B023
                reached.append(definition)
    return holds_password(reached)


def holds_password(schema: Any) -> bool:
    """Whether it has one of pydantic's secret types anywhere."""
    return _holds(schema, lambda part: part.get("writeOnly") is True)


def _holds(schema: Any, matches: Callable[[Schema], bool]) -> bool:
    if isinstance(schema, dict):
        return matches(schema) or any(_holds(part, matches) for part in schema.values())
    return isinstance(schema, list) and any(_holds(part, matches) for part in schema)


def from_json(value: Any, schema: Any, root: Schema) -> Any:
    """Restores the plain types that JSON lacks, such as a datetime from its text. What does not fit is left."""
    kind = _JSON_TYPES.get(type(value))
    if kind is None or not schema:
        return value
    members = alternatives(schema, root)
    if kind in ("array", "object"):
        # Among several, only the job's code can choose.
        members = [member for member in members if member.get("type", kind) == kind]
        return _parts_from_json(value, members[0], root) if len(members) == 1 else value
    takes_it = (kind, "number") if kind == "integer" else (kind,)
    if any(_takes_as_it_is(member, value, takes_it) for member in members):
        return value
    formats = set(map(format_of, members))
    for name, parse in PARSERS.items():
        if name in formats and (kind == "string" or name == "decimal"):
            with contextlib.suppress(ValueError, ArithmeticError):
                return parse(str(value))
    return value


def _takes_as_it_is(member: Schema, value: Any, kinds: tuple[str, ...]) -> bool:
    if "enum" in member:
        return value in member["enum"]
    return member.get("type", kinds[0]) in kinds and format_of(member) not in PARSERS


def _parts_from_json(value: Any, schema: Schema, root: Schema) -> Any:
    if isinstance(value, list):
        schemas = chain(schema.get("prefixItems", ()), repeat(schema.get("items")))
        return [from_json(item, part, root) for item, part in zip(value, schemas, strict=False)]
    properties, others = schema.get("properties", {}), schema.get("additionalProperties")
    keys = schema.get("propertyNames")
    return {
        _key_from_json(key, keys, root) if keys else key: from_json(item, properties.get(key, others), root)
        for key, item in value.items()
    }


def _key_from_json(key: Any, schema: Schema, root: Schema) -> Any:
    if schema.get("contentSchema", {}).get("type") in ("integer", "number", "boolean"):
        with contextlib.suppress(msgspec.DecodeError, TypeError):
            return msgspec.json.decode(key, type=int | float | bool)
    return from_json(key, schema, root)


class JsonReader:
    """Applies `from_json` to the arguments of a call that was written in JSON or TOML."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        def needed(parameter: Parameter) -> Schema | None:
            is_needed = _holds(parameter.schema, lambda s: format_of(s) in PARSERS or "contentSchema" in s)
            return parameter.schema if is_needed else None

        self._positional = [needed(p) for p in parameters if p.kind in ("positional", "either")]
        self._named = {p.name: needed(p) for p in parameters if p.kind in ("either", "keyword")}
        self._others = {p.kind: needed(p) for p in parameters if "*" in p.kind}
        self.has_work = any(map(needed, parameters))

    def read(self, args: list[Any], kwargs: dict[str, Any]) -> codec.Call:
        if not self.has_work:
            return args, kwargs
        schemas = chain(self._positional, repeat(self._others.get("*")))
        named = {name: self._named.get(name, self._others.get("**")) for name in kwargs}
        return (
            [from_json(value, own, own or {}) for value, own in zip(args, schemas, strict=False)],
            {name: from_json(kwargs[name], own, own or {}) for name, own in named.items()},
        )
