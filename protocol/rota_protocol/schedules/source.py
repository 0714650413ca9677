"""What the two parsers share: names, ranges that wrap, and refusals that point at a word."""

from __future__ import annotations

import re
from collections.abc import Iterable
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

ZONE_ADVICE = "the zone goes in the `timezone` option, as 'America/New_York'"
ZONE_WORDS = frozenset(
    """utc gmt z zulu et ct mt pt est edt cst cdt mst mdt pst pdt akst hst bst cet cest eet eest msk ist sgt hkt jst
    kst aest aedt nzst nzdt local tz cron_tz timezone zone us etc america europe asia africa australia atlantic
    indian pacific eastern central mountain""".split()  # noqa: SIM905
)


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


def spelling_hint(word: str, known: Iterable[str]) -> str:
    """A clause that names the word that was mistyped, or nothing.

    It asks for more likeness than `errors.suggest`, because an unknown word in a schedule is more often good English
    than a slip.
    """
    import difflib

    alike = [other for other in known if other[0] == word[:1] and len(other) > 2]
    nearest = [other for other in alike if sorted(other) == sorted(word)]
    nearest += [other for other in alike if re.sub("[aeiouy]", "", other) == word]
    if len(word) > 3:
        nearest += difflib.get_close_matches(
            word, [other for other in alike if len(other) > 3], n=1, cutoff=0.8
        )
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
