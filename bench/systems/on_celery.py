"""Celery on Redis with hiredis, set up for short tasks: prefetch 128, no results, events, gossip or rate limits.

The two workers are `solo`, which spares each job the trip from a prefork parent to its child. Acknowledgement is
late, so that a killed worker loses nothing. It has no bulk submit. It is settled when every message is
acknowledged.
"""

from collections.abc import Iterable
from datetime import datetime

import celery
import redis

from bench.harness import run_table
from bench.systems.base import WORKERS, System, server_url

app = celery.Celery(broker=server_url())
app.conf.update(
    task_acks_late=True,
    task_ignore_result=True,
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
    worker_prefetch_multiplier=128,
)


@app.task
def noop(number: int) -> None:
    run_table.stamp(number)


class Celery(System):
    def start(self) -> None:
        self._redis = redis.Redis.from_url(server_url())
        for number in range(WORKERS):
            self.spawn(
                *("celery", "--quiet", "--app", __name__, "worker", "--pool", "solo", "--concurrency", "1"),
                *(
                    "--hostname",
                    f"worker{number}",
                    "--without-gossip",
                    "--without-mingle",
                    "--without-heartbeat",
                ),
            )

    def submit_each(self, numbers: Iterable[int]) -> None:
        with app.producer_or_acquire() as producer:
            for number in numbers:
                noop.apply_async((number,), producer=producer)

    def submit_at(self, number: int, due: datetime) -> None:
        noop.apply_async((number,), eta=due)

    def held_by_workers(self) -> int:
        return self._redis.hlen("unacked")

    def is_settled(self) -> bool:
        return not self._redis.exists("celery", "unacked")
