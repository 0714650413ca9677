"""Which run starts when: keys, order, priority and concurrency."""

import itertools
import sys
from collections import defaultdict

import pytest

from support.nodes import until

APP = """
def visit(user, label):
    mark(f"in {user} {label}")
    time.sleep(0.001)
    mark(f"out {user} {label}")

@app.job(key="user:{user}")
def sync(user, label=None):
    visit(user, label)

@app.job(key="user:{user}")
async def sync_async(user, label=None):
    visit(user, label)

@app.job(key="{tenant}/{user}")
def scoped(user, tenant="main"):
    pass

def fails_once(name):
    mark(f"try {name}")
    if name.endswith("A") and rota.current().attempt == 1:
        raise RuntimeError

app.job(fails_once, name="in_order", key="o", ordered=True, retries=1, backoff="1h")
app.job(fails_once, name="any_order", key="a", retries=1, backoff="1h")
app.job(held.function, name="limited", concurrency=2)
app.job(held.function, name="single", pool="single")
app.job(held.function, name="urgent", pool="single", priority=5)
"""
CONFIG = """
[pools.default]
min = 4
max = 4

[pools.single]
max = 1

[jobs.sync_program]
command = 'echo "in $ROTA_ARG_USER $ROTA_ARG_LABEL" >> marks; echo "out $ROTA_ARG_USER $ROTA_ARG_LABEL" >> marks'
params = ["user", "label"]
key = "user:{user}"
"""
SUBMITTER = """
import sys, rota
from concurrent.futures import ThreadPoolExecutor

def submit(n):
    user = n % 4 if n % 5 else str(n % 4)
    job = ["sync", "sync_async", "sync_program"][n % 3]
    return rota.Client(timeout=30).submit(job, [user, f"{sys.argv[1]}-{n}"])

with ThreadPoolExecutor(4) as threads:
    for run in list(threads.map(submit, range(60))):
        run.result(60)
"""


@pytest.fixture(scope="module")
def client(shared_project):
    return shared_project.serve(APP, CONFIG)


def marked(project, prefix):
    return [mark.removeprefix(prefix) for mark in project.marks if mark.startswith(prefix)]


def test_keys_never_overlap_under_concurrent_clients(client, shared_project):
    submitters = [shared_project.spawn(sys.executable, "-c", SUBMITTER, name) for name in "abc"]
    assert [submitter.wait(90) for submitter in submitters] == [0, 0, 0]
    seen = defaultdict(list)
    for step, user, label in (m.split() for m in shared_project.marks if m.startswith(("in ", "out "))):
        seen[user].append((step, label))
    for user in "0123":
        runs = client.runs(key=f"user:{user}")[::-1]
        assert len(runs) == 45
        assert seen[user] == [(step, run.args[1]) for run in runs for step in ("in", "out")]
        assert all(first.ended <= second.started for first, second in itertools.pairwise(runs))


def test_one_key_however_the_run_is_submitted(client, shared_project):
    runs = [
        client.submit("scoped", [7]),
        client.submit("scoped", ["7", "main"]),
        client.submit("scoped", kwargs={"user": 7.0}),
        *client.submit_many("scoped", [[7], {"user": "7"}]),
        client.run(int(shared_project.rota("submit", "scoped", "user=7").stdout)),
    ]
    assert {run.info().key for run in runs} == {"main/7"}
    assert client.submit("scoped", [7], key="mine").info().key == "mine"


def test_replace_moves_a_run_to_the_key_of_its_new_arguments(client):
    run = client.submit("scoped", [1], delay="1h", unique="moved")
    client.submit("scoped", [2], delay="1h", unique="moved", replace=True)
    assert run.info().key == "main/2"


def test_a_held_key_blocks_only_its_own_runs_which_keep_their_order(client, shared_project):
    holder = client.submit("held", ["key-0"], key="k")
    shared_project.await_mark("start key-0")
    behind = [client.submit("held", [f"key-{n}"], key="k", priority=n) for n in (1, 2, 3)]
    assert [run.info().state for run in behind] == ["blocked"] * 3
    assert f"run {holder.id}" in behind[0].why().lower()
    assert client.submit("echo", [1], key="other").result(30) == 1
    behind[0].cancel()
    for n in range(4):
        shared_project.open_gate(f"key-{n}")
    behind[-1].result(30)
    assert marked(shared_project, "start key-") == ["0", "2", "3"]


def test_an_ordered_run_keeps_its_key_through_back_off(client, shared_project):
    a, b, c = client.submit_many("in_order", [["oA"], ["oB"], ["oC"]])
    until(a.attempts)
    assert [run.info().state for run in (a, b, c)] == ["scheduled", "blocked", "blocked"]
    a.retry()
    c.result(30)
    assert marked(shared_project, "try o") == ["A", "A", "B", "C"]


def test_other_runs_give_their_key_up_during_back_off(client):
    a, b = client.submit_many("any_order", [["aA"], ["aB"]])
    b.result(30)
    assert a.info().state == "scheduled"


def test_higher_priority_starts_first(client, shared_project):
    client.submit("single", ["p-first"])
    shared_project.await_mark("start p-first")
    runs = []
    for job, name, priority in [
        ("single", "low", -1),
        ("single", "plain", None),
        ("urgent", "urgent", None),
        ("single", "top", 9),
        ("urgent", "demoted", 0),
    ]:
        shared_project.open_gate(f"p-{name}")
        runs.append(client.submit(job, [f"p-{name}"], priority=priority))
    assert {run.info().state for run in runs} == {"ready"}
    shared_project.open_gate("p-first")
    for run in runs:
        run.result(30)
    assert marked(shared_project, "start p-") == ["first", "top", "urgent", "plain", "demoted", "low"]


def test_concurrency_limits_one_job_only(client, shared_project):
    runs = client.submit_many("limited", [[f"c-{n}"] for n in range(4)])
    shared_project.await_mark("start c-", 2)
    assert client.submit("echo", [1]).result(30) == 1
    assert [run.info().state for run in runs] == ["running", "running", "ready", "ready"]
    assert "concurrency" in runs[2].why()
    shared_project.open_gate("c-0")
    shared_project.await_mark("start c-", 3)
    assert [run.info().state for run in runs] == ["succeeded", "running", "running", "ready"]
    for n in range(4):
        shared_project.open_gate(f"c-{n}")
    assert runs[3].result(30) == "c-3"
