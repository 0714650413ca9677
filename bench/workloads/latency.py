"""How soon a job starts. Percentiles are by nearest rank."""

import itertools
import math
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from bench.harness.trial import Figures, Trial
from bench.systems.base import System

SAMPLES = 300


def _gaps_s(count: int) -> list[float]:
    """The same for every system, and uneven, so that they fall in step with no system's polling or rounding."""
    generator = random.Random(0)
    return [generator.uniform(0.005, 0.011) for _ in range(count)]


def _percentiles(seconds: Sequence[float]) -> Figures:
    ordered_ms = sorted(1000 * value for value in seconds)
    ranks = {f"p{rank}": ordered_ms[math.ceil(len(seconds) * rank / 100) - 1] for rank in (50, 99)}
    return {"count": len(seconds), "least": ordered_ms[0], "most": ordered_ms[-1]} | ranks


def time_latency(trial: Trial, system: System, count: int) -> Figures:
    numbers = trial.rows(count)
    sent: list[float] = []

    def with_gaps() -> Iterator[int]:
        for number, gap_s in zip(numbers, _gaps_s(count), strict=True):
            time.sleep(gap_s)
            sent.append(time.monotonic())
            yield number

    system.submit_each(with_gaps())
    trial.await_outcomes(system)
    return _percentiles([trial.run_table.entered[number] - sent[number] for number in numbers])


def latency(trial: Trial) -> Figures:
    """From just before the submit call to the job's first line, with a pause of 5 to 11 ms before each submit."""
    with trial.warmed_up() as system:
        return time_latency(trial, system, trial.scaled(SAMPLES))


def timers(trial: Trial) -> Figures:
    """From the due time to the job's first line. Timers are 5 to 11 ms apart, and all are set before the first is
    due. The submitting process sleeps until the last."""
    with trial.warmed_up() as system:
        numbers = trial.rows(trial.scaled(SAMPLES))
        wall_ahead_s = statistics.median(time.time() - time.monotonic() for _ in range(99))
        first = time.time() + 0.5 + 0.003 * len(numbers)
        dues = [datetime.fromtimestamp(first + s, UTC) for s in itertools.accumulate(_gaps_s(len(numbers)))]
        for number in numbers:
            system.submit_at(number, dues[number])
        if time.time() > first:
            raise RuntimeError("the first timer fell due before the last was set")
        time.sleep(dues[-1].timestamp() - time.time() + 0.02)
        trial.await_outcomes(system)
        return _percentiles(
            [trial.run_table.entered[n] + wall_ahead_s - dues[n].timestamp() for n in numbers]
        )


def straggler(trial: Trial) -> Figures:
    """A job known to be short gets 200 runs in one call, of which the tenth holds the GIL for half a second. Timed
    from that run's start to the start of the last of the others."""
    slow = 9
    with trial.started() as node:
        trial.warm_up(
            node, lambda numbers: node.client.submit_many("hold_gil", [[n, 0] for n in numbers]), 2000
        )
        numbers = trial.rows(200)
        node.client.submit_many("hold_gil", [[number, 0.5 if number == slow else 0] for number in numbers])
        trial.await_outcomes(node)
        entered = trial.run_table.entered
        return {"count": len(numbers), "delay": 1000 * (max(entered[: len(numbers)]) - entered[slow])}
