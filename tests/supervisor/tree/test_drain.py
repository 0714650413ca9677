"""Stopping a node: running jobs finish, nothing new starts, and no process is left."""

import os
import signal

import pytest

from rota_protocol.system import processes
from support.nodes import ROTA, TIMEOUT_S, until

JOBS = """
@app.job(rerun_lost=0)
def once():
    held("once")

@app.job
def stops_early():
    mark("stops_early")
    while not rota.current().stopping:
        time.sleep(0.005)
    return "wound up"

@app.job
def runs_a_child():
    subprocess.run("echo child >> marks; [ -e gate-a ] || sleep 300", shell=True, check=True)

@app.job
def keeps_a_child():
    return detached_process()
"""

CONFIG = """
[jobs.program]
command = "echo program >> marks; [ -e gate-a ] || sleep 300"

[jobs.trapping]
command = "trap 'exit 3' TERM; echo trapping >> marks; [ -e gate-a ] || { sleep 300 & wait; exit 3; }"
"""


def signal_all(project):
    for process in project.tree():
        processes.send(process, signal.SIGTERM)


ASKS = {
    "sigterm": lambda project: project.node.terminate(),
    "ctrl-c": lambda project: os.killpg(project.node.pid, signal.SIGINT),
    "rota stop": lambda project: project.spawn(*ROTA, "stop"),
    "sigterm to the scheduler": lambda p: p.kill(p.client.status().scheduler.pid, signal.SIGTERM),
    "sigterm to all": signal_all,
}


@pytest.mark.parametrize("ask", ASKS)
def test_a_drain_lets_running_jobs_finish_and_starts_none(project, ask):
    client = project.serve(JOBS, '[web]\nlisten = "127.0.0.1:0"' if ask == "sigterm to all" else "")
    until(lambda: "ready: pid" in project.log)
    running, long = client.submit("held", ["a"], key="k"), client.submit("stops_early")
    behind = client.submit("held", ["b"], key="k")
    project.await_mark("start a")
    project.await_mark("stops_early")
    ASKS[ask](project)
    project.await_draining()
    assert long.result(TIMEOUT_S) == "wound up"
    late = client.submit("held", ["b"])
    until(lambda: f"run {running.id} of held" in project.log, "the log to say what it waits for")
    tree = project.tree()
    project.open_gate("a")
    assert project.node.wait(TIMEOUT_S) == 0
    assert not any(map(processes.is_alive, tree))
    assert sorted(project.marks) == ["end a", "start a", "stops_early"]
    assert "ERROR" not in project.log
    if ask == "sigterm":
        project.open_gate("b")
        project.start()
        assert [run.result(TIMEOUT_S) for run in (running, behind, late)] == ["a", "b", "b"]
        assert project.marks.count("start a") == 1


@pytest.mark.parametrize("force", ["second signal", "grace"])
def test_a_forced_drain_charges_no_attempt(project, force):
    client = project.serve(JOBS, CONFIG)
    runs, once = [client.submit("held", ["a"]), client.submit("program")], client.submit("once")
    project.await_mark("start", 2)
    project.await_mark("program")
    tree = project.tree()
    if force == "grace":
        project.rota("stop", "--grace", "100ms")
    else:
        project.node.terminate()
        project.await_draining()
        project.node.terminate()
        project.node.wait(TIMEOUT_S)
    assert not any(map(processes.is_alive, tree))
    assert project.node.wait() == 0
    project.open_gate("a")
    project.start()
    assert [(info.state, info.attempts) for info in (r.wait(TIMEOUT_S) for r in runs)] == [
        ("succeeded", 1)
    ] * 2
    assert (once.info().state, project.marks.count("start once")) == ("failed", 1)


def test_work_that_dies_of_a_sigterm_to_every_process_runs_again_uncharged(project):
    client = project.serve(JOBS, CONFIG)
    runs = [client.submit(job) for job in ("program", "trapping", "runs_a_child")]
    for mark in ("program", "trapping", "child"):
        project.await_mark(mark)
    signal_all(project)
    assert project.node.wait(TIMEOUT_S) == 0
    project.open_gate("a")
    project.start()
    assert [(info.state, info.attempts) for info in (r.wait(TIMEOUT_S) for r in runs)] == [
        ("succeeded", 1)
    ] * 3


def test_a_drain_outlives_the_scheduler_and_ends_what_jobs_kept(project):
    client = project.serve(JOBS)
    kept = client.submit("keeps_a_child").result(TIMEOUT_S)
    client.submit("held", ["a"], key="k")
    client.submit("held", ["b"], key="k")
    project.await_mark("start a")
    project.node.terminate()
    project.await_draining()
    project.kill(client.status().scheduler.pid)
    assert "draining" in project.rota("reload", code=1).stderr
    tree = project.tree()
    assert kept in [process.pid for process in tree]
    project.open_gate("a")
    assert project.node.wait(TIMEOUT_S) == 0
    assert not any(map(processes.is_alive, tree))
    assert project.marks == ["start a", "end a"]


def test_a_node_stops_cleanly_while_it_is_still_importing(project):
    project.write('mark("importing"); await_gate("never")').launch()
    project.await_mark("importing")
    tree = project.tree()
    project.stop()
    assert not any(map(processes.is_alive, tree))
