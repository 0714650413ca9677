"""The server as its owner has set it up: timeouts, a freeze, a standby, and poolers."""

import asyncio
import contextlib
import shutil
import socket
import subprocess

import psycopg
import pytest

from rota_supervisor.gateways.job_table.report import describe
from rota_supervisor.gateways.job_table.sql import pooler
from support.job_tables import ask, await_problem, await_start, gateway_database, starts
from support.nodes import until
from support.postgres import AS_OWNER, PASSWORD, free_port, server_folder

SETTINGS = """select current_setting('statement_timeout'), current_setting('lock_timeout'),
    current_setting('idle_in_transaction_session_timeout'), current_setting('synchronous_commit'),
    current_setting('tcp_keepalives_idle'), current_setting('application_name')"""
LEFT_ON_SESSION = """select name from pg_settings where source = 'session' and name <> 'application_name'
    union all select pg_listening_channels()
    union all select mode from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()"""


@pytest.fixture
def pooled(table):
    """Puts PgBouncer in front of the table's database, and gives its port."""
    if not (program := shutil.which("pgbouncer", path="/usr/sbin:/usr/bin:/usr/local/bin")):
        pytest.skip("PgBouncer is not installed")
    with contextlib.ExitStack() as exits:

        def start(mode, size, round_robin=0):
            folder, port = server_folder(), free_port()
            exits.callback(shutil.rmtree, folder)
            settings = {
                "listen_addr": "127.0.0.1",
                "listen_port": port,
                "unix_socket_dir": "",
                "logfile": "log",
            }
            settings |= {"auth_file": "users", "pool_mode": mode, "default_pool_size": size}
            lines = ["[databases]", f"* = host=127.0.0.1 port={table.server.port}", "[pgbouncer]"]
            lines += [f"{name} = {value}" for name, value in settings.items()]
            (folder / "ini").write_text("\n".join([*lines, f"server_round_robin = {round_robin}", ""]))
            (folder / "users").write_text(f'"rota" "{PASSWORD}"\n')
            (folder / "log").touch()
            (folder / "log").chmod(0o666)
            process = exits.enter_context(
                subprocess.Popen([program, "--quiet", "ini"], cwd=folder, **AS_OWNER)
            )
            exits.callback(process.kill)
            until(lambda: "process up" in (folder / "log").read_text())
            return port

        yield start


def on_every_session(url, size, query):
    with contextlib.ExitStack() as exits:
        clients = [exits.enter_context(psycopg.connect(url, prepare_threshold=None)) for _ in range(size)]
        return [row for client in clients for row in client.execute(query).fetchall()]


def test_our_settings_are_only_defaults(table, monkeypatch):
    assert ask(table.url, SETTINGS) == ("8s", "250ms", "10s", "on", "10", "rota job_table")
    users = {"statement_timeout": 0, "lock_timeout": 100, "idle_in_transaction_session_timeout": 60_000}
    for name, value in (users | {"synchronous_commit": "remote_apply"}).items():
        table.sql(f"alter database {table.database} set {name} = {value}")
    monkeypatch.setenv("PGOPTIONS", "-c tcp_keepalives_idle=99")
    monkeypatch.setenv("PGAPPNAME", "mine")
    assert ask(table.url, SETTINGS) == ("0", "100ms", "1min", "remote_apply", "99", "mine")


def test_no_claim_waits_long_for_a_lock_or_commits_asynchronously(table, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c lock_timeout=1min -c synchronous_commit=off")
    assert ask(table.url, SETTINGS)[1:4:2] == ("250ms", "on")


def test_a_host_that_takes_no_writes_is_passed_over(table, pooled):
    # PgBouncer's one session stays read-only, and so stands for a standby.
    port = pooled("transaction", 1)
    table.sql(f"alter database {table.database} set default_transaction_read_only = on")
    on_every_session(table.server.url(table.database, port), 1, "select 1")
    table.sql(f"alter database {table.database} reset all")
    url = table.url.replace("@", f"@127.0.0.1:{port},")
    assert ask(url, "show transaction_read_only") == ("off",)
    with pytest.raises(psycopg.OperationalError) as refusal:
        ask(f"{url}?target_session_attrs=any", "select 1")
    assert "default_transaction_read_only" in describe(refusal.value)


def test_a_pooler_that_remembers_a_freeze_does_not_prolong_it(table, pooled):
    url = table.server.url(table.database, pooled("session", 2))
    table.sql(f"alter database {table.database} set default_transaction_read_only = on")
    with pytest.raises(psycopg.OperationalError, match="default_transaction_read_only"):
        ask(url, "select 1")
    table.sql(f"alter database {table.database} reset all")
    table.sql(
        """select pg_terminate_backend(pid, 30000) from pg_stat_activity
           where datname = current_database() and pid <> pg_backend_pid()"""
    )
    assert ask(url, "show transaction_read_only") == ("off",)


def test_a_frozen_database_is_named_and_not_written_to(project, table):
    def freeze(value):
        table.sql(f"alter system set default_transaction_read_only = {value}")
        table.sql("select pg_reload_conf()")

    table.sql("set default_transaction_read_only = off")
    client = table.set_up_project(project).start()
    running = table.add("held", 1)
    await_start(project, running)
    try:
        freeze("on")
        until(
            lambda: (
                table.sql("select reset_val from pg_settings where name ~ 'default.*read_only'") == [("on",)]
            )
        )
        queued = table.add("ok", 2)
        await_problem(project, "default_transaction_read_only is on")
        project.open_gate(running)
        until(lambda: client.runs("succeeded"))
        assert [table.row(jobid).status for jobid in (running, queued)] == ["running", "queued"]
    finally:
        freeze("default")
    assert [table.ended(jobid).status for jobid in (running, queued)] == 2 * ["complete"]
    until(lambda: not client.status().problems)


def test_behind_a_transaction_pooler_rows_run_and_its_sessions_stay_clean(project, table, pooled):
    port = pooled("transaction", 2)
    url, rows = table.server.url(table.database, port), [table.add(name, 1) for name in ("held", "ok")]
    client = table.set_up_project(project, port=port).start()
    await_start(project, rows[0])
    assert on_every_session(url, 2, LEFT_ON_SESSION) == []
    project.open_gate(rows[0])
    table.await_all()
    assert starts(project) == rows
    assert "a pooler in transaction mode" in client.status().notes[0]
    assert client.status().problems == []


@pytest.mark.parametrize(
    ("mode", "size", "round_robin"),
    [
        ("transaction", 1, 0),
        ("transaction", 2, 1),
        ("transaction", 4, 1),
        ("session", 1, 0),
        ("session", 3, 1),
    ],
)
def test_a_pooler_that_shares_sessions_is_told_from_one_that_does_not(
    table, pooled, monkeypatch, mode, size, round_robin
):
    monkeypatch.setattr(pooler, "_OTHER_TIMEOUT_S", 0.2)
    url = table.server.url(table.database, pooled(mode, size, round_robin))
    on_every_session(url, size, "select 1")

    async def is_shared():
        database = gateway_database(url)
        async with database.transaction():
            pass
        await database.close()
        return database.is_shared

    assert asyncio.run(is_shared()) == (mode == "transaction")


def test_a_pooler_that_allows_no_transaction_is_named(table, pooled):
    with pytest.raises(psycopg.Error) as refusal:
        ask(table.server.url(table.database, pooled("statement", 2)), "select 1")
    assert "statement pooling mode" in describe(refusal.value)


def test_a_long_connect_timeout_does_not_hold_up_the_nodes_start(project, table):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = table.set_up_project(project, port=silent.getsockname()[1], connect_timeout=600).start()
        assert client.submit("echo", [1]).result() == 1
