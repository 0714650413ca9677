"""Writes the folders `sqlite` and `postgres` beside this file, by using release 0.1.0 and then killing its node.

    PYTHONPATH=tests python tests/supervisor/store/stores_of_0_1_0/make.py

It installs that release from git and runs itself again there, so the client is the release's too. It needs
PostgreSQL, and libfaketime to show those processes a date in the past. Each folder gets:

    rota.db*.xz or rota.sql.xz   the store, as the kill left it
    job_table.db*.xz             the node's claims on rows of the job table
    job.sql.xz                   the application's job table
    reported.json                what the release said of its runs and jobs just before the kill

Workers' journals are left out, because a node trusts them only until its machine reboots.
"""

import json
import lzma
import os
import shutil
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import psycopg

from support.postgres import PASSWORD, Postgres
from support.store_reports import dump, report, submit_on_a_fixed_channel

HERE = Path(__file__).resolve().parent
# Tracebacks and stored jobs hold this path, so it says nothing of whoever runs the script.
SCRATCH = Path("/tmp/rota-0.1.0")
# On a machine whose clock was behind the stores', their waiting runs would not be due yet.
WRITTEN = datetime(2020, 1, 1, tzinfo=UTC)
# libfaketime breaks time.sleep.
SLEEP = "import select, time; time.sleep = lambda seconds: select.select([], [], [], seconds) and None"
FAR = datetime(2500, 1, 1, tzinfo=UTC)
VALUES = [None, True, -(2**63), 1.5, "text \N{SNOWMAN}", b"\x00\xff", [1, [2]], {"a": {"b": None}}]
VALUES += [FAR, date(2000, 2, 29), Decimal("1.10"), UUID(int=7)]
RETIRED = """

@app.job(key="user:{user}")
async def retired(name, user):
    return await work(name)
"""


def add_history(client, until):
    for value in VALUES:
        client.submit("echo", [value]).result(30)
    client.submit("noisy").result(30)
    client.submit("broken").wait(30)
    until(lambda: client.runs("succeeded", "alarm"))
    client.submit("sync", ["cancelled", 1], at=FAR).cancel()


def add_timers(client):
    client.submit("echo", kwargs={"value": "timer"}, at=FAR, priority=-3)
    client.submit("echo", ["named"], at=FAR, unique="trial-end:7")
    client.submit("sync", ["timer-derived-key", 1], at=FAR)
    client.submit("sync", ["timer-own-key", 1], at=FAR, key="own")


def add_jobs(client):
    client.add_job("added", method="echo", args=["added"], interval="300y")
    client.add_job("disabled", method="echo", cron="0 3 * * *").disable()
    client.add_job("member", method="echo", args=["member"], group="reports")
    client.group("reports").schedule(interval="400y")


def add_line(client, user):
    """They fall due as b, c, d, which is the order of neither their ids nor their priorities."""
    d, b, c = (
        client.submit(job, [f"{user}-{letter}", user], at=FAR, priority=priority)
        for job, letter, priority in (("sync", "d", 5), ("export", "b", 0), ("sync", "c", 1))
    )
    for run in (b, c, d):
        run.reschedule()


def add_keyed_runs(project, until):
    client = project.client
    second, first = (client.submit("retired", [name, 4], at=FAR) for name in ("4-absent-b", "4-absent-a"))
    shutil.copy(HERE / "jobs.py", project.folder)
    project.rota("reload")
    until(lambda: not client.job("retired").info().available)
    first.reschedule(), second.reschedule()
    client.submit("sync", ["4-done", 4]).result(30)

    client.submit("sync", ["1-lost", 1])
    client.submit("sync", ["4-lost", 4])
    # Its priority gives it the job's one place again when it is rerun, so the next run stays ready.
    client.submit("limited", ["5-lost", 5], priority=9)
    for name in ("1-lost", "4-lost", "5-lost"):
        project.await_mark(f"start {name}")
    client.submit("limited", ["2-ready", 2])
    ordered = client.submit("ordered", ["3-ordered", 3])
    until(ordered.attempts)
    for user in (1, 2, 3, 4):
        add_line(client, user)
    client.submit("export", ["1-own-key", 9], key="user:1")


def add_unkeyed_runs(project):
    project.client.submit("unkeyed", ["unkeyed-lost"])
    job = project.client.job("batch")
    job.trigger()[0].result(30)
    job.trigger(tasks=["batch-second"]), job.trigger(tasks=["batch-third"])
    project.await_mark("start unkeyed-lost"), project.await_mark("start batch-lost")


def add_rows(project, db, until):
    insert = "insert into job(schedule_time, name, user_id) values (%s, %s, 7)"
    db.execute(insert, [0, "done"])
    until(lambda: db.execute("select from job where status = 'complete'").rowcount)
    db.execute(insert, [0, "lost"])
    project.await_mark("start row-lost")
    db.execute(insert, [0, "next"])
    until(lambda: project.client.runs("blocked", "job_table"))


def write_store(store, server, db):
    # The release's own test support, which works with its package names.
    from nodes import Project, until

    project, url = Project(SCRATCH / store), server.url("application")
    folder = project.folder
    project.home.mkdir(mode=0o700)
    (project.home / "node").write_text("old-node\n")
    (folder / "jobs.py").write_text((HERE / "jobs.py").read_text() + RETIRED)
    # Whoever opens the store waits for one such lease before taking over its runs.
    database = f'database = "{url}"\nlease = 2\n' if store == "postgres" else ""
    (folder / "rota.toml").write_text(database + (HERE / "rota.toml").read_text())
    connection = {"host": "127.0.0.1", "port": server.port, "user": "rota", "password": PASSWORD}
    (folder / "postgres.json").write_text(json.dumps(connection | {"database": "application"}))
    db.execute("drop table if exists job")
    db.execute((SCRATCH / "source/examples/job_table/schema.sql").read_text())
    try:
        client = project.start()
        add_history(client, until)
        add_timers(client)
        add_jobs(client)
        receipt = submit_on_a_fixed_channel(project.home)
        client.run(receipt["ids"][0]).result(30)
        add_keyed_runs(project, until)
        add_unkeyed_runs(project)
        add_rows(project, db, until)
        if store == "postgres":
            db.execute("""select rota.submit('sync', kwargs => '{"name": "1-sql", "user": 1}')""")
            until(lambda: client.runs(limit=1)[0].state == "blocked")
        reported = report(client) | {"receipt": receipt}
        project.kill_tree()
        assert "Interrupted" not in project.log, "the node was too slow to keep its lease; try again"
    finally:
        project.close()

    files = {
        path.name: path.read_bytes() for end in ("db", "db-wal") for path in project.home.glob(f"*.{end}")
    }
    files["job.sql"] = dump(url, "--table=public.job").encode()
    if store == "postgres":
        files["rota.sql"] = dump(url, "--schema=rota").encode()
    shutil.rmtree(HERE / store, ignore_errors=True)
    (HERE / store).mkdir()
    for name, data in files.items():
        (HERE / store / f"{name}.xz").write_bytes(lzma.compress(data))
    (HERE / store / "reported.json").write_text(as_json(reported))


def as_json(reported):
    """One run or job to a line."""
    parts = []
    for name, value in reported.items():
        is_list = isinstance(value, list)
        text = "[\n" + ",\n".join(map(json.dumps, value)) + "\n]" if is_list else json.dumps(value)
        parts.append(f'"{name}": {text}')
    return "{\n" + ",\n".join(parts) + "\n}\n"


def write_stores():
    server = Postgres()
    try:
        # A claim names its transaction. No server that loads the dump may have had another of that id.
        server.stop()
        server._run("pg_resetwal", "--epoch=1000")
        server.start()
        with psycopg.connect(server.url(), autocommit=True) as db:
            db.execute("create database application")
        with psycopg.connect(server.url("application"), autocommit=True) as db:
            for store in ("sqlite", "postgres"):
                write_store(store, server, db)
    finally:
        server.close()


def run_in_the_release():
    from support.releases import Release, first_release_source

    SCRATCH.mkdir()
    try:
        source = first_release_source(SCRATCH / "source")
        release = Release(SCRATCH / "venv", source)
        paths = [HERE.parents[2], source / "tests", Path(psycopg.__file__).parents[1]]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        (library,) = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
        env |= {"LD_PRELOAD": str(library), "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
        env["FAKETIME"] = f"-{(datetime.now(UTC) - WRITTEN).days}d"
        (release.packages / "sitecustomize.py").write_text(SLEEP)
        subprocess.run([release.python, HERE / "make.py", "--in-release"], cwd=SCRATCH, env=env, check=True)
    finally:
        shutil.rmtree(SCRATCH)


if __name__ == "__main__":
    write_stores() if "--in-release" in sys.argv else run_in_the_release()
