"""The options of a submit. This one type carries them from every entry point to the store."""

from __future__ import annotations

import msgspec
from msgspec import Struct

from rota_protocol.jobs.options import Priority


class SubmitOptions(Struct, kw_only=True, omit_defaults=True):
    """Durations are in seconds, and times in seconds since the epoch. None leaves it to the job."""

    key: str | None = None
    delay: float | None = None
    at: float | None = None
    priority: Priority | None = None
    unique: str | None = None
    replace: bool = False


# These have columns of their own, or act only at the submit. Every other option goes into the run's `options`.
_NOT_STORED = ("delay", "at", "priority", "unique", "replace")
_STORED = [name for name in SubmitOptions.__struct_fields__ if name not in _NOT_STORED]
_decode = msgspec.json.Decoder(SubmitOptions).decode


def encode_stored(options: SubmitOptions) -> str:
    """The value of a run's `options` column. It is JSON, so that a submit in SQL can write it too."""
    return msgspec.json.encode(SubmitOptions(**{name: getattr(options, name) for name in _STORED})).decode()


def decode_stored(column: str) -> SubmitOptions:
    return _decode(column)
