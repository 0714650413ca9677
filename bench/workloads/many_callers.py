"""What happens to submits when a node has very many callers."""

import asyncio
import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import rota
from bench.harness import process_trees
from bench.harness.run_table import FORBIDDEN
from bench.harness.trial import Figures, Trial
from bench.systems.base import System

_SUBMITTING_S = 8
# A client with many waits renews each of them every 10 s.
_RENEWAL_S = 10


def _time_submitters(trial: Trial, node: System, submitters: int) -> Figures:
    """The rows stay open afterwards, since a run whose submit got no answer may start at any later time."""
    acknowledged = 0
    unavailable = 0
    began = time.monotonic()
    deadline = began + trial.scaled(_SUBMITTING_S, least=1)

    async def submit_until_deadline(client: rota.AsyncClient) -> None:
        nonlocal acknowledged, unavailable
        while time.monotonic() < deadline:
            number = trial.next_row()
            try:
                await client.submit("noop", [number])
                acknowledged += 1
            except rota.Unavailable:
                trial.run_table.make_optional(number)
                unavailable += 1

    async def submit_together() -> None:
        async with rota.AsyncClient(node.home) as client:
            await asyncio.gather(*(submit_until_deadline(client) for _ in range(submitters)))

    asyncio.run(submit_together())
    took_s = trial.await_outcomes(node) - began
    return {"count": acknowledged, "rate": acknowledged / took_s, "unavailable": unavailable}


def submitters(trial: Trial) -> Figures:
    """50 and then 500 tasks share an asyncio client with the default timeout. For 8 s each task submits one no-op
    per call and waits for the answer. The rate is of acknowledged submits, up to the last outcome stored. A submit
    that raises `Unavailable` is counted and not repeated, and its job may run once or never."""
    with trial.warmed_up() as node:
        few = _time_submitters(trial, node, 50)
        many = _time_submitters(trial, node, 500)
        if not (unavailable := few["unavailable"] + many["unavailable"]):
            trial.check_record(node)
        return {
            "count": few["count"] + many["count"],
            "rate": many["rate"],
            "few_rate": few["rate"],
            "unavailable": unavailable,
        }


@contextlib.contextmanager
def _idle_waiters(trial: Trial, node: System, count: int) -> Iterator[Figures]:
    """Yields once all are waiting. The figures are filled in on leaving."""
    node.client.add_job("awaited", method="noop")
    runs = node.client.submit_many("awaited", [[FORBIDDEN]] * count, delay="30d")
    ids, ready, report = Path("waiters.ids"), Path("waiters.ready"), Path("waiters.report")
    ids.write_text(json.dumps([run.id for run in runs]))
    command = [sys.executable, "-m", "bench.workloads.waiting_process", node.home, ids, ready, report]
    process = subprocess.Popen(command, stdin=subprocess.PIPE)
    figures: Figures = {}
    try:
        trial.until(node, lambda: ready.exists() or process.poll() is not None, "the callers to be waiting")
        yield figures
        if process.poll() is not None:
            raise RuntimeError("the callers stopped waiting before their runs had ended")
        node.client.cancel_many(job="awaited")
        trial.until(node, lambda: process.poll() is not None, "the callers to hear that their runs had ended")
        if process.returncode:
            raise RuntimeError(f"the callers' process exited with code {process.returncode}")
        figures |= json.loads(report.read_text())
    finally:
        process_trees.end(process)


def _submit_for(trial: Trial, node: System, duration_s: float) -> tuple[int, float]:
    """How many runs, and the seconds to the last outcome."""
    trial.rows(0)
    count = 0
    began = time.monotonic()
    while time.monotonic() < began + duration_s:
        node.submit(trial.next_row())
        count += 1
    return count, trial.await_outcomes(node) - began


def waiters(trial: Trial) -> Figures:
    """One process submits one no-op per call, timed to the last outcome stored: for 2.5 s alone, for 10 s while
    10,000 callers wait in `result()`, and for 2.5 s alone again. The callers share an asyncio client in another
    process, and each waits for its own run, due in 30 days. All are waiting before the clock starts, and 10 s is
    the period of their renewals. Their runs are then cancelled, and each must hear of it. A caller that gets
    `Unavailable` is counted, and waits again."""
    duration_s = trial.scaled(_RENEWAL_S, least=2)
    with trial.warmed_up() as node:
        before, before_s = _submit_for(trial, node, duration_s / 4)
        with _idle_waiters(trial, node, trial.scaled(10_000)) as figures:
            count, took_s = _submit_for(trial, node, duration_s)
        after, after_s = _submit_for(trial, node, duration_s / 4)
        trial.check_record(node)
    rate = count / took_s
    alone_rate = (before + after) / (before_s + after_s)
    return figures | {
        "count": count,
        "rate": rate,
        "alone_rate": alone_rate,
        "cost": 100 * (1 - rate / alone_rate),
    }
