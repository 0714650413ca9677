"""Clients that have nothing but the database's URL."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import rota
from bench.harness.delay_proxy import DelayProxy
from rota_protocol.client.transport import in_haste
from support.nodes import until
from support.postgres import PASSWORD


def url_of(nodes, port=None):
    return nodes.postgres.url(nodes.database, port)


def stored(nodes):
    with nodes.connect() as connection:
        return connection.execute("select count(*) from rota.runs").fetchone()[0]


def test_submits_are_stored_while_all_nodes_are_down(nodes):
    (a,) = nodes.serve("a")
    a.stop()
    client = rota.Client(url=url_of(nodes))
    first = client.submit("echo", [1], unique="name", delay="1h")
    assert client.submit("echo", [2], unique="name", replace=True).id == first.id
    many = client.submit_many("echo", [[3], [4]], key="k")
    by_config = int(a.rota("submit", "echo", "value:=5").stdout)
    with pytest.raises(
        rota.Unavailable, match=r"no node is running on postgresql://127.* \(nothing was stored"
    ):
        rota.Client(url=url_of(nodes), timeout=0.5).cancel(first.id)
    # A wait that outlasted its own timeout would meet the client's, and raise Unavailable.
    for url in (url_of(nodes), url_of(nodes, 1)):
        with pytest.raises(TimeoutError, match=r"no node is running|cannot reach"):
            rota.Client(url=url, timeout=2.5).run(first.id).result(0.1)
    a.rota("status", code=3)
    assert "is stored, and will run" in a.rota("submit", "echo", "--wait", code=3).stderr
    with in_haste(), pytest.raises(rota.Unavailable, match="no node is running"):
        rota.Client(url=url_of(nodes), timeout="1h").status()
    a.start()
    assert [run.result(30) for run in (first, *many, client.run(by_config))] == [2, 3, 4, 5]
    assert [client.run(run.id).wait(30).state for run in client.runs()] == ["succeeded"] * 5
    assert client.status().runs == dict.fromkeys(rota.State, 0) | {"succeeded": 5}


def test_a_client_that_is_first_at_a_restored_store_gets_no_forgotten_id(nodes):
    (a,) = nodes.serve("a")
    forgotten = a.client.submit("echo").id
    a.stop()
    with nodes.connect() as connection:
        connection.execute("delete from rota.runs; alter sequence rota.run_ids restart")
        connection.execute("update rota.meta set origin = 'another server'")
    assert rota.Client(url=url_of(nodes)).submit("echo").id > forgotten


def test_a_client_with_no_node_in_its_home_uses_the_database(nodes, monkeypatch, tmp_path):
    (a,) = nodes.serve("a")
    web = nodes.make("web")
    monkeypatch.chdir(web.folder)
    assert rota.Client().submit("where").result(30) == "a"
    assert web.json("status")["pid"] == a.node.pid
    with pytest.raises(rota.Unavailable, match="no node is running at"):
        rota.Client(tmp_path / "another project's home", 0.05).submit("where")
    assert "no node is running at" in web.rota("submit", "--", "true", code=3).stderr
    assert "only on the machine" in web.rota("--url", url_of(nodes), "submit", "--", "true", code=2).stderr
    assert "--url" in web.rota("--url", url_of(nodes), "stop", code=2).stderr
    assert not web.home.exists()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROTA_DATABASE", url_of(nodes))
    app = rota.App()
    assert app.job(name="where")(lambda: None).submit().result(30) == "a"


def test_a_submit_takes_one_round_trip_and_follows_a_deploy(nodes):
    (a,) = nodes.serve("a", "@app.job(key='old:{n}')\ndef step(n): ...")
    with DelayProxy(nodes.postgres.port, 0.001) as proxy:
        client = rota.Client(url=url_of(nodes, proxy.port))
        client.submit("step", [1])
        before = sum(proxy.round_trips().values())
        client.submit("step", [1], unique="name", replace=True, delay="1h", headers={"a": "b"})
        client.submit_many("step", [[n] for n in range(100)])
        assert sum(proxy.round_trips().values()) - before == 2

        for code, args in (("step(n)", [2]), ("step(n, m)", [2, 3])):
            nodes.make("a", f"@app.job(key='new:{{n}}')\ndef {code}: ...")
            a.rota("reload")
            assert a.client.run(client.submit("step", args).id).info().key == "new:2"
        client.close()


def test_a_submit_whose_reply_is_lost_is_stored_once(nodes):
    nodes.serve("a")
    proxy = nodes.proxy()
    client = rota.Client(url=url_of(nodes, proxy.port))
    client.submit("echo")
    proxy.loses_commit_after = b"submit_calls"
    runs = client.submit_many("echo", [[1], [2]])
    assert ([run.result(30) for run in runs], proxy.commits_lost, stored(nodes)) == ([1, 2], 1, 3)

    proxy.is_open.clear()
    with pytest.raises(rota.Unavailable, match="no answer within") as raised:
        rota.Client(url=url_of(nodes, proxy.port), timeout=0.2).submit("echo")
    assert raised.value.maybe_stored


def test_calls_last_through_an_outage_and_find_the_primary_among_several_hosts(nodes):
    (a,) = nodes.serve("a")
    old, new = nodes.proxy(), nodes.proxy()
    client = rota.Client(url=url_of(nodes, f"{old.port},127.0.0.1:{new.port}"), timeout=30)
    later = client.submit("echo", [1], delay="1h")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(later.result, 60)
        later.info()
        old.close()
        assert client.submit("echo", [2]).result(30) == 2

        nodes.postgres.stop()
        with pytest.raises(rota.Unavailable, match=r"cannot reach .* \(nothing was stored") as raised:
            rota.Client(url=url_of(nodes), timeout=0.2).submit("echo")
        assert PASSWORD not in str(raised.value)
        submitting = threads.submit(client.submit, "echo", [3])
        nodes.postgres.start()
        later.reschedule(delay=0)
        assert (waiting.result(), submitting.result().result(30)) == (1, 3)
    assert "Traceback" not in a.log


def test_results_come_without_notifications_and_after_the_death_of_the_node_that_was_asked(nodes):
    (a,) = nodes.serve("a")
    proxy = nodes.proxy()
    proxy.drops_notifications = True
    client = rota.Client(url=url_of(nodes, proxy.port), timeout=30)
    later = client.submit("echo", [1], delay="1h")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(later.result, 60)
        later.info()
        (b,) = nodes.serve("b")
        a.kill_tree()
        b.client.run(later.id).reschedule(delay=0)
        assert waiting.result() == 1


def test_the_node_that_runs_a_run_answers_for_its_output(nodes):
    nodes.serve("a")
    nodes.serve("b", "@app.job\ndef chatty():\n    print('hello')\n    await_gate('chatty')")
    run = rota.Client(url=url_of(nodes)).submit("chatty")
    until(run.output)
    assert {run.output() for _ in range(20)} == {"hello\n"}


def test_any_number_of_callers_share_five_connections(nodes):
    nodes.serve("a")
    client = rota.Client(url=url_of(nodes), timeout=30)
    gate = client.submit("held", ["gate"])
    submitted = threading.Semaphore(0)

    def submit_and_wait(n):
        run = client.submit("echo", [n])
        submitted.release()
        gate.wait(60)
        return run.result(60)

    with ThreadPoolExecutor(100) as threads, nodes.connect(autocommit=True) as connection:
        results = threads.map(submit_and_wait, range(100))
        assert all(submitted.acquire(timeout=60) for _ in range(100))
        count = (
            "select count(*) from pg_stat_activity where application_name = 'rota client' and datname = %s"
        )
        assert 2 <= connection.execute(count, [nodes.database]).fetchone()[0] <= 5
        nodes.open_gate("gate")
        assert list(results) == list(range(100))
        client.close()
        until(lambda: connection.execute(count, [nodes.database]).fetchone()[0] == 0)


def test_a_role_needs_only_the_documented_rights(nodes):
    nodes.serve("a")
    role = f"web_{nodes.database}"
    url = url_of(nodes).replace("//rota:", f"//{role}:")
    client = rota.Client(url=url)
    with nodes.connect(autocommit=True) as owner:
        with pytest.raises(rota.Refused, match="cannot log in"):
            client.submit("echo")
        owner.execute(f"create role {role} login password '{PASSWORD}'")
        with pytest.raises(rota.Forbidden, match="grant usage"):
            client.submit("echo")
        owner.execute(f"grant usage on schema rota to {role}")
        run = client.submit("echo", [1], unique="name", delay="1h")
        client.submit("echo", [2], unique="name", replace=True)
        with pytest.raises(rota.Forbidden, match="`execute` on its function `ask`"):
            run.info()
        owner.execute(f"grant execute on function rota.ask to {role}")
    assert run.result(30) == 2
    with pytest.raises(rota.Forbidden):
        client.add_job("program", command=["true"])
    rota.Client(url=url_of(nodes)).add_job("program", command=["true"])
    with psycopg.connect(url) as connection, pytest.raises(psycopg.errors.InsufficientPrivilege):
        connection.execute("select from rota.runs")


def test_a_client_finds_the_schema_and_never_makes_or_migrates_one(nodes):
    url = url_of(nodes)
    with pytest.raises(rota.Unavailable, match="has no Rota store"):
        rota.Client(url=url, timeout=0.2).submit("echo")
    odd = 'jobs: 100% {"é"}'
    nodes.serve("a", config=f"schema = '{odd}'")
    assert rota.Client(url=url.replace("postgresql", "postgresql+asyncpg")).submit("where").result(30) == "a"
    with nodes.connect(autocommit=True) as connection:
        assert connection.execute("select to_regnamespace('rota')").fetchone() == (None,)
        assert rota.Client(url=url).submit("where", connection=connection).result(30) == "a"
        connection.execute("create schema old; create function old.submit_encoded() returns int return 1")
    with pytest.raises(rota.Refused, match="several Rota stores"):
        rota.Client(url=f"{url}?sslmode=disable").status()
    with pytest.raises(rota.Refused, match="older than this client"):
        rota.Client(url=f"{url}?schema=old&sslmode=disable").submit("echo")


def test_clients_work_behind_pgbouncer(nodes, pgbouncer_port):
    nodes.serve("a", port=pgbouncer_port, lease_s=10)

    async def main():
        client = rota.AsyncClient(url=url_of(nodes, pgbouncer_port), timeout=30)
        runs = await asyncio.gather(*(client.submit("echo", [n], key=n % 3) for n in range(30)))
        return await asyncio.gather(*(run.result(30) for run in runs))

    assert asyncio.run(main()) == list(range(30))


def test_a_job_and_its_program_call_their_own_node_whatever_the_url(nodes):
    code = """
    other = rota.App(url="postgresql://127.0.0.1:1/nothing")

    @app.job
    def parent():
        return other.job(name="echo")(lambda value: None).submit(1).result()

    @app.job
    def by_url(url):
        return rota.Client(url=url).submit("echo", [2], delay="1h").cancel(), os.getpid()
    """
    a = nodes.make("a", code, f"[jobs.program]\ncommand = ['{sys.executable}', '-m', 'rota', 'jobs']")
    a.env["ROTA_URL"] = "postgresql://127.0.0.1:1/nothing"
    client = a.start()
    first, second = (client.submit("by_url", [url_of(nodes)]).result(30) for _ in range(2))
    assert first == second
    assert (client.submit("parent").result(30), client.submit("program").result(30)) == (1, 0)
    assert "ROTA_URL names another host" in a.log


def test_a_node_with_no_store_of_its_own_serves_the_database_of_its_clients(nodes, project):
    url = f"{url_of(nodes)}?schema=jobs".replace("postgresql", "postgresql+asyncpg")
    (project.folder / ".env").write_text(f"ROTA_URL={url}")
    project.write(config="env_file = '.env'\n[pools.default]\nmin = 1")
    with rota.serve(config=project.folder / "rota.toml", home=project.folder / "embedded") as embedded:
        assert "postgresql" not in embedded.status().store
    project.start()
    project.rota("reload")
    assert rota.Client(url=url).submit("echo", [1]).result(30) == 1
    assert "ROTA_URL" not in project.log
    project.stop()

    (project.folder / "embedded/rota.db").rename(project.home / "rota.db")
    assert "postgresql" not in project.start().status().store
    assert "but this node keeps its runs in SQLite" in project.log
