"""Workflows on a real node: kills, shared workers, and the command line."""

import pytest

import rota
from rota_protocol.messages import requests
from support.nodes import TIMEOUT_S, until

JOBS = """
import asyncio

def work(name):
    mark(f"{name} {os.getpid()}")
    if name.endswith("held"):
        await_gate(name)
    return name

@app.job
def flow(name):
    return [rota.step(part, work, f"{name}-{part}") for part in ("first", "held", "last")]

def order(name):
    rota.sleep("nap", 0.01)
    pages = rota.gather("pages", "echo", [[name], [2]])
    return [pages, rota.receive("paid")]

app.job(order)
app.job(order, name="in_thread", pool="shared")

@app.job(pool="shared")
async def in_slot(name):
    first = rota.call_async("first", "echo", name)
    second = rota.step_async("second", asyncio.sleep, 0.05, 2)
    *pages, paid = await asyncio.gather(first, second, rota.receive_async("paid"))
    return [pages, paid]
"""


@pytest.fixture(scope="module")
def node(shared_project):
    shared_project.serve(
        JOBS, "[pools.default]\nmin = 1\nmax = 1\n[pools.shared]\nmax = 1\nslots = 8\nthreads = 8"
    )
    return shared_project


@pytest.mark.parametrize("victim", ["worker", "scheduler", "node"])
def test_no_stored_step_runs_again_after_a_kill(node, victim):
    run = node.client.submit("flow", [victim])
    (worker,) = node.await_pids(f"{victim}-held")
    if victim == "node":
        node.kill_tree()
        node.start()
    else:
        node.kill(worker if victim == "worker" else node.client.status().scheduler.pid)
    node.open_gate(f"{victim}-held")
    assert run.result(TIMEOUT_S) == [f"{victim}-{part}" for part in ("first", "held", "last")]
    parts = [mark.split()[0].partition("-")[2] for mark in node.marks if mark.startswith(victim)]
    assert parts == ["first", *["held"] * (1 if victim == "scheduler" else 2), "last"]


@pytest.mark.parametrize("job", ["order", "in_thread", "in_slot"])
def test_many_suspended_runs_share_one_worker(node, job):
    runs = node.client.submit_many(job, [[number] for number in range(12)])
    until(lambda: all("waits for the message" in run.why() for run in runs))
    for number, run in enumerate(runs):
        run.send("paid", -number)
    assert [run.result(TIMEOUT_S) for run in runs] == [[[number, 2], -number] for number in range(12)]


def test_the_command_line_sends_messages_and_shows_steps_and_children(node):
    run = node.client.submit("order", ["north"], unique="order:7")
    until(lambda: "waits for the message" in run.why())
    assert "must be JSON" in node.rota("send", str(run.id), "paid", "pro", code=2).stderr
    node.rota("send", "--unique", "order:7", "paid", '{"plan": "pro"}')
    assert run.result(TIMEOUT_S)[1] == {"plan": "pro"}
    shown = node.rota("show", str(run.id)).stdout
    assert all(text in shown for text in ("['north', 2]", "paid: {'plan': 'pro'}", "CHILD", "'north'"))
    assert [child["result"] for child in node.json("runs", "--parent", str(run.id))] == [2, "north"]


def test_only_the_attempt_that_holds_the_claim_stores_a_step(node):
    run = node.client.submit("flow", ["other"])
    node.await_mark("other-held")
    with pytest.raises(rota.Refused, match="was not stored"):
        node.client.ask(requests.CheckWait(name="last", kind="sleep", delay=0.0), object)
    node.open_gate("other-held")
    assert run.result(TIMEOUT_S)[-1] == "other-last"
