"""A form for a job's parameters, made from their schema, and the call that a filled one stands for."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from rota_protocol.errors import Refused
from rota_protocol.jobs import schema, typed_text
from rota_protocol.jobs.schema import Schema
from rota_protocol.messages.job_details import JobDetails
from rota_protocol.messages.model import JobInfo
from rota_protocol.values import codec, times

Control = Literal["text", "password", "choice", "date", "time", "json"]

OTHERS = "**"
_DEEPEST_RECORD = 2
_HINTS = {
    "integer": "a whole number",
    "number": "a number",
    "decimal": "a decimal number",
    "boolean": "true or false",
    "string": "text",
    "base64": "text",
    "uuid": "a UUID",
    "date": "a date",
    "date-time": "a date and time",
    "time": "a time of day",
    "duration": "a duration",
    "path": "a path",
    "object": "a JSON object",
    "array": "a JSON list",
}


@dataclass(frozen=True)
class Field:
    # A parameter's name, and then those of the record's fields that lead to this one.
    path: tuple[str, ...]
    schema: Schema
    control: Control
    is_required: bool
    choices: list[str]
    hint: str
    default: str | None
    # It has no annotation, so what is typed decides its type.
    is_untyped: bool

    @property
    def label(self) -> str:
        return ".".join(self.path)

    @property
    def name(self) -> str:
        return f"argument {self.label}"


class JobForm:
    def __init__(self, job: JobInfo, details: JobDetails) -> None:
        self._root = job.schema
        self._details = details
        self.fields = list(self._fields_of(job.schema, (), is_required=True))
        if others := job.schema.get("additionalProperties"):
            is_secret = schema.holds_password(others)
            hint = "any other arguments, as a JSON object"
            control: Control = "password" if is_secret else "json"
            self.fields.append(Field((OTHERS,), {"type": "object"}, control, False, [], hint, None, False))

    def _fields_of(self, record: Schema, path: tuple[str, ...], is_required: bool) -> Iterator[Field]:
        for name, own in record.get("properties", {}).items():
            members = schema.alternatives(own, self._root)
            is_needed = is_required and name in record.get("required", ())
            is_record = len(members) == 1 and members[0].get("properties") and not own.get("writeOnly")
            # A record with a default stays one field, or filling in a part would drop the rest of the default.
            if is_record and is_needed and len(path) < _DEEPEST_RECORD and members[0].get("required"):
                yield from self._fields_of(members[0], (*path, name), is_needed)
            else:
                yield self._field((*path, name), own, members, is_needed)

    def _field(self, path: tuple[str, ...], own: Schema, members: list[Schema], is_needed: bool) -> Field:
        kinds = typed_text.kinds_of(members) - {"null"}
        choices = [codec.as_text(one) for one in typed_text.choices_of(members) if one is not None]
        is_secret = schema.leads_to_password([own], self._root)
        control: Control = "text"
        if is_secret:
            control = "password"
        elif kinds <= {"boolean"} and (kinds or choices):
            control = "choice"
            choices += ["true", "false"] if kinds else []
        elif kinds and kinds <= {"object", "array"}:
            control = "json"
        elif kinds in ({"date"}, {"date-time"}):
            control = "date" if "date" in kinds else "time"
        is_untyped = not kinds <= _HINTS.keys() and not is_secret and not self._details.is_program
        hint = " or ".join(dict.fromkeys(_HINTS.get(kind, "text") for kind in sorted(kinds)))
        if is_untyped:
            hint = 'text, or JSON such as 7, "7" or [1, 2]'
        default = codec.as_text(own["default"]) if own.get("default") is not None and not is_secret else None
        return Field(path, own, control, is_needed, choices, hint, default, is_untyped)

    def read(self, typed: Mapping[str, str]) -> codec.Call:
        """A field that was left empty is left out, so the job's default holds."""
        if unknown := {name for name in typed if name.startswith("argument ")} - {
            f.name for f in self.fields
        }:
            raise Refused(f"the job no longer has the {min(unknown):.80}; look at the form again")
        kwargs: dict[str, Any] = {}
        for field in self.fields:
            if not (text := typed.get(field.name, "")):
                if field.is_required:
                    raise Refused(f"{field.label} is needed")
                continue
            record = kwargs
            for name in field.path[:-1]:
                record = record.setdefault(name, {})
            record[field.path[-1]] = self._value(field, text)
        kwargs = kwargs.pop(OTHERS, {}) | kwargs
        given = [name for name in self._details.positional_only if name in kwargs]
        if given != self._details.positional_only[: len(given)]:
            raise Refused(f"{given[-1]} goes by its position, so the arguments before it are needed too")
        return [kwargs.pop(name) for name in given], kwargs

    def _value(self, field: Field, text: str) -> Any:
        if field.is_untyped:
            return text_or_json(text)
        try:
            return typed_text.from_text(text, field.schema, self._root, _aware_time)
        except Refused:
            raise Refused(f"{field.label} must be {field.hint or 'one of its choices'}") from None


def text_or_json(text: str) -> Any:
    """A number counts only if it is written as JSON writes it, so `007` and `1.10` stay text."""
    plain = text.strip()
    is_structured = plain.startswith(("[", "{", '"'))
    try:
        value = json.loads(plain, parse_constant=str)
    except (ValueError, RecursionError) as error:
        if is_structured:
            raise Refused(f"this begins as JSON but is not: {error}; put text in double quotes") from None
        return text
    return value if is_structured or json.dumps(value) == plain else text


def _aware_time(text: str) -> datetime:
    times.epoch(text)
    return times.parse_time(text)
