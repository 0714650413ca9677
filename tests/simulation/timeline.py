"""Simulated time: two clocks, and the actions that are waiting for their moment."""

import heapq
import itertools
import math
from dataclasses import dataclass

from rota_supervisor.core.events import Now

START = 1_800_000_000.0


@dataclass
class ClockStep:
    """It is not stored if no scheduler saw it, or if the one that did died before its next commit."""

    at: float
    by_s: float
    is_stored: bool = False


class Timeline:
    def __init__(self):
        self.mono = 1000.0
        self._offset_s = START - self.mono
        self.suspended_s = 0.0
        self._waiting = []
        self._order = itertools.count()
        # When the wall clock jumped, and what it read before and after.
        self._jumps = []

    @property
    def wall(self):
        return self.mono + self._offset_s

    @property
    def true_s(self):
        """The time as the world outside knows it: it takes no step, and goes on through a suspend."""
        return self.mono + self.suspended_s

    @property
    def now(self):
        return Now(self.wall, self.mono)

    def after(self, delay_s, action, *arguments):
        heapq.heappush(self._waiting, (self.mono + delay_s, next(self._order), action, arguments))

    def run_for(self, duration_s, until=lambda: False):
        """May be called from an action, which then takes that long while all else goes on."""
        end = self.mono + duration_s
        while self._waiting and self._waiting[0][0] <= end:
            self.mono, _, action, arguments = heapq.heappop(self._waiting)
            action(*arguments)
            if until():
                return True
        self.mono = max(self.mono, end)
        return False

    def jump_wall(self, by_s):
        self._jumps.append((self.mono, self.wall, self.wall + by_s))
        self._offset_s += by_s

    def jumped_since(self, mono):
        return bool(self._jumps) and self._jumps[-1][0] >= mono

    def highest_wall_since(self, mono):
        return max([self.wall, *(before for at, before, _ in self._jumps if at >= mono)])

    def lowest_wall_since(self, moment: Now):
        return min([moment.wall, *(after for at, _, after in self._jumps if at >= moment.mono)])

    def least_tick_s(self):
        """The shortest sleep that moves both clocks."""
        return 2 * math.ulp(max(self.wall, self.mono))
