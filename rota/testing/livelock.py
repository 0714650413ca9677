"""Noticing jobs that would keep a fake clock at one instant for ever."""

from __future__ import annotations

from collections.abc import Callable

from rota_protocol.errors import Error
from rota_protocol.messages.model import State
from rota_protocol.messages.work import Dispatch
from rota_supervisor.config.job_kinds import subject_of

_MOST_ROUNDS = 1000


class LivelockCheck:
    """Counts rounds, each of as many runs as were due when it began. A backlog is one round; a loop is many."""

    def __init__(self, counts: Callable[[], dict[State, int]]) -> None:
        self._counts = counts
        self.reset()

    def reset(self) -> None:
        self._rounds, self._runs_left = 0, 0

    def count(self, dispatch: Dispatch) -> None:
        if self._runs_left <= 0:
            if self._rounds == _MOST_ROUNDS:
                raise Error(
                    f"job {subject_of(dispatch.job)!r} keeps falling due with no delay, "
                    f"{_MOST_ROUNDS:,} times so far. Jobs take no time on a test node, so its clock would "
                    "never move; give the job a delay, or an end"
                )
            counts = self._counts()
            self._rounds += 1
            self._runs_left = sum(
                counts.get(state, 0) for state in (State.BLOCKED, State.READY, State.RUNNING)
            )
        self._runs_left -= len(dispatch.runs)
