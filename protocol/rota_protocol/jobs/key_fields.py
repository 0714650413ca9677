"""Reading the field that a key names as the job will read it, so that every caller gets the same key."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from rota_protocol.jobs.schema import ALIASES, Schema, alternatives, from_json

_BOOLEANS = dict.fromkeys(("1", "on", "t", "true", "y", "yes"), True) | dict.fromkeys(
    ("0", "off", "f", "false", "n", "no"), False
)
_ABSENT = object()


def as_the_job_reads(value: Any, root: Schema | None, fields: Sequence[str]) -> Any:
    """The path of `fields` alone, under the fields' own names, with the value at its end in its annotated type.

    A value that has no such path is returned as it is.
    """
    if not root:
        return value
    found, schemas = value, [root]
    for name in fields:
        members = [member for one in schemas for member in alternatives(one, root)]
        schemas = [member["properties"][name] for member in members if name in member.get("properties", ())]
        # pydantic prefers an alias to the field's name.
        names = [*(alias for one in schemas for alias in one.get(ALIASES, ())), name]
        found = next((item for one in names if (item := _follow(found, one)) is not _ABSENT), _ABSENT)
        if found is _ABSENT:
            return value
    if schemas:
        found = _coerced(found, {"anyOf": schemas}, root)
    for name in reversed(fields):
        found = {name: found}
    return found


def _follow(value: Any, alias: str | list[str | int]) -> Any:
    path: list[Any] = [alias] if isinstance(alias, str) else alias
    for step in path:
        try:
            value = value[step] if isinstance(value, dict | list) else _ABSENT
        except (LookupError, TypeError):
            return _ABSENT
    return value


def _coerced(value: Any, schema: Schema, root: Schema) -> Any:
    kinds = {member.get("type") for member in alternatives(schema, root)} - {"null"}
    is_number = kinds and kinds <= {"integer", "number"}
    if is_number and type(value) is bool:
        return int(value)
    if is_number and type(value) is str:
        with contextlib.suppress(ValueError):
            is_whole = kinds == {"integer"} or ("integer" in kinds and "." not in value)
            return int(re.sub(r"\.0*$", "", value.strip())) if is_whole else float(value)
    if kinds == {"boolean"} and type(value) in (str, int, float):
        return _BOOLEANS.get(str(value).lower().removesuffix(".0"), value)
    return from_json(value, schema, root)
