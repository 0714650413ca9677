"""Taking ready runs from the store and assigning them, in a few operations however many jobs a turn starts.

Which job comes next depends on what the last one had, so jobs are served one by one. But from a turn's second job on,
the first run of each job that is likely to follow is read with it, and all the assignments are written together.
"""

from __future__ import annotations

from collections.abc import Callable

from rota_supervisor.core.context import Context
from rota_supervisor.store.run_records import Claim, Taken, Wanted


class Claiming:
    """It lasts for one turn."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._has_taken = False
        self._read_ahead: dict[str, Taken] = {}
        self._unwritten: list[Claim] = []
        self._unwritten_jobs: set[str] = set()

    def take(self, wanted: Wanted, likely_next: Callable[[], list[Wanted]] = list) -> Taken:
        """Each of `likely_next` asks for one run."""
        ahead = self._read_ahead.pop(wanted.job, None)
        if ahead and _answers(ahead, wanted):
            return ahead
        if wanted.job in self._unwritten_jobs:
            self.write()
        others = likely_next() if self._has_taken else []
        others = [
            one for one in others if one.job not in self._read_ahead and one.job not in self._unwritten_jobs
        ]
        self._has_taken = True
        taken, *more = self._context.store.queue.take([wanted, *others])
        self._read_ahead.update((one.job, found) for one, found in zip(others, more, strict=True))
        return taken

    def assign(self, claims: list[Claim]) -> None:
        """For claims of one job."""
        if claims:
            self._unwritten += claims
            self._unwritten_jobs.add(claims[0].job)

    def write(self) -> None:
        if self._unwritten:
            self._context.store.queue.assign(self._unwritten, self._context.now.wall)
            self._unwritten = []
            self._unwritten_jobs.clear()

    @property
    def unused_jobs(self) -> list[str]:
        """Those whose first run was read for nothing. Another node may have passed it over, as it was locked."""
        return list(self._read_ahead)


def _answers(first_run: Taken, wanted: Wanted) -> bool:
    is_all = wanted.limit == 1 or first_run.rest is None or first_run.at_limit
    return (
        wanted.only is None
        and is_all
        and all(claim.priority >= wanted.min_priority for claim in first_run.claims)
    )
