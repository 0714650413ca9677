"""huey: worker processes, on SQLite with `fsync=True` or on Redis with blocking pops.

On SQLite its workers poll, here every 5 ms in place of the default 0.1 to 10 s. It has no bulk submit. It deletes
a job on fetching it and stores no outcome, so it is settled as soon as the last job starts.
"""

import huey

from bench.harness import run_table
from bench.systems.base import WORKERS, System, server_url

POLL_S = "0.005"

if url := server_url():
    queue = huey.RedisHuey(url=url, results=False)
else:
    queue = huey.SqliteHuey(filename="huey.db", fsync=True, results=False, timeout=60)


@queue.task()
def noop(number: int) -> None:
    run_table.stamp(number)


class Huey(System):
    def start(self) -> None:
        self.spawn(
            *("huey.bin.huey_consumer", f"{__name__}.queue", "--quiet", "--no-periodic"),
            *(
                "--workers",
                str(WORKERS),
                "--worker-type",
                "process",
                "--delay",
                POLL_S,
                "--max-delay",
                POLL_S,
            ),
        )

    def submit(self, number: int) -> None:
        noop(number)

    def is_settled(self) -> bool:
        return queue.pending_count() == 0
