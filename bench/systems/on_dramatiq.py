"""Dramatiq on Redis with hiredis: two processes, each with its default eight threads, and no result backend.

Its workers poll and back off, here up to 10 ms in place of the default second, and prefetch 500 messages in place
of 16. It has no bulk submit. It is settled when every message is acknowledged, which removes it from Redis.
Where a workload sets the number of threads, it prefetches four messages for each: with few its threads wait for
the next fetch, and with many one process can be left holding jobs that the other has threads for.
"""

from pathlib import Path

import dramatiq
import psutil
from dramatiq.brokers.redis import RedisBroker

from bench.harness import run_table
from bench.systems.base import WORKERS, System, server_url

broker = RedisBroker(url=server_url())
dramatiq.set_broker(broker)


@dramatiq.actor
def noop(number: int) -> None:
    run_table.stamp(number)


@dramatiq.actor
def sleep(number: int, seconds: float) -> None:
    run_table.stamp_and_sleep(number, seconds)


class Dramatiq(System):
    def __init__(self, folder: Path, *, threads: int = 0) -> None:
        super().__init__(folder)
        self._threads = threads or 8
        self._prefetch = 4 * threads or 500

    def start(self) -> None:
        self.spawn(
            *("dramatiq", __name__, "--processes", str(WORKERS), "--threads", str(self._threads)),
            dramatiq_queue_prefetch=str(self._prefetch),
            dramatiq_worker_timeout="10",
        )

    def submit(self, number: int) -> None:
        noop.send(number)

    def submit_sleepers(self, numbers: range, seconds: float) -> None:
        for number in numbers:
            sleep.send(number, seconds)

    def server_processes(self) -> list[psutil.Process]:
        return [psutil.Process(broker.client.info("server")["process_id"])]

    def is_settled(self) -> bool:
        return broker.client.hlen("dramatiq:default.msgs") == 0
