"""A node under more than it can take at once: what it costs, and whether the rate levels off.

    python -m bench.overload [--scale 1] [--database URL] [NAME]...

Each measure gets a new node. Memory is the peak of the scheduler's RSS, as the kernel counts it.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import rota
from bench.harness import syncs

APP = """
import os, time, rota
app = rota.App()

@app.job
def size(value=b""): return len(value)

@app.job
def slow(user=0): time.sleep(0.02)

@app.job
def parent(): return slow.submit().result()
"""
_TIMEOUT_S = 600


class Node:
    def __init__(self, folder: Path, database: str | None, app: str) -> None:
        self.folder = folder
        self.database = database
        (folder / "jobs.py").write_text(app)

    def configure(self, config: str) -> None:
        store = f'database = "{self.database}"\nschema = "{self.folder.name}"' if self.database else ""
        (self.folder / "rota.toml").write_text(f'app = "jobs:app"\nlog_level = "error"\n{store}\n{config}')

    @contextlib.contextmanager
    def serving(self, config: str = "") -> Iterator[rota.Client]:
        self.configure(config)
        with rota.serve(home=self.folder / "home", config=self.folder / "rota.toml", grace=0) as client:
            yield client

    def command(self, verb: str) -> None:
        command = [sys.executable, "-m", "rota", verb, "--home", str(self.folder / "home")]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def peak_mb(client: rota.Client) -> int:
    status = Path(f"/proc/{client.status().scheduler.pid}/status").read_text()
    return round(int(status.partition("VmHWM:")[2].split()[0]) / 1000)


def large_messages(node: Node, scale: int) -> dict[str, float]:
    """With the client's default timeout: a caller that gave up would fail the measure."""
    callers = 100 * scale
    value = os.urandom(15_000_000)
    with node.serving() as client, ThreadPoolExecutor(callers) as threads:
        began = time.monotonic()
        runs = list(threads.map(lambda _: client.submit("size", [value]), range(callers)))
        stored_s = time.monotonic() - began
        assert set(threads.map(lambda run: run.result(_TIMEOUT_S), runs)) == {len(value)}
        return {"callers": callers, "stored_s": stored_s, "read_s": time.monotonic() - began - stored_s} | {
            "scheduler_mb": peak_mb(client)
        }


def slow_disk(node: Node, scale: int) -> dict[str, float]:
    rates = {}
    with mock.patch.dict(os.environ, syncs.build(node.folder, node.folder)):
        for delay_s in (0.4, 0.8, 1.2, 2.4):
            with node.serving("[pools.default]\nmin = 4\nmax = 4") as client:
                client.submit_many("slow", [[]] * 1000)
                with syncs.Syncs().delayed(delay_s):
                    time.sleep(20 * scale)
                    ended = time.time()
                recent = client.runs("succeeded", limit=1000, brief=True)
                rates[f"runs_at_{delay_s}_s"] = sum(
                    ended - 18 * scale < r.ended.timestamp() < ended for r in recent
                )
                assert client.status().scheduler.restarts == 0
                client.cancel_many(job="slow")
    return rates


def waiting_parents(node: Node, scale: int) -> dict[str, float]:
    with node.serving("[pools.default]\nmax = 4") as client:
        began = time.monotonic()
        most = 0
        parents = 250 * scale
        client.submit_many("parent", [[]] * parents)
        while (status := client.status()).runs["succeeded"] < 2 * parents:
            assert not status.runs["failed"] and time.monotonic() < began + _TIMEOUT_S
            most = max(most, len(status.workers))
            time.sleep(0.05)
        return {"parents": parents, "most_workers": most, "seconds": time.monotonic() - began}


def cancel_job(node: Node, scale: int) -> dict[str, float]:
    with node.serving() as client:
        client.timeout = _TIMEOUT_S
        client.submit_many("slow", [[]] * (20_000 * scale))
        began = time.monotonic()
        cancelled = client.cancel_many(job="slow")
        return {"cancelled": cancelled, "seconds": time.monotonic() - began}


def key_change(node: Node, scale: int) -> dict[str, float]:
    with node.serving() as client:
        client.timeout = _TIMEOUT_S
        last = client.submit_many("slow", [[n % 1000] for n in range(20_000 * scale)])[-1]
        node.configure('[jobs.slow]\nkey = "user:{user}"')
        node.command("reload")
        began = time.monotonic()
        worst_s = 0.0
        while last.info().key is None:
            asked = time.monotonic()
            client.submit("size", priority=1).result(_TIMEOUT_S)
            worst_s = max(worst_s, time.monotonic() - asked)
        return {"runs": 20_000 * scale, "seconds": time.monotonic() - began, "worst_other_run_s": worst_s}


def restart(node: Node, scale: int) -> dict[str, float]:
    with node.serving(f"[pools.default]\nmin = {2 * scale}") as client, ThreadPoolExecutor(1) as thread:
        began = time.monotonic()
        worst_s = 0.0
        restarting = thread.submit(node.command, "restart")
        while not restarting.done():
            asked = time.monotonic()
            client.submit("size").result(_TIMEOUT_S)
            worst_s = max(worst_s, time.monotonic() - asked)
            time.sleep(0.02)
        restarting.result()
        return {"seconds": time.monotonic() - began, "longest_pause_s": worst_s}


MEASURES = {
    measure.__name__: measure
    for measure in (large_messages, slow_disk, waiting_parents, cancel_job, key_change, restart)
}


def main(
    module: str,
    description: str | None,
    app: str,
    measures: Mapping[str, Callable[[Node, int], dict[str, float]]],
) -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(measures))
    parser.add_argument("--scale", type=int, default=1, help="multiplies each measure's size")
    parser.add_argument("--database", metavar="URL", help="a scratch PostgreSQL; each measure adds a schema")
    options = parser.parse_args()
    for name in options.names or measures:
        with tempfile.TemporaryDirectory(prefix="rota_bench_") as folder:
            figures = measures[name](Node(Path(folder), options.database, app), options.scale)
        print(name, json.dumps({figure: round(value, 2) for figure, value in figures.items()}), flush=True)


if __name__ == "__main__":
    main("bench.overload", __doc__, APP, MEASURES)
