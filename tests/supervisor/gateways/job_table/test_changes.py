"""Settings that reach the program, and settings that change while rows run."""

import asyncio

import psycopg
import pytest

from rota_supervisor.config.settings import JobTable
from rota_supervisor.gateways.job_table.sql.table import Table
from support.job_tables import EXAMPLE, await_run, await_start, starts
from support.nodes import until


def test_pool_cwd_env_and_concurrency_apply_to_rows(project, table):
    (project.folder / "sub dir").mkdir()
    config = """
        command = 'echo "$GREETING $PWD" > ../seen; cd ..; exec ./program'
        cwd = "sub dir"
        env = {GREETING = "hé llo"}
        pool = "rows"
        concurrency = 1
    """
    client = table.set_up_project(project, config, top="[pools.rows]\nmin = 2").start()
    first = table.add("held", 1)
    await_start(project, first)
    second = await_run(project, table.add("ok", 2), "ready")
    assert "concurrency limit of 1" in client.run(second.id).why()
    assert [worker.pool for worker in client.status().workers if worker.runs] == ["rows"]
    assert (project.folder / "seen").read_text() == f"hé llo {project.folder}/sub dir\n"
    project.open_gate(first)
    table.await_all()


def test_outcomes_follow_their_rows_through_reloads_that_name_other_tables(project, table):
    table.set_up_project(project).start()
    left, renamed = table.add("held", 1), 100
    await_start(project, left)
    table.sql("create table second (like job including all)")
    table.sql("insert into second(id, schedule_time, name, user_id) values (%s, 0, 'held', 2)", renamed)
    table.set_up_project(project, 'table = "second"').rota("reload")
    await_start(project, renamed)
    table.sql("alter table second rename to third")
    table.set_up_project(project, 'table = "third"').rota("reload")
    assert "[job_table] cannot be removed" in project.write().rota("reload", code=1).stderr
    project.open_gate(left)
    project.open_gate(renamed)
    assert table.ended(left).status == "complete"
    until(lambda: table.sql("select 1 from third where status = 'complete'"), "the renamed table's row")


def test_a_row_that_is_cancelled_as_a_drain_ends_does_not_stay_queued(project, table):
    client = table.set_up_project(project).start()
    running, waiting = table.add("held", 1), table.add("ok", 1)
    await_start(project, running)
    blocked = await_run(project, waiting, "blocked")
    project.node.terminate()
    project.await_draining()
    client.run(blocked.id).cancel()
    project.open_gate(running)
    assert project.node.wait() == 0
    assert (table.row(running).status, table.row(waiting).status) == ("complete", "error")
    assert starts(project) == [running]


def test_any_id_runs_and_an_outcome_spares_another_row_that_got_its_id(project, tables):
    table = tables((EXAMPLE / "schema.sql").read_text().replace("serial", "bigserial"))
    table.set_up_project(project).start()
    for jobid in (2**63 - 1, 2**60, -5):
        table.sql("insert into job(id, schedule_time, name, user_id) values (%s, 0, 'ok', 1)", jobid)
    reused = table.add("heldfail", 2)
    until(lambda: len(table.sql("select 1 from job where status = 'complete'") or []) == 3)
    await_start(project, reused)
    table.sql("truncate job")
    table.sql("insert into job values (%s, 0, 1, 2, 'other', 3, 'complete')", reused)
    project.open_gate(reused)
    flags = """select 1 from pg_locks join pg_database d on d.oid = database
               where locktype = 'advisory' and datname = current_database()"""
    until(lambda: not table.sql(flags), "the rows' locks to be released")
    assert table.row(reused).status == "complete"


def with_table(table, use):
    async def connected():
        async with await psycopg.AsyncConnection.connect(table.url, autocommit=True) as db:
            return await use(Table(JobTable(table.url, {})), db)

    return asyncio.run(connected())


def test_many_held_rows_ask_less_often(project, table):
    table.sql(
        """insert into job(schedule_time, name, user_id, status)
           select 0, 'ok', n, status from generate_series(1, 100) n, unnest(array['running', 'queued']) status"""
    )
    client = table.set_up_project(project).start()

    def pauses_s():
        return [(run.due - run.started).total_seconds() for run in client.runs("scheduled") if run.started]

    until(lambda: max(pauses_s(), default=0) > 3, "a pause longer than a lone row's")


def test_held_users_do_not_fill_the_window(table):
    for user in (1, 2):
        table.add(user=user, status="Running")
        table.add(user=user)
    free = table.add(user=3)
    assert [row.jobid for row in with_table(table, lambda rows, db: rows.near(db, 0, 100, 1))] == [free]


@pytest.mark.parametrize(
    ("encoding", "codec", "good", "bad"),
    [
        (
            "SQL_ASCII",
            "utf-8",
            "é ࠀ € \ud7ff \U0001f600 \U000f0000 \U0010ffff\n%",
            [b"caf\xe9", b"\xed\xa0\x80", b"\xc0\xaf", b"\xf4\x90\x80\x80", b"a\xe2\x82"],
        ),
        ("WIN1252", "cp1252", "é €\n", [b"\xc3\x81", b"\x9d"]),
    ],
)
def test_bytes_that_are_no_text_fail_only_their_own_row(table, encoding, codec, good, bad):
    database = f"raw_{table.database}"
    table.sql(f"create database {database} encoding '{encoding}' template template0")
    table.close()
    table.url = table.server.url(database) + "?client_encoding=utf8"
    table.sql((EXAMPLE / "schema.sql").read_text())
    for name in [good.encode(codec), "é".encode(codec) * 4001, *bad]:
        table.sql("insert into job(schedule_time, name) values (0, convert_from(%s, %s))", name, encoding)

    async def reject_faulty(rows, db):
        found = await rows.near(db, 0, 100, 100)
        return [r.name for r in found if not (rows.fault(r) and await rows.reject(db, r, rows.fault(r), 1))]

    assert with_table(table, reject_faulty) == [good]
    assert [row.error_message for row in table.sql("select error_message from job order by id")] == [
        None,
        "name is longer than 4000 characters",
        *["name has bytes that cannot be read as text"] * len(bad),
    ]
