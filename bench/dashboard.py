"""The dashboard over a large store: how long its pages take, and what open tabs cost dispatch.

    python -m bench.dashboard [--runs 1000000]

The store is filled by a real node. A tenth of the runs are timers, a tenth are blocked behind one key, a tenth
have succeeded under 10,000 keys, 1% have failed, and the rest have succeeded. Dispatch is then measured in turns
with no tab open, and with one tab on each of five pages, each asking as often as the dashboard's script does.
Exits 1 if a page's median is over 200 ms.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rota

PAGE_LIMIT_MS = 200
REFRESH_S = 2.0
CHUNK = 20_000

APP = """
import time
import rota

app = rota.App()

@app.job
def nothing(): pass

@app.job(key="user:{user_id}")
def keyed(user_id): pass

@app.job
def failing(): raise ValueError("on purpose")

@app.job
def stamp(): return time.monotonic()

@app.job(pool="aside")
def holding():
    while not rota.current().stopping:
        time.sleep(0.2)
"""
CONFIG = """
app = "dashboard_jobs:app"
[pools.default]
max = 2
[pools.aside]
max = 1
[web]
listen = "127.0.0.1:{port}"
"""

Fetch = Callable[[str], float]


def submit_and_wait(
    client: rota.Client, job: str, count: int, arguments: Callable[[int], list[int]] = lambda _: []
) -> None:
    for first in range(0, count, CHUNK):
        runs = client.submit_many(job, [arguments(n) for n in range(first, min(count, first + CHUNK))])
        runs[-1].wait()


def fill(client: rota.Client, total: int) -> int:
    """Returns the id of the last run in the long line."""
    tenth = total // 10
    last = client.submit("holding", key="busy")
    submit_and_wait(client, "failing", total // 100)
    submit_and_wait(client, "keyed", tenth, lambda n: [n % 10_000])
    for first in range(0, tenth, CHUNK):
        calls: list[list[int]] = [[]] * min(CHUNK, tenth - first)
        client.submit_many("nothing", calls, delay="30d")
        last = client.submit_many("nothing", calls, key="busy")[-1]
    submit_and_wait(client, "nothing", total - 3 * tenth - total // 100)
    return last.id


@contextlib.contextmanager
def open_tabs(fetch: Fetch, paths: list[str]) -> Iterator[None]:
    closing = threading.Event()

    def tab(index: int) -> None:
        pause_s = REFRESH_S * index / len(paths)
        while not closing.wait(pause_s):
            fetch(paths[index])
            pause_s = REFRESH_S

    with ThreadPoolExecutor(max(1, len(paths))) as threads:
        tabs = [threads.submit(tab, index) for index in range(len(paths))]
        try:
            yield
        finally:
            closing.set()
    for one in tabs:
        one.result()


def measure_dispatch(client: rota.Client, length_s: float) -> tuple[float, float, float]:
    """Runs a second in bursts; then the median and 99th percentile, in ms, from a lone submit to its start."""
    began = time.monotonic()
    done = 0
    while (took_s := time.monotonic() - began) < length_s:
        submit_and_wait(client, "nothing", 5000)
        done += 5000
    waits_ms: list[float] = []
    while len(waits_ms) < 2 or time.monotonic() < began + took_s + length_s:
        sent = time.monotonic()
        waits_ms.append(1000 * (client.submit("stamp").result() - sent))
        time.sleep(0.005)
    return (
        done / took_s,
        statistics.median(waits_ms),
        statistics.quantiles(waits_ms, n=100, method="inclusive")[98],
    )


def report(client: rota.Client, fetch: Fetch, options: argparse.Namespace) -> bool:
    """Whether every page kept to the limit."""
    last_in_line = fill(client, options.runs)
    tabs = ["/", "/ui/timeline", "/ui/jobs", "/ui/runs", f"/ui/runs/{last_in_line}"]
    filters = ["state=failed", "job=keyed", "key=user:7", "key=busy&state=failed", "before=1000"]
    others = ["/ui/timeline?by=key&window=24h", *(f"/ui/runs?{query}" for query in filters), "/metrics"]
    print(
        f"{sum(client.status().runs.values()):,} runs stored\n\n| Page | Median ms | Slowest ms |\n|---|---|---|"
    )
    medians = []
    for path in tabs + others:
        times_ms = [fetch(path) for _ in range(15)]
        medians.append(statistics.median(times_ms))
        print(f"| `{path}` | {medians[-1]:.0f} | {max(times_ms):.0f} |")
    trials: dict[int, list[tuple[float, float, float]]] = {0: [], len(tabs): []}
    for _ in range(options.repeats):
        for count, found in trials.items():
            with open_tabs(fetch, tabs[:count]):
                found.append(measure_dispatch(client, options.seconds))
    print(
        "\n| Open tabs | Runs a second | Submit to start, median ms | 99th percentile ms |\n|---|---|---|---|"
    )
    for count, found in trials.items():
        rate, median_ms, tail_ms = map(statistics.median, zip(*found, strict=True))
        print(f"| {count} | {rate:,.0f} | {median_ms:.2f} | {tail_ms:.2f} |")
    return max(medians) <= PAGE_LIMIT_MS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=4.0, help="of each measurement of dispatch")
    options = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ.pop("ROTA_DATABASE", None)  # a million runs must not land in a store that is in use
    os.environ["ROTA_TOKEN"] = token = secrets.token_urlsafe()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.addheaders = [("Authorization", f"Bearer {token}")]

    def fetch(path: str) -> float:
        began = time.monotonic()
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=60) as response:
            response.read()
        return 1000 * (time.monotonic() - began)

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "dashboard_jobs.py").write_text(APP)
        Path(folder, "rota.toml").write_text(CONFIG.format(port=port))
        command = [sys.executable, "-m", "rota", "serve", f"--home={folder}/home"]
        # The node logs each of the failures.
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as node:
            try:
                return 0 if report(rota.Client(Path(folder, "home"), timeout=60), fetch, options) else 1
            finally:
                node.terminate()


if __name__ == "__main__":
    sys.exit(main())
