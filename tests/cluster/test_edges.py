"""Odd input, grown tables and unlucky moments."""

import contextlib
import math
import time

import psycopg
import pytest

import rota
from rota_supervisor.store.postgres.cluster.heartbeat import Member
from rota_supervisor.store.postgres.session import Session
from rota_supervisor.store.postgres.store import PostgresStore
from support.nodes import until

JOBS = """
@app.job(concurrency=1)
def alone(name):
    stamp(f"start {name}")
    await_gate(name)
"""


def test_sql_refuses_numbers_that_no_run_could_show(nodes):
    client = nodes.serve("a")[0].client
    with nodes.connect(autocommit=True) as connection:
        for number in (2**64, -(2**63) - 1, "1e5000", '{"a": [1e400]}'):
            with pytest.raises(psycopg.errors.InvalidParameterValue, match="64 bits"):
                connection.execute("select rota.submit('echo', %s::jsonb)", [f"[{number}]"])
        for number in (2**64 - 1, -(2**63)):
            (run_id,) = connection.execute(
                "select rota.submit('echo', %s::jsonb)", [f"[{number}]"]
            ).fetchone()
            assert client.run(run_id).result(30) == number


def test_sql_finds_a_unique_name_by_index_though_the_table_was_analysed_empty(nodes):
    nodes.serve("a")
    with nodes.connect() as connection:
        connection.execute("select rota.submit('echo', due => '9000-01-01')")
        connection.execute("analyze rota.runs")
        scans = "select pg_stat_get_xact_numscans('rota.runs'::regclass)"
        before = connection.execute(scans).fetchone()
        connection.execute("select rota.submit('echo', unique_name => 'name')")
        assert connection.execute(scans).fetchone() == before


@pytest.mark.parametrize("password", ["pa/s3cret", "12/s3cret", "p@s3cret"])
def test_a_password_that_was_not_escaped_is_refused_and_not_shown(password):
    with pytest.raises(rota.Refused, match="%40") as refusal:
        Session(f"postgresql://rota:{password}@127.0.0.1/app", "rota", 1)
    assert "s3cret" not in str(refusal.value)


def test_a_run_behind_another_nodes_limit_is_announced(nodes):
    a, b = nodes.serve("ab", JOBS)
    a.client.submit("alone", ["first"])
    holder, _ = nodes.await_stamp("start first")
    other = b if holder == "a" else a
    with nodes.connect(autocommit=True) as connection:
        connection.execute("listen rota")

        def is_announced():  # a node tells nothing until it has seen a peer
            other.client.submit("alone", ["first"])
            return any("work" in note.payload for note in connection.notifies(timeout=0.3, stop_after=1))

        until(is_announced, "a notification", timeout_s=10)


def test_a_slot_that_falls_due_during_a_migration_is_not_lost(project, database_url):
    code = '@app.job(cron="* * * * * *", missed="all")\ndef tick(): pass'
    project.serve(code)
    project.stop()
    slot = math.ceil(time.time())
    project.rota("migrate", "--to", database_url)
    until(lambda: time.time() > slot)
    client = project.serve(code, f'database = "{database_url}"')
    until(
        lambda: slot in [run.due.timestamp() for run in client.runs(job="tick")],
        "the slot's run",
        timeout_s=10,
    )


def test_a_backlog_steps_back_in_by_statements_too_short_to_be_taken_for_a_dead_link(nodes):
    code = "@app.job\ndef returning(): await_gate('never')"
    (a,) = nodes.serve("a", code)
    nodes.make("a")
    a.rota("reload")
    with nodes.connect(autocommit=True) as connection:
        until(
            lambda: (
                not connection.execute("select from rota.jobs where name = 'returning' and present").rowcount
            )
        )
        connection.execute("""
            insert into rota.runs(id, line, created, due, priority, job, state, key, payload, waits_for)
            select nextval('rota.run_ids'), place, 1, 1, 0, 'returning', 'blocked', 'key', '[[],{}]', 'job'
            from generate_series(1, 6000) place;
            insert into rota.counts values (0, 'returning', 'blocked', 6000, 0);
            create table public.updates(size bigint);
            create function public.note() returns trigger language plpgsql
                as 'begin insert into public.updates select count(*) from changed; return null; end';
            create trigger note after update on rota.runs referencing new table as changed execute function note()
        """)
        nodes.make("a", code)
        a.rota("reload")
        until(lambda: a.client.status().runs["running"])
        assert connection.execute("select count(*) from rota.runs where waits_for = 'job'").fetchone() == (0,)
        assert connection.execute("select max(size) from updates").fetchone()[0] <= 5000


def test_arguments_that_cannot_be_read_fail_only_their_own_run(nodes):
    code = "@app.job(on_failure='echo')\ndef watched(value): pass"
    client = nodes.serve("a", code)[0].client
    query = "select id from rota.submit_encoded('watched', %s, '[1]', '{}', null, null, null, null)"
    with nodes.connect(autocommit=True) as connection:
        for payload in (b"\x92\xc1", b"\x92\x01\x02", b"[[", b"[[18446744073709551616, 1e999], {}]"):
            (run_id,) = connection.execute(query, [payload]).fetchone()
            assert client.run(run_id).wait(10).state == "failed"
    assert len(list(client.runs(job="watched"))) == 4


def test_a_node_that_can_write_but_not_renew_its_lease_says_so(nodes):
    (a,) = nodes.serve("a", lease_s=1)
    with nodes.connect(autocommit=True) as connection:
        connection.execute("alter table rota.nodes add constraint stuck check (pid < 0) not valid")
        until(lambda: "lease" in " ".join(a.client.status().problems), "a problem", timeout_s=10)
        run = a.client.submit("echo", [1])
        assert "lease" in run.why()
        connection.execute("alter table rota.nodes drop constraint stuck")
    assert run.result(30) == 1


def test_a_stall_of_most_of_a_lease_gives_the_others_a_whole_one_to_come_back_in(nodes):
    proxy = nodes.proxy()
    url = nodes.postgres.url(nodes.database, proxy.port)
    with contextlib.closing(PostgresStore(url, "rota", Member("id", "a", 1, 1.0), "UTC")) as store:
        proxy.is_open.clear()
        until(lambda: time.monotonic() > store.cluster.lease.stop_at)
        resumed_at = time.monotonic()
        proxy.is_open.set()
        until(lambda: store.cluster.lease.stop_at > resumed_at + 0.7)
        assert store._heartbeat.connected_since > resumed_at


def test_runs_behind_a_limit_start_in_the_order_of_their_submits(nodes):
    (a,) = nodes.serve("a", JOBS, "[pools.default]\nmin = 2\nmax = 2", lease_s=10)
    names = [str(number) for number in range(6)]
    a.client.submit("alone", ["first"])
    nodes.await_stamp("start first")
    for name in names:
        nodes.open_gate(name)
    runs = [a.client.submit("alone", [name]) for name in names]
    nodes.open_gate("first")
    for run in runs:
        run.result(30)
    assert sorted(names, key=lambda name: nodes.stamps(f"start {name}")) == names
