"""The main workloads with PostgreSQL on another machine, as most deployments have it. The catalog sets the delay."""

from bench.harness.trial import Figures, Trial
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
