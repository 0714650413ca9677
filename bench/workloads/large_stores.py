"""What a full store costs. It is filled once, through the client; the repeats then alternate between that node and
a new, empty one."""

import statistics
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from bench.harness import process_trees
from bench.harness.run_table import FORBIDDEN
from bench.harness.trial import Figures, Trial
from bench.systems.base import System
from bench.workloads.latency import time_latency
from bench.workloads.throughput import BULK, in_calls, time_bulk

_FILL_PER_CALL = 10_000
_LATENCY_SAMPLES = 200


def _against_empty(trial: Trial, full: System, measure: Callable[[System], Figures], *names: str) -> Figures:
    on_full = []
    on_empty = []
    for _ in range(trial.repeats):
        with trial.warmed_up() as empty:
            on_empty.append(measure(empty))
        trial.warm_up(full, full.submit_many, 1000)
        on_full.append(measure(full))
    return {
        prefix + name: statistics.median(figures[name] for figures in repeats)
        for prefix, repeats in (("", on_full), ("empty_", on_empty))
        for name in names
    }


def _latency_against_empty(trial: Trial, full: System) -> Figures:
    samples = trial.scaled(_LATENCY_SAMPLES)
    return _against_empty(trial, full, lambda node: time_latency(trial, node, samples), "p50", "p99")


def _expect(node: System, state: str, count: int) -> None:
    if (found := node.count(state)) != count:
        raise RuntimeError(f"{found} runs are {state}, not {count}")


def time_restart(trial: Trial, node: System) -> float:
    """The median of the seconds from launching `rota serve` to the start of a run submitted once it answers."""

    def once() -> float:
        node.stop()
        (number,) = trial.rows(1)
        launched = time.monotonic()
        node.start()
        node.submit(number)
        trial.await_outcomes(node)
        return trial.run_table.entered[number] - launched

    return statistics.median(once() for _ in range(trial.repeats))


def pending(trial: Trial) -> Figures:
    """Timers are due in 30 days or more. Memory is the summed RSS of all the node's processes, with a tenth of the
    timers stored and with all. A restart is timed from launching `rota serve` to the start of a new run, with the
    store in the page cache. Throughput is `bulk`, alternating with an empty node."""
    count = trial.scaled(1_000_000)
    with trial.warmed_up() as node:

        def submit(numbers: range) -> None:
            node.client.submit_many("noop", [[FORBIDDEN]] * len(numbers), delay=30 * 86400 + numbers.start)

        in_calls(submit, range(count // 10), _FILL_PER_CALL)
        figures = {"count": count, "tenth_rss": process_trees.rss_mb(node.processes())}
        in_calls(submit, range(count // 10, count), _FILL_PER_CALL)
        figures |= {"rss": process_trees.rss_mb(node.processes()), "store": node.home_mb()}
        figures["restart"] = time_restart(trial, node)
        runs = trial.scaled(BULK)
        figures |= _against_empty(trial, node, lambda on: time_bulk(trial, on, runs, on.submit_many), "rate")
        _expect(node, "scheduled", count)
        return figures


def pending_in_workers(trial: Trial) -> Figures:
    """Celery's workers hold every pending timer in memory. This is their summed RSS before the timers are set, and
    once they have fetched them all."""
    count = trial.scaled(5000)
    with trial.warmed_up() as celery:
        before_mb = process_trees.rss_mb(celery.processes())
        due = datetime.now(UTC) + timedelta(days=30)
        for _ in range(count):
            celery.submit_at(FORBIDDEN, due)
        trial.until(celery, lambda: celery.held_by_workers() == count, "the workers to fetch the timers")
        rss_mb = process_trees.rss_mb(celery.processes())
        return {
            "count": count,
            "empty_rss": before_mb,
            "rss": rss_mb,
            "each": 1000 * (rss_mb - before_mb) / count,
        }


def held_key(trial: Trial) -> Figures:
    """An `ordered` run holds a key while it waits to retry, so both workers are free, and the rest are blocked
    behind it. Then `latency` of runs with no key, alternating with an empty node."""
    count = trial.scaled(500_000)
    with trial.warmed_up() as node:
        holder = node.client.submit("hold_key", key="held")
        trial.until(node, lambda: holder.info().state == "scheduled", "the key's holder to back off")
        in_calls(
            lambda numbers: node.client.submit_many("noop", [[FORBIDDEN]] * len(numbers), key="held"),
            range(count),
            _FILL_PER_CALL,
        )
        figures = _latency_against_empty(trial, node)
        _expect(node, "blocked", count)
        return figures | {"count": count, "store": node.home_mb()}


def history(trial: Trial) -> Figures:
    """That many no-ops are run and kept. Then `latency`, alternating with an empty node."""
    count = trial.scaled(1_000_000)
    with trial.warmed_up() as node:

        def run(numbers: range) -> None:
            in_calls(node.submit_many, trial.rows(len(numbers)), _FILL_PER_CALL)
            trial.await_outcomes(node)

        in_calls(run, range(count), 10 * _FILL_PER_CALL)
        _expect(node, "succeeded", trial.jobs_run)
        return _latency_against_empty(trial, node) | {"count": count, "store": node.home_mb()}
