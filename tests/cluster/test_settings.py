"""The operator's settings in PostgreSQL win, and a store that has gone back in time gives no id twice."""

import contextlib
import subprocess

import psycopg
import pytest

from rota_supervisor.store.postgres.session import Session
from support.nodes import TIMEOUT_S, until
from support.postgres import PASSWORD, Postgres, binaries


def in_force(url, name):
    with contextlib.closing(Session(url, "rota", 5)) as db:
        db.connect()
        return db.value("select current_setting(%s)", [name])


@pytest.mark.parametrize(
    ("name", "of_database", "of_url", "expected"),
    [
        ("synchronous_commit", "remote_apply", None, "remote_apply"),
        ("synchronous_commit", "off", None, "on"),
        ("synchronous_commit", "on", "off", "off"),
        ("statement_timeout", "20s", None, "20s"),
        ("idle_in_transaction_session_timeout", "1d", None, "5s"),
        ("idle_in_transaction_session_timeout", "2s", None, "2s"),
        ("idle_in_transaction_session_timeout", "0", "1h", "1h"),
    ],
)
def test_rota_only_tightens_what_was_not_set_for_it(database_url, name, of_database, of_url, expected):
    with psycopg.connect(database_url, autocommit=True) as db:
        db.execute(f"alter database {db.info.dbname} set {name} = '{of_database}'")
    assert in_force(database_url + (f"?options=-c{name}%3D{of_url}" if of_url else ""), name) == expected


def test_the_users_connect_timeout_wins(database_url):
    with contextlib.closing(Session(f"{database_url}?connect_timeout=42", "rota", 5)) as db:
        db.connect()
        assert db.connection.info.get_parameters()["connect_timeout"] == "42"


def test_a_frozen_database_is_not_written_to_and_is_named(nodes):
    (a,) = nodes.serve("a")
    with nodes.connect(autocommit=True) as db:
        db.execute("alter system set default_transaction_read_only = on")
        try:
            db.execute("select pg_reload_conf()")
            until(lambda: "read-only" in str(a.client.status().problems))
            submit = a.spawn(*a.program, "submit", "echo", "--wait", stdout=subprocess.DEVNULL)
            assert db.execute("select count(*) from rota.runs").fetchone() == (0,)
        finally:
            db.execute("alter system reset default_transaction_read_only")
            db.execute("select pg_reload_conf()")
    assert submit.wait(TIMEOUT_S) == 0


def test_a_url_with_two_hosts_passes_over_the_one_that_is_read_only(project, postgres):
    name = postgres.new_database()
    with contextlib.closing(Postgres(default_transaction_read_only="on")) as standby:
        with psycopg.connect(
            standby.url(), autocommit=True, options="-cdefault_transaction_read_only=off"
        ) as db:
            db.execute(f"create database {name}")
        url = f"postgresql://rota:{PASSWORD}@127.0.0.1:{standby.port},127.0.0.1:{postgres.port}/{name}"
        assert project.serve(config=f'database = "{url}"').submit("echo", [1]).result(TIMEOUT_S) == 1


def test_no_id_is_used_twice_after_a_dump_is_restored(nodes):
    (a,) = nodes.serve("a")
    url, kept = nodes.postgres.url(nodes.database), a.client.submit("echo", delay="1h")
    dump = subprocess.check_output([binaries() / "pg_dump", "--clean", url])
    forgotten = a.client.submit("echo", delay="1h")
    a.stop()
    assert a.start().submit("echo", delay="1h").id == forgotten.id + 1
    a.stop()
    subprocess.run([binaries() / "psql", "--quiet", url], input=dump, check=True, stdout=subprocess.DEVNULL)
    fresh = a.start().submit("echo", delay="1h")
    assert [info.id for info in a.client.runs()] == [fresh.id, kept.id]
    assert fresh.id > forgotten.id + 1


def test_jobs_and_programs_do_not_inherit_the_databases_password(project, database_url):
    code = "@app.job\ndef environment(): return str(os.environ) + Path('/proc/self/environ').read_text()"
    project.env["ROTA_DATABASE"] = database_url
    client = project.serve(code, '[jobs.program]\ncommand = ["env"]')
    project.rota("restart")
    program = client.submit("program")
    program.result(TIMEOUT_S)
    assert "ROTA_HOME" in program.output()
    assert PASSWORD not in program.output() + client.submit("environment").result(TIMEOUT_S)
    assert client.status().store.startswith("postgresql://")
