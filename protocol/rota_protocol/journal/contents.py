"""What a read of a journal finds."""

from __future__ import annotations

import math
from typing import NamedTuple

from rota_protocol.messages.work import Outcome, Stop


class Executing(NamedTuple):
    """Times are monotonic. While the attempt is frozen, its `deadline` does not approach."""

    lane: int
    started: float
    stop: Stop = Stop.NONE
    asked_at: float = 0.0
    progress: tuple[float, float | None] | None = None
    deadline: float = math.inf
    kill_after: float = 0.0


class Reading(NamedTuple):
    """A seq up to `horizon` that is neither executing nor finished has not started, and never will."""

    horizon: int
    executing: dict[int, Executing]
    outcomes: list[Outcome]
