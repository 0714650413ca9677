"""A job may submit runs and wait for them, and never deadlocks doing so."""

import pytest

import rota
from support.nodes import ROTA

APP = """
from concurrent.futures import ThreadPoolExecutor

@app.job
def depth(n):
    return n and 1 + depth.submit(n - 1).result()

@app.job
async def gathers(count):
    runs = [await echo.submit_async(n) for n in range(count)]
    return await asyncio.gather(*(run.result() for run in runs))

@app.job
def in_a_thread():
    with ThreadPoolExecutor() as threads:
        return threads.submit(lambda: echo.submit("threaded").result()).result()

@app.job
def elsewhere():
    os.chdir("/")
    try:
        return rota.Client().submit("echo", ["found"]).result()
    finally:
        os.chdir(Path(__file__).parent)

@app.job(key="k")
def same_key():
    return echo.options(key="k").submit().result()

@app.job(key="k")
def same_key_further_on():
    return same_key_inner.submit().result()

@app.job
def same_key_inner():
    return echo.options(key="k").submit().result()

@app.job
def itself():
    return rota.Client().run(rota.current().id).result()

@app.job(concurrency=1)
def limited(n):
    return n and limited.submit(n - 1).result()

@app.job
def waits_for_tomorrow():
    run = echo.options(delay="1d").submit()
    mark("waiting")
    return run.result()
"""
CONFIG = "[pools.default]\nmax = 1\n"


@pytest.fixture(scope="module")
def client(shared_project):
    return shared_project.serve(APP, CONFIG)


def test_a_waiting_worker_does_not_count_towards_max(client):
    assert client.submit("depth", [3]).result(60) == 3


def test_a_coroutine_waits_for_many(client):
    assert client.submit("gathers", [20]).result(60) == list(range(20))


def test_a_thread_of_a_job_waits(client):
    assert client.submit("in_a_thread").result(60) == "threaded"


def test_a_job_reaches_its_own_node_from_any_folder(client):
    assert client.submit("elsewhere").result(60) == "found"


def test_a_program_waits_through_the_command_line(client):
    client.add_job("outer", command=[*ROTA, "submit", "echo", "value=inner", "--wait"], cwd="/")
    run = client.submit("outer")
    run.result(60)
    assert run.output().splitlines()[-1] == "inner"


@pytest.mark.parametrize(
    ("job", "args", "cause"),
    [
        ("same_key", [], "needs the key 'k'"),
        ("same_key_further_on", [], "until the waiting run has ended"),
        ("itself", [], "cannot wait for itself"),
        ("limited", [1], "concurrency limit"),
    ],
)
def test_a_wait_that_could_never_end_raises(client, job, args, cause):
    with pytest.raises(rota.RunFailed, match=cause):
        client.submit(job, args).result(60)


def test_a_wait_for_a_run_that_a_drain_holds_back_raises(project):
    run = project.serve(APP, CONFIG).submit("waits_for_tomorrow")
    project.await_mark("waiting")
    project.stop()
    project.start()
    assert "draining" in run.info().error
