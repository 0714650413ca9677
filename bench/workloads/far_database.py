"""The main workloads with PostgreSQL on another machine, as most deployments have it. The catalog sets the delay."""

import statistics
import time

from bench.harness.trial import Figures, Trial
from bench.systems.base import server_url
from bench.workloads import throughput
from bench.workloads.latency import time_latency


def single(trial: Trial) -> Figures:
    """As `single`, with 1,000 runs. Every connection of a system, the submitter's too, passes through a proxy that
    delays it. The benchmark's own queries do not."""
    return throughput.single(trial, 1000)


def latency(trial: Trial) -> Figures:
    """As `latency`, with 150 samples, through the same proxy as `far-single`."""
    with trial.warmed_up() as system:
        return time_latency(trial, system, trial.scaled(150))


def bulk(trial: Trial) -> Figures:
    """As `bulk`, through the same proxy as `far-single`. Bandwidth is not limited."""
    return throughput.bulk(trial)


def by_url(trial: Trial) -> Figures:
    """As `far-single` and `far-latency`, from a client that has only the database's URL. Then the median time from a
    submit until its `result()` returns."""
    import rota  # the peers run in an interpreter that lacks it

    with trial.warmed_up() as node, rota.Client(url=server_url()) as client:
        node.submit = lambda number: client.submit("noop", [number])
        latency = time_latency(trial, node, trial.scaled(150))
        took_s = []
        for number in trial.rows(trial.scaled(150)):
            began = time.monotonic()
            node.submit(number).result()
            took_s.append(time.monotonic() - began)
        numbers = trial.rows(trial.scaled(1000))
        stopwatch = throughput.Stopwatch(trial, node)
        node.submit_each(numbers)
        ack_rate = len(numbers) / (time.monotonic() - stopwatch.began)
        figures = stopwatch.finish(len(numbers))
        return figures | {
            "ack_rate": ack_rate,
            "p50": latency["p50"],
            "result": 1000 * statistics.median(took_s),
        }
