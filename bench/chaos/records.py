"""The checker's input: the marks that jobs wrote, and what the harness did and saw.

Times are on the monotonic clock, which all processes of a machine share, except those named `wall`.
"""

import contextlib
import json
from dataclasses import dataclass

NOT_KILLS = ("reload", "restart")


@dataclass
class Submit:
    """`acknowledged` is None if the client got an error, which it did at `refused_at`."""

    tag: int
    sent: float
    acknowledged: float | None
    due_wall: float | None = None
    refused_at: float | None = None
    error: str | None = None


@dataclass
class Fault:
    """A kill, reload or restart.

    `incarnation` names one start of one node, and `pid` one of its workers. `over` is when service was back.
    """

    kind: str
    at: float
    over: float
    incarnation: str | None = None
    pid: int | None = None
    outlasted_lease: bool = False

    @property
    def ends_the_node(self):
        return self.kind in ("supervisor", "node", "node for long")

    @property
    def is_outage(self):
        """The database was down for all nodes alike, so none had a reason to take another over."""
        return self.kind in ("database", "long outage")

    @property
    def may_freeze(self):
        """The node lived on without its lease, while the others could take its runs."""
        return self.outlasted_lease and self.kind in ("scheduler", "silent scheduler")


@dataclass
class LastingFault:
    """A period in which one node had a fault such as a stalled log or a filling disk."""

    kind: str
    node: str
    at: float
    over: float


@dataclass
class ProcessCount:
    """The most processes that were seen under one node's supervisor at once, and how many its config allows."""

    node: str
    most: int
    ceiling: int


@dataclass
class Attempt:
    tag: int | str
    key: str | None
    incarnation: str
    pid: int
    started: float
    started_wall: float
    last_mark: float
    ended: float | None = None
    clashed: bool = False
    is_last_of_its_thread: bool = True

    @property
    def node(self):
        return self.incarnation.partition("/")[0]


def read_attempts(lines):
    attempts = []
    latest = {}
    for line in lines:
        with contextlib.suppress(json.JSONDecodeError):  # its writer was killed half way
            event, tag, key, incarnation, pid, at, wall, *thread = json.loads(line)
            place = (incarnation, pid, *thread)
            if event == "start":
                if before := latest.get(place):
                    before.is_last_of_its_thread = False
                latest[place] = Attempt(tag, key, incarnation, pid, at, wall, at)
                attempts.append(latest[place])
            attempt = latest[place]
            attempt.last_mark = max(attempt.last_mark, at)
            attempt.clashed |= event == "clash"
            if event == "end":
                attempt.ended = at
    return sorted(attempts, key=lambda attempt: attempt.started)
