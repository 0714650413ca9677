"""Taking ready runs from the store and assigning them, in two round trips however many jobs a turn starts.

Which job comes next depends on what the last one had, so jobs are served one by one. A store that gathers its
statements is first asked for the runs of all the jobs that are likely to be served. A job that was not foreseen waits
for the next turn. All the assignments are written together.
"""

from __future__ import annotations

from itertools import takewhile

from rota_supervisor.core.context import Context
from rota_supervisor.store.run_records import Claim, Taken, Wanted


class Claiming:
    """It lasts for one turn."""

    def __init__(self, context: Context, may_postpone: bool = False) -> None:
        self._context = context
        self._may_postpone = may_postpone
        self.postponed: set[str] = set()
        self.has_assigned = False
        self._read_ahead: dict[str, tuple[Wanted, Taken]] = {}
        self._unwritten: list[Claim] = []
        self._unwritten_jobs: set[str] = set()

    def read_ahead(self, wanted: list[Wanted]) -> None:
        store = self._context.store
        store.jobs.load([one.job for one in wanted])
        store.summary.disturbed.clear()
        taken = store.queue.take(wanted).get()
        self._read_ahead = {one.job: (one, found) for one, found in zip(wanted, taken, strict=True)}

    def postpones(self, job: str) -> bool:
        """Whether the job must wait for the next turn. If it need not, its state can be read at no cost."""
        if self._may_postpone and job not in self._read_ahead:
            self.postponed.add(job)
        return job in self.postponed

    def take(self, wanted: Wanted) -> Taken | None:
        """None if it is postponed."""
        asked, ahead = self._read_ahead.pop(wanted.job, (None, None))
        if asked and ahead and self._answers(asked, wanted):
            claims = list(
                takewhile(lambda claim: claim.priority >= wanted.min_priority, ahead.claims[: wanted.limit])
            )
            if not (rest := ahead.claims[len(claims) :]):
                return ahead
            self._read_ahead[wanted.job] = asked, Taken(rest, ahead.rest, ahead.at_limit)
            return Taken(claims, (-rest[0].priority, rest[0].line))
        if self._may_postpone and wanted.only is None:
            self.postponed.add(wanted.job)
            return None
        if wanted.job in self._unwritten_jobs:
            self.write()
        return self._context.store.queue.take([wanted]).get()[0]

    def _answers(self, asked: Wanted, wanted: Wanted) -> bool:
        return (
            wanted.only is None
            and asked.start <= wanted.start
            and asked.concurrency == wanted.concurrency
            and wanted.job not in self._context.store.summary.disturbed
        )

    def assign(self, claims: list[Claim]) -> None:
        """For claims of one job."""
        if claims:
            self.has_assigned = True
            self._unwritten += claims
            self._unwritten_jobs.add(claims[0].job)

    def write(self) -> None:
        if self._unwritten:
            self._context.store.queue.assign(self._unwritten, self._context.now.wall)
            self._unwritten = []
            self._unwritten_jobs.clear()

    @property
    def has_unused_runs(self) -> bool:
        """Another node may have passed them over, as they were locked."""
        return any(taken.claims for _, taken in self._read_ahead.values())
