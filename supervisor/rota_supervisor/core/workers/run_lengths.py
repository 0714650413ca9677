"""Which of the runs in a worker's threads are about to end, judged by how long their jobs' last runs took.

Their successors are claimed just ahead and wait in the worker, so that a thread does not wait for a commit. If the
guess was wrong they are taken back, as the rest of any batch is.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

_AHEAD_S = 0.025
# Two runs whose lengths differ by less than this are alike, and a run that is later than this is not counted on.
_SPREAD_S = 0.01


class EndingSoon(NamedTuple):
    runs: int = 0
    # When there will be more, on the monotonic clock.
    look_again_at: float = math.inf


class RunLengths:
    def __init__(self) -> None:
        self._last_s: dict[str, float] = {}
        # Only the jobs whose last two runs were alike, and too long to travel in batches.
        self._expected_s: dict[str, float] = {}

    def note(self, job: str, took_s: float) -> None:
        if took_s > _SPREAD_S > abs(took_s - self._last_s.get(job, math.inf)):
            self._expected_s[job] = took_s
        else:
            self._expected_s.pop(job, None)
        self._last_s[job] = took_s

    def ending_soon(self, starts: Iterable[tuple[str, float]], now: float) -> EndingSoon:
        """`starts` has the job of each executing run, and when it started."""
        expected_s = self._expected_s
        left_s = [started + expected_s[job] - now for job, started in starts if job in expected_s]
        next_s = min((one for one in left_s if one > _AHEAD_S), default=math.inf)
        return EndingSoon(sum(-_SPREAD_S < one <= _AHEAD_S for one in left_s), now + next_s - _AHEAD_S / 2)
