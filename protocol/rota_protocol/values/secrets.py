"""Keeping secret arguments out of what is shown."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from msgspec.structs import replace

from rota_protocol.messages.model import ErrorInfo
from rota_protocol.values import codec

HIDDEN = "[secret]"
# A shorter text is hidden only where it stands as a word, or no error would be readable.
_LEAST_LENGTH_INSIDE_WORDS = 5

# Arguments of one call, by index or by name.
Places = Collection[int | str]


def hide_arguments(call: codec.Call, places: Places) -> codec.Call:
    args, kwargs = call
    return (
        [HIDDEN if index in places else value for index, value in enumerate(args)],
        {name: HIDDEN if name in places else value for name, value in kwargs.items()},
    )


class SecretTexts:
    """The ways in which a call's secret arguments are usually written."""

    def __init__(self, call: codec.Call, places: Places) -> None:
        given = [*enumerate(call[0]), *call[1].items()]
        texts = {text for place, value in given if place in places for text in _spellings(value)}
        self._texts = sorted(filter(str.strip, texts), key=len, reverse=True)

    def hide(self, text: str) -> str:
        found = [
            re.escape(secret) if len(secret) >= _LEAST_LENGTH_INSIDE_WORDS else _as_word(secret)
            for secret in self._texts
            if secret in text
        ]
        return re.sub("|".join(found), HIDDEN, text) if found else text

    def hide_in_error(self, error: ErrorInfo) -> ErrorInfo:
        data = {name: value for name, value in error.data.items() if self.hide(repr(value)) == repr(value)}
        return replace(
            error, message=self.hide(error.message), traceback=self.hide(error.traceback), data=data
        )


def _as_word(text: str) -> str:
    return rf"(?<![^\W_]){re.escape(text)}(?![^\W_])"


def _spellings(value: Any) -> Iterator[str]:
    from urllib.parse import quote, quote_plus

    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _spellings(item)
    elif isinstance(value, str):
        yield from (
            value,
            value.strip(),
            repr(value)[1:-1],
            json.dumps(value)[1:-1],
            repr(value.encode())[2:-1],
        )
        yield from (quote(value), quote(value, safe=""), quote_plus(value))
        # Python's own errors, such as that of `int`, quote no more than this.
        yield repr(value)[1:200].removesuffix(repr(value)[0])
    elif isinstance(value, bytes):
        yield from (repr(value)[2:-1], value.decode(errors="replace"), codec.as_text(value))
    elif value is not None and not isinstance(value, bool):
        yield from (str(value), repr(value), codec.as_text(value))
