"""The options of a submit, for every entry point: the clients, `job.options`, HTTP and the test kit.

To add an option, give it a field in `SubmitOptions`, and a line in `SubmitManyKeywords` or, if it makes sense for
one run only, in `SubmitKeywords`. A keyword of type `Duration` or `Time` is converted to seconds.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, TypedDict, get_args, get_type_hints

import msgspec
from msgspec import Struct

from rota_protocol.errors import Refused, suggest
from rota_protocol.jobs.options import Priority, check_name
from rota_protocol.values import times
from rota_protocol.values.times import Duration, Time

MAX_HEADERS = 64
MAX_HEADER_BYTES = 16 * 1024


class SubmitOptions(Struct, kw_only=True, omit_defaults=True):
    """The options as they are sent and stored.

    Durations are in seconds, and times in seconds since the epoch. None means the job's own setting.
    """

    key: str | None = None
    delay: float | None = None
    at: float | None = None
    priority: Priority | None = None
    unique: str | None = None
    replace: bool = False
    headers: dict[str, str] | None = None
    expires: float | None = None
    max_delay: float | None = None
    unique_for: float | None = None


class StoredOptions(SubmitOptions, kw_only=True):
    """A run's `options` column."""

    # The arguments that were secret at the submit, by index or name. They stay hidden whatever becomes of the job.
    secret: list[int | str] | None = None


class SubmitManyKeywords(TypedDict, total=False):
    """The options as users write them, for one run or for many."""

    key: str | int | None
    delay: Duration | None
    at: Time | None
    priority: Priority | None
    headers: dict[str, str] | None
    expires: Duration | None


class SubmitKeywords(SubmitManyKeywords, total=False):
    """The options as users write them, for one run."""

    unique: str | None
    replace: bool
    max_delay: Duration | None
    unique_for: Duration | None


# These have columns of their own, or act only at the submit. Every other option goes into the run's `options`.
_NOT_STORED = ("delay", "at", "priority", "unique", "replace", "max_delay", "unique_for")
_STORED = [name for name in SubmitOptions.__struct_fields__ if name not in _NOT_STORED]
_decode = msgspec.json.Decoder(StoredOptions).decode


def encode_stored(options: SubmitOptions, secret: list[int | str] | None = None) -> str:
    """The value of a run's `options` column. It is JSON, so that a submit in SQL can write it too."""
    stored = StoredOptions(secret=secret or None, **{name: getattr(options, name) for name in _STORED})
    return msgspec.json.encode(stored).decode()


def decode_stored(column: str) -> StoredOptions:
    return _decode(column)


def struct_fields(types: Mapping[str, Any] | None = None) -> list[tuple[str, Any, Any]]:
    """The options as fields for `msgspec.defstruct`, with their own types or else with `types`."""
    return [
        (
            option.name,
            option.type if types is None else types[option.name],
            msgspec.field(default=option.default)
            if option.default_factory is msgspec.NODEFAULT
            else msgspec.field(default_factory=option.default_factory),
        )
        for option in msgspec.structs.fields(SubmitOptions)
    ]


def check_keywords(keywords: Mapping[str, object]) -> None:
    for name in keywords:
        if name not in KEYWORD_TYPES:
            raise Refused(f"unknown option {name!r}{suggest(name, [*KEYWORD_TYPES, 'connection'])}")


def check_submit_many_keywords(keywords: Mapping[str, object]) -> None:
    allowed = SubmitManyKeywords.__optional_keys__
    for name in keywords:
        if name not in allowed:
            raise Refused(f"submit_many has no option {name!r}{suggest(name, allowed)}")


def convert_keywords(keywords: Mapping[str, object]) -> dict[str, Any]:
    """Turns users' keywords into values of SubmitOptions' fields. The node checks their types and ranges."""
    check_keywords(keywords)
    fields = {}
    for name, value in keywords.items():
        if value is not None:
            convert = _CONVERTERS[name]
            fields[name] = value if convert is None else convert(value, name)
    if "delay" in fields and "at" in fields:
        raise Refused("give delay or at, not both")
    return fields


def check_headers(headers: Any, _name: str = "headers") -> dict[str, str]:
    """They travel with each of the run's attempts, and with every listing of it."""
    if not isinstance(headers, Mapping):
        raise Refused(f"headers must be a dict, not {type(headers).__qualname__}")
    if len(headers) > MAX_HEADERS:
        raise Refused(f"there are {len(headers):,} headers; the limit is {MAX_HEADERS}")
    size = 0
    for name, value in headers.items():
        size += len(check_name(name, "a header's name").encode())
        if not isinstance(value, str):
            raise Refused(f"header {name!r} must be text, not {type(value).__qualname__}")
        encoded = value.encode(errors="ignore")
        if b"\0" in encoded or len(encoded.decode()) != len(value):
            raise Refused(f"header {name!r} must be valid Unicode without a NUL")
        size += len(encoded)
    if size > MAX_HEADER_BYTES:
        raise Refused(f"the headers come to {size:,} bytes; the limit is {MAX_HEADER_BYTES:,}")
    return dict(headers)


def _converter_for(keyword_type: Any) -> Callable[[Any, str], Any] | None:
    accepted = get_args(keyword_type)
    if timedelta in accepted:
        return times.seconds
    if datetime in accepted:
        return times.epoch
    return None


KEYWORD_TYPES = get_type_hints(SubmitKeywords, include_extras=True)
_CONVERTERS = {name: _converter_for(keyword_type) for name, keyword_type in KEYWORD_TYPES.items()}
_CONVERTERS["headers"] = check_headers
# A key is often a row's id, so a number stands for its text.
_CONVERTERS["key"] = lambda key, _name: str(key) if isinstance(key, int) else key
