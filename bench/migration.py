"""How long this code takes to open a large store that release 0.1.0 wrote.

    python -m bench.migration [--runs 1000000] [--stores sqlite postgres] [--database URL]

The release is installed from git, and a node of it is given the runs through its own client: 20% history, 20%
timers, and 60% that wait behind keys, of two jobs and a user for each 100 runs. That node is stopped.
`first_start_s` is from the start of `rota serve` until it has run a job, and includes the migration.
`second_start_s` is the same without it.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psycopg

import rota

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.postgres import Postgres
from support.releases import Release, first_release_source

APP = """
import rota
app = rota.App()

@app.job
def echo(value=None): return value

@app.job(key="user:{user}")
def sync(user, note): pass

@app.job(key="user:{user}")
def export(user, note): pass

# It keeps its key through its back-off, so the runs behind it stay blocked without a worker being held.
@app.job(key="user:{user}", ordered=True, retries=1, backoff="10y", backoff_max="20y")
def first(user): raise ConnectionError
"""
FILL = """
import sys, time, rota
runs, client = int(sys.argv[1]), rota.Client(timeout=600)
users, fifth = max(1, runs // 100), runs // 5

def submit(job, count, arguments, **options):
    for start in range(0, count, 10_000):
        client.submit_many(job, map(arguments, range(start, min(count, start + 10_000))), **options)

def settle():
    while (counts := client.status().runs)["ready"] or counts["running"]:
        time.sleep(0.1)

submit("echo", fifth, lambda n: [n])
submit("first", users, lambda n: [n])
settle()
submit("sync", fifth, lambda n: [n % users, "a timer"], delay="400d")
submit("sync", fifth, lambda n: [n % users, "blocked"])
submit("export", runs - 3 * fifth - users, lambda n: [n % users, "blocked"])
while client.status().runs["scheduled"] > fifth + users:
    time.sleep(0.1)
"""
_TIMEOUT_S = 3600


@contextlib.contextmanager
def serving(python: Path | str, folder: Path, env: dict[str, str]) -> Iterator[rota.Client]:
    """Yields once the node has run a job."""
    node = subprocess.Popen([python, "-m", "rota", "serve"], cwd=folder, env=env)
    try:
        deadline = time.monotonic() + _TIMEOUT_S
        while not _answers(folder):
            if node.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("the node did not start")
            time.sleep(0.01)
        with rota.Client(folder / ".rota", timeout=_TIMEOUT_S) as client:
            client.submit("echo").result(_TIMEOUT_S)
            yield client
    finally:
        node.terminate()
        node.wait()


def _answers(folder: Path) -> bool:
    """Until the node listens, the client asks the database, and refuses the schema of the release."""
    with (
        contextlib.suppress(rota.Unavailable, rota.Refused),
        rota.Client(folder / ".rota", timeout=0.5) as client,
    ):
        return client.status().store_error is None
    return False


def size_mb(folder: Path, database: str | None) -> float:
    if not database:
        return sum(file.stat().st_size for file in folder.glob(".rota/rota.db*")) / 1e6
    query = """select sum(pg_total_relation_size(pg_class.oid)) from pg_class
               join pg_namespace on pg_namespace.oid = relnamespace where nspname = %s and relkind = 'r'"""
    with psycopg.connect(database) as connection:
        return float(connection.execute(query, [folder.name]).fetchall()[0][0]) / 1e6


def measure(release: Release, folder: Path, database: str | None, runs: int) -> dict[str, float]:
    store = f'database = "{database}"\nschema = "{folder.name}"' if database else ""
    (folder / "jobs.py").write_text(APP)
    (folder / "rota.toml").write_text(f'app = "jobs:app"\nlog_level = "error"\n{store}')
    env = {name: value for name, value in os.environ.items() if not name.startswith("ROTA_")}
    with serving(release.python, folder, env) as client:
        subprocess.run([release.python, "-c", FILL, str(runs)], cwd=folder, env=env, check=True)
        counts = client.status().runs
    figures = {state.value: count for state, count in counts.items() if count}
    figures["before_mb"] = size_mb(folder, database)
    for name in ("first_start_s", "second_start_s"):
        began = time.monotonic()
        with serving(sys.executable, folder, env) as client:
            figures[name] = time.monotonic() - began
            counts[rota.State.SUCCEEDED] += 1
            assert client.status().runs == counts, f"{client.status().runs} are left of {counts}"
            assert client.status().scheduler.restarts == 0
    return figures | {"after_mb": size_mb(folder, database)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.migration", description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--stores", nargs="+", choices=["sqlite", "postgres"], default=["sqlite", "postgres"])
    parser.add_argument(
        "--database", metavar="URL", help="a scratch PostgreSQL; by default a private one is made"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="rota_bench_") as scratch:
        release = Release(Path(scratch, "release"), first_release_source(Path(scratch, "source")))
        for store in options.stores:
            with contextlib.ExitStack() as exits:
                database = None
                if store == "postgres":
                    database = options.database or exits.enter_context(contextlib.closing(Postgres())).url()
                folder = exits.enter_context(tempfile.TemporaryDirectory(prefix="rota_bench_"))
                figures = measure(release, Path(folder), database, options.runs)
            print(store, json.dumps({name: round(value, 2) for name, value in figures.items()}), flush=True)


if __name__ == "__main__":
    main()
