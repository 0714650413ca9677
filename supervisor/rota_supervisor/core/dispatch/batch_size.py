"""How long each job's runs take, and so how many may travel in one batch; and which have cost others their worker."""

from __future__ import annotations

from collections import Counter

SHORT_S = 0.015
_BATCH_S = 0.05
_MAX_BATCH = 512
# What a batch produces waits on the disk until it is stored, so bytes count as time and keep a batch small.
_BYTES_PER_S = 20e6
_KEPT_APART_S = 600.0


class BatchSizes:
    """A batch is never longer than the job's streak of short runs, which one long run ends."""

    def __init__(self) -> None:
        # For each job that is known to be short: its usual time, and its streak.
        self._seen: dict[str, tuple[float, int]] = {}
        self._to_run_alone: Counter[str] = Counter()
        self._kept_apart_until: dict[str, float] = {}

    def note_death_in_shared_worker(self, job: str) -> None:
        """One more of its runs gets a worker to itself, so that the run that killed it cannot kill others again."""
        self._to_run_alone[job] += 1

    def note_kill_to_stop(self, job: str, now: float) -> None:
        """Its runs then share workers only with each other, or longer runs of other jobs might never finish."""
        self._kept_apart_until[job] = now + _KEPT_APART_S

    def is_kept_apart(self, job: str) -> bool:
        return job in self._kept_apart_until

    def expire(self, now: float) -> None:
        self._kept_apart_until = {job: until for job, until in self._kept_apart_until.items() if until > now}

    def must_run_alone(self, job: str) -> bool:
        return self._to_run_alone[job] > 0

    def note_run_alone(self, job: str) -> None:
        self._to_run_alone[job] -= 1

    def observe(self, job: str, total_s: float, runs: int, size: int) -> None:
        """`size` is the bytes of their results and output."""
        mean_s = (total_s + size / _BYTES_PER_S) / runs
        usual_s, streak = self._seen.get(job, (mean_s, 0))
        if mean_s > SHORT_S:
            self.note_long_run(job)
        else:
            self._seen[job] = (usual_s + (mean_s - usual_s) * min(1.0, 0.3 * runs), streak + runs)

    def note_long_run(self, job: str) -> None:
        self._seen.pop(job, None)

    def forget(self) -> None:
        self._seen.clear()

    def usual_s(self, job: str) -> float | None:
        """None unless the job is known to be short."""
        return self._seen[job][0] if job in self._seen else None

    def batch_size(self, job: str) -> int:
        usual_s, streak = self._seen.get(job, (_BATCH_S, 1))
        return max(1, min(streak, _MAX_BATCH, int(_BATCH_S / (usual_s + 1e-6))))
