"""The account of a turn's changes to runs, from which come the counts and the scheduler's hints."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable

from rota_protocol.messages.model import FINAL, TRANSITIONS, State
from rota_supervisor.store.records import Claim, Move, Rank, Settlement


class Changes:
    """What a transaction has done to runs so far. Every change of state passes its check."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # Changes to the number of runs and to their bytes, by state and job.
        self.counts: defaultdict[tuple[State, str], list[int]] = defaultdict(lambda: [0, 0])
        self.readied: dict[str, Rank] = {}
        self.earliest_due = math.inf

    def moved(self, job: str, old: State | None, new: State | None, runs: int = 1, size: int = 0) -> None:
        """`size` is what the runs take as history, which they enter or leave."""
        if new not in TRANSITIONS[old]:
            raise AssertionError(f"a run of {job} may not go from {old} to {new}")
        if old is not None:
            count = self.counts[old, job]
            count[0] -= runs
            if old in FINAL:
                count[1] -= size
        if new is not None:
            count = self.counts[new, job]
            count[0] += runs
            if new in FINAL:
                count[1] += size

    def succeeded(self, jobs: list[str], sizes: list[int]) -> None:
        distinct = set(jobs)
        for job in distinct:
            own = sizes if len(distinct) == 1 else [s for j, s in zip(jobs, sizes, strict=True) if j == job]
            self.moved(job, State.RUNNING, State.SUCCEEDED, len(own), sum(own))

    def put_back(self, claims: Iterable[Claim]) -> None:
        for claim in claims:
            self.moved(claim.job, State.RUNNING, State.READY)
            self.ready(claim.job, claim.priority, claim.line)

    def rekeyed(self, job: str, moves: Iterable[Move]) -> list[str]:
        """Returns the keys that those runs let go of."""
        freed = []
        for run, state, _, holding, _ in moves:
            if state is not run.state:
                self.moved(job, run.state, state)
            if state is State.SCHEDULED:
                self.scheduled(run.due)
            if run.holding and not holding and run.key is not None:
                freed.append(run.key)
        return freed

    def settled(self, settlement: Settlement, size: int) -> None:
        claim = settlement.claim
        self.moved(claim.job, State.RUNNING, settlement.state, size=size)
        if settlement.state is State.READY:
            self.ready(claim.job, claim.priority, claim.line)
        elif settlement.state is State.SCHEDULED:
            self.scheduled(settlement.due)

    def take_counts(self) -> list[tuple[str, str, int, int]]:
        """The changes that are not written yet: job, state, runs and bytes."""
        changes = [
            (job, state.value, runs, size)
            for (state, job), (runs, size) in self.counts.items()
            if runs or size
        ]
        self.counts.clear()
        return changes

    def ready(self, job: str, priority: int, line: int) -> None:
        rank = (-priority, line)
        if job not in self.readied or rank < self.readied[job]:
            self.readied[job] = rank

    def scheduled(self, due: float) -> None:
        self.earliest_due = min(self.earliest_due, due)
