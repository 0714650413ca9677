"""Stores that release 0.1.0 wrote, and was killed on, open whole. `stores_of_0_1_0/make.py` says what is in them."""

import contextlib
import itertools
import json
import lzma
import re
import shutil
import signal
import sqlite3
import sys
from collections import Counter
from pathlib import Path

import psycopg
import pytest

from rota_protocol.messages.history import Failures
from rota_protocol.messages.requests import ListFailures
from rota_supervisor.store.postgres.schema import migrations as postgres_schema
from rota_supervisor.store.sqlite.file import schema as sqlite_schema
from support.nodes import TIMEOUT_S, until
from support.paths import ROOT
from support.postgres import PASSWORD
from support.store_reports import dump, report, submit_on_a_fixed_channel

FIXTURES = Path(__file__).with_name("stores_of_0_1_0")
LOST = ["1-lost", "4-lost", "5-lost", "unkeyed-lost", "batch-lost"]
# Each list is the order in which those runs must execute, one at a time.
LINES = [
    ["1-lost", "1-b", "1-c", "1-d", "1-own-key", "1-sql", "1-new"],
    ["5-lost", "2-ready", "2-b", "2-c", "2-d"],
    ["3-ordered", "3-b", "3-c", "3-d"],
    ["4-lost", "4-absent-a", "4-absent-b", "4-b", "4-c", "4-d"],
    ["batch-lost", "batch-second", "batch-third"],
]
# The parts of an answer to `why` that come from the store.
REASONS = re.compile(
    r"key '.*?'|held by run \d+|number \d+ in line|until [-\d]+ [:\d]+|back-off|no worker knows|earlier occurrence"
    r"|concurrency limit"
)
KILLED_IN_A_MIGRATION = """
import os, pathlib, re, signal, sqlite3, sys
from support.stores import open_sqlite

def trace(statement):
    if re.search(rf"user_version *= *{sys.argv[2]}\\b", statement):
        os.kill(os.getpid(), signal.SIGKILL)

def connect(*arguments, connect=sqlite3.connect, **options):
    db = connect(*arguments, **options)
    # With so small a cache, uncommitted pages reach the disk as they do in a large store.
    db.execute("pragma cache_size = 1")
    db.set_trace_callback(trace)
    return db

sqlite3.connect = connect
open_sqlite(pathlib.Path(sys.argv[1]))
"""


class OldStore:
    """A fixture, put where the project's node will find it."""

    def __init__(self, kind, project, postgres):
        self.kind, self.project, self.client = kind, project, project.client
        self.reported = json.loads((FIXTURES / kind / "reported.json").read_text())
        self.runs = {run["info"]["id"]: run for run in self.reported["runs"]}
        # A claim on a row of the job table names its database.
        self.url = postgres.url("application")
        with psycopg.connect(postgres.url(), autocommit=True) as db:
            db.execute("drop database if exists application (force)")
            db.execute("create database application")
        project.home.mkdir(mode=0o700)
        for file in (FIXTURES / kind).glob("*.xz"):
            data = lzma.decompress(file.read_bytes())
            if file.stem.endswith(".sql"):
                self.sql(data.decode())
            else:
                (project.home / file.stem).write_bytes(data)
        database = ""
        if kind == "postgres":
            database = f'database = "{self.url}"\n'
            # No setting keeps a receipt for more than a day. This store is still in the schema of 0.1.0.
            self.sql("update rota.receipts set at = extract(epoch from now())")
        shutil.copy(FIXTURES / "jobs.py", project.folder)
        (project.folder / "rota.toml").write_text(database + (FIXTURES / "rota.toml").read_text())
        connection = {"host": "127.0.0.1", "port": postgres.port, "user": "rota", "password": PASSWORD}
        (project.folder / "postgres.json").write_text(json.dumps(connection | {"database": "application"}))

    def sql(self, statement):
        with psycopg.connect(self.url, autocommit=True) as db:
            cursor = db.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def run(self, name):
        (run_id,) = [run_id for run_id, run in self.runs.items() if name_of(run["info"]) == name]
        return self.client.run(run_id)


def name_of(info):
    return info["args"][0] if info["args"] else info["kwargs"].get("name")


def without(record, *names):
    return {name: value for name, value in record.items() if name not in names}


def assert_opens_whole(old):
    old.project.start()
    check_receipt(old)
    check_job_table(old)
    for name in LOST:
        old.project.await_mark(f"start {name}")
    found = report(old.client)
    check_runs(old, found)
    check_jobs(old, found)
    check_counts(old, found)
    check_failures(old)
    check_unique_name(old)
    check_new_runs(old)
    check_order(old)
    check_key_change(old)
    assert old.client.status().problems == []
    assert old.client.status().scheduler.restarts == 0


def check_receipt(old):
    assert submit_on_a_fixed_channel(old.project.home) == old.reported["receipt"]
    assert [run.args for run in old.client.runs(job="echo")].count(["sent twice"]) == 1


def check_job_table(old):
    until(lambda: not old.sql("select 1 from job where end_time is null"), "all rows to end")
    assert old.sql("select name, status, error_message is not null from job order by id") == [
        ("done", "complete", False),
        ("lost", "error", True),
        ("next", "complete", False),
    ]
    assert [mark for mark in old.project.marks if "row-" in mark] == ["start row-next"]
    assert (old.run("lost").info().state, old.run("next").wait(TIMEOUT_S).state) == ("failed", "succeeded")


def check_runs(old, found):
    """No run but the job table's can end yet, so only those that were lost may differ."""
    runs = {run["info"]["id"]: run for run in found["runs"]}
    assert runs.keys() == old.runs.keys()
    for run_id, before in old.runs.items():
        now, name = runs[run_id], name_of(before["info"])
        info = {field: now["info"][field] for field in before["info"]}
        if name in LOST:
            changed = ("attempts", "due", "started", "worker", "error")
            assert without(info, *changed) == without(before["info"], *changed)
            assert info["attempts"] == 2
            assert [(one["number"], one["error"].split(":")[0]) for one in now["attempts"]] == [
                (1, "WorkerLost")
            ]
        elif name not in ("lost", "next"):
            attempts = [without(attempt, "error_class", "worker") for attempt in now["attempts"]]
            assert (info, attempts, now["output"]) == (
                before["info"],
                before["attempts"],
                before["output"],
            )
            assert REASONS.findall(now["why"]) == REASONS.findall(before["why"]), now["why"]
    assert sorted(old.project.marks) == sorted(f"start {name}" for name in [*LOST, "row-next"])


def check_jobs(old, found):
    jobs = {job["name"]: job for job in found["jobs"]}
    assert list(jobs) == [job["name"] for job in old.reported["jobs"]]
    for before in old.reported["jobs"]:
        if before["name"] == "batch":  # 0.1.0 took one task of an unfinished occurrence for the job's outcome
            before.update(last_started=None, last_duration=None, last_outcome=None)
        if before["name"] != "job_table":
            assert {field: jobs[before["name"]][field] for field in before} == before
    assert [run.result(TIMEOUT_S) for run in old.client.job("added").trigger()] == ["added"]
    assert [run.result(TIMEOUT_S) for run in old.client.group("reports").trigger()] == ["member"]


def check_counts(old, found):
    expected = Counter(old.reported["counts"])
    # Two rows of the job table have ended.
    expected.update(running=-1, failed=1, blocked=-1, succeeded=1)
    assert Counter(found["counts"]) == expected


def check_failures(old):
    client = old.client
    until(lambda: not client.ask(ListFailures(), Failures).ungrouped, "the old failures to be grouped")
    groups = client.failures()
    grouped = [run.id for group in groups for run in client.runs("failed", cause=group.cause)]
    assert sorted(grouped) == sorted(run.id for run in client.runs("failed"))
    assert sum(group.failed for group in groups) == len(grouped) == 2
    (in_back_off,) = [group for group in groups if group.run == old.run("3-ordered").id]
    assert (in_back_off.failed, in_back_off.retrying) == (0, 1)
    assert in_back_off.place.startswith("jobs.py:")


def check_unique_name(old):
    again = old.client.submit("echo", ["another"], unique="trial-end:7", delay="1d")
    assert (again.id, again.existed) == (old.run("named").id, True)


def check_new_runs(old):
    newest = old.client.runs(limit=1)[0].id
    if old.kind == "postgres":
        [(run_id,)] = old.sql("""select rota.submit('sync', '["1-new", 1]')""")
    else:
        run_id = old.client.submit("sync", ["1-new", 1]).id
    assert run_id > newest > max(old.runs)
    until(lambda: old.client.run(run_id).info().state == "blocked", "the new run to join its line")


def check_order(old):
    client = old.client
    client.add_job("retired", method="sync")
    until(lambda: "held by" in old.run("4-absent-b").why(), "the runs of the absent job to be back in line")
    old.run("3-ordered").retry()
    old.project.open_gate("all")
    for line in LINES:
        line = [name for name in line if name != "1-sql" or old.kind == "postgres"]
        old.project.await_mark(f"end {line[-1]}")
        marks = [mark for mark in old.project.marks if mark.split()[1] in line]
        assert marks == [f"{edge} {name}" for name, edge in itertools.product(line, ("start", "end"))]
    assert old.run("unkeyed-lost").result(TIMEOUT_S) == "unkeyed-lost"
    until(lambda: not any(client.runs(state) for state in ("blocked", "ready", "running")), "the runs to end")
    assert not client.job("batch").is_executing
    assert Counter(client.status().runs) == Counter(run.state for run in client.runs(limit=1000))
    assert len(client.runs("failed")) == 2
    timers = [run.args or run.kwargs for run in client.runs("scheduled")]
    assert timers == [["timer-own-key", 1], ["timer-derived-key", 1], ["named"], {"value": "timer"}]


def check_key_change(old):
    """0.1.0 did not note which keys came from a template, and a new template must change only those."""
    old.client.add_job("sync", key="customer:{user}")
    derived, own = old.run("timer-derived-key"), old.run("timer-own-key")
    until(lambda: derived.info().key == "customer:1", "the key to follow its template")
    assert own.reschedule().result(TIMEOUT_S) == "timer-own-key"
    assert own.info().key == "own"


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_the_store_opens_whole(kind, project, postgres):
    assert_opens_whole(OldStore(kind, project, postgres))


def sqlite_contents(home, scratch, migrations=()):
    """Of a copy, because closing the store itself would tidy up what a kill has left."""
    shutil.copytree(home, scratch)
    with contextlib.closing(sqlite3.connect(scratch / "rota.db", isolation_level=None)) as db:
        if migrations:
            sqlite_schema.migrate(db, "the copy", migrations)
        return db.execute("pragma user_version").fetchone()[0], list(db.iterdump())


def test_a_kill_in_each_sqlite_migration_undoes_it(project, postgres, tmp_path):
    """Each is killed at its last statement, so that anything that it committed early would show."""
    old, migrations = OldStore("sqlite", project, postgres), sqlite_schema.MIGRATIONS
    original = shutil.copytree(project.home, tmp_path / "original")
    for number in range(2, len(migrations) + 1):
        command = [sys.executable, "-c", KILLED_IN_A_MIGRATION, project.home, str(number)]
        assert project.spawn(*command, cwd=ROOT / "tests").wait(TIMEOUT_S) == -signal.SIGKILL
        version, contents = sqlite_contents(project.home, tmp_path / f"killed-{number}")
        assert version < number
        assert (version, contents) == sqlite_contents(
            original, tmp_path / f"whole-{number}", migrations[:version]
        )
    assert_opens_whole(old)


def postgres_contents(url):
    """Without the sequences' values, which no rollback takes back."""
    return [line for line in dump(url, "--schema=rota").splitlines() if "pg_catalog.setval" not in line]


def test_a_kill_in_the_postgres_migrations_undoes_them_all(project, postgres):
    """The last is held as it records its version, so that anything that was committed early would show."""
    old = OldStore("postgres", project, postgres)
    before = postgres_contents(old.url)
    old.sql(
        f"""create function hold() returns trigger language plpgsql as
                'begin perform pg_advisory_xact_lock(1); return new; end';
            create trigger hold after update on rota.meta for each row
                when (new.version = {len(postgres_schema.MIGRATIONS)}) execute function hold()"""
    )
    with psycopg.connect(old.url) as holder:
        holder.execute("select pg_advisory_xact_lock(1)")
        project.launch()
        ours = holder.info.backend_pid
        waiting = f"select distinct pid from pg_locks where {ours} = any (pg_blocking_pids(pid))"
        [(backend,)] = until(lambda: old.sql(waiting), "the migration to wait for the lock")
        assert old.sql(f"select 1 from pg_locks where pid = {backend} and mode = 'AccessExclusiveLock'")
        project.kill_tree()
    until(lambda: not old.sql(f"select 1 from pg_stat_activity where pid = {backend}"), "its session to end")
    old.sql("drop function hold cascade")
    assert old.sql("select version from rota.meta") == [(1,)]
    assert postgres_contents(old.url) == before
    assert_opens_whole(old)
