"""How long the reports behind the dashboard take over a million runs.

    python -m bench.reports [--runs 1000000] [--stores sqlite postgres] [--shapes failed waiting]

In the shape `failed`, nine runs in ten have failed, of 20 jobs and 200 causes, as an earlier version stored them.
`grouping_s` is how long the node takes to group them, and `slowest_ms` the slowest `status` meanwhile. In the shape
`waiting` they wait behind keys, a tenth of them behind one, and a workflow has a tenth as many children. PostgreSQL
is 2 ms away. Each figure is the median and the slowest of seven requests, in milliseconds.
"""

import argparse
import contextlib
import os
import sqlite3
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psycopg

import rota
from bench.harness.delay_proxy import DelayProxy
from bench.migration import Postgres, serving
from rota_protocol.client.sync import count_within, find_within
from rota_protocol.messages import requests
from rota_protocol.messages.history import Failures
from rota_protocol.messages.model import ErrorInfo, State
from rota_protocol.messages.selections import RunFilter
from rota_protocol.values import codec, failures

APP = """
import rota
app = rota.App()
app.job(name="echo")(lambda: None)
app.job(name="part")(lambda number: None)
app.job(name="fan")(lambda count: rota.gather("all", "part", [[number] for number in range(count)]))

@app.job(key="user:{user}", ordered=True, retries=1, backoff="10y", backoff_max="20y")
def sync(user): raise ConnectionError
"""
FILL_FAILED = """
    insert into runs(id, job, state, key, priority, created, due, started, ended, attempts, worker, seq, size, error,
                     payload)
    with recursive numbers(n) as (select 1 union all select n + 1 from numbers where n < {runs})
    select 100 + n, 'job' || (n / 100 % 20), case when n % 10 = 0 then 'succeeded' else 'failed' end,
           case when n % 1000 = 0 then 'user:' || n end, 0, at, at, at, at + 0.01, 1, 'gone', n, 600,
           case when n % 10 > 0 then (select error from errors where number = n / 10 % 10) end,
           (select payload from errors where number = 0)
    from (select n, {now} - ({runs} - n) * 259200.0 / {runs} as at from numbers) timed
"""
COUNT = """insert into counts(job, state, runs, bytes{writer})
           select job, state, count(*), sum(size){zero} from runs where id > 100 group by job, state"""


def fill_failed(db: Any, runs: int) -> None:
    is_sqlite = isinstance(db, sqlite3.Connection)
    db.execute("create temporary table errors(number integer primary key, error bytea, payload bytea)")
    for number in range(10):
        frames = "".join(
            f'  File "/srv/jobs.py", line {n}, in step{number}\n    call({n})\n' for n in range(4)
        )
        error = ErrorInfo("OSError", "no route", {}, f"Traceback (most recent call last):\n{frames}OSError")
        given = number, failures.pack(error), codec.encode_call([], {})
        db.execute(f"insert into errors values ({', '.join(['?' if is_sqlite else '%s'] * 3)})", given)
    db.execute(FILL_FAILED.format(runs=runs, now=time.time()))
    db.execute(COUNT.format(writer="" if is_sqlite else ", writer", zero="" if is_sqlite else ", 0"))
    db.execute(f"update backfill set before_id = {runs + 101}")
    if not is_sqlite:
        db.execute(f"select setval('run_ids', {runs + 101})")
    db.commit()


def await_grouping(client: rota.Client) -> str:
    began, slowest_s = time.monotonic(), 0.0
    while client.ask(requests.ListFailures(limit=1), Failures).ungrouped:
        time.sleep(0.2)
        slowest_s = max(slowest_s, timed(client.status))
    return f"grouping_s {time.monotonic() - began:.0f}, slowest_ms {slowest_s * 1000:.0f}"


def fill_waiting(client: rota.Client, runs: int) -> int:
    """Returns the workflow's id."""
    client.pause(job="part")
    workflow = client.submit("fan", [runs // 10])
    for start in range(0, runs, 10_000):
        users = ["busy" if n % 10 == 0 else n % 5003 for n in range(start, min(runs, start + 10_000))]
        client.submit_many("sync", [[user] for user in users])
    while client.runs("ready", "sync", limit=1) or client.runs("running", limit=1):
        time.sleep(0.2)
    return workflow.id


def timed(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began


def reports(client: rota.Client, workflow: int) -> Iterator[tuple[str, Callable[[], object]]]:
    group = client.failures(limit=1)[0]
    asked = [
        requests.ListFailures(),
        requests.ListLatestFailures(),
        requests.GetSpans(limit=600),
        requests.GetSpans(which="keyed", limit=600),
        requests.GetSpans(which="ended", job=group.job),
        requests.GetChart(window_s=86400),
        requests.GetHoldups(),
        requests.GetNearNames(job="job", key="user:"),
        requests.GetTree(id=workflow),
        requests.GetStats(brief=True),
        requests.GetStatus(),
        requests.Why(id=client.runs(limit=1)[0].id),
    ]
    for request in asked:
        yield (
            f"{type(request).__name__} {getattr(request, 'which', '')}",
            lambda one=request: client.ask(one, object),
        )
    filters = {
        "cause": RunFilter(cause=group.cause),
        "unique": RunFilter(unique="none"),
        "error": RunFilter(error="never"),
        "time": RunFilter(since_ago=2 * 86400 + 600, until_ago=2 * 86400),
        "failed": RunFilter(state=State.FAILED),
    }
    for name, where in filters.items():
        yield f"find by {name}", lambda one=where: find_within(client, one, 50, brief=True)
        yield f"count by {name}", lambda one=where: count_within(client, "retry", one)


def measure(folder: Path, server: Postgres | None, shape: str, runs: int) -> None:
    with contextlib.ExitStack() as exits:
        store = ""
        if server:
            name = server.new_database()
            store = (
                f'database = "{server.url(name, exits.enter_context(DelayProxy(server.port, 0.002)).port)}"'
            )
        (folder / "jobs.py").write_text(APP)
        (folder / "rota.toml").write_text(
            f'app = "jobs:app"\nlog_level = "error"\nkeep_size = "100GB"\n{store}'
        )
        env = {name: value for name, value in os.environ.items() if not name.startswith("ROTA_")}
        if shape == "failed":
            with serving(sys.executable, folder, env):
                pass
            db = (
                psycopg.connect(server.url(name), options="-c search_path=rota")
                if server
                else sqlite3.connect(folder / ".rota/rota.db")
            )
            with contextlib.closing(db):
                fill_failed(db, runs)
        client = exits.enter_context(serving(sys.executable, folder, env))
        if shape == "failed":
            print(f"  {await_grouping(client)}", flush=True)
        workflow = fill_waiting(client, runs if shape == "waiting" else 20)
        for title, action in reports(client, workflow):
            took_ms = [1000 * timed(action) for _ in range(7)]
            print(f"  {title:<22} {statistics.median(took_ms):5.0f} {max(took_ms):5.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.reports", description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--stores", nargs="+", choices=["sqlite", "postgres"], default=["sqlite", "postgres"])
    parser.add_argument("--shapes", nargs="+", choices=["failed", "waiting"], default=["failed", "waiting"])
    options = parser.parse_args()
    for store in options.stores:
        for shape in options.shapes:
            print(store, shape, flush=True)
            with contextlib.ExitStack() as exits:
                server = exits.enter_context(contextlib.closing(Postgres())) if store == "postgres" else None
                folder = exits.enter_context(tempfile.TemporaryDirectory(prefix="rota_bench_"))
                measure(Path(folder), server, shape, options.runs)


if __name__ == "__main__":
    main()
