"""Reading the connection, naming what is wrong with it, and hearing events over it."""

import asyncio
import contextlib
import json

import psycopg
import pytest
from psycopg import sql

from rota import Refused
from rota_supervisor.config.settings import JobTable
from rota_supervisor.gateways.job_table.sql import database
from rota_supervisor.gateways.job_table.sql.connection import read_connection
from rota_supervisor.gateways.job_table.sql.table import Table
from support.job_tables import EXAMPLE, ask, await_problem
from support.nodes import until
from support.postgres import PASSWORD

CLEAN = '{"host": "db", "port": 5432, "database": "app", "user": "me", "password": " hunter2é"}'
PARAMETERS = {"host": "db", "port": "5432", "dbname": "app", "user": "me", "password": " hunter2é"}


def read(folder, content):
    (folder / "postgres.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_connection("postgres.json", str(folder))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(", ", ",\r\n\t"),
        CLEAN.replace("5432", '" 5432"'),
        CLEAN.replace("5432", "5432.0"),
        CLEAN.replace('"host"', '"Host "').replace("database", "dbname").replace("user", "username"),
        CLEAN.replace("{", '{"max": 10, "ssl": false, "sslmode": null, "pool": {"min": 1}, '),
    ],
    ids=range(8),
)
def test_a_file_as_people_save_it(tmp_path, content):
    assert read(tmp_path, content) == PARAMETERS


def test_a_numeric_password_and_a_wish_for_tls_are_kept(tmp_path):
    found = read(tmp_path, CLEAN.replace('" hunter2é"', '1.50, "ssl": true'))
    assert (found["password"], found["sslmode"]) == ("1.50", "require")


def test_a_wish_for_tls_does_not_lower_the_environments(tmp_path, monkeypatch):
    monkeypatch.setenv("PGSSLMODE", "verify-full")
    assert "sslmode" not in read(tmp_path, CLEAN.replace("{", '{"ssl": true, '))


@pytest.mark.parametrize(
    "password", ["\xa0no\xa0break\xa0", "🧑\u200d🚀🫨", "two\nlines\t' \\", "\u2028\x7f"], ids=ascii
)
def test_any_password_and_name_log_in(tmp_path, table, password):
    role = f"{table.database}\xa0\u200d🚀"
    table.sql(sql.SQL("create role {} login password {}").format(sql.Identifier(role), password))
    given = {"host": "127.0.0.1", "port": table.server.port, "database": table.database}
    (tmp_path / "postgres.json").write_text(json.dumps(given | {"user": role, "password": password}))
    assert ask("postgres.json", "select current_user", tmp_path) == (role,)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not JSON"),
        (CLEAN.replace("}", ",}"), "at line 1, column 8"),
        (CLEAN.encode("latin-1"), "not JSON in UTF-8"),
        ("[" * 100_000, "not JSON"),
        (" " * 2**21, "over 1 MB"),
        (f"[{CLEAN}]", "one object"),
        (CLEAN.replace("host", "hots"), "host is missing.*'hots'"),
        (CLEAN.replace("5432", '"hunter2"'), "port must be a whole number"),
        (CLEAN.replace('" hunter2é"', '["hunter2"]'), "password must be text"),
        (CLEAN.replace("{", '{"dbname": "other", '), "'database' is given twice"),
        (CLEAN.replace("é", r"\u0000"), "password has a NUL"),
        (CLEAN.replace("é", r"\ud83d"), "password has a NUL or half a surrogate pair"),
    ],
    ids=range(12),
)
def test_a_bad_file_is_named_without_its_password(tmp_path, content, cause):
    with pytest.raises(Refused, match=f"postgres.json: .*{cause}") as refusal:
        read(tmp_path, content)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "given",
    [
        "postgresql://me:hunter2%zz@db/app",
        "postgresql://me:x@hunter2@db/app",
        "postgresql://me:1/hunter2@db/app",
        "postgresql://me:hunter2/app",
        "postgresql://me:hunter2@[db/app",
        "postgresql+psycopg://me:hunter2@db/app",
        "host=db password=hunter2",
        CLEAN,
    ],
)
def test_a_bad_url_is_refused_without_its_password(tmp_path, given):
    with pytest.raises(Refused, match="URL") as refusal:
        read_connection(given, str(tmp_path))
    assert "hunter2" not in str(refusal.value)


def test_check_reads_the_connection_file(project):
    project.write(config='[job_table]\nconnection = "postgres.json"\ncommand = ["true"]')
    assert "postgres.json: No such file or directory" in project.rota("check", code=2).stderr


def test_each_fault_is_named_in_turn_and_mending_it_is_enough(project, tables):
    table = tables("select")
    table.set_up_project(project, password="hunter2").start()
    await_problem(project, 'password authentication failed for user "rota"')
    assert "hunter2" not in project.rota("status").stdout
    table.set_up_project(project)
    await_problem(project, f"there is no table 'job' in the database '{table.database}'")
    table.sql((EXAMPLE / "schema.sql").read_text().replace("end_time bigint", "finished timestamptz"))
    await_problem(project, "the table 'job' has no column end_time")
    table.sql("alter table job rename finished to end_time")
    await_problem(project, "the column end_time of 'job' is timestamp with time zone; it must be bigint")
    table.sql("alter table job alter end_time type bigint using null")
    assert table.ended(table.add()).status == "complete"
    until(lambda: not project.client.status().problems)
    assert "password authentication failed" in project.log
    assert "hunter2" not in project.log
    assert PASSWORD not in project.log


@pytest.mark.parametrize("channel", ["newJob", '"newJob"'])
def test_both_spellings_of_the_channel_are_heard_after_a_reconnect_too(table, channel):
    async def hear():
        rows = Table(JobTable(table.url, {}))
        listener = database.Database(table.url, ".", rows.check, rows.listen)
        for jobid in (1, 2):
            async with listener.transaction():
                pass
            table.sql(f"notify {channel}, '{json.dumps({'jobid': jobid})}'")
            assert await listener.events(30) == [json.dumps({"jobid": jobid})]
            await listener.close()

    asyncio.run(hear())


def test_a_link_that_goes_silent_is_cut_and_made_again(table, monkeypatch):
    async def go_silent():
        silenced, links = set(), []

        async def carry(reader, writer):
            with contextlib.closing(writer), contextlib.suppress(OSError):
                while data := await reader.read(2**16):
                    if writer not in silenced:
                        writer.write(data)

        async def relay(reader, writer):
            links.append(writer)
            from_server, to_server = await asyncio.open_connection("127.0.0.1", table.server.port)
            await asyncio.gather(carry(reader, to_server), carry(from_server, writer))

        proxy = await asyncio.start_server(relay, "127.0.0.1", 0)
        url = table.server.url(table.database, proxy.sockets[0].getsockname()[1])
        link = database.Database(url, ".", Table(JobTable(url, {})).check)
        async with link.transaction():
            pass
        silenced.update(links)
        with monkeypatch.context() as patch, pytest.raises(psycopg.OperationalError, match="no answer"):
            patch.setattr(database, "_LEAST_TIMEOUT_S", 0.1)
            async with link.transaction():
                pass
        with pytest.raises(psycopg.OperationalError, match="no answer"):
            async with link.transaction(fail_fast=True):
                pass
        assert len(links) == 1
        async with link.transaction():
            pass
        async with link.transaction(fail_fast=True) as db:
            assert await (await db.execute("select count(*) from job")).fetchone() == (0,)
        await link.close()
        proxy.close()

    asyncio.run(go_silent())


def test_a_view_and_a_missing_privilege_are_named(table):
    role = f"reader_{table.database}"
    table.sql(f"create view jobs as select * from job; create role {role} login password '{PASSWORD}'")
    table.sql(f"grant select, update(status, start_time, end_time) on job to {role}")

    async def check(url, name):
        async with database.Database(url, ".", Table(JobTable(url, {}, name)).check).transaction():
            pass

    with pytest.raises(Refused, match="'jobs' is a view"):
        asyncio.run(check(table.url, "jobs"))
    with pytest.raises(Refused, match=f"the user '{role}' may not update the column error_message of 'job'"):
        asyncio.run(check(table.url.replace("//rota:", f"//{role}:"), "job"))
