"""What a store keeps of workflows: steps, unread messages, and changes that are on their way down a tree."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from msgspec import Struct

from rota_protocol.messages.steps import StepKind
from rota_supervisor.store.later import Later
from rota_supervisor.store.run_records import Claim, HistoryEntry

# A run, and the name and number of one of its steps.
StepKey = tuple[int, str, int]


class StepRow(Struct):
    run: int
    name: str
    number: int
    position: int
    kind: StepKind
    started: float
    ended: float | None = None
    until: float | None = None
    # False for a wait that a deploy has dropped, or that the last pass did not reach.
    is_awaited: bool = False
    # The names that a receive takes, as JSON, and the one that it got.
    messages: str | None = None
    message: str | None = None
    # Its children are those of the run's whose ids lie in this range.
    first_child: int = 0
    last_child: int = 0
    children: int = 0
    # As JSON, the children that did not succeed; and how many steps the run had when this one ended.
    failed: str | None = None
    steps_at_end: int | None = None
    result: bytes | None = None

    def __post_init__(self) -> None:
        self.kind = StepKind(self.kind)

    @property
    def key(self) -> StepKey:
        return self.run, self.name, self.number


class WaitRow(NamedTuple):
    step: StepRow
    # Some of its children have not ended, or are still to be retried.
    is_busy: bool
    # The id of the oldest message of the names that it takes, and when that was sent.
    message: int | None = None
    sent: float | None = None


class ChildRow(HistoryEntry):
    # None if it is large.
    result: bytes | None


class Spread(StrEnum):
    CANCEL = "cancel"
    RETRY = "retry"
    PRUNE = "prune"


class Cascade(NamedTuple):
    """What was done to a run is still to be done to its children whose ids are above `after`."""

    run: int
    action: str
    after: int


class Workflows(Protocol):
    def steps(self, run: int, after: int, limit: int, size: int) -> list[StepRow]:
        """By position. It stops once their results come to `size`."""

    def waits(self, runs: Collection[int] = (), keys: Collection[StepKey] = ()) -> list[WaitRow]:
        """The steps of those runs that have not ended, and the steps of those keys."""

    def save(self, steps: Sequence[StepRow], claims: Collection[Claim] = ()) -> None:
        """A step that has ended is never changed. The claims' `steps`, `size` and `losses` are written too.

        Raises Conflict if a claim's token is stale.
        """

    def reopen(self, run: int) -> tuple[int, int]:
        """Of the steps with failed children, those that no other has followed. Returns how many, and how many stand."""

    def children(
        self, run: int, have_ended: bool, after: int, last: int, limit: int, only_failed: bool = False
    ) -> list[ChildRow]:
        """By rising id. `only_failed` also takes the cancelled."""

    def unfinished(self, unique: str) -> list[int]: ...

    def unread(self, run: int) -> tuple[int, int]:
        """How many messages, and their bytes."""

    def send(self, runs: Sequence[int], name: str, value: bytes, now: float) -> None: ...

    def take_messages(self, ids: Collection[tuple[int, int]]) -> dict[tuple[int, int], tuple[str, bytes]]:
        """Deletes them. Each is known by its run and its id."""

    def save_cascades(self, cascades: Sequence[Cascade], done: Collection[int] = ()) -> None:
        """Each replaces any other of its run."""

    def cascades(self, limit: int) -> Later[list[Cascade]]:
        """Some that no other node is working on, locked. The newest runs' come first, so a tree goes depth first."""
