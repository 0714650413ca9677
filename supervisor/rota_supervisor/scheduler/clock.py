"""The machine's clocks, as the core wants them."""

from __future__ import annotations

import time

from rota_supervisor.core.events import Now
from rota_supervisor.store.cluster import Cluster

_NOISE_S = 0.0005
_LEAST_STEP_S = 0.5
# Unlike the monotonic clock, this one counts a suspend, which is thereby told from a step.
_ELAPSED = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock:
    """The wall time is the monotonic time plus an offset that changes only at a step or a suspend.

    So the times of runs, which workers note on the monotonic clock, convert alike in every turn.
    """

    def __init__(self) -> None:
        self._offset_s = _offset(time.CLOCK_MONOTONIC)
        self._elapsed_offset_s = _offset(_ELAPSED)
        self._stepped_s = 0.0

    def now(self) -> Now:
        wall, mono = time.time(), time.monotonic()
        if abs(wall - mono - self._offset_s) > _NOISE_S:
            offset_s, elapsed_offset_s = _offset(time.CLOCK_MONOTONIC), _offset(_ELAPSED)
            if abs(offset_s - self._offset_s) > _NOISE_S:
                self._stepped_s += elapsed_offset_s - self._elapsed_offset_s
                self._offset_s = offset_s
                self._elapsed_offset_s = elapsed_offset_s
        return Now(mono + self._offset_s, mono)

    def take_step(self) -> float:
        """How far the wall clock has been set forward, or back, since the last call."""
        stepped_s = self._stepped_s
        self._stepped_s = 0.0
        return stepped_s if abs(stepped_s) >= _LEAST_STEP_S else 0.0


class SharedClock:
    """The time of a shared store, so that a node whose own clock is wrong starts nothing early."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def now(self) -> Now:
        mono = time.monotonic()
        return Now(mono + self._cluster.clock_offset_s, mono)

    def take_step(self) -> float:
        """Always zero. Otherwise every node would shift the shared intervals by the same step, one after another."""
        return 0.0


def _offset(clock: int) -> float:
    """Reading the wall clock first can only make the offset too small, so nothing starts early."""
    return max(time.time() - time.clock_gettime(clock) for _ in range(3))
