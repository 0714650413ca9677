"""Exceptions as data that can be stored. An exception is the user's object, so any look at it may raise."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any, TypeVar

import msgspec

from rota_protocol.messages.model import ErrorInfo
from rota_protocol.values import codec

T = TypeVar("T")

_MAX_TEXT = 32_000
_MAX_DATA_BYTES = 64_000
_MEMBERS_NAMED = 5

# These read the interpreter's own fields, whatever a subclass or a metaclass has put in their way.
_name_of: Callable[[type], str] = vars(type)["__name__"].__get__
_frames_of: Callable[[BaseException], TracebackType | None] = vars(BaseException)["__traceback__"].__get__
_decode = msgspec.msgpack.Decoder(ErrorInfo, ext_hook=codec.from_extension).decode


def describe(error: BaseException) -> ErrorInfo:
    """Never raises, and `pack` takes whatever it returns."""
    name = storable(_name_of(type(error)))
    message = _or_else(lambda: storable(_message(error)), "<unprintable>")
    trace = _or_else(lambda: _trace(error), None)
    if trace is None:
        trace = _or_else(lambda: f"{_bare_trace(error)}{name}: {message}\n", "")
    path = _or_else(lambda: storable(f"{type(error).__module__}.{type(error).__qualname__}"), None)
    return ErrorInfo(name, message, _or_else(lambda: _attributes(error), {}), storable(trace), path)


def _or_else(look: Callable[[], T], otherwise: T) -> T:
    try:
        return look()
    except BaseException:
        return otherwise


def _message(error: BaseException) -> str:
    """A group's own message says nothing of what went wrong, so the first few errors in it follow."""
    if not issubclass(type(error), BaseExceptionGroup):
        return str(error)
    members = dict.fromkeys(f"{_name_of(type(one))}: {one}".removesuffix(": ") for one in _members(error))
    return f"{str(error).strip()}: {'; '.join(list(members)[:_MEMBERS_NAMED])}"


def _members(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _members(member)
    else:
        yield error


def _own_frames(error: BaseException) -> TracebackType | None:
    """The job's frames, without the worker's around them. A program has none."""
    frames = _frames_of(error)
    while frames and (module := str(frames.tb_frame.f_globals.get("__name__"))).startswith("rota_workers"):
        frames = None if module == "rota_workers.run.programs" else frames.tb_next
    return frames


def _trace(error: BaseException) -> str:
    import traceback

    frames = _own_frames(error)
    # A group that `except*` has made may have no frame of the job's, while the errors in it have.
    if frames is None and not issubclass(type(error), BaseExceptionGroup):
        return "\n".join(map(str, getattr(error, "__notes__", ())))
    report = traceback.TracebackException(type(error), error, frames, compact=True)
    part: traceback.TracebackException | None = report
    # An interrupt is raised inside the worker's signal handler, whose frame is no part of the job's traceback.
    while part:
        if part.stack and part.stack[-1].name == "_interrupt" and "rota_workers" in part.stack[-1].filename:
            part.stack.pop()
        part = part.__cause__ or part.__context__
    return "".join(report.format())


def _bare_trace(error: BaseException) -> str:
    import traceback

    return "".join(["Traceback (most recent call last):\n", *traceback.format_tb(_own_frames(error))])


def _attributes(error: BaseException) -> dict[str, Any]:
    found = dict(vars(error))
    if isinstance(error, OSError):
        found |= {"errno": error.errno, "filename": error.filename}
    kept: dict[str, Any] = {}
    room = _MAX_DATA_BYTES
    for name, value in found.items():
        with contextlib.suppress(BaseException):
            if type(name) is str and not name.startswith("_"):
                encoded = codec.encode({name: value}, max_depth=codec.MAX_DEPTH - 10)
                if len(encoded) <= room:
                    kept |= codec.decode(encoded)
                    room -= len(encoded)
    return kept


def storable(text: str) -> str:
    """A plain `str`, bounded, and without the lone surrogates that msgpack and both databases refuse."""
    text = str.encode(text, errors="backslashreplace").decode()
    if len(text) > _MAX_TEXT:
        text = f"{text[: _MAX_TEXT // 2]}\n[...]\n{text[-_MAX_TEXT // 2 :]}"
    return text


def pack(error: ErrorInfo) -> bytes:
    return codec.encode(msgspec.structs.asdict(error))


def unpack(data: bytes) -> ErrorInfo:
    """Skips the fields that a newer Rota has added. Raises ValueError if the record is no error's."""
    try:
        return _decode(data)
    except Exception as error:
        raise ValueError(f"the record of an error is unreadable: {error}") from None
