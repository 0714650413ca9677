"""An application's table on a real PostgreSQL, and a program whose behaviour a row's name chooses."""

import asyncio
import json
import time

import psycopg
from psycopg.rows import namedtuple_row

from rota_supervisor.gateways.job_table.sql.database import Database
from support.nodes import until
from support.paths import ROOT
from support.postgres import PASSWORD

EXAMPLE = ROOT / "examples" / "job_table"
HOUR_MS = 3_600_000
GATEWAY = "rota_supervisor.gateways.job_table"

PROGRAM = r"""#!/bin/sh
printf '%s\0' "$@" > "argv-$4"
echo "start $4 $$" >> marks
case $2 in held*)
    for i in $(seq 6000); do [ -e "gate-$4" ] && break; sleep 0.02; done
esac
case $2 in
    *fail) echo "to stdout"; echo "it broke" >&2; exit 3 ;;
    signal) echo "final output" >&2; kill -9 $$ ;;
    noisy) seq 100000 >&2; printf 'nul \0 bad \377 snowman \342\230\203 end' >&2; exit 1 ;;
    stuck) echo "waiting for a lock" >&2; echo "stuck $4" >> marks; sleep 120 ;;
    nap) sleep 0.03 ;;
esac
echo "end $4" >> marks
echo "done $4"
"""


def now_ms():
    return int(time.time() * 1000)


class Table:
    def __init__(self, server, schema=None):
        self.server = server
        self.database = server.new_database()
        self.url = server.url(self.database)
        self._connection = None
        self.sql((EXAMPLE / "schema.sql").read_text() if schema is None else schema)

    def connect(self, **options):
        return psycopg.connect(self.url, **options)

    def sql(self, statement, *values):
        if self._connection is None:
            self._connection = self.connect(autocommit=True, row_factory=namedtuple_row)
        cursor = self._connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None

    def close(self):
        if self._connection:
            self._connection.close()
        self._connection = None

    def stop_server(self, mode="fast"):
        self.close()
        self.server.stop(mode)

    def set_up_project(self, project, config="", code="", top="", **connection):
        """Writes the project's files. A line of `config` replaces the usual one of that key."""
        given = {"host": "127.0.0.1", "port": self.server.port, "database": self.database}
        given |= {"user": "rota", "password": PASSWORD} | connection
        (project.folder / "postgres.json").write_text(json.dumps(given))
        (project.folder / "program").write_text(PROGRAM)
        (project.folder / "program").chmod(0o755)
        usual = {"connection": '"postgres.json"', "command": '["./program"]'}
        lines = [f"{key} = {value}" for key, value in usual.items() if f"{key} =" not in config]
        return project.write(code, "\n".join([top, "[job_table]", *lines, config]))

    def add(self, name="ok", user=None, at=0, status="queued", event=True):
        [(jobid,)] = self.sql(
            "insert into job(schedule_time, name, user_id, status) values (%s, %s, %s, %s) returning id",
            *(at, name, user, status),
        )
        if event:
            self.notify(json.dumps({"jobid": jobid, "job": name[:100], "userid": user}))
        return jobid

    def notify(self, payload):
        self.sql("select pg_notify('newJob', %s)", payload)

    def set(self, jobid, **values):
        self.sql(
            f"update job set {', '.join(f'{name} = %s' for name in values)} where id = %s",
            *values.values(),
            jobid,
        )

    def row(self, jobid):
        return self.sql("select * from job where id = %s", jobid)[0]

    def ended(self, jobid):
        return until(lambda: (row := self.row(jobid)).end_time and row, f"row {jobid} to end")

    def await_all(self):
        until(lambda: not self.sql("select 1 from job where end_time is null limit 1"), "all rows to end")

    def await_scan(self):
        """A row without an event is found only by a scan, which has then seen all that came before."""
        self.ended(self.add("probe", user=0, event=False))


def gateway_database(connection, folder="."):
    """The gateway's kind of connection, with no check of the table."""
    return Database(connection, str(folder), lambda db: asyncio.sleep(0))


def ask(connection, query, folder="."):
    """The first row that a query gives in one of the gateway's transactions."""

    async def connected():
        database = gateway_database(connection, folder)
        try:
            async with database.transaction() as db:
                return await (await db.execute(query)).fetchone()
        finally:
            await database.close()

    return asyncio.run(connected())


def runs_of(project, jobid):
    return [run for run in project.client.runs(job="job_table", limit=5000) if run.kwargs["jobid"] == jobid]


def await_run(project, jobid, *states):
    """The row's latest run, once it is in one of those states."""
    return until(
        lambda: next((run for run in runs_of(project, jobid)[:1] if run.state in states), None),
        f"row {jobid}'s run to be {states}",
    )


def starts(*projects):
    return [
        int(mark.split()[1]) for project in projects for mark in project.marks if mark.startswith("start ")
    ]


def await_start(project, jobid):
    """The program's pid."""
    return int(project.await_mark(f"start {jobid} "))


def argv(project, jobid):
    return (project.folder / f"argv-{jobid}").read_bytes().decode().split("\0")[:-1]


def patch_gateway(project, code):
    """Runs that one line at the start of each of the project's gateways, and of no other process."""
    (project.folder / "sitecustomize.py").write_text(
        f"import os, sys\nif {GATEWAY!r} in sys.orig_argv:\n"
        f"    from {GATEWAY} import row_poller\n    from {GATEWAY}.sql import table\n    {code}"
    )
    project.env["PYTHONPATH"] = str(project.folder)


def gateway_pid(project):
    return until(lambda: next((gateway.pid for gateway in project.client.status().gateways), None))


def await_problem(project, text):
    return until(lambda: next((p for p in project.client.status().problems if text in p), None), text)
