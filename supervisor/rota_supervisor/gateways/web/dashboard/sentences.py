"""The node's sentences in pieces, so that a page can link their runs and show their times in the reader's zone."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from typing import Literal, NamedTuple

from rota_protocol.client.aio import AsyncClient
from rota_protocol.errors import Refused
from rota_protocol.messages import requests
from rota_protocol.values import times

_TIME = r"(?P<time>\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (?P<zone>[A-Za-z]{3,5}|[+-]\d{2,4})\b"
# Text in quotes is a name that a user chose, and is matched only so that nothing is found inside it.
_PIECE = re.compile(
    rf"`(?P<command>rota [^`]+)`|(?<!\w)'[^']*'|{_TIME}|\b(?P<run>[Rr]un \d{{1,18}})\b"
    r"|(?<=that hold them include )(?P<runs>\d+(?:, \d+)*)",
    re.ASCII,
)


class Piece(NamedTuple):
    kind: Literal["text", "command", "run", "time"]
    text: str
    value: int | datetime | None = None


async def in_pieces(node: AsyncClient, sentence: str) -> list[Piece]:
    zone: tzinfo = UTC
    if any(found["zone"] != "UTC" for found in re.finditer(_TIME, sentence)):
        with contextlib.suppress(Refused):
            zone = times.zone(await node.ask(requests.GetTimezone(), str) or None)
    return list(split(sentence, zone))


def split(sentence: str, zone: tzinfo) -> Iterator[Piece]:
    end = 0
    for found in _PIECE.finditer(sentence):
        yield Piece("text", sentence[end : found.start()])
        end = found.end()
        if found["command"]:
            yield Piece("command", found["command"])
        elif found["run"]:
            yield Piece("run", found[0], int(found[0].split()[1]))
        elif found["runs"]:
            for word in re.split("(, )", found[0]):
                yield Piece("run", word, int(word)) if word.isdigit() else Piece("text", word)
        elif found["time"] and (moment := _moment(found["time"], found["zone"], zone)):
            yield Piece("time", found[0], moment)
        else:
            yield Piece("text", found[0])
    yield Piece("text", sentence[end:])


def _moment(wall_time: str, abbreviation: str, zone: tzinfo) -> datetime | None:
    """The abbreviation tells the two apart where a clock was set back."""
    with contextlib.suppress(ValueError, OverflowError):
        for candidate, fold in ((UTC, 0), (zone, 0), (zone, 1)):
            moment = datetime.fromisoformat(wall_time).replace(tzinfo=candidate, fold=fold)
            if moment.tzname() == abbreviation:
                return moment.astimezone(UTC)
    return None
