"""One workload on one system, in the interpreter that has that system. `runner` starts it, in an empty folder."""

import contextlib
import itertools
import json
import pkgutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.harness import run_table
from bench.harness.syncs import Syncs
from bench.systems import SYSTEMS
from bench.systems.base import System

Figures = dict[str, float]

POLL_S = 0.002
TIMEOUT_S = 90
_WARM_UP = 1000
_WARM_UP_ROUND = 250


class Trial:
    def __init__(self, system: str, scale: float, repeats: int) -> None:
        self.entry = SYSTEMS[system]
        self.scale = scale
        self.repeats = repeats
        self.run_table = run_table.shared()
        self.syncs = Syncs()
        self.jobs_run = 0
        self.worker_pids: set[int] = set()
        self._folders = (Path(f"system-{number}").absolute() for number in itertools.count())

    def scaled(self, count: int, least: int = 20) -> int:
        return max(least, round(count * self.scale))

    def share_of(self, count: int) -> int:
        return self.scaled(round(count * self.entry.share))

    @contextlib.contextmanager
    def started(self, **settings: object) -> Iterator[System]:
        system = pkgutil.resolve_name(f"bench.systems.{self.entry.driver}")(next(self._folders), **settings)
        try:
            system.start()
            yield system
            self.run_table.verify()
        finally:
            system.stop()

    @contextlib.contextmanager
    def warmed_up(self, **settings: object) -> Iterator[System]:
        with self.started(**settings) as system:
            self.warm_up(system, system.submit_many, round(_WARM_UP * self.entry.share))
            yield system

    def warm_up(self, system: System, submit: Callable[[range], object], least: int) -> None:
        """Runs jobs until every worker has had some, and notes in `worker_pids` which processes those are."""
        pids: set[int] = set()
        done = 0

        def is_warm() -> bool:
            nonlocal done
            numbers = self.rows(min(least, _WARM_UP_ROUND))
            submit(numbers)
            self.await_outcomes(system)
            pids.update(self.run_table.pids[: len(numbers)])
            done += len(numbers)
            return done >= least and len(pids) >= system.worker_count

        self.until(system, is_warm, "every worker to run a job")
        if len(pids) != system.worker_count:
            raise RuntimeError(f"{len(pids)} processes ran jobs, not {system.worker_count}")
        self.worker_pids = pids

    def rows(self, count: int) -> range:
        self.jobs_run += count
        return self.run_table.open_rows(count)

    def next_row(self) -> int:
        self.jobs_run += 1
        return self.run_table.add_row()

    def check_record(self, system: System) -> None:
        if (recorded := system.successes()) not in (None, self.jobs_run):
            raise RuntimeError(f"{self.jobs_run} jobs ran, but the store has {recorded} successes")

    def until(self, system: System, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        while not condition():
            system.check_alive()
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited {TIMEOUT_S} s for {what}")
            time.sleep(POLL_S)

    def await_outcomes(self, system: System) -> float:
        """Returns when the last outcome was seen stored. The system is not asked until all jobs have started."""
        self.until(system, self.run_table.all_ran, "every job to start")
        self.until(system, system.is_settled, "the outcomes to be stored")
        ended = time.monotonic()
        self.run_table.verify()
        return ended

    @contextlib.contextmanager
    def workers_paused(self, system: System) -> Iterator[None]:
        workers = [process for process in system.processes() if process.pid in self.worker_pids]
        if len(workers) != system.worker_count:
            raise RuntimeError("a worker was replaced after the warm-up")
        try:
            for worker in workers:
                worker.suspend()
            yield
        finally:
            for worker in workers:
                worker.resume()


def main(measure: str, system: str, scale: str, repeats: str) -> None:
    trial = Trial(system, float(scale), int(repeats))
    figures = pkgutil.resolve_name(measure)(trial)
    Path("result.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
