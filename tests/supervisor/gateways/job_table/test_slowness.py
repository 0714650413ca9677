"""A database that is slow, floods of rows that cannot run, and the gateway's own file."""

import asyncio
import contextlib
import json
import sqlite3

import psycopg

from rota_protocol.messages.job_table import ClaimRow, Row
from rota_supervisor.gateways.job_table.receipts import Receipt, Receipts
from rota_supervisor.gateways.job_table.sql import database
from support.job_tables import await_problem, await_start, gateway_database, patch_gateway, starts
from support.nodes import is_alive, until

# Each commit that gives rows this status takes that long, however many they are.
SLOW_COMMITS = """
    create function dawdle() returns trigger language plpgsql as $$ begin
        if current_setting('test.has_slept', true) is distinct from 'yes' then
            perform pg_sleep({seconds}), set_config('test.has_slept', 'yes', true);
        end if;
        return null;
    end $$;
    create constraint trigger slow after update on job initially deferred
        for each row when (new.status = '{status}') execute function dawdle()
"""


def test_a_query_that_always_outlasts_the_timeout_gets_to_finish(table, monkeypatch):
    monkeypatch.setattr(database, "_LEAST_TIMEOUT_S", 0.1)

    async def failures():
        link = gateway_database(table.url)
        for count in range(7):
            with contextlib.suppress(psycopg.Error):
                async with link.transaction() as db:
                    await db.execute("select pg_sleep(0.2)")
                await link.close()
                return count

    assert asyncio.run(failures()) >= 2


def test_a_drain_writes_every_outcome_though_commits_take_over_a_second(project, table):
    table.sql(SLOW_COMMITS.format(seconds=1.1, status="complete"))
    rows = [table.add("held", user) for user in range(5)]
    table.set_up_project(project, top="[pools.default]\nmin = 5").start()
    for jobid in rows:
        await_start(project, jobid)
    for jobid in rows:
        project.open_gate(jobid)
    project.stop()
    assert table.sql("select distinct status from job") == [("complete",)]


def test_an_outcome_that_cannot_be_committed_holds_up_no_other(project, table):
    table.sql(
        """create function refuse() returns trigger language plpgsql as $$ begin raise 'not this one'; end $$;
           create constraint trigger refuse after update on job initially deferred
               for each row when (new.status = 'complete' and new.user_id = 0) execute function refuse()"""
    )
    refused, *others = [table.add("ok", user) for user in range(12)]
    table.set_up_project(project).start()
    assert {table.ended(jobid).status for jobid in others} == {"complete"}
    await_problem(project, f"cannot end row {refused} yet: PostgreSQL: not this one")


def test_slow_commits_for_faulty_rows_do_not_keep_good_ones_out(project, table):
    table.sql(SLOW_COMMITS.format(seconds=0.3, status="error"))
    table.sql(
        "insert into job(schedule_time, name, user_id) select 5, 'ok', n from generate_series(1, 500) n"
    )
    table.set_up_project(project).start()
    until(lambda: table.sql("select 1 from job where status = 'error'"))
    assert table.ended(table.add("ok", 0)).status == "complete"


def test_rows_that_cannot_run_or_be_claimed_log_a_few_lines(project, table):
    table.sql("alter table job add check (status <> 'running')")
    table.sql(
        "insert into job(schedule_time, name, user_id) select n % 2, 'ok', n from generate_series(1, 80) n"
    )
    client = table.set_up_project(project).start()
    until(lambda: sum(run.attempts for run in client.runs()) > 80)
    until(lambda: len(table.sql("select 1 from job where status = 'error'")) == 40)
    await_problem(project, "cannot claim row")
    assert project.log.count("cannot claim row") == 1
    assert project.log.count("will not run") <= 10


def test_a_claim_that_fails_unexpectedly_ends_the_gateway_and_the_next_serves_it(project, table):
    failed = project.folder / "failed"
    fail = f"lambda *_: open('{failed}', 'w').write(str(os.getpid())) / 0"
    patch_gateway(project, f"if not os.path.exists('{failed}'): table.Table.lock = {fail}")
    jobid = table.add()
    client = table.set_up_project(project).start()
    assert table.ended(jobid).status == "complete"
    assert not is_alive(int(failed.read_text()))
    assert starts(project) == [jobid]
    long_name = {"jobid": jobid, "name": "x" * 100_000, "userid": 1, "schedule_time": 0, "version": 0}
    assert client.submit("job_table", kwargs=long_name).wait(30).state == "cancelled"


def test_receipts_of_0_1_0_open_and_others_can_read_the_file_meanwhile(tmp_path):
    row = {"jobid": 7, "name": "sync", "userid": 1, "schedule_time": 0, "version": 9}
    stored = {
        "claim": {"run": 3, "token": "w/1", "row": row},
        "place": ["app", "job"],
        "start_time": 5,
        "xid": 6,
    }
    with contextlib.closing(sqlite3.connect(path := tmp_path / "job_table.db", isolation_level=None)) as old:
        old.executescript(
            """pragma locking_mode = exclusive; pragma journal_mode = wal;
               create table receipts(token text primary key, receipt blob not null) without rowid"""
        )
        old.execute("insert into receipts values ('w/1', ?)", [json.dumps(stored).encode()])
    receipts = Receipts(path)
    assert receipts.by_token == {"w/1": Receipt(ClaimRow(3, "w/1", Row(**row)), ("app", "job"), 5, 6)}
    asyncio.run(receipts.remove(receipts.by_token["w/1"]))
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True, timeout=0)) as backup:
        assert backup.execute("select count(*) from receipts").fetchone() == (0,)


def test_a_damaged_file_of_receipts_is_named(project, table):
    project.home.mkdir()
    (project.home / "job_table.db").write_text("not a database" * 100)
    table.set_up_project(project).start()
    await_problem(project, "job_table.db: file is not a database")
    assert "Traceback" not in project.log
