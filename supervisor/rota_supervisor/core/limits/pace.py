"""When a rate allows the next start. Times are whole microseconds, so that no rounding adds up.

The rate with the shortest period spaces the starts, and `burst` of them may come early. Every rate also caps each
window of its period, wherever that begins.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from msgspec import field

from rota_protocol.jobs.limits import Rate
from rota_supervisor.store.extensible import Extensible

US = 10**6

# A start may come later than planned, and the next on time. So each period is planned this much longer, of which the
# worker may use half, and the rest is left for the way from there to the job's first line.
_SLACK = 0.03
_MOST_SLACK_S = 0.2
_LEAST_TOLERANCE_S = 0.015
# A window remembers at most about this many times. Starts that are close together count as of the last of them.
_TIMES_PER_WINDOW = 200


class GateState(Extensible):
    # When the next start is due if starts are evenly spaced, by the `step` that was then in force after the `last`.
    next_at: int = 0
    step: int = 0
    last: int = 0
    # It rises by one with each start, so a refund can tell whether its start was the last.
    number: int = 0
    # By period, oldest first: a time, and how many starts it stands for.
    windows: dict[int, list[list[int]]] = field(default_factory=dict)
    closed_until: int = 0
    # The time of a wakeup that is stored already.
    wake_at: int = 0


class Pace:
    """With `is_exact`, as on a fake clock, a start happens at the very time that was planned."""

    def __init__(self, rates: Sequence[Rate], burst: int, is_exact: bool) -> None:
        slacks_s = [0.0 if is_exact else min(_SLACK * rate.period_s, _MOST_SLACK_S) for rate in rates]
        # Each is the starts, the period, and the period with its slack.
        windows = [
            (rate.starts, round(rate.period_s * US), round((rate.period_s + slack_s) * US))
            for rate, slack_s in zip(rates, slacks_s, strict=True)
        ]
        self.step = max(1, math.ceil(windows[0][2] / windows[0][0])) if rates else 0
        self._burst = burst
        self._early = (burst - 1) * self.step
        # Even spacing keeps the first window by itself, and a larger burst than it holds is meant to exceed it.
        self._windows = windows if rates and 1 < burst <= rates[0].starts else windows[1:]
        # How much later than planned a run may still start.
        self.tolerance_s = max(_LEAST_TOLERANCE_S, slacks_s[0] / 2) if rates else math.inf

    def update(self, state: GateState, now: int) -> None:
        """Brings a stored state up to this time, and to this rate if a deploy has changed it."""
        if state.step != self.step:
            state.next_at = state.last + (state.next_at - state.last) * self.step // (state.step or 1)
            state.step = self.step
        if state.windows or self._windows:
            longest = state.windows[max(state.windows)] if state.windows else []
            state.windows = {
                period: [
                    [at, starts] for at, starts in state.windows.get(period, longest) if at + length > now
                ]
                for _, period, length in self._windows
            }

    def earliest(self, state: GateState) -> int:
        at = self._next_at(state) - self._early
        for most, period, length in self._windows:
            counted = 0
            for started, starts in reversed(state.windows[period]):
                if (counted := counted + starts) >= most:
                    at = max(at, started + length)
                    break
        return at

    def room(self, state: GateState, now: int, until: int) -> float:
        """How many starts fit between those times."""
        if self.earliest(state) > until:
            return 0
        room = (until - max(self._next_at(state), now)) // self.step + self._burst if self.step else math.inf
        for most, period, length in self._windows:
            room = min(
                room, most - sum(starts for at, starts in state.windows[period] if at + length > until)
            )
        return room

    def charge(self, state: GateState, at: int) -> int:
        """Returns the start's number."""
        state.next_at = max(self._next_at(state), at) + self.step
        state.last = max(state.last, at)
        # A record that was deleted and made again must not repeat a number.
        state.number = (state.number or at) + 1
        for most, period, _ in self._windows:
            times = state.windows[period]
            width = period // _TIMES_PER_WINDOW if most > _TIMES_PER_WINDOW else 0
            if times and (at <= times[-1][0] or (width and at // width == times[-1][0] // width)):
                times[-1] = [max(at, times[-1][0]), times[-1][1] + 1]
            else:
                times.append([at, 1])
        return state.number

    def refund(self, state: GateState, at: int, number: int) -> None:
        """The spacing can give back only the last start. Any other leaves a gap."""
        if number == state.number:
            state.number -= 1
            state.next_at -= self.step
            state.last -= self.step
        for times in state.windows.values():
            # A time that has been dropped, or was never noted, must not take another's start with it.
            if (
                (entry := next((entry for entry in times if entry[0] >= at), None))
                and entry[1]
                and entry[0] < at + US
            ):
                entry[1] -= 1

    def matters_until(self, state: GateState) -> int:
        if not self._windows:
            return self._next_at(state)
        ends = (
            state.windows[period][-1][0] + length
            for _, period, length in self._windows
            if state.windows[period]
        )
        return max(self._next_at(state), *ends, 0)

    def wait_for(self, state: GateState, now: int, ahead: int) -> int:
        """About how long it takes until so many others, and then one more, have started."""
        waits = [
            max(self._next_at(state), now) - self._early - now + ahead * self.step,
            self.earliest(state) - now,
        ]
        for most, period, length in self._windows:
            times = state.windows[period]
            if full_windows := (sum(starts for _, starts in times) + ahead) // most:
                waits.append((times[0][0] if times else now) + full_windows * length - now)
        return max(0, *waits)

    def _next_at(self, state: GateState) -> int:
        """A gate that was closed opens without a burst."""
        return max(state.next_at, state.closed_until + self._early) if state.closed_until else state.next_at
