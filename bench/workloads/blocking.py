"""Many plain functions that wait at once, as those do that call a web service."""

import itertools

from bench.harness import process_trees
from bench.harness.run_table import RunTable
from bench.harness.trial import Figures, Trial
from bench.workloads.throughput import Stopwatch, in_calls

JOB_S = 0.1
THREADS = 50
_ROUNDS = 30


def _most_at_once(table: RunTable, numbers: range) -> int:
    changes = sorted([(table.entered[n], 1) for n in numbers] + [(table.left[n], -1) for n in numbers])
    return max(itertools.accumulate(change for _, change in changes))


def blocking(trial: Trial) -> Figures:
    """Plain functions sleep for 100 ms, on two workers of 50 threads each, so 1,000 a second is the most possible.
    They are stored while the workers are paused, so that a system with no bulk submit loses nothing by it, and timed
    from SIGCONT to the last outcome stored. PSS is summed over all the system's processes but Redis, when two thirds
    of the jobs have started."""
    with trial.started(threads=THREADS) as system:
        places = THREADS * system.worker_count

        def submit(numbers: range) -> None:
            system.submit_sleepers(numbers, JOB_S)

        trial.warm_up(system, submit, 2 * places)
        numbers = trial.rows(places * trial.scaled(_ROUNDS, least=5))
        table = trial.run_table
        with trial.workers_paused(system):
            in_calls(submit, numbers)
            stopwatch = Stopwatch(trial, system)
        trial.until(system, lambda: table.runs[2 * len(numbers) // 3], "two thirds of the jobs to start")
        memory = {"pss": process_trees.pss_mb(system.processes())}
        if servers := system.server_processes():
            memory["server_pss"] = process_trees.pss_mb(servers)
        figures = stopwatch.finish(len(numbers))
        trial.check_record(system)
        if any(table.left[number] < table.entered[number] + JOB_S for number in numbers):
            raise RuntimeError("a job did not sleep to its end")
        if (at_once := _most_at_once(table, numbers)) > places:
            raise RuntimeError(f"{at_once} jobs ran at once, with {places} threads")
        return figures | memory | {"at_once": at_once}
