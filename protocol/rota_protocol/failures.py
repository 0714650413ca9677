"""Exceptions as data that can be stored."""

from __future__ import annotations

import contextlib
from typing import Any

import msgspec

from rota_protocol import codec
from rota_protocol.model import ErrorInfo

_MAX_TEXT = 32_000
_MAX_DATA_BYTES = 64_000


def describe(error: BaseException) -> ErrorInfo:
    try:
        message = str(error)
    except Exception:
        message = "<unprintable>"
    return ErrorInfo(type(error).__name__, storable(message), _attributes(error), storable(_trace(error)))


def _trace(error: BaseException) -> str:
    """The job's own frames, without the worker's around them. A program has none, only perhaps notes."""
    import traceback

    frames = error.__traceback__
    while frames and (module := frames.tb_frame.f_globals.get("__name__", "")).startswith("rota_workers"):
        frames = None if module == "rota_workers.programs" else frames.tb_next
    if frames is None:
        return "\n".join(map(str, getattr(error, "__notes__", ())))
    report = traceback.TracebackException(type(error), error, frames, compact=True)
    part: traceback.TracebackException | None = report
    while part:  # an interrupt is raised by the worker's signal handler
        if part.stack and part.stack[-1].name == "_interrupt" and "rota_workers" in part.stack[-1].filename:
            part.stack.pop()
        part = part.__cause__ or part.__context__
    return "".join(report.format())


def _attributes(error: BaseException) -> dict[str, Any]:
    found = dict(vars(error))
    if isinstance(error, OSError):
        found |= {"errno": error.errno, "filename": error.filename}
    kept, room = {}, _MAX_DATA_BYTES
    for name, value in found.items():
        with contextlib.suppress(Exception):
            encoded = codec.encode(value, max_depth=codec.MAX_DEPTH - 10)
            if not name.startswith("_") and len(encoded) <= room:
                kept[name] = codec.decode(encoded)
                room -= len(encoded)
    return kept


def storable(text: str) -> str:
    """Bounded, and without the lone surrogates that msgpack and both databases refuse."""
    if len(text) > _MAX_TEXT:
        text = f"{text[: _MAX_TEXT // 2]}\n[...]\n{text[-_MAX_TEXT // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def pack(error: ErrorInfo) -> bytes:
    return codec.encode(msgspec.structs.asdict(error))


def unpack(data: bytes) -> ErrorInfo:
    return ErrorInfo(**codec.decode(data))
