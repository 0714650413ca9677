"""What Rota aims for, and whether a run of the benchmark met it. A target whose figures were not asked for is left
out; one whose trial failed is shown as failed."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass

from bench.reporting.results import Results, number
from bench.systems import SYSTEMS

# Names that stand for the best of several systems.
_GROUPS = {
    "peers": [name for name, entry in SYSTEMS.items() if entry.is_peer],
    "pgqueuer": ["pgqueuer", "pgqueuer-pool"],
}
# One early timer, or one start over a limit, in any repeat is too many.
_WORST = {"least": min, "most": max}
_RELATIONS = {"above": operator.gt, "at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    """Figures are named `workload system figure`. With `over`, the bound is on their ratio."""

    title: str
    figure: str
    relation: str
    bound: float
    over: str | None = None


TARGETS = [
    Target("Far singles, over PgQueuer", "far-single rota-pg rate", "at least", 0.9, "far-single pgqueuer rate"),
    Target("Far latency p50, over PgQueuer", "far-latency rota-pg p50", "at most", 1.1, "far-latency pgqueuer p50"),
    Target("Far bulk, over PgQueuer", "far-bulk rota-pg rate", "at least", 1.3, "far-bulk pgqueuer rate"),
    Target("Blocking jobs, over Dramatiq", "blocking rota rate", "at least", 0.95, "blocking dramatiq rate"),
    Target("Blocking jobs: PSS, over Dramatiq's workers", "blocking rota pss", "at most", 1.5, "blocking dramatiq pss"),
    Target("Bulk, over PgQueuer", "bulk rota rate", "above", 3, "bulk pgqueuer rate"),
    Target("Drain, over PgQueuer", "drain rota rate", "at least", 1, "drain pgqueuer rate"),
    Target("1,000 keys, over PgQueuer with none", "keys rota rate", "at least", 1, "bulk pgqueuer rate"),
    Target("Single submits, over PgQueuer", "single rota ack_rate", "at least", 1, "single pgqueuer ack_rate"),
    Target("Single submits and runs, over huey on Redis", "single rota rate", "at least", 1, "single huey-redis rate"),
    Target("Submits alone, over PgQueuer", "submit-only rota ack_rate", "at least", 1, "submit-only pgqueuer ack_rate"),
    Target("Latency p50, over huey on Redis", "latency rota p50", "at most", 1.15, "latency huey-redis p50"),
    Target("Latency p99, over the best peer", "latency rota p99", "at most", 1, "latency peers p99"),
    Target("Timer lateness p50, over APScheduler", "timers rota p50", "at most", 1, "timers apscheduler p50"),
    Target("Timer lateness p99, over APScheduler", "timers rota p99", "at most", 1, "timers apscheduler p99"),
    Target("Least lateness of any timer, ms", "timers rota least", "at least", 0),
    Target("Delay behind a slow run, ms", "straggler rota delay", "under", 100),
    Target("Programs, over xargs -P2", "programs rota rate", "at least", 0.7, "programs xargs rate"),
    Target("Workers busy with 10 ms jobs, %", "busy rota busy", "at least", 95),
    Target("Pending timers: RSS, MB", "pending rota rss", "under", 150),
    Target("Pending timers: RSS, over a tenth of them", "pending rota rss", "at most", 1.1, "pending rota tenth_rss"),
    Target("Pending timers: restart to first run, s", "pending rota restart", "at most", 1.5),
    Target("Pending timers: bulk, over empty", "pending rota rate", "at least", 0.8, "pending rota empty_rate"),
    Target("Held key: latency p50, over empty", "held-key rota p50", "at most", 2, "held-key rota empty_p50"),
    Target("Held key: latency p99, over empty", "held-key rota p99", "at most", 2, "held-key rota empty_p99"),
    Target("A limit of 1,000/s: starts/s", "limit-rate rota rate", "at least", 950),
    Target("A limit of 1,000/s: most in any second", "limit-rate rota most", "at most", 1000),
    Target("PostgreSQL, a limit of 1,000/s: starts/s", "limit-rate rota-pg rate", "at least", 950),
    Target("PostgreSQL, a limit of 1,000/s: most in any second", "limit-rate rota-pg most", "at most", 1000),
    Target("10,000 values, over keys", "limit-values rota rate", "at least", 0.5, "limit-values rota keyed_rate"),
    Target("The same on PostgreSQL", "limit-values rota-pg rate", "at least", 0.5, "limit-values rota-pg keyed_rate"),
    Target("Held value: latency p50, over empty", "held-value rota p50", "at most", 1.2, "held-value rota empty_p50"),
    Target("Finished runs: latency p50, over empty", "history rota p50", "at most", 2, "history rota empty_p50"),
    Target("Finished runs: latency p99, over empty", "history rota p99", "at most", 2, "history rota empty_p99"),
    Target("Idle CPU, % of a core", "idle rota cpu", "under", 0.5),
    Target("Idle CPU with schedules, % of a core", "schedules rota cpu", "under", 0.5),
    Target("`import rota`, ms", "idle rota import", "under", 100),
    Target("`rota status`, ms", "idle rota status", "under", 300),
    Target("Bulk on PostgreSQL, over PgQueuer", "bulk rota-pg rate", "at least", 1, "bulk pgqueuer rate"),
    Target("Four nodes, over one", "cluster rota-pg-4 rate", "at least", 3.6, "cluster rota-pg rate"),
    Target("Submitters: `Unavailable`", "submitters rota-pg unavailable", "at most", 0),
    Target("500 submitters, over 50", "submitters rota-pg rate", "at least", 1, "submitters rota-pg few_rate"),
    Target("Cost of idle waiters, %", "waiters rota cost", "under", 10),
    Target("Cost of idle waiters on PostgreSQL, %", "waiters rota-pg cost", "under", 10),
    Target("Second firing, over the first", "firings rota second", "at most", 1.2, "firings rota first"),
    Target("PostgreSQL: second firing, over first", "firings rota-pg second", "at most", 1.2, "firings rota-pg first"),
    Target("Urgent run among timers, ms", "urgent rota delay", "under", 500),
    Target("Urgent run among timers on PostgreSQL, ms", "urgent rota-pg delay", "under", 500),
    Target("Soak: growth of RSS", "soak rota rss", "at most", 1.05, "soak rota earlier_rss"),
    Target("Soak: growth of the home", "soak rota store", "at most", 1.05, "soak rota earlier_store"),
]  # fmt: skip


def _look_up(results: Results, name: str) -> float | None:
    """None if a trial failed. Raises KeyError if there was none."""
    workload, system, figure = name.split()
    values = [
        _WORST[figure](outcome.values(figure), default=None) if figure in _WORST else outcome.median(figure)
        for candidate, outcome in results[workload].items()
        if candidate in _GROUPS.get(system, [system])
    ]
    if not values:
        raise KeyError(system)
    best = max if figure.endswith("rate") else min
    return None if None in values else best(values)


def table_rows(results: Results) -> Iterator[list[str]]:
    for target in TARGETS:
        try:
            value = _look_up(results, target.figure)
            base = _look_up(results, target.over) if target.over else 1
        except KeyError:
            continue
        goal = f"{target.relation} {target.bound:g}"
        if value is None or not base:
            yield [target.title, goal, "", "", "**failed**"]
            continue
        is_met = _RELATIONS[target.relation](value / base, target.bound)
        working = f"{number(value)} / {number(base)}" if target.over else ""
        yield [target.title, goal, number(value / base), working, "met" if is_met else "**missed**"]
