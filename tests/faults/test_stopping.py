"""Timeouts and cancels really stop the work: ask, wait, then kill the whole tree."""

import pytest

from support.nodes import TIMEOUT_S, is_alive

JOBS = """
import threading

@app.job
def living(pids):
    return [pid for pid in pids if lives(pid)]

@app.job(retries=3, kill_after=60)
def tidy():
    try:
        print("unflushed", end="")
        mark("tidy")
        await_gate("never")
    except Exception:
        mark("swallowed")
    finally:
        mark("cleaned up")

@app.job(timeout=0.2, kill_after=60)
def slow():
    time.sleep(300)

@app.job(timeout=1, kill_after=60, retries=1, backoff=0)
def slow_at_first():
    time.sleep(300 if rota.current().attempt == 1 else 0)

@app.job(kill_after=0.2)
def deaf(name):
    mark(f"{name} {os.getpid()} {detached_process()}")
    await_gate_in_c("never")

@app.job(kill_after=60)
def careless(name):
    mark(f"{name} {detached_process()}")
    await_gate("never")

@app.job(timeout=0.2, kill_after=0.2)
async def blocks_its_loop():
    time.sleep(300)

def keep_working(name):
    mark(f"{name} {os.getpid()}")
    await_gate("never")

@app.job(kill_after=60)
def in_thread(name):
    threading.Thread(target=keep_working, args=[name]).start()
    await_gate("never")

@app.job(kill_after=60)
async def in_executor(name):
    await asyncio.to_thread(keep_working, name)

@app.job(kill_after=60)
async def in_task():
    async def linger():
        mark("in_task")
        await await_gate_async("task")
        mark("the task went on")
    await asyncio.wait([asyncio.create_task(linger())])

@app.job
async def loop_id():
    await asyncio.sleep(0.05)
    return os.getpid(), id(asyncio.get_running_loop())

@app.job
def brief():
    time.sleep(0.001)
"""

CONFIG = """
[pools.default]
min = 1
max = 1

[jobs.polite]
command = "trap 'echo bye; exit 1' TERM; echo polite >> marks; sleep 300 & wait"
kill_after = 60

[jobs.stubborn]
command = '''
trap "" TERM; (setsid env -i sleep 300 & echo $! > detached_process)
echo $ROTA_ARG_NAME $$ $(cat detached_process) >> marks; sleep 300
'''
params = ["name"]
kill_after = 0.2

[jobs.silent]
command = ["sleep", "300"]
timeout = 0.2
"""


@pytest.fixture(scope="module")
def node(shared_project):
    shared_project.serve(JOBS, CONFIG)
    return shared_project


def test_a_cancel_runs_finally_keeps_the_output_and_is_not_retried(node):
    worker = node.client.submit("pid").result(TIMEOUT_S)
    run = node.client.submit("tidy")
    node.await_mark("tidy")
    assert run.cancel()
    info = run.wait(TIMEOUT_S)
    assert (info.state, info.attempts, run.output()) == ("cancelled", 1, "unflushed")
    assert "cleaned up" in node.marks
    assert "swallowed" not in node.marks
    assert node.client.submit("pid").result(TIMEOUT_S) == worker


def test_a_timeout_shows_only_the_jobs_own_frames(node):
    error = node.client.submit("slow").wait(TIMEOUT_S).error
    assert error.startswith("Timeout: timed out after")
    assert "time.sleep(300)" in error
    assert [line for line in error.splitlines() if "File " in line and "jobs.py" not in line] == []


def test_a_timeout_uses_a_retry(node):
    info = node.client.submit("slow_at_first").wait(TIMEOUT_S)
    assert (info.state, info.attempts) == ("succeeded", 2)


@pytest.mark.parametrize("job", ["blocks_its_loop", "silent"])
def test_a_timeout_ends_work_that_never_looks_up(node, job):
    info = node.client.submit(job).wait(TIMEOUT_S)
    assert (info.state, info.attempts) == ("failed", 1)
    assert info.error.startswith("Timeout")


def test_a_program_is_asked_with_sigterm(node):
    run = node.client.submit("polite")
    node.await_mark("polite")
    run.cancel()
    assert run.wait(TIMEOUT_S).state == "cancelled"
    assert "bye" in run.output()


@pytest.mark.parametrize("job", ["deaf", "careless", "stubborn", "in_thread", "in_executor"])
def test_nothing_of_a_stopped_run_is_left_when_its_key_is_freed(node, job):
    run = node.client.submit(job, [job], key="k")
    pids = node.await_pids(job)
    assert all(map(is_alive, pids))
    after = node.client.submit("living", [pids], key="k")
    run.cancel()
    assert after.result(TIMEOUT_S) == []
    assert (run.info().state, run.info().attempts) == ("cancelled", 1)


def test_a_stopped_runs_tasks_do_not_wake_in_a_later_run(node):
    run = node.client.submit("in_task")
    node.await_mark("in_task")
    run.cancel()
    run.wait(TIMEOUT_S)
    node.open_gate("task")
    node.client.submit("loop_id").result(TIMEOUT_S)
    assert "the task went on" not in node.marks


def test_async_jobs_keep_their_loop(node):
    first, second = (node.client.submit("loop_id").result(TIMEOUT_S) for _ in range(2))
    assert first == second


def test_a_cancel_that_races_the_end_never_hits_the_next_run(node):
    for _ in range(100):
        target, following = node.client.submit_many("brief", [[], []])
        was_in_time = target.cancel()
        assert target.wait(TIMEOUT_S).state == ("cancelled" if was_in_time else "succeeded")
        info = following.wait(TIMEOUT_S)
        assert (info.state, info.attempts) == ("succeeded", 1)
