"""Dramatiq on Redis with hiredis: two processes, each with its default eight threads, and no result backend.

Its workers poll and back off, here up to 10 ms in place of the default second, and prefetch 500 messages in place
of 16. It has no bulk submit. It is settled when every message is acknowledged, which removes it from Redis.
"""

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from bench.harness import run_table
from bench.systems.base import WORKERS, System, server_url

broker = RedisBroker(url=server_url())
dramatiq.set_broker(broker)


@dramatiq.actor
def noop(number: int) -> None:
    run_table.stamp(number)


class Dramatiq(System):
    def start(self) -> None:
        self.spawn(
            *("dramatiq", __name__, "--processes", str(WORKERS)),
            dramatiq_queue_prefetch="500",
            dramatiq_worker_timeout="10",
        )

    def submit(self, number: int) -> None:
        noop.send(number)

    def is_settled(self) -> bool:
        return broker.client.hlen("dramatiq:default.msgs") == 0
