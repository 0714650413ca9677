"""The job table: how soon a committed row is spawned, and what future rows cost the node.

    python -m bench.job_table [--future 0 1000 100000] [--rows 300] [--idle 10] [--index]

Each size gets a new database on a private PostgreSQL with default settings, and a new node. Latency runs from
just before the COMMIT that inserts a row and sends its event until the spawned shell has written to a FIFO.
"""

import argparse
import contextlib
import json
import os
import select
import statistics
import tempfile
import time
from pathlib import Path

import psutil
import psycopg

import rota
from tests.support.postgres import Postgres

TARGET_MEDIAN_MS = 20
SCHEMA = Path(__file__).parents[1] / "examples" / "job_table" / "schema.sql"
INDEXES = """
    create index on job(schedule_time) where lower(status) = 'queued';
    create index on job(user_id) where lower(status) = 'running';
"""
FILL = """
    insert into job(schedule_time, name, user_id)
    select extract(epoch from now() + interval '1 day') * 1000 + n, 'later', n from generate_series(1, %s) n
"""
QUEUE = """
    with new as (insert into job(schedule_time, name, user_id) values (0, 'now', %s) returning id)
    select pg_notify('newJob', json_build_object('jobid', id)::text) from new
"""
_TIMEOUT_S = 60
# Long enough for the row before to be written back, so that each row meets an idle node.
_GAP_S = 0.03


def await_spawn(fifo_fd: int) -> None:
    if not select.select([fifo_fd], [], [], _TIMEOUT_S)[0]:
        raise TimeoutError("the row was not spawned")
    os.read(fifo_fd, 1)


def latencies_ms(db: psycopg.Connection, fifo_fd: int, rows: int) -> list[float]:
    found = []
    for row in range(rows):
        time.sleep(_GAP_S)
        with db.transaction():
            db.execute(QUEUE, [row % 10])
            committing = time.perf_counter()
        await_spawn(fifo_fd)
        found.append(1000 * (time.perf_counter() - committing))
    return found


def idle_cost(client: rota.Client, idle_s: float) -> tuple[float, float]:
    """The scheduler's and the gateway's share of one core, in percent, and their memory in MB."""
    status = client.status()
    processes = [psutil.Process(child.pid) for child in (status.scheduler, *status.gateways)]

    def cpu_s() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    before_s = cpu_s()
    time.sleep(idle_s)
    return 100 * (cpu_s() - before_s) / idle_s, sum(process.memory_info().rss for process in processes) / 1e6


def measure(url: str, future: int, options: argparse.Namespace) -> tuple[float, ...]:
    with contextlib.ExitStack() as exits:
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory()))
        db = exits.enter_context(psycopg.connect(url, autocommit=True))
        db.execute(SCHEMA.read_text() + (INDEXES if options.index else ""))
        db.execute(FILL, [future])
        db.execute("vacuum analyze job")
        db.execute(QUEUE, [0])
        os.mkfifo(folder / "spawned")
        fifo_fd = os.open(folder / "spawned", os.O_RDWR)
        exits.callback(os.close, fifo_fd)
        (folder / "rota.toml").write_text(
            f'log_level = "warning"\n[job_table]\nconnection = {json.dumps(url)}\n'
            'command = ["/bin/sh", "-c", "echo > spawned", "sh"]\n'
        )
        started = time.perf_counter()
        client = exits.enter_context(rota.serve(config=folder / "rota.toml", home=folder / ".rota"))
        await_spawn(fifo_fd)
        start_s = time.perf_counter() - started
        found = latencies_ms(db, fifo_fd, options.rows)
        cpu, memory = idle_cost(client, options.idle)
        [(complete,)] = db.execute("select count(*) from job where status = 'complete'")
        if complete != options.rows + 1 or select.select([fifo_fd], [], [], 0)[0]:
            raise AssertionError("not every row ran exactly once")
        return start_s, statistics.median(found), statistics.quantiles(found, n=20)[-1], cpu, memory


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--future", type=int, nargs="+", default=[0, 1000, 100_000], help="rows due tomorrow")
    parser.add_argument("--rows", type=int, default=300, help="rows to time")
    parser.add_argument("--idle", type=float, default=10, help="seconds over which to measure the scans")
    parser.add_argument("--index", action="store_true", help="add the two optional indexes")
    options = parser.parse_args()
    medians = []
    with contextlib.closing(Postgres()) as server:
        print("future rows  start to first spawn  median latency       p95  idle CPU    memory")
        for future in options.future:
            start_s, median, p95, cpu, memory = measure(server.url(server.new_database()), future, options)
            print(
                f"{future:11,}  {start_s:18.2f} s  {median:11.1f} ms  {p95:5.1f} ms  {cpu:6.1f} %  {memory:5.0f} MB"
            )
            medians.append(median)
    is_met = max(medians) < TARGET_MEDIAN_MS
    print(f"The target, a median under {TARGET_MEDIAN_MS} ms, is {'met' if is_met else 'missed'}.")
    return 0 if is_met else 1


if __name__ == "__main__":
    raise SystemExit(main())
