"""An app that begins with gevent's `patch_all`."""

import signal

import pytest

import rota
from rota_protocol.system import processes
from support.nodes import TIMEOUT_S, until

pytest.importorskip("gevent")

CODE = """
import gevent

@app.job
def prints():
    gevent.joinall([gevent.spawn(print, word) for word in ("a", "b")])
    return subprocess.run("echo c; exit 4", shell=True).returncode

@app.job
async def asynchronous():
    return await asyncio.sleep(0.001, 7)

@app.job(timeout=0.1, kill_after=60)
def slow():
    gevent.spawn(time.sleep, 300).join()

@app.job(kill_after=60)
def tidy():
    try:
        mark("tidy")
        time.sleep(300)
    finally:
        mark("cleaned up")

@app.job
def parent():
    return echo.submit(7).result()

@app.job
def keeps_a_child():
    mark(f"child {detached_process()}")
    time.sleep(300)
"""

CONFIG = """
[pools.default]
min = 1
max = 1

[jobs.exits]
command = "echo out; sleep 300 & exit 3"

[jobs.sleeps]
command = ["sleep", "300"]
timeout = 0.1
kill_after = 60
"""


def started(project):
    app = project.write(CODE, CONFIG).folder / "jobs.py"
    app.write_text(f"from gevent import monkey; monkey.patch_all()\n{app.read_text()}")
    project.start()
    return project


@pytest.fixture(scope="module")
def node(shared_project):
    return started(shared_project)


def test_jobs_and_programs_run_and_print(node):
    for _ in range(2):
        program, function = node.client.submit("exits"), node.client.submit("prints")
        assert ("status 3" in program.wait(TIMEOUT_S).error, program.output()) == (True, "out\n")
        assert (function.result(TIMEOUT_S), function.output()) == (4, "a\nb\nc\n")
        assert node.client.submit("asynchronous").result(TIMEOUT_S) == 7


def test_a_job_submits_and_waits(node):
    assert node.client.submit("parent").result(TIMEOUT_S) == 7


@pytest.mark.parametrize("job", ["slow", "sleeps"])
def test_a_timeout_needs_no_kill(node, job):
    with pytest.raises(rota.RunFailed, match="timed out"):
        node.client.submit(job).result(TIMEOUT_S)


def test_a_cancel_reaches_the_job(node):
    run = node.client.submit("tidy")
    node.await_mark("tidy")
    run.cancel()
    assert (run.wait(TIMEOUT_S).state, "cleaned up" in node.marks) == ("cancelled", True)


def test_a_worker_ends_its_node_when_the_supervisor_dies(project):
    node = started(project)
    node.client.submit("keeps_a_child")
    node.await_mark("child")
    tree = node.tree()
    node.kill(node.client.status().scheduler.pid, signal.SIGSTOP)
    node.node.kill()
    until(lambda: not any(map(processes.is_alive, tree)), "the node's processes to end")
    assert "Traceback" not in node.log
