"""Keeping history within `keep` and `keep_size`, a small step at a time."""

from __future__ import annotations

import heapq

from rota_protocol.model import State
from rota_supervisor.core.context import Context
from rota_supervisor.store.records import Finished

_FAILURES_KEPT_LONGER = 4
_ROWS_PER_STEP = 1000
_BYTES_PER_STEP = 16 * 2**20


def prune(context: Context) -> bool:
    """Whether there is more to do."""
    history, config, now = context.store.history, context.config, context.now.wall
    excess = history.size() - config.keep_size

    def age_s(run: Finished) -> float:
        return (now - run.ended) / (_FAILURES_KEPT_LONGER if run.state is State.FAILED else 1)

    kinds = [
        history.oldest(failed, _ROWS_PER_STEP)
        for failed in (False, True)
        if excess > 0 or any(age_s(run) > config.keep for run in history.oldest(failed, 1))
    ]
    doomed: list[Finished] = []
    freed = 0
    for run in heapq.merge(*kinds, key=age_s, reverse=True):
        if freed >= excess and age_s(run) <= config.keep:
            break
        doomed.append(run)
        freed += run.size
        if len(doomed) == _ROWS_PER_STEP or freed >= _BYTES_PER_STEP:
            break
    if doomed:
        history.delete(doomed)
    return len(doomed) == _ROWS_PER_STEP or freed >= _BYTES_PER_STEP
