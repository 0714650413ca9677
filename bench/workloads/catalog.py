"""The workloads: which systems take part in each, and which figures its table shows."""

from collections.abc import Callable
from dataclasses import dataclass

from bench.harness.trial import Figures, Trial
from bench.workloads import (
    blocking,
    due_together,
    far_database,
    idle_and_soak,
    large_stores,
    latency,
    limits,
    many_callers,
    throughput,
)


@dataclass(frozen=True)
class Workload:
    """`columns` maps figures to headings, the headline first. One that is `run_once` is too slow to set up
    for each repeat. One that is not `shimmed` runs without `syncs.c`, which every program would have to load.
    With `round_trip_s`, a system reaches PostgreSQL through a proxy that adds that delay."""

    title: str
    measure: Callable[[Trial], Figures]
    systems: tuple[str, ...]
    columns: dict[str, str]
    run_once: bool = False
    shimmed: bool = True
    timeout_s: float = 180
    round_trip_s: float = 0

    @property
    def headline(self) -> str:
        return next(iter(self.columns))


_ROTA = ("rota",)
_BOTH_STORES = ("rota", "rota-pg")
_UNBATCHED = ("huey-sqlite", "huey-redis", "dramatiq", "celery")
_QUEUES = (*_BOTH_STORES, "pgqueuer", *_UNBATCHED)
_WITH_POOL = (*_BOTH_STORES, "pgqueuer", "pgqueuer-pool", *_UNBATCHED)
_ON_POSTGRES = ("rota-pg", "pgqueuer", "pgqueuer-pool")

_COMMITS = {"syncs": "fsyncs per run", "transactions": "Writing transactions per run"}
_RATES = {"rate": "Runs/s", "start_rate": "Runs/s to the last start"} | _COMMITS
_ACKS = {"ack_rate": "Submits/s", "rate": "Runs/s"} | _COMMITS
_ALL_TRANSACTIONS = {"all_transactions": "All transactions per run, at most"}
_PERCENTILES = {"p50": "p50, ms", "p99": "p99, ms", "least": "Least, ms", "most": "Most, ms"}
_AGAINST_EMPTY = {
    "p50": "p50, ms",
    "empty_p50": "p50 when empty",
    "p99": "p99, ms",
    "empty_p99": "p99 when empty",
    "store": "Store, MB",
}
_IDLE = {"cpu": "CPU, % of a core", "rss": "RSS, MB"}
_LONG = {"run_once": True, "timeout_s": 900}

WORKLOADS = {
    "far-single": Workload(
        "One submit per call, PostgreSQL 2 ms away",
        far_database.single,
        _ON_POSTGRES,
        {"rate": "Runs/s"} | _ACKS,
        round_trip_s=0.002,
    ),
    "far-latency": Workload(
        "Submit to job entry when idle, PostgreSQL 2 ms away",
        far_database.latency,
        _ON_POSTGRES,
        _PERCENTILES,
        round_trip_s=0.002,
    ),
    "far-bulk": Workload(
        "Submit in bulk and run, PostgreSQL 2 ms away",
        far_database.bulk,
        _ON_POSTGRES,
        _RATES,
        round_trip_s=0.002,
    ),
    "far-client": Workload(
        "A client with only the URL, PostgreSQL 2 ms away",
        far_database.by_url,
        ("rota-pg",),
        {"rate": "Runs/s", "ack_rate": "Submits/s", "p50": "To job entry, ms", "result": "To the result, ms"},
        round_trip_s=0.002,
    ),
    "blocking": Workload(
        "Blocking jobs of 100 ms, 100 at once",
        blocking.blocking,
        ("rota", "dramatiq"),
        {"rate": "Runs/s", "pss": "PSS, MB", "server_pss": "PSS of Redis, MB", "at_once": "Most at once"},
    ),
    "bulk": Workload("Submit in bulk and run", throughput.bulk, _WITH_POOL, _RATES),
    "drain": Workload("Drain a stored backlog", throughput.drain, _WITH_POOL, _RATES),
    "keys": Workload("Submit in bulk and run, over 1,000 keys", throughput.keys, _BOTH_STORES, _RATES),
    "limit-rate": Workload(
        "A saturated limit of 1,000 a second",
        limits.saturated,
        _BOTH_STORES,
        {"rate": "Starts/s", "most": "Most in any second"},
    ),
    "limit-values": Workload(
        "10,000 values of a limit",
        limits.many_values,
        _BOTH_STORES,
        {"rate": "Runs/s", "keyed_rate": "Runs/s over as many keys"},
    ),
    "held-value": Workload(
        "Runs behind one value of a limit",
        limits.held_value,
        _BOTH_STORES,
        {name: heading for name, heading in _AGAINST_EMPTY.items() if name != "store"},
        **_LONG,
    ),
    "single": Workload("One submit per call", throughput.single, _QUEUES, _ACKS | _ALL_TRANSACTIONS),
    "submit-only": Workload(
        "One submit per call, workers paused",
        throughput.submit_only,
        ("rota", "pgqueuer", "huey-sqlite"),
        {"ack_rate": "Submits/s"},
    ),
    "latency": Workload("Submit to job entry when idle", latency.latency, _QUEUES, _PERCENTILES),
    "timers": Workload("Timer lateness", latency.timers, ("rota", "apscheduler"), _PERCENTILES),
    "straggler": Workload(
        "A slow run in a batch", latency.straggler, _ROTA, {"delay": "Delay of the rest, ms"}
    ),
    "slow-bulk": Workload(
        "Submit in bulk and run, 2 ms slower commits",
        throughput.slow_bulk,
        (*_BOTH_STORES, "pgqueuer", "pgqueuer-pool", "huey-redis"),
        _RATES,
    ),
    "slow-single": Workload(
        "One submit per call, 2 ms slower commits",
        throughput.slow_single,
        (*_BOTH_STORES, "pgqueuer", "huey-redis"),
        _ACKS,
    ),
    "programs": Workload(
        "Spawned programs", throughput.programs, ("rota", "xargs"), {"rate": "Programs/s"}, shimmed=False
    ),
    "busy": Workload(
        "Jobs of 10 ms", throughput.busy, _ROTA, {"busy": "Busy, %", "rate": "Runs/s"} | _COMMITS
    ),
    "cluster": Workload(
        "Four nodes against one",
        throughput.cluster,
        ("rota-pg-4", "rota-pg"),
        {"rate": "Runs/s", "busy": "Busy, %"} | _COMMITS | _ALL_TRANSACTIONS,
    ),
    "submitters": Workload(
        "Concurrent submitters, PostgreSQL 5 ms away",
        many_callers.submitters,
        ("rota-pg",),
        {"rate": "Submits/s of 500", "few_rate": "Submits/s of 50", "unavailable": "`Unavailable`"},
        run_once=True,
        round_trip_s=0.005,
    ),
    "waiters": Workload(
        "Idle callers of `result()`, on SQLite and with PostgreSQL 5 ms away",
        many_callers.waiters,
        _BOTH_STORES,
        {
            "rate": "Runs/s",
            "alone_rate": "Runs/s with none",
            "cost": "Cost, %",
            "waiters": "Callers",
            "unavailable": "`Unavailable`",
        },
        run_once=True,
        round_trip_s=0.005,
    ),
    "firings": Workload(
        "Schedules that fall due together",
        due_together.firings,
        _BOTH_STORES,
        {"second": "Second firing, s", "first": "First firing, s", "workers": "Workers at the end"},
        run_once=True,
    ),
    "urgent": Workload(
        "An urgent run among timers that fall due together",
        due_together.urgent,
        _BOTH_STORES,
        {"delay": "Submit to start, ms", "ahead": "Timers started before it", "seconds": "All timers, s"},
        run_once=True,
    ),
    "pending": Workload(
        "Pending timers",
        large_stores.pending,
        _ROTA,
        {
            "rss": "RSS, MB",
            "tenth_rss": "RSS with a tenth",
            "restart": "Restart, s",
            "rate": "Runs/s",
            "empty_rate": "Runs/s when empty",
            "store": "Store, MB",
        },
        **_LONG,
    ),
    "pending-celery": Workload(
        "Pending timers in Celery",
        large_stores.pending_in_workers,
        ("celery",),
        {"rss": "RSS, MB", "empty_rss": "RSS with none", "each": "kB per timer"},
        **_LONG,
    ),
    "held-key": Workload("Runs behind one held key", large_stores.held_key, _ROTA, _AGAINST_EMPTY, **_LONG),
    "history": Workload("Finished runs", large_stores.history, _ROTA, _AGAINST_EMPTY, **_LONG),
    "idle": Workload(
        "Idle",
        idle_and_soak.idle,
        _ROTA,
        _IDLE | {"import": "`import rota`, ms", "status": "`rota status`, ms"},
        **_LONG,
    ),
    "schedules": Workload(
        "Idle schedules",
        idle_and_soak.schedules,
        _ROTA,
        _IDLE | {"restart": "Restart, s", "add_rate": "Added/s"},
        **_LONG,
    ),
    "soak": Workload(
        "Soak",
        idle_and_soak.soak,
        _ROTA,
        {"rss": "RSS, MB", "store": "Home, MB", "seconds": "Seconds"},
        **_LONG,
    ),
}
