"""The promises of one node, across three."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

import rota
from rota_protocol.messages import requests
from rota_protocol.messages.history import Chart, Spans
from support.nodes import until

WORK = """
def span(name):
    stamp(f"start {name}")
    time.sleep(0.004)
    stamp(f"end {name}")

@app.job(key="user:{user}")
def keyed(user):
    span(f"user{user}")

@app.job(concurrency=2)
def limited():
    span("limited")

@app.job(cron="* * * * * *", enabled=False)
def tick():
    mark(f"due {rota.current().due.timestamp()}")
    span("tick")

@app.job(next_delay=lambda previous: 0.02, enabled=False)
def paced():
    span("paced")
"""


def most_at_once(nodes, name):
    steps = [(at, 1) for _, at in nodes.stamps(f"start {name}")] + [
        (at, -1) for _, at in nodes.stamps(f"end {name}")
    ]
    return max(itertools.accumulate(step for _, step in sorted(steps)))


def test_keys_limits_and_names_hold_while_every_node_takes_submits(nodes):
    projects = nodes.serve("abc", WORK, "[pools.default]\nmin = 2\nmax = 2")

    def submit(project):
        client = project.client
        runs = [client.submit("keyed", [number % 4]) for number in range(40)]
        runs += client.submit_many("limited", [[]] * 20)
        return runs, {name: client.submit("echo", delay="1h", unique=name).id for name in "vwxyz"}

    with ThreadPoolExecutor(3) as threads:
        submitted = list(threads.map(submit, projects))
    for run in itertools.chain.from_iterable(runs for runs, _ in submitted):
        run.result(60)
    assert submitted[0][1] == submitted[1][1] == submitted[2][1]
    assert [len(nodes.stamps(f"start user{user}")) for user in range(4)] == [30] * 4
    assert [most_at_once(nodes, f"user{user}") for user in range(4)] == [1] * 4
    assert (len(nodes.stamps("start limited")), most_at_once(nodes, "limited") <= 2) == (60, True)
    assert projects[0].client.status().runs == dict.fromkeys(rota.State, 0) | {
        "succeeded": 180,
        "scheduled": 5,
    }


def test_schedules_fire_once_and_obey_any_node(nodes):
    a, b, c = (project.client for project in nodes.serve("abc", WORK))
    for name in ("tick", "paced"):
        a.job(name).enable()
    nodes.await_stamp("end tick", 3)
    nodes.await_stamp("end paced", 5)
    for name in ("tick", "paced"):
        b.job(name).disable()
        assert (c.job(name).status, c.job(name).is_executing, c.job(name).next_due) == (
            "inactive",
            False,
            None,
        )
        assert most_at_once(nodes, name) == 1
    dues = [line for line in nodes.all["a"].marks if line.startswith("due")]
    assert len(dues) == len(set(dues))


ONLY_B = """
@app.job
def only_b(name):
    print("said on b")
    return held(name)
"""


def test_any_node_can_submit_await_cancel_and_read_any_run(nodes):
    (a,), (b,) = nodes.serve("a"), nodes.serve("b", ONLY_B)
    finishing, cancelled = (a.client.submit("only_b", [name]) for name in ("one", "two"))
    b.await_mark("start", 2)
    assert "another node" in finishing.why()
    assert cancelled.cancel()
    with pytest.raises(rota.RunCancelled):
        cancelled.result(30)
    b.open_gate("one")
    assert (finishing.result(30), finishing.output()) == ("one", "said on b\n")

    a.client.add_job("alias", method="only_b", args=["three"])
    job = b.client.job("alias")
    job.trigger()
    b.await_mark("start three")
    with ThreadPoolExecutor(1) as thread:
        disabled = thread.submit(a.client.job("alias").disable)
        until(lambda: job.status == "terminating")
        b.open_gate("three")
        disabled.result(30)

    status = a.json("status")
    assert [(node["is_self"], node["status"]) for node in status["nodes"]].count((True, "active")) == 1
    assert {node["pid"] for node in status["nodes"]} == {a.node.pid, b.node.pid}
    assert all(node["name"] in a.rota("status").stdout for node in status["nodes"])


def test_pools_and_one_off_programs_stay_on_their_nodes(nodes):
    placed = '[jobs.where]\npool = "big"\n'
    (a,), (b,) = nodes.serve("a", config=placed), nodes.serve("b", config=placed + "[pools.big]\nmin = 1\n")
    assert {run.result(30) for run in a.client.submit_many("where", [[]] * 10)} == {"b"}
    run_id = a.rota("submit", "--in", "1h", "--", "sh", "-c", "echo $ROTA_HOME").stdout.strip()
    a.stop()
    run = b.client.run(int(run_id))
    run.reschedule(delay=0)
    until(lambda: run.info().state == "ready")
    a.start()
    run.result(30)
    assert run.output().strip() == str(a.home)


def test_mixed_versions_do_not_undo_each_others_schedules(nodes):
    def version(cron, extra):
        return f"@app.job(cron={cron!r})\ndef report(): pass\n@app.job(interval='1h')\ndef {extra}(): pass\n"

    (old,) = nodes.serve("a", version("0 0 1 1 *", "dropped"), 'timezone = "UTC"')
    kept = old.client.job("dropped").next_due
    (new,) = nodes.serve("b", version("0 0 1 6 *", "added"), 'timezone = "UTC"')
    old.stop()
    old.start()
    for client in (old.client, new.client):
        assert (client.job("report").next_due.month, client.job("dropped").next_due) == (6, kept)
        assert client.job("added").status == "active"
    nodes.make("a", version("0 0 1 6 *", "added"), 'timezone = "UTC"').rota("reload")
    until(lambda: new.client.job("dropped").next_due is None)


def test_a_schedule_keeps_its_time_while_its_only_node_is_down(nodes):
    (a,), (b,) = nodes.serve("a"), nodes.serve("b", "@app.job(interval='1h')\ndef hourly(): pass", lease_s=2)
    due = a.client.job("hourly").next_due
    b.stop()
    until(lambda: a.client.job("hourly").status == "inactive")
    assert b.start().job("hourly").next_due == due


def test_a_copy_of_a_nodes_home_is_reported(nodes):
    (a,), b = nodes.serve("a"), nodes.make("b")
    b.home.mkdir()
    (b.home / "node").write_text((a.home / "node").read_text())
    assert "2 nodes are named" in b.start().status().problems[0]


def test_output_failures_charts_and_workers_show_on_every_node(nodes):
    code = """
    @app.job
    def chatty():
        print("first")
        rota.current().progress(3, 4)
        await_gate("more")
        print("second")
        await_gate("end")
        raise KeyError(7)
    """
    (a,) = nodes.serve("a", code)
    run_id = a.client.submit("chatty").id
    until(lambda: a.client.run(run_id).info().progress)
    (b,) = nodes.serve("b", code)
    part = b.client.ask(requests.GetOutput(id=run_id), requests.OutputPart)
    assert (part.data, part.is_awaited) == (b"", True)
    assert b.rota("logs", run_id).stdout == "first\n"
    a.open_gate("more")
    following = requests.GetOutput(id=run_id, offset=len("first\n"))
    until(lambda: b.client.ask(following, requests.OutputPart).data == b"second\n")
    assert b.client.ask(following, requests.OutputPart).progress == (3, 4)
    a.open_gate("end")
    ended = b.client.run(run_id).wait(30)
    worker = next(one for one in a.client.status().workers if one.id == ended.worker)
    a.stop()
    b.client.submit("where").result(30)
    assert b.client.run(run_id).output() == "first\nsecond\n"
    assert [(group.run, sum(group.trend)) for group in b.client.failures()] == [(run_id, 1)]
    periods = b.client.ask(requests.GetChart(), Chart).periods
    assert (sum(one.failed for one in periods), sum(one.succeeded for one in periods)) == (1, 1)
    names = b.client.ask(requests.GetSpans(), Spans).workers
    assert names[worker.id].pid == worker.pid
    assert len({name.node for name in names.values()}) == 2


def test_nodes_in_different_zones_are_told_so_and_agree_on_one(nodes):
    (a,), (b,) = (
        nodes.serve(name, config=f'timezone = "{zone}"') for name, zone in [("a", "UTC"), ("b", "Asia/Tokyo")]
    )
    a.client.add_job("daily", method="echo", cron="0 9 * * *")
    assert a.client.job("daily").next_due == b.client.job("daily").next_due
    for project in (a, b):
        assert any("time zones differ" in problem for problem in project.client.status().problems)
    assert "time zones differ" in b.log
    with nodes.connect(autocommit=True) as connection:
        version = connection.execute("select catalog_version from rota.meta").fetchone()
        for project in (a, b, a, b):
            project.client.jobs()
        assert connection.execute("select catalog_version from rota.meta").fetchone() == version
