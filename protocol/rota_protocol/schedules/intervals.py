"""When an `interval` job fires next. The node and `Periodic` share this rule, each on its own clock."""

from __future__ import annotations

import math
from typing import Literal

IntervalFrom = Literal["end", "start", "grid"]


def after_occurrence(
    policy: IntervalFrom, interval_s: float, *, due: float, started: float, ended: float
) -> tuple[float, int]:
    """The next due time after an occurrence, and how many fire times on the grid passed while it ran."""
    if policy == "end":
        return ended + interval_s, 0
    if policy == "start":
        return max(started + interval_s, ended), 0
    passed = max(0, math.floor((ended - due) / interval_s))
    return due + (passed + 1) * interval_s, passed
