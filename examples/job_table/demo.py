"""Starts a throwaway PostgreSQL and a node, queues rows as an application would, and shows what becomes of them.

Needs the `postgres` extra and PostgreSQL's server programs (on Debian: apt install postgresql).
"""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psycopg

import rota

HERE = Path(__file__).parent
QUEUE = """
    with new as (insert into job(schedule_time, name, user_id) values (%s, %s, %s) returning *)
    select pg_notify('newJob', json_build_object('jobid', id, 'job', name, 'userid', user_id)::text) from new
"""
ROWS = "select id, name, user_id, status, start_time, end_time, error_message from job order by id"


@contextlib.contextmanager
def throwaway_postgres() -> Iterator[dict[str, str]]:
    """Gives what belongs in postgres.json, and sets the same for the program's psql."""
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
    if initdb is None:
        raise SystemExit("PostgreSQL is not installed (on Debian: apt install postgresql)")
    programs = Path(initdb).resolve().parent
    password = secrets.token_hex()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    with tempfile.TemporaryDirectory() as folder:
        owner = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        Path(folder, "password").write_text(password)
        if owner:
            shutil.chown(folder, owner)

        def run(program: str, *arguments: str) -> None:
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=owner, stdout=subprocess.DEVNULL, check=True)

        run(
            "initdb",
            "-U",
            "app",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        )
        run("pg_ctl", "--log", "server.log", "-o", f"-h 127.0.0.1 -p {port} -k ''", "start")
        try:
            given = {
                "host": "127.0.0.1",
                "port": port,
                "database": "postgres",
                "user": "app",
                "password": password,
            }
            os.environ.update({f"PG{name.upper()}": value for name, value in given.items()})
            os.environ["PATH"] += f"{os.pathsep}{programs}"
            yield given
        finally:
            run("pg_ctl", "--mode", "immediate", "stop")


def watch(db: psycopg.Connection) -> None:
    """Prints each change of status, until `sync` has had two turns and the other rows have ended."""
    seen = {}
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        rows = db.execute(ROWS).fetchall()
        for jobid, name, user, status, *_ in rows:
            if seen.get(jobid) != status:
                seen[jobid] = status
                print(f"row {jobid} {name:<8} user {user or '-'}  {status}", flush=True)
        turns = sum(name == "sync" and status == "complete" for _, name, _, status, *_ in rows)
        if turns >= 2 and all(ended for _, name, *_, ended, _ in rows if name != "sync"):
            return
        time.sleep(0.02)
    raise SystemExit("the rows did not end within a minute")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, throwaway_postgres() as connection:
        for name in ("rota.toml", "dedworker.sh"):
            shutil.copy(HERE / name, folder)
        Path(folder, "postgres.json").write_text(json.dumps(connection))
        os.environ["TURN_MS"] = "2000"  # an hour is long to wait
        with psycopg.connect(autocommit=True) as db:
            db.execute((HERE / "schema.sql").read_text())
            with rota.serve(config=Path(folder, "rota.toml"), home=Path(folder, ".rota")):
                print("== User 1's rows take turns, and sync queues its own next turn", flush=True)
                for row in [
                    (0, "sync", 1),
                    (0, "report", 1),
                    (0, "broken", 2),
                    (int(time.time() * 1000) + 1000, "cleanup", None),
                    (int(time.time()) + 3600, "seconds", 3),
                ]:
                    db.execute(QUEUE, row)
                watch(db)
            print("\n== The table, after the node has drained")
            for jobid, name, user, status, started, ended, message in db.execute(ROWS):
                took = f"{ended - started} ms" if started else ""
                error = " ".join((message or "").split())
                print(f"row {jobid} {name:<8} user {user or '-'}  {status:<8} {took:>8}  {error}".rstrip())


if __name__ == "__main__":
    main()
