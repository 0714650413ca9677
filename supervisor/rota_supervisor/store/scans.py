"""Looking through runs a bounded step at a time: what is asked, what is found, and what both stores share of it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from rota_protocol.messages.model import FINAL, State
from rota_supervisor.store import columns

# A step ends once the errors of its matches come to this.
ERROR_BYTES = 4 * 2**20
# The index is in the order of ids only within a state and job. Past this many of those, the table itself is read.
MOST_MERGED = 32


class Scan(Struct, kw_only=True):
    """Looks at no more than `limit` runs whose ids are between `after` and `before`."""

    states: Sequence[State]
    job: str | None
    key: str | None
    since: float
    until: float
    in_back_off: bool
    # Only a run with an error then matches, and it comes with that error.
    reads_errors: bool
    after: int
    before: int
    newest_first: bool
    limit: int
    parent: int | None = None
    unique: str | None = None
    cause: int | None = None

    @property
    def shared_column(self) -> str | None:
        """The one to look by, among those whose indexes keep the runs that have ended apart."""
        return "parent" if self.parent is not None else "cause" if self.cause is not None else None

    @property
    def kinds_in_time(self) -> list[int]:
        """The kinds of ended run that can match, if it is worth asking how many ended between the times."""
        if self.since == -math.inf or FINAL.isdisjoint(self.states):
            return []
        is_failed = {state is State.FAILED for state in self.states if state in FINAL}
        return [kind for kind in columns.KINDS_WITH_CHILDREN if bool(kind & columns.FAILED) in is_failed]

    @property
    def most_in_time(self) -> int:
        """If fewer have ended between the times, each step sorts those, and passes over all the others."""
        return 3 * self.limit

    @property
    def openness(self) -> list[int]:
        """The values of `IS_OPEN` that a match can have."""
        return sorted({int(state not in FINAL) for state in self.states})


class Scanned(NamedTuple):
    # The id, job and error of each.
    matches: list[tuple[int, str, bytes | None]]
    # The last id that was looked at, or None if there are no more.
    last: int | None
    # How much of a full step it was, from 0 to 1.
    share: float


def numbered(pairs: Iterable[Sequence[str]]) -> dict[str, str]:
    """Each pair of a job and a state, as numbered parameters."""
    given: dict[str, str] = {}
    for number, (job, state) in enumerate(pairs):
        given |= {f"job{number}": job, f"state{number}": state}
    return given


def gather(rows: Iterable[Sequence[Any]], limit: int) -> Scanned:
    """Each row has an id, a job, the size of its error or null if the run does not match, and the error."""
    matches = []
    looked_at = size = 0
    last = None
    for last, job, error_size, error in rows:
        looked_at += 1
        if error_size is not None:
            matches.append((last, job, error))
            size += error_size
            if size >= ERROR_BYTES:
                break
    share = min(1.0, max(looked_at / limit, size / ERROR_BYTES))
    return Scanned(matches, last if share == 1 else None, share)
