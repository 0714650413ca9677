"""The steps of a workflow, as users and workers see them."""

from __future__ import annotations

from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct, field

MAX_STEPS = 50_000
MAX_STEPS_BYTES = 256 * 2**20
MAX_MESSAGE_BYTES = 2**20
MAX_UNREAD = 10_000
MAX_UNREAD_BYTES = 64 * 2**20


class StepKind(StrEnum):
    FUNCTION = "step"
    SLEEP = "sleep"
    RECEIVE = "receive"
    CALL = "call"
    GATHER = "gather"


class Step(Struct, frozen=True, kw_only=True):
    """It has no `ended` while the run still waits for it."""

    name: str
    kind: StepKind
    # Its place among the run's steps, from 1.
    position: int
    started: datetime
    ended: datetime | None
    # Of children, their results if all succeeded and those are small.
    result: Any = None
    until: datetime | None = None
    # A run may receive the same names many times. This counts those from 1, and is 0 for any other step.
    number: int = 0
    # The name of the message that was received.
    message: str | None = None
    children: int = 0
    # The children that had not succeeded when the step ended.
    failed: list[int] = field(default_factory=list)


class StepPage(Struct):
    steps: list[Step]
    is_last: bool


class ResultPage(Struct):
    """Some of the children of one step that have succeeded, by rising id. `after` asks for the next page."""

    ids: list[int]
    results: list[Any]
    after: int | None
