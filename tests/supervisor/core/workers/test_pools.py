"""Pools of workers, and the app's hooks in them."""

import pytest

from support.nodes import is_alive, until

APP = """
import contextlib

events = []

@app.on_worker_start
def first():
    events.append("started")

@app.on_worker_start
async def second():
    events.append("started async")

@app.around_run
@contextlib.contextmanager
def outer():
    print("outer in")
    try:
        yield
    except Exception as error:
        print(f"outer saw {type(error).__name__}")
        raise
    finally:
        print("outer out")

@app.around_run
def inner(attempt):
    print(f"inner {attempt.job} {rota.current().attempt}")
    yield

@app.job
def startup():
    print("job")
    return events

@app.job
async def startup_async():
    print("job")
    return events

@app.job(retries=1, backoff=0)
def broken():
    raise KeyError

for name in ("elastic", "lazy"):
    app.job(held.function, name=name, pool=name)
app.job(pid.function, name="recycled", pool="recycled")

@app.job(pool="recycled")
def recycled_in_batches():
    time.sleep(0.005)
    return os.getpid()
"""
CONFIG = """
[pools.elastic]
min = 1
max = 3
idle_timeout = "300ms"

[pools.lazy]
min = 0
idle_timeout = "100ms"

[pools.recycled]
max = 1
max_runs = 2
"""


@pytest.fixture(scope="module")
def client(shared_project):
    return shared_project.serve(APP, CONFIG)


def workers(client, pool):
    return [worker for worker in client.status().workers if worker.pool == pool]


def test_pools_start_at_their_min(project):
    client = project.serve(APP, CONFIG)
    sizes = {"default": 2, "elastic": 1, "lazy": 0, "recycled": 1}
    assert {pool: len(workers(client, pool)) for pool in sizes} == sizes


def test_two_long_jobs_do_not_hold_up_a_timer(client, shared_project):
    long = client.submit_many("held", [["long"], ["long"]])
    shared_project.await_mark("start long", 2)
    assert client.submit("echo", [1], delay="20ms").result(30) == 1
    assert [run.info().state for run in long] == ["running", "running"]
    shared_project.open_gate("long")


def test_a_pool_grows_to_max_and_shrinks_to_min(client, shared_project):
    runs = client.submit_many("elastic", [["grow"]] * 5)
    shared_project.await_mark("start grow", 3)
    assert client.submit("echo", [1]).result(30) == 1
    busy = workers(client, "elastic")
    assert [len(worker.runs) for worker in busy] == [1, 1, 1]
    assert len(client.runs("ready", "elastic")) == 2
    shared_project.open_gate("grow")
    assert [run.result(30) for run in runs] == ["grow"] * 5
    until(lambda: len(workers(client, "elastic")) == 1)
    until(lambda: sum(is_alive(worker.pid) for worker in busy) == 1)


def test_an_empty_pool_starts_a_worker_when_needed(client, shared_project):
    shared_project.open_gate("lazy")
    for _ in range(2):
        assert client.submit("lazy", ["lazy"]).result(30) == "lazy"
        until(lambda: not workers(client, "lazy"))


def test_max_runs_replaces_the_worker(client):
    pids = [run.result(30) for run in client.submit_many("recycled", [[]] * 5)]
    assert [pids.count(pid) for pid in dict.fromkeys(pids)] == [2, 2, 1]


def test_a_batch_that_is_queued_at_a_worker_does_not_take_it_past_max_runs(client):
    pids = [run.result(30) for run in client.submit_many("recycled_in_batches", [[]] * 12)]
    assert max(map(pids.count, pids)) == 2


@pytest.mark.parametrize("job", ["startup", "startup_async"])
def test_hooks_run_once_per_worker_and_around_each_attempt(client, job):
    for run in client.submit_many(job, [[]] * 4):
        assert run.result(30) == ["started", "started async"]
        assert run.output().splitlines() == ["outer in", f"inner {job} 1", "job", "outer out"]


def test_a_hook_sees_the_error_of_each_attempt(client):
    run = client.submit("broken")
    assert run.wait(30).state == "failed"
    assert run.output().splitlines() == [
        line for n in (1, 2) for line in ("outer in", f"inner broken {n}", "outer saw KeyError", "outer out")
    ]
