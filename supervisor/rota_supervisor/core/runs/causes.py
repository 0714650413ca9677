"""What makes two failures the same: the job, the exception's name, and the place.

The place is read from the stored traceback, so an earlier version's failures have one too. Stored runs keep their
numbers, so a change to how those are made splits every group in two.
"""

from __future__ import annotations

import hashlib
import re
from typing import NamedTuple

from rota_protocol.messages.model import ErrorInfo
from rota_protocol.values import failures

_HEADING = "Traceback (most recent call last):\n"
# The frames of an exception group have a bar before them, and those of its members are indented further.
_FRAME = re.compile(r'^(?:  \| )?  File "(.*)", line (\d+), in (.*)(?:\n(?:  \| )?    (.*))?', re.MULTILINE)
_MEMBER_RULE = re.compile(r"^ +(?:\+-)?\+-{16} \d+ -{16}$", re.MULTILINE)
_KIND = re.compile(r"^[\w.<>]+", re.MULTILINE)
_MEMBER_INDENT = re.compile(r"^ +\| ", re.MULTILINE)
_LIBRARY = re.compile(r"^<|/(?:site|dist)-packages/|/lib(?:64)?/python3[^/]*/|/rota_(?:workers|protocol)/")
_PACKAGE = re.compile(r".*/(?:site|dist)-packages/[^/]+")


class Cause(NamedTuple):
    number: int
    error: ErrorInfo
    place: str


class _Frame(NamedTuple):
    path: str
    line: str
    function: str
    source: str

    @property
    def file(self) -> str:
        return self.path.rpartition("/")[2]


def cause_of(job: str, stored_error: bytes | None) -> Cause:
    try:
        error = failures.unpack(stored_error or b"")
    except ValueError:
        error = ErrorInfo("Unreadable", "the record of its error cannot be read")
    place = _exit_of(error)
    identity = [job, error.type, place]
    for kind, frame in () if place else _members(error) or _itself(error):
        # A deploy moves folders and lines, so the number rests on neither.
        place = place or f"{frame.file}:{frame.line} in {frame.function}"
        # A timeout stops a function at whichever line it has got to.
        source = "" if kind == "Timeout" else frame.source or frame.line
        identity += kind, frame.file, frame.function, source
    digest = hashlib.blake2b("\0".join(identity).encode(), digest_size=8).digest()
    return Cause(int.from_bytes(digest) >> 1, error, place)


def name_of(number: int) -> str:
    """As clients see it. JSON readers would round the number."""
    return f"{number:016x}"


def number_of(name: str | None) -> int | None:
    return None if name is None else int(name, 16)


def _exit_of(error: ErrorInfo) -> str:
    if error.type == "ProgramFailed":
        for field, words in (("exit_status", "exit status"), ("signal", "signal")):
            if isinstance(number := error.data.get(field), int):
                return f"{words} {number}"
    return ""


def _members(error: ErrorInfo) -> list[tuple[str, _Frame]]:
    """The different errors in an exception group, each with its place, in an order that does not depend on theirs."""
    found: dict[tuple[str, ...], tuple[str, _Frame]] = {}
    for part in _MEMBER_RULE.split(error.traceback)[1:] if error.type.endswith("ExceptionGroup") else ():
        text = _MEMBER_INDENT.sub("", part).rpartition(_HEADING)[2]
        kind, frame = _KIND.search(text), _innermost_own_frame(text)
        if kind and frame and not kind[0].endswith("ExceptionGroup"):
            found[kind[0], frame.file, frame.function, frame.source] = kind[0], frame
    return [found[key] for key in sorted(found)]


def _itself(error: ErrorInfo) -> list[tuple[str, _Frame]]:
    # The message comes after the frames, and may quote another traceback. Chained exceptions come before them.
    text = error.traceback
    if "\n" in error.message and (end := text.rfind(f"{error.type}: {error.message[:1000]}")) >= 0:
        text = text[:end]
    start = max(text.rfind(f"\n{_HEADING}"), text.rfind(f"\n  + Exception Group {_HEADING}"), 0)
    frame = _innermost_own_frame(text[start:])
    return [(error.type, frame)] if frame else []


def _innermost_own_frame(text: str) -> _Frame | None:
    frames = list(map(_Frame._make, _FRAME.findall(text)))
    own = [frame for frame in frames if not _LIBRARY.search(frame.path)]
    if not own and frames:
        # The app is installed as a library is, and the outermost frame is the job's.
        package = _PACKAGE.match(frames[0].path)
        own = [frame for frame in frames if package and frame.path.startswith(package[0])] or frames[:1]
    return own[-1] if own else None
