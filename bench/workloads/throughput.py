"""How many runs a second. Unless a workload says otherwise, the clock runs from just before the first submit until
the last outcome is seen in the store, which is looked at every 2 ms."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bench.harness import run_table
from bench.harness.trial import Figures, Trial
from bench.systems.base import System

BULK = 20_000
PER_CALL = 1000
SINGLE = 2000
KEYS = 1000
SLOW_COMMIT_S = 0.002


class Stopwatch:
    """Times what the system does from now on, and counts its commits."""

    def __init__(self, trial: Trial, system: System) -> None:
        self._trial = trial
        self._system = system
        self._transactions = system.transactions()
        self._syncs = trial.syncs.count
        self.began = time.monotonic()

    def finish(self, count: int) -> Figures:
        trial = self._trial
        ended = trial.await_outcomes(self._system)
        figures = {
            "count": count,
            "rate": count / (ended - self.began),
            "start_rate": count / (max(trial.run_table.entered[:count]) - self.began),
            "syncs": (trial.syncs.count - self._syncs) / count,
        }
        if self._transactions is not None:
            figures["transactions"] = (self._system.transactions() - self._transactions) / count
        if not figures["syncs"]:
            raise RuntimeError("nothing was fsynced")
        return figures


def in_calls(submit: Callable[[range], object], numbers: range, size: int = PER_CALL) -> None:
    for first in range(0, len(numbers), size):
        submit(numbers[first : first + size])


def time_bulk(trial: Trial, system: System, count: int, submit: Callable[[range], object]) -> Figures:
    numbers = trial.rows(count)
    stopwatch = Stopwatch(trial, system)
    in_calls(submit, numbers)
    return stopwatch.finish(count)


def bulk(trial: Trial, count: int = BULK, delay_s: float = 0) -> Figures:
    """No-ops are submitted 1,000 to a call, or one by one where a system has no such call, while the workers run
    them. Timed from the first submit to the last outcome stored."""
    with trial.warmed_up() as system, trial.syncs.delayed(delay_s):
        figures = time_bulk(trial, system, trial.share_of(count), system.submit_many)
        trial.check_record(system)
        return figures


def drain(trial: Trial) -> Figures:
    """The warm workers are paused with SIGSTOP while the backlog is stored, and PostgreSQL is analyzed. Timed from
    SIGCONT to the last outcome stored. Rota's scheduler is not paused, and may have handed out its first batches."""
    with trial.warmed_up() as system:
        numbers = trial.rows(trial.share_of(BULK))
        with trial.workers_paused(system):
            in_calls(system.submit_many, numbers)
            system.analyze()
            stopwatch = Stopwatch(trial, system)
        figures = stopwatch.finish(len(numbers))
        trial.check_record(system)
        return figures


def keys(trial: Trial) -> Figures:
    """As `bulk`, but the runs take turns over 1,000 keys, which the job's template makes from an argument."""
    with trial.started() as node:

        def submit(numbers: range) -> None:
            node.client.submit_many("keyed", [[number, number % KEYS] for number in numbers])

        trial.warm_up(node, submit, PER_CALL)
        figures = time_bulk(trial, node, trial.scaled(BULK), submit)
        trial.check_record(node)
        return figures


def single(trial: Trial, count: int = SINGLE, delay_s: float = 0) -> Figures:
    """One process submits one no-op per call and waits for each acknowledgement, while the workers run them. Timed
    to the last acknowledgement, and to the last outcome stored."""
    with trial.warmed_up() as system, trial.syncs.delayed(delay_s):
        numbers = trial.rows(trial.scaled(min(count, round(BULK * trial.entry.share))))
        stopwatch = Stopwatch(trial, system)
        system.submit_each(numbers)
        acknowledged_s = time.monotonic() - stopwatch.began
        figures = stopwatch.finish(len(numbers))
        trial.check_record(system)
        return figures | {"ack_rate": len(numbers) / acknowledged_s}


def submit_only(trial: Trial) -> Figures:
    """As `single`, but with the workers paused: the cost of an acknowledged submit alone. The jobs run afterwards."""
    with trial.warmed_up() as system:
        numbers = trial.rows(trial.scaled(SINGLE))
        with trial.workers_paused(system):
            began = time.monotonic()
            system.submit_each(numbers)
            acknowledged_s = time.monotonic() - began
        trial.await_outcomes(system)
        return {"count": len(numbers), "ack_rate": len(numbers) / acknowledged_s}


def slow_bulk(trial: Trial) -> Figures:
    """As `bulk`, with a sleep of 2 ms put before every fsync of every process, by LD_PRELOAD. A system with no bulk
    submit gets 200 jobs."""
    share = trial.entry.share
    return bulk(trial, BULK if share == 1 else round(200 / share), SLOW_COMMIT_S)


def slow_single(trial: Trial) -> Figures:
    """As `single`, with a sleep of 2 ms put before every fsync of every process."""
    return single(trial, 250, SLOW_COMMIT_S)


def _sleepers(trial: Trial, job_s: float, duration_s: float) -> Figures:
    with trial.started() as node:

        def submit(numbers: range) -> None:
            node.submit_sleepers(numbers, job_s)

        trial.warm_up(node, submit, 4 * node.worker_count)
        count = node.worker_count * trial.scaled(round(duration_s / job_s), least=5)
        figures = time_bulk(trial, node, count, submit)
        trial.check_record(node)
        inside_s = sum(trial.run_table.left[:count]) - sum(trial.run_table.entered[:count])
        return figures | {"busy": 100 * inside_s / (node.worker_count * count / figures["rate"])}


def busy(trial: Trial) -> Figures:
    """Jobs sleep for 10 ms. Busy is the time spent inside them, over the two workers' time from the submit to the
    last outcome stored."""
    return _sleepers(trial, 0.01, 2.5)


def cluster(trial: Trial) -> Figures:
    """Jobs sleep for 50 ms, so that the cores are not the limit. Nodes of two workers share one PostgreSQL and one
    machine; there are 80 jobs for each worker, all submitted to one node."""
    return _sleepers(trial, 0.05, 4)


def programs(trial: Trial) -> Figures:
    """Each run is `mkdir` of a folder of its own in shared memory, which proves that it ran and fails if it is
    repeated. Timed from the submit to the last outcome stored, or to the exit of xargs."""
    mkdir = shutil.which("mkdir")
    with trial.started() as system:

        def time_programs(count: int) -> float:
            with tempfile.TemporaryDirectory(dir=Path(os.environ[run_table.VARIABLE]).parent) as folder:
                paths = [f"{folder}/{number}" for number in range(count)]
                began = time.monotonic()
                system.run_programs(mkdir, paths)
                trial.until(system, lambda: os.path.exists(paths[-1]), "the last program")
                trial.until(system, system.is_settled, "the outcomes to be stored")
                took_s = time.monotonic() - began
                if (made := len(os.listdir(folder))) != count:
                    raise RuntimeError(f"{made} of {count} programs ran")
                return took_s

        time_programs(trial.scaled(200))
        count = trial.scaled(1000)
        return {"count": count, "rate": count / time_programs(count)}
