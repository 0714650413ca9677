"""What the two parsers share: names, ranges that wrap, and refusals that point at a word."""

from __future__ import annotations

from typing import NamedTuple

from rota_protocol.errors import Refused

MAX_LENGTH = 1000


def _spellings(names: str, first: int) -> dict[str, int]:
    return {
        spelling: number for number, name in enumerate(names.split(), first) for spelling in (name, name[:3])
    }


MONTH_NAMES = _spellings(
    "january february march april may june july august september october november december", 1
) | {"sept": 9}
DAY_NAMES = _spellings("sunday monday tuesday wednesday thursday friday saturday", 0) | {
    "tues": 2,
    "weds": 3,
    "thur": 4,
    "thurs": 4,
}


class Place(NamedTuple):
    """A stretch of a schedule's text."""

    language: str
    source: str
    start: int
    stop: int

    @property
    def text(self) -> str:
        return self.source[self.start : self.stop]

    def refusal(self, cause: str) -> Refused:
        where = f"{self.text!r:.80} (column {self.start + 1})" if self.text else "the end"
        shown = self.source if len(self.source) <= 120 else self.source[:117] + "..."
        return Refused(f"{self.language} {shown!r}, at {where}: {cause}")


def check_text(language: str, source: object) -> None:
    if not isinstance(source, str):
        raise Refused(f"{language} must be text, not {source!r:.80}")
    if len(source) > MAX_LENGTH:
        raise Refused(f"{language} is {len(source)} characters long; the limit is {MAX_LENGTH}")
    if not source.strip():
        raise Refused(f"{language} is empty")


def around(first: int, last: int, cycle: range) -> list[int]:
    """From `first` to `last`, over the end of the cycle if need be, as in fri-mon."""
    if first <= last:
        return list(range(first, last + 1))
    return [*range(first, cycle.stop), *range(cycle.start, last + 1)]
