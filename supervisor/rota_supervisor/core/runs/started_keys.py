"""Runs that had started when their job's key template changed.

Such a run keeps its old key. Whichever run is next given the key that it would have now, of any job, holds that key
and is blocked until the started run is over. The list is one stored record, which is locked to block or release a run.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from itertools import islice

from rota_protocol.messages.model import State
from rota_supervisor.core.context import Context
from rota_supervisor.store.records import Claim, Hold, Move

# It is stored as the state of a job of this reserved name.
_RECORD = "rota.started_keys"
_CHECKS_PER_TURN = 50
_CHECK_EVERY_S = 0.25


def awaited_for(context: Context, key: str | None) -> list[int]:
    started = context.store.jobs.state(_RECORD).started_keys
    return [run_id for run_id, new_key in started.items() if new_key == key]


class StartedKeys:
    def __init__(self, context: Context) -> None:
        self._context = context
        # Each started run's new key, as last read.
        self._started: dict[int, str] = {}
        self._check_at = 0.0

    def reload(self) -> None:
        self._started = self._context.store.jobs.state(_RECORD).started_keys

    def add(self, new_keys: dict[int, str]) -> None:
        if new_keys:
            self._release(list(new_keys))  # an earlier deploy may have given them other keys
            with self._editing() as started:
                started |= new_keys

    def block(self, claims: list[Claim]) -> list[Claim]:
        """Returns those that need not wait."""
        if not self._started or set(self._started.values()).isdisjoint(claim.key for claim in claims):
            return claims
        queue, free = self._context.store.queue, []
        with self._editing() as started:
            for claim in claims:
                if any(key == claim.key and self._is_at_work(run_id, key) for run_id, key in started.items()):
                    (run,) = queue.unfinished(claim.job, [State.READY], claim.id - 1, 1)
                    queue.move(
                        claim.job, [Move(run, State.BLOCKED, run.key, True, Hold.STARTED_UNDER_OLD_KEY)]
                    )
                else:
                    free.append(claim)
        return free

    def release(self) -> None:
        """It polls, because the started run may end on another node."""
        if not self._started:
            return
        if (now := self._context.now.mono) >= self._check_at:
            self._check_at, over = now + _CHECK_EVERY_S, []
            for run_id, key in list(islice(self._started.items(), _CHECKS_PER_TURN)):
                self._started[run_id] = self._started.pop(run_id)  # the others are checked first next time
                over += [] if self._is_at_work(run_id, key) else [run_id]
            if over:
                self._release(over)
        self._context.deadlines.set_by("started keys", self._check_at)

    def _release(self, over: list[int]) -> None:
        store = self._context.store
        with self._editing() as started:
            keys = [started.pop(run_id) for run_id in over if run_id in started]
            for key in sorted(set(keys).difference(started.values())):
                holder = store.history.run(store.history.holder(key) or 0, brief=True, lock=True)
                if holder and holder.hold == Hold.STARTED_UNDER_OLD_KEY:
                    (run,) = store.queue.unfinished(holder.job, [State.BLOCKED], holder.id - 1, 1)
                    store.queue.move(holder.job, [Move(run, State.SCHEDULED, key, True, Hold.NONE)])

    def _is_at_work(self, run_id: int, new_key: str) -> bool:
        """An `ordered` run keeps its key through its back-off too."""
        run = self._context.store.history.run(run_id, brief=True)
        if run is None or run.key == new_key:
            return False
        return run.state is State.RUNNING or bool(run.holding and run.attempts and not run.hold)

    @contextlib.contextmanager
    def _editing(self) -> Iterator[dict[int, str]]:
        jobs = self._context.store.jobs
        state = jobs.state(_RECORD, lock=True)
        yield state.started_keys
        jobs.save_state(_RECORD, state)
        self._started = state.started_keys
