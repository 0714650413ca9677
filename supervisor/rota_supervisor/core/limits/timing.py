"""How far ahead of their times the runs of a rate are handed to workers, which then wait for the moment."""

from __future__ import annotations

import functools
from typing import NamedTuple

from rota_supervisor.core.context import Context
from rota_supervisor.core.limits.pace import US, Pace

# The starts of this long are planned in one turn.
_SPAN_S = 0.02
# Beyond the time that a dispatch takes to leave. Where one span must follow the last without a gap, it is more.
_AHEAD_S = 0.003
_AHEAD_OF_DENSE_S = 0.012
# A dispatch that leaves within this may arrive after its planned time, and still be within the tolerance.
_PROMPT_S = 0.005
_MOST_EXTRA_S = 0.25


class Window(NamedTuple):
    """Once a rate's next start is at `due` or before, a turn plans its starts from `soonest` to `latest`."""

    soonest: int
    due: int
    latest: int


class Timing:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.is_exact = context.lead_s == 0
        self._sending_s = 0.0
        # What late starts have added. It halves each second.
        self._extra_s = 0.0
        self._late_at = 0.0

    def window(self, pace: Pace, now: int) -> Window:
        if self.is_exact or not pace.step:
            return Window(now, now, now)
        delay_s = self._sending_s + self._extra()
        due = now + round((delay_s + (_AHEAD_OF_DENSE_S if pace.step < _SPAN_S * US else _AHEAD_S)) * US)
        return Window(
            now + round((delay_s - min(self._sending_s, _PROMPT_S)) * US), due, due + round(_SPAN_S * US)
        )

    def measure_this_turn(self) -> None:
        if not self.is_exact:
            self._context.after_sending.append(functools.partial(self._note_sent, self._context.now.mono))

    def _note_sent(self, began: float, sent: float) -> None:
        self._sending_s = max(1.1 * (sent - began), 0.8 * self._sending_s)

    def note_late_start(self) -> None:
        if not self.is_exact and self._late_at != self._context.now.mono:
            self._extra_s = min(_MOST_EXTRA_S, max(_PROMPT_S, 2 * self._extra()))
            self._late_at = self._context.now.mono

    def _extra(self) -> float:
        return self._extra_s and self._extra_s * 0.5 ** min(60.0, self._context.now.mono - self._late_at)
