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
from rota_supervisor.core.deadlines import Deadline
from rota_supervisor.core.runs import lookup, transitions
from rota_supervisor.store.run_records import Claim, RunRow, WaitReason

# It is stored as the state of a job of this reserved name.
_RECORD = "rota.started_keys"
_CHECKS_PER_TURN = 50
_CHECK_EVERY_S = 0.25


def awaited_for(context: Context, key: str | None) -> list[int]:
    started = context.store.jobs.state(_RECORD).started_keys
    return [run_id for run_id, new_key in started.items() if new_key == key]


def is_between_attempts(run: RunRow) -> bool:
    """Whether it has kept its key since an earlier attempt, as an `ordered` run does through its back-off."""
    is_in_line = run.state is State.BLOCKED and run.waits_for is not WaitReason.STEP
    return bool(run.holds_key and run.attempts and not is_in_line)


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
        with self._editing() as started:
            keys = {claim.key for claim in claims}
            at_work = self._at_work({run_id: key for run_id, key in started.items() if key in keys})
            taken = {started[run_id] for run_id in at_work}
            if must_wait := [claim.id for claim in claims if claim.key in taken]:
                runs = self._context.store.history.runs(must_wait, lock=True).get().values()
                self._context.store.queue.apply(transitions.block(runs, WaitReason.RUN_UNDER_OLD_KEY))
        return [claim for claim in claims if claim.key not in taken]

    def release(self) -> None:
        """It polls, because the started run may end on another node."""
        if not self._started:
            return
        if (now := self._context.now.mono) >= self._check_at:
            self._check_at = now + _CHECK_EVERY_S
            checked = dict(islice(self._started.items(), _CHECKS_PER_TURN))
            for run_id in checked:
                self._started[run_id] = self._started.pop(run_id)  # the others are checked first next time
            if over := sorted(checked.keys() - self._at_work(checked)):
                self._release(over)
        self._context.deadlines.set_by(Deadline.CHECK_STARTED_KEYS, self._check_at)

    def _release(self, over: list[int]) -> None:
        context = self._context
        with self._editing() as started:
            keys = [started.pop(run_id) for run_id in over if run_id in started]
            freed = sorted(set(keys).difference(started.values()))
            holders = [holder for key in freed if (holder := lookup.key_holder(context, key))]
            runs = context.store.history.runs(holders, lock=True).get().values()
            blocked = [run for run in runs if run.waits_for is WaitReason.RUN_UNDER_OLD_KEY]
            context.store.queue.apply(transitions.unblock(blocked))

    def _at_work(self, new_keys: dict[int, str]) -> list[int]:
        """Those of the started runs that are still running, or between two attempts, under their old keys."""
        return [
            run.id
            for run in self._context.store.history.runs(new_keys).get().values()
            if run.key != new_keys[run.id] and (run.state is State.RUNNING or is_between_attempts(run))
        ]

    @contextlib.contextmanager
    def _editing(self) -> Iterator[dict[int, str]]:
        jobs = self._context.store.jobs
        state = jobs.state(_RECORD, lock=True)
        yield state.started_keys
        jobs.save_state(_RECORD, state)
        self._started = state.started_keys
