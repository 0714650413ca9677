"""What limits deliver, and what they cost."""

import bisect

from bench.harness.trial import Figures, Trial
from bench.workloads import latency, throughput

APP = "bench.systems.rota_limited_jobs:app"
RATE = 1000
VALUES = 10_000


def saturated(trial: Trial) -> Figures:
    """Ten seconds' worth of no-ops wait behind a limit of 1,000 a second. The jobs' first lines are timed."""
    with trial.started(app=APP) as node:

        def submit(numbers: range) -> None:
            node.client.submit_many("paced", [[number] for number in numbers])

        submit(trial.rows(trial.scaled(RATE // 2)))
        trial.await_outcomes(node)
        submit(numbers := trial.rows(trial.scaled(10 * RATE)))
        trial.await_outcomes(node)
        starts = sorted(trial.run_table.entered[: len(numbers)])
        most = max(bisect.bisect_left(starts, first + 1) - index for index, first in enumerate(starts))
        return {"count": len(starts), "rate": (len(starts) - 1) / (starts[-1] - starts[0]), "most": most}


def many_values(trial: Trial) -> Figures:
    """As `bulk`, over 10,000 values of a limit with a rate and a concurrency, and then over as many keys."""
    values, figures = trial.scaled(VALUES), {}
    for name, job in (("rate", "limited"), ("keyed_rate", "keyed")):
        with trial.started(app=APP) as node:

            def submit(numbers: range, job: str = job) -> None:
                node.client.submit_many(job, [[number, number % values] for number in numbers])

            trial.warm_up(node, submit, throughput.PER_CALL)
            figures[name] = throughput.time_bulk(trial, node, 4 * values, submit)["rate"]
    return figures | {"count": 4 * values}


def held_value(trial: Trial) -> Figures:
    """The latency of a job's other values, before and after half a million runs wait behind one that is throttled."""
    count, samples = trial.scaled(500_000), trial.scaled(latency.SAMPLES)
    with trial.started(app=APP) as node:
        node.submit = lambda number: node.client.submit("limited", [number, number])
        trial.warm_up(node, node.submit_each, 20)
        empty = latency.time_latency(trial, node, samples)
        throttled = node.client.submit("limited", [-1, -1])
        trial.until(node, throttled.attempts, "the value to be throttled")
        throughput.in_calls(
            lambda numbers: node.client.submit_many("limited", [[-1, -1]] * len(numbers)),
            range(count),
            50_000,
        )
        figures = latency.time_latency(trial, node, samples)
        return figures | {"count": count, "empty_p50": empty["p50"], "empty_p99": empty["p99"]}
