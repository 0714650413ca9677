"""The dashboard over a large store: how long its pages take, and what open tabs cost dispatch.

    python -m bench.dashboard [--runs 1000000] [--stores sqlite postgres] [--round-trip-ms 0]

The store is filled by a real node. A tenth of the runs are timers, a tenth are blocked behind one key, a tenth
have succeeded under 10,000 keys, 1% have failed, 1% are the children of a workflow, and the rest have succeeded.
Dispatch is then measured in turns with no tab open, and with one tab on each of five pages, each asking as often
as the dashboard's script does. Exits 1 if a page's median is over 100 ms, or the tabs cost 5% or more.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import secrets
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
from bench.harness.delay_proxy import DelayProxy
from rota_protocol.client.locating import by_socket
from rota_protocol.system.home import Home
from rota_supervisor.gateways.web.dashboard import refresh_pace
from tests.support.postgres import Postgres, free_port

PAGE_LIMIT_MS = 100
COST_LIMIT = 0.05
CHUNK = 20_000
BURST = 2000

APP = """
import time
import rota

app = rota.App()

@app.job
def echo(): pass

@app.job(key="user:{user_id}")
def keyed(user_id): pass

@app.job
def failing(number): raise type(f"Error{number % 40}", (Exception,), {})("on purpose")

@app.job
def flow(count):
    rota.gather("all", echo, [[]] * count)
    rota.receive("never")

for number in range(25):
    app.job(name=f"nightly{number}", cron="0 3 1 1 *")(lambda: None)
    app.job(name=f"asked{number}")(lambda: None)

@app.job(pool="aside")
def holding():
    while not rota.current().stopping:
        time.sleep(0.2)
"""
CONFIG = """
app = "dashboard_jobs:app"
keep_size = "100GB"
{store}
[pools.default]
max = 2
[pools.aside]
max = 1
[web]
listen = "127.0.0.1:{port}"
[services.idle]
command = "exec sleep 3600"
"""

# For a path: the milliseconds that it took, and the seconds after which a tab would ask again.
Fetch = Callable[[str], tuple[float, float]]


def submit_and_wait(
    client: rota.Client, job: str, count: int, arguments: Callable[[int], list[int]] = lambda _: []
) -> None:
    for first in range(0, count, CHUNK):
        runs = client.submit_many(job, [arguments(n) for n in range(first, min(count, first + CHUNK))])
        runs[-1].wait()


def fill(client: rota.Client, total: int) -> tuple[int, int]:
    """Returns the ids of the last run in the long line, and of the workflow."""
    tenth, hundredth = total // 10, total // 100
    last = client.submit("holding", key="busy")
    workflow = client.submit("flow", [hundredth])
    for number in range(25):
        client.submit(f"asked{number}")
    submit_and_wait(client, "failing", hundredth, lambda n: [n])
    submit_and_wait(client, "keyed", tenth, lambda n: [n % 10_000])
    for first in range(0, tenth, CHUNK):
        calls: list[list[int]] = [[]] * min(CHUNK, tenth - first)
        client.submit_many("echo", calls, delay="30d")
        last = client.submit_many("echo", calls, key="busy")[-1]
    submit_and_wait(client, "echo", total - 3 * tenth - 2 * hundredth)
    return last.id, workflow.id


def time_pages(fetch: Fetch, paths: list[str]) -> bool:
    """Whether every page kept to the limit."""
    print("\n| Page | Median ms | Slowest ms |\n|---|---|---|")
    medians = []
    for path in paths:
        fetch(path)  # the first request compiles its templates
        times_ms = [fetch(path)[0] for _ in range(7)]
        medians.append(statistics.median(times_ms))
        print(f"| `{path}` | {medians[-1]:.0f} | {max(times_ms):.0f} |", flush=True)
    return max(medians) <= PAGE_LIMIT_MS


@contextlib.contextmanager
def open_tabs(fetch: Fetch, rests_s: dict[str, float]) -> Iterator[None]:
    """`rests_s` has how long each tab still waits. It is kept up to date, so a tab goes on where it left off."""
    closing = threading.Event()

    def tab(path: str) -> None:
        while True:
            began = time.monotonic()
            if closing.wait(rests_s[path]):
                rests_s[path] -= time.monotonic() - began
                return
            rests_s[path] = fetch(path)[1]

    with ThreadPoolExecutor(max(1, len(rests_s))) as threads:
        tabs = [threads.submit(tab, path) for path in rests_s]
        try:
            yield
        finally:
            closing.set()
    for one in tabs:
        one.result()


def runs_a_second(client: rota.Client, length_s: float) -> float:
    """One burst is submitted before the last has ended, so the node is never idle."""
    began = time.monotonic()
    awaited, done = client.submit_many("echo", [[]] * BURST)[-1], BURST
    while time.monotonic() - began < length_s:
        following = client.submit_many("echo", [[]] * BURST)[-1]
        awaited.wait()
        awaited, done = following, done + BURST
    awaited.wait()
    return done / (time.monotonic() - began)


def time_tabs(client: rota.Client, fetch: Fetch, paths: list[str], options: argparse.Namespace) -> bool:
    """Whether their cost kept to the limit."""
    rests_s = {path: options.seconds * index / len(paths) for index, path in enumerate(paths)}
    rates: dict[bool, list[float]] = {False: [], True: []}
    # The order alternates, so that a store which slows as it grows weighs on both alike.
    for repeat in range(options.repeats):
        for are_open in (False, True) if repeat % 2 else (True, False):
            with open_tabs(fetch, rests_s if are_open else {}):
                rates[are_open].append(runs_a_second(client, options.seconds))
    print("\n| Open tabs | Runs a second | Lowest | Highest |\n|---|---|---|---|")
    for are_open, own in rates.items():
        print(
            f"| {len(paths) * are_open} | {statistics.mean(own):,.0f} | {min(own):,.0f} | {max(own):,.0f} |"
        )
    cost = 1 - sum(rates[True]) / sum(rates[False])
    print(f"\nThe tabs cost {cost:.1%}.\n", flush=True)
    return cost < COST_LIMIT


def report(client: rota.Client, fetch: Fetch, options: argparse.Namespace) -> bool:
    last_in_line, workflow = fill(client, options.runs)
    print(f"{sum(client.status().runs.values()):,} runs stored")
    tabs = ["/", "/ui/failures", "/ui/waiting", "/ui/runs", "/ui/timeline"]
    filters = ["state=failed", "job=keyed", "key=user:7", "key=busy&state=failed", "before=1000", "job=keyd"]
    filters += [
        "unique=none",
        "error=never",
        "since=2h&until=1h",
        f"cause={client.failures(limit=1)[0].cause}",
    ]
    others = [
        "/?window=7d",
        "/ui/timeline?by=key&window=24h",
        *(f"/ui/runs?{query}" for query in [*filters, f"parent={workflow}"]),
        *(f"/ui/runs/{run_id}" for run_id in (last_in_line, workflow)),
        *(
            "/ui/find?q=user:7",
            "/ui/jobs",
            "/ui/jobs?name=night",
            "/ui/job?name=echo",
            "/ui/job?name=failing",
        ),
        "/ui/services?name=idle",
    ]
    return all([time_pages(fetch, tabs + others), time_tabs(client, fetch, tabs, options)])


def measure(store: str, options: argparse.Namespace) -> bool:
    port, token = free_port(), secrets.token_urlsafe()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.addheaders = [("Authorization", f"Bearer {token}")]

    def fetch(path: str) -> tuple[float, float]:
        began = time.monotonic()
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=60) as response:
            response.read()
        return 1000 * (time.monotonic() - began), float(response.headers[refresh_pace.HEADER])

    with contextlib.ExitStack() as exits:
        setting = ""
        if store == "postgres":
            server = exits.enter_context(contextlib.closing(Postgres()))
            delay_s = options.round_trip_ms / 1000
            server_port = exits.enter_context(DelayProxy(server.port, delay_s)).port if delay_s else None
            setting = f'database = "{server.url(server.new_database(), server_port)}"'
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="rota_bench_")))
        (folder / "dashboard_jobs.py").write_text(APP)
        (folder / "rota.toml").write_text(CONFIG.format(port=port, store=setting))
        command = [sys.executable, "-m", "rota", "serve"]
        # The node logs each of the failures.
        node = subprocess.Popen(
            command, cwd=folder, env=os.environ | {"ROTA_TOKEN": token}, stderr=subprocess.DEVNULL
        )
        exits.enter_context(node)
        exits.callback(node.terminate)
        # It waits for this node to start, where a plain client would turn to the database.
        client = exits.enter_context(rota.Client.over(by_socket(Home(folder / ".rota").socket), 60))
        print(f"## {store}\n", flush=True)
        return report(client, fetch, options)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--stores", nargs="+", choices=["sqlite", "postgres"], default=["sqlite", "postgres"])
    parser.add_argument("--round-trip-ms", type=float, default=0, help="added on the way to PostgreSQL")
    parser.add_argument("--repeats", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=1.5, help="of each measurement of dispatch")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("ROTA_")]:
        del os.environ[name]  # a million runs must not land in a store that is in use
    results = [measure(store, options) for store in options.stores]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
