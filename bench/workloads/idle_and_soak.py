"""What a node costs while it has nothing to do, and over time."""

import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from bench.harness import process_trees
from bench.harness.run_table import FORBIDDEN
from bench.harness.trial import Figures, Trial
from bench.systems.base import System
from bench.workloads.large_stores import time_restart

SOAK_S = 600
SOAK_PERIODS = 10
_IDLE_S = 10
_TIMED_IMPORT = """
import time
began = time.monotonic()
import rota
rota.App, rota.Client
print(time.monotonic() - began)
"""


def _idle_figures(trial: Trial, node: System) -> Figures:
    time.sleep(1)
    processes = node.processes()
    began = time.monotonic()
    used_s = process_trees.cpu_s(processes)
    time.sleep(trial.scaled(_IDLE_S, least=1))
    share = (process_trees.cpu_s(processes) - used_s) / (time.monotonic() - began)
    return {"cpu": 100 * share, "rss": process_trees.rss_mb(processes)}


def idle(trial: Trial) -> Figures:
    """CPU time of all the node's processes over ten quiet seconds. `import rota` is timed inside a new interpreter,
    up to the first use of `rota.App` and `rota.Client`; `rota status` from outside, with the interpreter's start.
    Each is the median of three for every repeat."""
    with trial.warmed_up() as node:

        def import_s() -> float:
            return float(subprocess.check_output([sys.executable, "-c", _TIMED_IMPORT]))

        def status_s() -> float:
            began = time.monotonic()
            subprocess.check_output([Path(sys.executable).with_name("rota"), "status"], cwd=node.project)
            return time.monotonic() - began

        return _idle_figures(trial, node) | {
            name: 1000 * statistics.median(measure() for _ in range(3 * trial.repeats))
            for name, measure in (("import", import_s), ("status", status_s))
        }


def schedules(trial: Trial) -> Figures:
    """Daily cron jobs are added one by one with `add_job`, all due 6 to 18 hours ahead. CPU and memory are taken as
    in `idle`, and the restart as in `pending`."""
    count = trial.scaled(10_000)
    hour = datetime.now(UTC).hour
    with trial.warmed_up() as node:
        began = time.monotonic()
        for number in range(count):
            cron = f"{number % 60} {(hour + 7 + number // 60 % 11) % 24} * * *"
            node.client.add_job(f"daily-{number}", method="noop", args=[FORBIDDEN], cron=cron, timezone="UTC")
        figures = {"count": count, "add_rate": count / (time.monotonic() - began)}
        figures |= _idle_figures(trial, node) | {"restart": time_restart(trial, node)}
        if (found := sum(job.next_due is not None for job in node.client.jobs())) != count:
            raise RuntimeError(f"{found} of {count} jobs have a next occurrence")
        return figures


def soak(trial: Trial) -> Figures:
    """Ten minutes of 3,000 runs a second: a third plain, a third over ever new keys, a third timers. History has
    to expire for the store to level off, so `keep` is a tenth of the soak, not 7 days. Each tenth gives its peak
    RSS and size of the home; growth is the peak of the last three tenths over that of the three before."""
    duration_s = trial.scaled(SOAK_S, least=SOAK_PERIODS)
    period_s = duration_s / SOAK_PERIODS
    peaks = {"rss": [0.0] * SOAK_PERIODS, "store": [0.0] * SOAK_PERIODS}
    with trial.warmed_up(keep=f"{period_s}s") as node:
        began = time.monotonic()
        rounds = 0
        while (period := int((time.monotonic() - began) / period_s)) < SOAK_PERIODS:
            numbers = trial.rows(1500)
            node.client.submit_many("noop", [[number] for number in numbers[:500]], delay=0.1)
            node.client.submit_many("keyed", [[n, rounds * 100 + n % 100] for n in numbers[500:1000]])
            node.submit_many(numbers[1000:])
            trial.await_outcomes(node)
            for name, size_mb in (("rss", process_trees.rss_mb(node.processes())), ("store", node.home_mb())):
                peaks[name][period] = max(peaks[name][period], size_mb)
            rounds += 1
            time.sleep(max(0, began + rounds / 2 - time.monotonic()))
    figures = {"count": 1500 * rounds, "seconds": duration_s}
    for name, series in peaks.items():
        figures |= {f"{name}_{period}": size_mb for period, size_mb in enumerate(series)}
        figures |= {name: max(series[-3:]), f"earlier_{name}": max(series[-6:-3])}
    return figures
