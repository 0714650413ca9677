"""What a transaction has done to runs so far. The stored counts and the core's hints both come from it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from rota_protocol.messages.model import FINAL, TRANSITIONS, State
from rota_supervisor.store.changes import Update
from rota_supervisor.store.run_records import FIRST, KEY_GATE_PREFIX, CauseCount, Claim, Rank, RunRow


class Summary:
    """Each change of state that the core decides is noted here, and so checked against `TRANSITIONS`."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # Changes to the number of runs and to their bytes, by state and job.
        self.counts: defaultdict[tuple[State, str], list[int]] = defaultdict(lambda: [0, 0])
        # The same for the runs of each cause.
        self.causes: dict[int, CauseCount] = {}
        # For each job that has new ready runs, a rank that none of them comes before.
        self.readied: dict[str, Rank] = {}
        # The same for the jobs that may get some from statements which the store has not answered yet.
        self.expected: dict[str, Rank] = {}
        self.earliest_due: float | None = None
        self.earliest_expiry: float | None = None
        # The gates of limits that a run has come to, or has left without running.
        self.touched: dict[str, None] = {}
        # Those that a run has left after its attempt.
        self.released: dict[str, None] = {}
        # The store itself has stored a wakeup that is due.
        self.has_wakeups = False
        # A cascade is stored that this scheduler should go on with.
        self.has_cascades = False
        # It rises with each change to stored runs, so a reader can tell that its rows may be out of date.
        self.changes = 0
        # The same for runs that end.
        self.endings = 0
        # The jobs of which ready or running runs were changed, since whoever cares last cleared this.
        self.disturbed: set[str] = set()
        self._last_line = FIRST[1]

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

    def updated(self, update: Update) -> None:
        runs = update.runs
        old = update.runs[0].state
        new = update.state
        jobs = _count_jobs(runs)
        self.changes += 1
        self.endings += new in FINAL
        if old is State.READY or old is State.RUNNING:
            self.disturbed.update(jobs)
        if new is State.SCHEDULED:
            self.scheduled(min(update.each.get("due") or [run.due for run in runs]))
        if new not in FINAL:
            self.expiring(
                min(filter(None, update.each.get("expires") or [run.expires for run in runs]), default=None)
            )
        self._note_limits(update, old)
        if "cause" in update.each:
            self._note_causes(update, old)
        if new is old:
            return
        sizes = update.each["size"] if new in FINAL else [run.size for run in runs]
        if len(jobs) == 1:
            self.moved(runs[0].job, old, new, len(runs), sum(sizes))
        else:
            for run, size in zip(runs, sizes, strict=True):
                self.moved(run.job, old, new, 1, size)
        if new is State.READY:
            for run in runs:
                self.ready(run.job, run.priority, run.line)

    def _note_limits(self, update: Update, old: State) -> None:
        if old is State.READY or old is State.RUNNING:
            left = self.touched if old is State.READY else self.released
            left.update((run.limit_gate, None) for run in update.runs if run.limit_gate)
        elif old is State.BLOCKED:  # its gate may have no line now, and so need no record
            self.touched.update(_but_keys(run.gate for run in update.runs if isinstance(run, RunRow)))
        if update.state is State.BLOCKED and "gate" in update.each:
            self.touched.update(_but_keys(update.each["gate"]))

    def _note_causes(self, update: Update, old: State) -> None:
        for run, cause, at in zip(update.runs, update.each["cause"], update.each["failed_at"], strict=True):
            for which, state, change in ((run.cause, old, -1), (cause, update.state, 1)):
                if which is not None:
                    count = self.causes.setdefault(which, CauseCount(which, run.job))
                    if change > 0:
                        count.latest, count.earliest = max(count.latest, at), min(count.earliest, at)
                    if state is State.FAILED:
                        count.failed += change
                    else:
                        count.retrying += change

    def take_causes(self) -> list[CauseCount]:
        changes = list(self.causes.values())
        self.causes.clear()
        return changes

    def assigned(self, claims: Sequence[Claim]) -> None:
        for job, runs in _count_jobs(claims).items():
            self.moved(job, State.READY, State.RUNNING, runs)

    def let_in(self, runs: Counter[tuple[str, int]], first_line: int) -> None:
        """Gates have let in so many runs of each job and priority."""
        for (job, priority), how_many in runs.items():
            self.moved(job, State.BLOCKED, State.READY, how_many)
            self.ready(job, priority, first_line)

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
        if line > self._last_line:
            self._last_line = line

    def expect(self, job: str, priority: int) -> None:
        """Runs that get in line from now on come after every place that has been seen."""
        rank = (-priority, self._last_line)
        self.expected[job] = min(rank, self.expected.get(job, rank))

    def scheduled(self, due: float) -> None:
        if self.earliest_due is None or due < self.earliest_due:
            self.earliest_due = due

    def expiring(self, at: float | None) -> None:
        if at is not None and (self.earliest_expiry is None or at < self.earliest_expiry):
            self.earliest_expiry = at


def _but_keys(gates: Iterable[str | None]) -> dict[str, None]:
    return {gate: None for gate in gates if gate and not gate.startswith(KEY_GATE_PREFIX)}


def group_counts(rows: Iterable[tuple[str, str, int]]) -> dict[str, dict[State, int]]:
    found: dict[str, dict[State, int]] = {}
    for job, state, runs in rows:
        found.setdefault(job, {})[State(state)] = runs
    return found


def _count_jobs(runs: Sequence[RunRow | Claim]) -> Mapping[str, int]:
    """Most sets are of one job, and for those a Counter would cost several times as much."""
    jobs = [run.job for run in runs]
    return {jobs[0]: len(jobs)} if jobs.count(jobs[0]) == len(jobs) else Counter(jobs)
