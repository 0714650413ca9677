"""Many async runs in one worker."""

import pytest

from support.nodes import TIMEOUT_S, until

JOBS = """
@app.job(kill_after=60)
async def wait(name):
    print(name)
    mark(f"{name} {os.getpid()}")
    try:
        await await_gate_async(name)
    finally:
        mark(f"left {name}")
    return os.getpid()

@app.job(kill_after=0.2)
async def block():
    mark("block")
    time.sleep(300)

@app.job(kill_after=60)
async def spawn():
    mark(f"spawn {detached_process()}")
    await await_gate_async("never")

@app.job(kill_after=0.2)
async def offload():
    def toil():
        mark(f"offload {os.getpid()}")
        await_gate("never")
    await asyncio.to_thread(toil)

@app.job(kill_after=60)
async def tidy():
    await asyncio.to_thread(int)
    child = await asyncio.create_subprocess_exec("sleep", "300")
    try:
        mark("tidy")
        await child.wait()
    finally:
        child.kill()
        await child.wait()

@app.job
async def living(pids):
    return [pid for pid in pids if lives(pid)]

@app.job(rerun_lost=1)
async def mixed(name):
    mark(f"mixed {name}")
    if name == "crashing":
        await await_gate_async("crashing")
        os._exit(1)
    # Long enough to be killed again, if the crashing run were put in the same worker.
    await asyncio.sleep(300 if rota.current().attempt == 1 else 0.2)
"""


@pytest.fixture(scope="module")
def node(shared_project):
    shared_project.serve(JOBS, "[pools.default]\nmin = 1\nmax = 1\nslots = 20")
    return shared_project


def test_runs_share_a_worker_and_keep_their_own_output_and_outcome(node):
    names = [f"many-{number:02}" for number in range(20)]
    cancelled, *runs = node.client.submit_many("wait", [[name] for name in names])
    (worker,) = node.await_pids(names[-1])
    cancelled.cancel()
    assert cancelled.wait(TIMEOUT_S).state == "cancelled"
    assert [mark for mark in node.marks if mark.startswith("left many")] == ["left many-00"]
    for name in names:
        node.open_gate(name)
    assert {run.result(TIMEOUT_S) for run in runs} == {worker}
    assert [run.output().strip() for run in runs] == names[1:]


@pytest.mark.parametrize("job", ["block", "offload"])
def test_when_the_worker_must_be_killed_its_other_runs_rerun_uncharged(node, job):
    name = f"beside-{job}"
    other_run = node.client.submit("wait", [name])
    (worker,) = node.await_pids(name)
    culprit = node.client.submit(job)
    node.await_mark(job)
    culprit.cancel()
    assert culprit.wait(TIMEOUT_S).state == "cancelled"
    node.open_gate(name)
    assert other_run.result(TIMEOUT_S) != worker
    assert other_run.info().attempts == 1


def test_a_stopped_runs_key_is_held_until_its_children_are_gone(node):
    other_run = node.client.submit("wait", ["beside-spawn"])
    (worker,) = node.await_pids("beside-spawn")
    run = node.client.submit("spawn", key="k")
    after = node.client.submit("living", [node.await_pids("spawn")], key="k")
    run.cancel()
    node.open_gate("beside-spawn")
    assert after.result(TIMEOUT_S) == []
    assert run.info().state == "cancelled"
    assert other_run.result(TIMEOUT_S) == worker


def test_a_run_that_clears_up_after_itself_is_stopped_at_no_cost_to_other_runs(node):
    other_run = node.client.submit("wait", ["beside-tidy"])
    (worker,) = node.await_pids("beside-tidy")
    run = node.client.submit("tidy")
    node.await_mark("tidy")
    run.cancel()
    assert run.wait(TIMEOUT_S).state == "cancelled"
    node.open_gate("beside-tidy")
    assert other_run.result(TIMEOUT_S) == worker


def test_a_run_that_kills_its_worker_does_not_use_up_the_reruns_of_others(node):
    harmless, crashing = node.client.submit_many("mixed", [["harmless"], ["crashing"]])
    until(lambda: {"mixed harmless", "mixed crashing"} <= set(node.marks))
    node.open_gate("crashing")
    assert crashing.wait(TIMEOUT_S).state == "failed"
    assert harmless.wait(TIMEOUT_S).state == "succeeded"
