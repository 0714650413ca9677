"""The systems under test. Each module says how its system is set up, and is imported only in that one's trials."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Entry:
    """`share` is the part of a throughput workload's count that a slow system is given, to bound the time."""

    title: str
    driver: str
    server: Literal["postgres", "redis"] | None = None
    share: float = 1
    is_peer: bool = True


SYSTEMS = {
    "rota": Entry("Rota", "on_rota:Rota", is_peer=False),
    "rota-pg": Entry("Rota, PostgreSQL", "on_rota:RotaOnPostgres", "postgres", is_peer=False),
    "rota-pg-4": Entry("Rota, PostgreSQL, 4 nodes", "on_rota:FourNodes", "postgres", is_peer=False),
    "pgqueuer": Entry("PgQueuer", "on_pgqueuer:PgQueuer", "postgres"),
    "pgqueuer-pool": Entry("PgQueuer, pooled", "on_pgqueuer:Pooled", "postgres"),
    "huey-sqlite": Entry("huey, SQLite", "on_huey:Huey", share=0.1),
    "huey-redis": Entry("huey, Redis", "on_huey:Huey", "redis", share=0.1),
    "dramatiq": Entry("Dramatiq, Redis", "on_dramatiq:Dramatiq", "redis", share=0.1),
    "celery": Entry("Celery, Redis", "on_celery:Celery", "redis", share=0.05),
    "apscheduler": Entry("APScheduler, in memory", "on_apscheduler:APScheduler"),
    "xargs": Entry("xargs -P2", "on_xargs:Xargs", is_peer=False),
}
