"""The idle callers of the `waiters` workload. It ends when all their runs are cancelled, or with its standard input."""

import asyncio
import contextlib
import json
import os
import sys
from pathlib import Path

import rota

_STARTED_TOGETHER = 200


async def main(home: Path, ids_file: Path, ready: Path, report: Path) -> None:
    asyncio.get_running_loop().add_reader(sys.stdin, os._exit, 1)
    ids = json.loads(ids_file.read_text())
    client = rota.AsyncClient(home)
    unavailable = 0

    async def wait(run_id: int) -> None:
        nonlocal unavailable
        with contextlib.suppress(rota.RunCancelled):
            while True:
                try:
                    await client.run(run_id).result()
                except rota.Unavailable:
                    unavailable += 1
                else:
                    raise RuntimeError(f"run {run_id} ended before it was due")

    async with asyncio.TaskGroup() as group:
        for first in range(0, len(ids), _STARTED_TOGETHER):
            for run_id in ids[first : first + _STARTED_TOGETHER]:
                group.create_task(wait(run_id))
            await asyncio.sleep(0)
            # This follows the waits on the same socket, so its answer shows that the node has read them.
            await client.run(ids[first]).info()
        ready.touch()
    report.write_text(json.dumps({"waiters": len(ids), "unavailable": unavailable}))


if __name__ == "__main__":
    asyncio.run(main(*map(Path, sys.argv[1:])))
