"""Users' values as bytes: msgpack's types plus datetime, date, Decimal and UUID. Nothing is pickled."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgpack
import msgspec

from rota_protocol.errors import Refused

# The slack lets a value of exactly 16 MiB through with its framing.
MAX_VALUE_BYTES = 16 * 2**20 + 1024
MAX_DEPTH = 100
NIL = b"\xc0"

_DATETIME, _DATE, _DECIMAL, _UUID = 1, 2, 3, 4
_JSON_STARTS = frozenset(b"[\xc4\xc5\xc6")
_SEQUENCES = (list, tuple)
_CONTAINERS = (list, dict, tuple)

Call = tuple[list[Any], dict[str, Any]]


def _to_extension(value: object) -> msgpack.ExtType:
    if isinstance(value, datetime):
        zone_name = getattr(value.tzinfo, "key", None)
        text = f"{value.isoformat()} {zone_name}" if zone_name else value.isoformat()
        return msgpack.ExtType(_DATETIME, text.encode())
    if isinstance(value, date):
        return msgpack.ExtType(_DATE, value.isoformat().encode())
    if isinstance(value, Decimal):
        return msgpack.ExtType(_DECIMAL, str(value).encode())
    if isinstance(value, UUID):
        return msgpack.ExtType(_UUID, value.bytes)
    if isinstance(value, int):
        raise ValueError("an int beyond 64 bits is not supported; send it as a Decimal or as text")
    raise ValueError(
        f"type {type(value).__qualname__} is not supported; use None, bool, int, float, str, bytes, "
        "list, dict, datetime, date, Decimal or UUID. A dataclass or the like needs an annotation that names it, "
        "is imported at run time, and is on a job that the sender has"
    )


def from_extension(code: int, data: memoryview) -> object:
    if code == _UUID:
        return UUID(bytes=bytes(data))
    text = str(data, "utf-8")
    if code == _DATETIME:
        return _read_datetime(*text.split(" ", 1))
    if code == _DATE:
        return date.fromisoformat(text)
    if code == _DECIMAL:
        return Decimal(text)
    raise ValueError(f"unknown extension type {code}")


def _read_datetime(iso: str, zone_name: str | None = None) -> datetime:
    value = datetime.fromisoformat(iso)
    if zone_name is None:
        return value
    from zoneinfo import ZoneInfo

    # The offset picks between the two readings of a repeated hour.
    local = value.replace(tzinfo=ZoneInfo(zone_name))
    return next((t for t in (local, local.replace(fold=1)) if t.utcoffset() == value.utcoffset()), value)


_decode_value = msgspec.msgpack.Decoder(ext_hook=from_extension).decode
_decode_call = msgspec.msgpack.Decoder(Call, ext_hook=from_extension).decode


def encode(value: object, what: str = "the value", max_depth: int = MAX_DEPTH) -> bytes:
    """Refuses here, at the sender, whatever the receiver could not read back."""
    if value is None:
        return NIL
    try:
        data: bytes = msgpack.packb(value, default=_to_extension)
    except Exception as error:  # a subclass of a supported type can raise anything
        cause = f"it is nested more than {MAX_DEPTH} deep" if "recursion" in str(error) else error
        raise Refused(f"cannot encode {what}: {cause}") from None
    _check_size(data, what)
    try:
        received = _read_back(data)
    except RecursionError:
        raise Refused(f"cannot encode {what}: it is nested more than {MAX_DEPTH} deep") from None
    except Exception as error:
        raise Refused(f"cannot encode {what}: {error}") from None
    if len(data) > max_depth:  # each level takes a byte at least
        _check_depth(received, what, max_depth)
    return data


def _read_back(data: bytes) -> Any:
    """What the receiver will get. Its decoder would take a tuple as a key, which JSON cannot show."""
    received = _decode_value(data)
    if type(received) in _CONTAINERS:
        try:
            msgpack.unpackb(data, strict_map_key=False)
        except TypeError:
            raise ValueError("a tuple is not supported as a dict key") from None
    return received


def decode(data: bytes) -> Any:
    return _decode_value(data)


def encode_call(args: object, kwargs: object) -> bytes:
    if not isinstance(args, _SEQUENCES):
        raise Refused(f"args must be a list, not {type(args).__qualname__}")
    if type(kwargs) is not dict:
        if not isinstance(kwargs, Mapping):
            raise Refused(f"kwargs must be a dict, not {type(kwargs).__qualname__}")
        kwargs = dict(kwargs)
    return encode((args, kwargs), "the arguments", MAX_DEPTH + 2)


def encode_calls(calls: list[Any]) -> list[bytes]:
    """Each call is a list of arguments or a dict of named ones."""
    # After any error the calls are encoded one by one below, which names the call that is at fault.
    with contextlib.suppress(Exception):
        if set(map(type, calls)) <= set(_CONTAINERS):
            return _encode_plain_calls(calls)
    encoded = []
    for index, call in enumerate(calls):
        try:
            encoded.append(encode_call((), call) if isinstance(call, Mapping) else encode_call(call, {}))
        except Refused as error:
            raise Refused(f"call {index}: {error}") from None
    return encoded


def _encode_plain_calls(calls: list[Any]) -> list[bytes]:
    """The checks of `encode`, made on all the calls at once."""
    pack = msgpack.Packer(default=_to_extension).pack
    no_kwargs = dict[str, Any]()
    encoded: list[bytes] = [pack(((), call) if type(call) is dict else (call, no_kwargs)) for call in calls]
    if (longest := max(map(len, encoded))) > MAX_VALUE_BYTES:
        raise ValueError("too large")
    received = _read_back(msgpack.Packer().pack_array_header(len(encoded)) + b"".join(encoded))
    if longest > MAX_DEPTH:
        _check_depth(received, "the arguments", MAX_DEPTH + 3)
    return encoded


def encode_json_call(args: list[Any], kwargs: dict[str, Any]) -> bytes:
    """For arguments that came as JSON, in which a datetime or a UUID is still text."""
    encode_call(args, kwargs)
    return msgspec.msgpack.encode(msgspec.json.encode((args, kwargs)))


def is_json(data: bytes) -> bool:
    """Whether arguments are JSON: bare, as SQL writes them, or inside msgpack's bytes, as a request has them."""
    return data[0] in _JSON_STARTS


def decode_call(data: bytes) -> Call:
    if data[0] not in _JSON_STARTS:
        return _decode_call(data)
    return msgspec.json.decode(data if data.startswith(b"[") else _decode_value(data), type=Call)


def check_call(data: bytes) -> Call:
    """Decodes arguments that came from outside."""
    try:
        call = decode_call(data)
    except Exception as error:
        raise Refused(f"the arguments must be [args, kwargs] of supported values: {error}") from None
    if len(data) > MAX_DEPTH:
        _check_size(data, "the arguments")
        _check_depth(call, "the arguments", MAX_DEPTH + 2)
    return call


def _check_size(data: bytes, what: str) -> None:
    if len(data) > MAX_VALUE_BYTES:
        raise Refused(f"cannot encode {what}: {len(data) / 2**20:.1f} MB is over the limit of 16 MB")


def _check_depth(value: object, what: str, max_depth: int) -> None:
    level: list[Any] = [value] if isinstance(value, _CONTAINERS) else []
    for _ in range(max_depth):
        if not level:
            return
        level = [
            item
            for container in level
            for item in (container.values() if isinstance(container, dict) else container)
            if isinstance(item, _CONTAINERS)
        ]
    if level:
        raise Refused(f"cannot encode {what}: it is nested more than {MAX_DEPTH} deep")


def jsonable(value: object) -> Any:
    """A value, or one of Rota's records, in JSON's types: times as ISO 8601, bytes as base64."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {str(jsonable(key)): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, float) and value - value != 0:
        return str(value)  # JSON has no NaN or infinity
    return msgspec.to_builtins(value)


def as_text(value: object) -> str:
    """A value as it goes into a key, a command line or the environment."""
    if isinstance(value, str):
        return value
    plain = jsonable(value)
    return plain if isinstance(plain, str) else msgspec.json.encode(plain, order="sorted").decode()
