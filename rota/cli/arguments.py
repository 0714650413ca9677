"""A job's arguments as they are typed on a command line."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from rota.cli.common import local_time
from rota_protocol.errors import Refused
from rota_protocol.jobs import schema
from rota_protocol.jobs.typed_text import from_text
from rota_protocol.messages.requests import JobParameters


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
            if is_json:
                kwargs[name] = schema.from_json(json.loads(text), own, root)
            else:
                kwargs[name] = from_text(text, own, root, lambda time: local_time(time, "it"))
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
