"""PgQueuer: asyncpg, uvloop, batches of 500, and its default `durable` tables.

The jobs are coroutines, so a worker runs a whole batch at once. It is settled when its queue table is empty: the
statement that deletes a job logs its outcome. A last, partial batch of outcomes waits for a timer of about
100 ms, which is why the tables also give the rate up to the last job's start. The pool does not reset a
connection after use, which would cost a round trip.
"""

import sys
from collections.abc import Iterable

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Job, Queries, QueueManager

from bench.harness import run_table
from bench.systems.base import NEXT_TRANSACTION, WORKERS, System, direct_url, server_url

BATCH = 500
POOL = 4


async def connect() -> asyncpg.Connection:
    return await asyncpg.connect(server_url())


class PgQueuer(System):
    """Each worker has one connection."""

    connections = 1

    def start(self) -> None:
        self._run = uvloop.new_event_loop().run_until_complete
        self._direct = self._run(asyncpg.connect(direct_url()))
        self._queries = Queries(AsyncpgDriver(self._run(connect())))
        self._run(self._queries.install())
        for _ in range(WORKERS):
            self.spawn(__name__, str(self.connections))

    def submit_each(self, numbers: Iterable[int]) -> None:
        # One coroutine for all, so that entering the loop is not charged to each call.
        async def enqueue() -> None:
            for number in numbers:
                await self._queries.enqueue("noop", b"%d" % number)

        self._run(enqueue())

    def submit_many(self, numbers: range) -> None:
        payloads = [b"%d" % number for number in numbers]
        self._run(self._queries.enqueue(["noop"] * len(numbers), payloads, [0] * len(numbers)))

    def is_settled(self) -> bool:
        return not self._value("select exists (select from pgqueuer)")

    def successes(self) -> int:
        return self._value("select count(*) from pgqueuer_log where status = 'successful'")

    def transactions(self) -> int:
        return self._value(NEXT_TRANSACTION)

    def analyze(self) -> None:
        self._run(self._direct.execute("analyze"))

    def _value(self, query: str) -> int:
        return self._run(self._direct.fetchval(query))


class Pooled(PgQueuer):
    """Each worker has a pool, so that it can store outcomes while it fetches. Targets take the better of the two."""

    connections = POOL


async def skip_reset(connection: asyncpg.Connection) -> None:
    """PgQueuer's queries leave nothing in the session that would have to be undone."""


async def work(connections: int) -> None:
    if connections == 1:
        driver = AsyncpgDriver(await connect())
    else:
        driver = AsyncpgPoolDriver(
            await asyncpg.create_pool(
                server_url(), min_size=connections, max_size=connections, reset=skip_reset
            )
        )
    manager = QueueManager(Queries(driver))

    @manager.entrypoint("noop")
    async def noop(job: Job) -> None:
        run_table.stamp(int(job.payload))

    await manager.run(batch_size=BATCH)


if __name__ == "__main__":
    uvloop.run(work(int(sys.argv[1])))
