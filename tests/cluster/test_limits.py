"""Limits, pauses and time limits across three real nodes, judged by the jobs' own marks."""

import itertools
import json
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import rota
from support.clusters import Nodes
from support.nodes import Project, is_alive, until

RATE, PERIOD_S = 10, 0.5
CLOSED_S = 1.5

JOBS = f"""
api = rota.Limit("api", per="{{shop}}", rate="{RATE}/{PERIOD_S}s", concurrency=2)
single = rota.Limit("single", per="{{shop}}", concurrency=1)
roomy = rota.Limit("roomy", per="{{shop}}", concurrency=1000)

def span(shop, seconds):
    stamp(f"start {{shop}}")
    time.sleep(seconds)
    stamp(f"end {{shop}}")

@app.job(limit=api)
def pull(shop, seconds=0):
    span(shop, seconds)

@app.job(limit=api)
async def push(shop, seconds=0):
    span(shop, seconds)

@app.job
def brief(name, gate=None):
    stamp(f"start {{name}}")
    if gate:
        await_gate(gate)

@app.job(limit=roomy)
def call(shop, throttles=False):
    if throttles and rota.current().attempt == 1:
        stamp(f"throttled {{shop}}")
        raise rota.Throttled(after={CLOSED_S})
    stamp(f"start {{shop}}")

@app.job(limit=single)
def alone(shop, gate=None, value=None):
    stamp(f"start {{shop}}")
    if gate:
        await_gate(gate)
    stamp(f"end {{shop}}")
    return value

@app.job(limit=single, expires=0.2)
def perishable(shop):
    stamp(f"perished {{shop}}")

@app.job(limit=single)
def with_child(shop):
    "Says whether the child of any earlier attempt is still there."
    path = Path(os.path.realpath("marks")).with_name("child")
    if path.exists():
        return lives(int(path.read_text()))
    path.write_text(str(detached_process()))
    mark(f"holder {{where()}} {{os.getpid()}} {{path.read_text()}}")
    await_gate("never")
"""


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, cluster):
    folder = tmp_path_factory.mktemp("limits")
    made = Nodes(lambda name: Project(folder / name), folder, cluster)
    try:
        # The lease is long, so that no stall of a busy machine passes for a node's death.
        made.serve("abc", JOBS, "[pools.default]\nmin = 2\nmax = 2", lease_s=30)
        yield made
    finally:
        for project in made.all.values():
            project.close()


@pytest.fixture
def clients(nodes):
    return [project.client for project in nodes.all.values()]


def starts(nodes, name):
    return sorted(at for _, at in nodes.stamps(f"start {name}"))


def most_at_once(nodes, name):
    steps = [(at, 1) for at in starts(nodes, name)] + [(at, -1) for _, at in nodes.stamps(f"end {name}")]
    return max(itertools.accumulate(step for _, step in sorted(steps)))


def await_all(runs):
    return [run.result(60) for run in runs]


def test_two_jobs_on_three_nodes_share_a_rate_and_a_concurrency(nodes, clients):
    def submit(client):
        calls = [["quick"]] * 5 + [["slow", 0.2]] * 2
        return [*client.submit_many("pull", calls), *client.submit_many("push", calls)]

    began = time.monotonic()
    with ThreadPoolExecutor(3) as threads:
        await_all(itertools.chain.from_iterable(threads.map(submit, clients)))
    quick = starts(nodes, "quick")
    assert (len(quick), len(starts(nodes, "slow"))) == (30, 12)
    # A busy machine can make any mark late, and none early. So the windows are those that begin at the submit.
    assert all(at - began >= number * PERIOD_S / RATE for number, at in enumerate(quick))
    assert most_at_once(nodes, "slow") <= 2


def test_a_pause_holds_on_every_node_once_the_call_returns_even_in_a_batch(nodes, clients):
    a, b, c = clients

    def running():
        return a.runs(job="brief", state="running", limit=10_000)

    for attempt in itertools.count():
        name = f"batched{attempt}"
        for client in clients:  # only a job that has been seen to be short is batched
            await_all(client.submit_many("brief", [["warm"]] * 100)[-10:])
        until(lambda: not any(map(a.status().runs.get, ("ready", "running"))))
        runs = a.submit_many("brief", [[name, name]] * 300)
        nodes.await_stamp(f"start {name}")
        was_batched = max(Counter(run.worker for run in running()).values()) > 2
        assert b.pause(job="brief")
        held = {run.id for run in running()}
        nodes.open_gate(name)
        until(lambda: not running())
        assert all(client.pauses()[0].job == "brief" for client in clients)
        await_all([client.submit("echo") for client in clients])
        # A worker has one run that has begun, and that one waited at the gate until the pause had returned.
        done = {run.id for run in runs if run.info().state == "succeeded"}
        assert done <= held
        assert len(starts(nodes, name)) == len(done) <= 6
        assert c.resume(job="brief")
        await_all(runs)
        assert {run.info().attempts for run in runs} == {1}
        if was_batched:
            break
        assert attempt < 10, "no run was ever batched"


def test_throttled_closes_its_value_on_the_other_nodes(nodes, clients):
    first = clients[0].submit("call", ["closed", True])
    thrower, throttled_at = nodes.await_stamp("throttled closed")
    until(lambda: (info := first.info()).state != "running" or info.attempts > 1)
    others = [project.client for name, project in nodes.all.items() if name != thrower]
    runs = [run for client in others for run in client.submit_many("call", [["closed"]] * 3)]
    await_all([first, *runs])
    assert len(starts(nodes, "closed")) == 7
    assert (
        starts(nodes, "closed")[0] >= throttled_at + CLOSED_S - 0.05
    )  # the nodes read the clock over a socket


def test_a_killed_holder_frees_its_place_only_when_its_process_tree_is_gone(nodes, clients):
    runs = [clients[0].submit("with_child", ["tree"])]
    name, worker, child = nodes.all["a"].await_mark("holder").split()
    runs += [client.submit("with_child", ["tree"]) for client in clients]
    assert is_alive(int(child))
    assert [run.info().state for run in runs] == ["running", "blocked", "blocked", "blocked"]
    nodes.all[name].kill(int(worker))
    assert await_all(runs) == [False] * 4


@pytest.fixture(params=["url", "connection"])
def submit(request, nodes, clients):
    """Submits without a node, and returns the run as a node shows it."""
    if request.param == "url":
        with rota.Client(url=nodes.postgres.url(nodes.database)) as direct:
            yield lambda *args, **options: clients[0].run(direct.submit(*args, **options).id)
        return

    def in_a_transaction(*args, **options):
        with nodes.connect() as connection:
            return clients[0].submit(*args, **options, connection=connection)

    yield in_a_transaction


@pytest.fixture
def shop():
    """A value, a gate and a unique name that no other test has."""
    return os.urandom(6).hex()


@pytest.fixture
def holder(nodes, clients, shop):
    """Has the value's only place until it is called."""
    run = clients[1].submit("alone", [shop, shop])
    nodes.await_stamp(f"start {shop}")

    def release():
        nodes.open_gate(shop)
        run.result(60)

    yield release
    nodes.open_gate(shop)


def assert_expires(run):
    until(lambda: run.info().state == "cancelled")
    assert (run.info().error.partition(":")[0], run.info().attempts) == ("Expired", 0)


def test_a_submit_without_a_node_goes_by_the_limit_and_expires(nodes, submit, shop, holder):
    waiting = [submit("alone", [shop]), submit("alone", kwargs={"shop": shop}, key=shop)]
    assert submit("alone", [f"not {shop}"], {"value": 7}).result(60) == 7
    assert_expires(submit("perishable", [shop]))
    assert_expires(submit("alone", [shop], expires=0.1, key=f"own {shop}"))
    assert [run.info().state for run in waiting] == ["blocked", "blocked"]
    holder()
    await_all(waiting)
    assert (len(starts(nodes, shop)), most_at_once(nodes, shop)) == (3, 1)
    assert not nodes.stamps(f"perished {shop}")


def test_a_submit_in_sql_goes_by_the_limit_and_the_jobs_expires(nodes, clients, shop, holder):
    def submit(job, args=(), **kwargs):
        with nodes.connect() as connection:
            given = [job, json.dumps(args), json.dumps(kwargs)]
            query = "select rota.submit(%s, %s::jsonb, %s::jsonb)"
            return clients[0].run(connection.execute(query, given).fetchone()[0])

    waiting = [submit("alone", [shop]), submit("alone", shop=shop)]
    assert submit("alone", [f"not {shop}"], value=7).result(60) == 7
    assert_expires(submit("perishable", [shop]))
    assert [run.info().state for run in waiting] == ["blocked", "blocked"]
    holder()
    await_all(waiting)
    assert (len(starts(nodes, shop)), most_at_once(nodes, shop)) == (3, 1)


def test_max_delay_caps_a_debounce_which_then_keeps_its_place(submit, shop, holder):
    options = {"unique": shop, "replace": True, "delay": "1h", "max_delay": 0.3}
    run = submit("alone", [shop, None, "first"], **options)
    assert submit("alone", [shop, None, "second"], **options).id == run.id
    assert (run.info().due - run.info().created).total_seconds() == pytest.approx(0.3, abs=0.01)
    until(lambda: run.info().state == "blocked")
    behind = submit("alone", [shop])
    assert submit("alone", [shop, None, "last"], **options).id == run.id
    holder()
    assert await_all([run, behind]) == ["last", None]
    assert run.info().started < behind.info().started
    assert submit("alone", [shop], **options).id != run.id


def test_a_replace_moves_a_run_to_the_value_of_its_new_arguments(submit, shop, holder):
    run = submit("alone", [shop], unique=shop)
    assert submit("alone", [f"not {shop}", None, "moved"], unique=shop, replace=True).id == run.id
    assert run.result(60) == "moved"


def test_unique_for_keeps_the_name_until_its_time_is_up_and_the_run_has_ended(nodes, clients, submit, shop):
    kept = submit("echo", unique=f"long {shop}", unique_for="1h")
    kept.result(60)
    for way in (submit, clients[2].submit):
        assert way("echo", unique=f"long {shop}", unique_for="1h").id == kept.id
    with pytest.raises(rota.Refused, match="another job"):
        submit("where", unique=f"long {shop}")

    options = {"unique": shop, "unique_for": 0.001}
    running = submit("alone", [shop, shop], **options)
    nodes.await_stamp(f"start {shop}")
    assert submit("alone", [shop], **options).id == running.id
    nodes.open_gate(shop)
    running.result(60)
    assert submit("alone", [shop], **options).id != running.id


def test_idle_limits_leave_no_row(nodes, clients):
    await_all([client.submit("pull", ["last"]) for client in clients])
    with nodes.connect(autocommit=True) as connection:
        query = "select name from rota.gates union all select gate from rota.wakeups"
        until(lambda: not connection.execute(query).fetchall())
