"""Submitting inside the caller's own transaction, and moving a SQLite store over."""

import asyncio
import json
from datetime import date
from decimal import Decimal

import psycopg
import pytest
from psycopg.rows import dict_row

import rota
from support.nodes import until

JOBS = """
@app.job(key="user:{user_id}/{part}", priority=3)
def sync(user_id, part="all", *, dry=False):
    return [user_id, part, dry]
"""


def sql_submit(connection, arguments, *values):
    return connection.execute(f"select rota.submit({arguments})", values).fetchone()[0]


def test_sql_submits_follow_the_transaction_and_the_jobs_options(nodes):
    client = nodes.serve("a", JOBS)[0].client
    with nodes.connect() as connection:
        dropped = sql_submit(connection, """'sync', kwargs => '{"user_id": 7}'::jsonb""")
        assert client.submit("sync", [7]).result(30) == [7, "all", False]
        connection.rollback()
        kept = sql_submit(connection, """'sync', '[7]', '{"dry": true}'""")
        later = sql_submit(connection, "'echo', key => 'own', due => now() + interval '400 days'")
    assert client.run(kept).result(30) == [7, "all", True]
    assert (client.run(kept).info().key, client.run(kept).info().priority) == ("user:7/all", 3)
    assert (client.run(later).info().state, client.run(later).info().key) == ("scheduled", "own")
    with pytest.raises(rota.NotFound):
        client.run(dropped).info()
    assert client.status().runs == dict.fromkeys(rota.State, 0) | {"succeeded": 2, "scheduled": 1}

    with nodes.connect(autocommit=True) as connection:
        values = [
            7,
            "7",
            7.0,
            -0.25,
            10**18,
            True,
            None,
            "é '\"\\",
            [1, "a\n", 2.0],
            {"b": [], "a": {"é": None}},
        ]
        for value in values:
            in_sql = sql_submit(connection, "'sync', %s::jsonb, due => '9000-01-01'", json.dumps([value]))
            assert client.run(in_sql).info().key == client.submit("sync", [value], delay="1h").info().key
        for arguments, cause in {
            "'snyc'": "unknown job",
            "'rota.program'": "unknown job",
            "'sync'": "missing 'user_id'",
            "'sync', '[1, 2, 3]'": "at most 2",
            """'sync', '[1]', '{"user_id": 1}'""": "twice",
            """'sync', '[1]', '{"wet": 1}'""": "no argument 'wet'",
            "'sync', '{}'": "JSON array",
            "'sync', '[1]', key => ''": "1 to 500",
            "'sync', '[1]', due => 'infinity'": "between the years",
            f"'echo', '{'[' * 103}{']' * 103}'": "nested",
        }.items():
            with pytest.raises(psycopg.errors.InvalidParameterValue, match=cause):
                sql_submit(connection, arguments)


def test_submits_without_a_node_fill_in_fields_and_keep_secrets_hidden(nodes):
    code = """
    from dataclasses import dataclass

    @dataclass(frozen=True)
    class Invoice:
        customer: int

    @app.job(key="customer:{invoice.customer}", secret=["card"])
    def bill(card, invoice: Invoice = Invoice(1)): ...
    """
    client = nodes.serve("a", code)[0].client
    alias = client.add_job("alias", method="bill")
    with nodes.connect() as connection:
        ids = [
            sql_submit(connection, """'alias', '["4242", {"customer": 7}]'"""),
            sql_submit(connection, """'alias', kwargs => '{"card": "4242"}'"""),
            client.submit("alias", ["4242", {"customer": 8}], connection=connection).id,
        ]
    with (
        nodes.connect() as connection,
        pytest.raises(psycopg.Error, match=r"needs argument 'invoice\.customer'"),
    ):
        sql_submit(connection, """'alias', '["4242", {}]'""")
    assert [client.run(one).wait(30).key for one in ids] == ["customer:7", "customer:1", "customer:8"]
    alias.remove()
    assert "4242" not in str([(info.args, info.kwargs) for info in client.runs()])


def test_a_unique_twin_waits_for_the_transaction_that_found_it(nodes):
    client = nodes.serve("a")[0].client
    twin = client.submit("echo", delay="1h", unique="name")
    with nodes.connect() as connection:
        assert sql_submit(connection, "'echo', unique_name => 'name'") == twin.id
        with pytest.raises(rota.Unavailable, match="open transaction"):
            rota.Client(nodes.all["a"].home, timeout=0.3).submit("echo", unique="name")
        twin.reschedule(delay=0)
        until(lambda: twin.info().state == "ready")
        assert client.submit("echo", [1]).result(30) == 1
        assert twin.info().state == "ready"
    twin.result(30)


def test_python_submits_over_the_callers_connection(nodes):
    (a,) = nodes.serve("a", JOBS)
    app = rota.App(home=a.home)

    @app.job
    def sync(user_id, part="all", *, dry=False): ...

    with nodes.connect(row_factory=dict_row) as connection:
        sync.options(connection=connection).submit(1)
        connection.rollback()
        run = sync.options(connection=connection, unique="u").submit(
            Decimal("1.50"), date(2030, 1, 2), dry=b"\0"
        )
        again = sync.options(connection=connection, unique="u").submit(2)
    assert (again.id, again.existed, run.existed) == (run.id, True, False)
    assert run.result(30) == [Decimal("1.50"), date(2030, 1, 2), b"\0"]
    assert [info.key for info in a.client.runs()] == ["user:1.50/2030-01-02"]

    async def submit():
        async with await psycopg.AsyncConnection.connect(nodes.postgres.url(nodes.database)) as connection:
            return (await sync.options(connection=connection, delay="1h").submit_async(3)).id

    assert a.client.run(asyncio.run(submit())).info().state == "scheduled"
    with nodes.connect() as connection:
        for job, options in [("echo", {"priority": 2**40}), ("e\0", {}), ("echo", {"kwargs": {"\0": 1}})]:
            with pytest.raises(rota.Refused):
                a.client.submit(job, connection=connection, **options)
    with nodes.connect() as connection, pytest.raises(rota.NotFound, match="unknown job"):
        a.client.submit("nothing", connection=connection)


def test_a_replace_takes_effect_at_the_commit_and_holds_nobody_up_until_then(nodes):
    (a,) = nodes.serve("a", "@app.job(pool='none')\ndef parked(value): ...")
    client = a.client
    holder = client.submit("parked", [1], key="k", unique="name")
    behind = client.submit("echo", [2], key="k")
    until(lambda: (holder.info().state, behind.info().state) == ("ready", "blocked"))
    with nodes.connect() as connection:
        for value in (3, 4):
            client.submit("parked", [value], unique="name", replace=True, delay="1h", connection=connection)
            connection.rollback()
        for value in (5, 6):
            client.submit("parked", [value], unique="name", replace=True, delay="1h", connection=connection)
        assert client.submit("echo", [7]).result(30) == 7
        assert (holder.info().args, behind.info().state) == ([1], "blocked")
    assert behind.result(30) == 2
    assert (holder.info().args, holder.info().state, holder.info().key) == ([6], "scheduled", None)
    assert client.status().runs == dict.fromkeys(rota.State, 0) | {"succeeded": 2, "scheduled": 1}
    with nodes.connect() as connection:
        assert (
            connection.execute("select from rota.replacements union all select from rota.wakeups").rowcount
            == 0
        )


def test_migrate_moves_everything_or_nothing(project, postgres):
    code = JOBS + "\n@app.job(retries=1, backoff=0)\ndef broken():\n    print('said')\n    raise KeyError(1)"
    client = project.serve(code)
    broken = client.submit("broken")
    with pytest.raises(rota.RunFailed):
        broken.result(30)
    waiting = client.submit("sync", [7], delay="400d", unique="name")
    program = client.run(int(project.rota("submit", "--in", "1h", "--", "true").stdout))
    client.add_job("hourly", method="echo", interval="1h")
    client.job("echo").disable()
    before = (client.runs()[1:], client.jobs(), broken.attempts(), broken.output(), client.status().runs)
    (group,) = client.failures()
    url = postgres.url(postgres.new_database())
    assert "stop it first" in project.rota("migrate", "--to", url, code=2).stderr
    project.stop()

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(
            """create function refuse() returns event_trigger language plpgsql as $$ begin raise 'no room'; end $$;
               create event trigger refuse on ddl_command_start when tag in ('ALTER SEQUENCE')
               execute function refuse()"""
        )
        assert "nothing was moved" in project.rota("migrate", "--to", url, code=2).stderr
        assert connection.execute("select to_regnamespace('rota')").fetchone() == (None,)
        connection.execute("drop event trigger refuse")

    assert project.json("migrate", "--to", url)["runs"] == 3
    assert "moved to PostgreSQL" in project.rota("serve", code=2).stderr
    project.env["ROTA_DATABASE"] = url
    client = project.start()
    after = (client.runs()[1:], client.jobs(), broken.attempts(), broken.output(), client.status().runs)
    assert [(one.cause, one.failed, sum(one.trend)) for one in client.failures()] == [(group.cause, 1, 2)]
    assert after[:1] + after[2:] == before[:1] + before[2:]
    assert [(job.name, job.status, job.next_due) for job in after[1]] == [
        (job.name, job.status, job.next_due) for job in before[1]
    ]
    assert client.submit("sync", [8], unique="name").id == waiting.id
    assert client.submit("echo").id == program.id + 1
    for run in (waiting, program):
        run.reschedule(delay=0)
    assert (waiting.result(30), program.result(30)) == ([7, "all", False], 0)
