"""The scheduler dies or hangs, and clients see only a pause."""

import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from support.nodes import TIMEOUT_S, is_alive, until

JOBS = """
@app.job
def holds_gil():
    mark("holds_gil")
    await_gate_in_c("holds_gil")

@app.job
def note(number):
    mark(f"note {number}")

@app.job(kill_after=1)
def deaf():
    mark("deaf")
    await_gate_in_c("never")
"""


def kill_scheduler(project):
    project.kill(pid := until(lambda: project.client.status().scheduler.pid))
    until(lambda: not is_alive(pid))
    return pid


def test_running_jobs_carry_on_and_keep_their_keys(project):
    client = project.serve(JOBS)
    runs = client.submit_many("held", [["a"], ["b"], ["c"]], key="k")
    project.await_mark("start a")
    old = kill_scheduler(project)
    assert client.submit("echo", [1]).result(TIMEOUT_S) == 1
    assert [run.info().state for run in runs] == ["running", "blocked", "blocked"]
    scheduler = client.status().scheduler
    assert (scheduler.pid != old, scheduler.restarts) == (True, 1)

    # This outcome comes while no scheduler is there to take it.
    project.kill(scheduler.pid, signal.SIGSTOP)
    for name in "abc":
        project.open_gate(name)
    project.await_mark("end a")
    project.kill(scheduler.pid)
    assert [(run.result(TIMEOUT_S), run.info().attempts) for run in runs] == [(n, 1) for n in "abc"]
    assert project.marks == [f"{edge} {name}" for name in "abc" for edge in ("start", "end")]

    deaf = client.submit("deaf")
    project.await_mark("deaf")
    deaf.cancel()
    kill_scheduler(project)
    assert deaf.wait(TIMEOUT_S).state == "cancelled"


def test_kills_under_load_lose_and_repeat_nothing(project):
    client = project.serve(JOBS)

    def submit(first):
        runs = []
        while not (project.folder / "gate-enough").exists() and len(runs) < 5000:
            runs.append(client.submit("note", [first + len(runs)]))
        return runs

    with ThreadPoolExecutor() as threads:
        submitters = [threads.submit(submit, first) for first in (0, 10_000)]
        try:
            for _ in range(3):
                project.await_mark("note", len(project.marks) + 50)
                kill_scheduler(project)
        finally:
            project.open_gate("enough")
    count = sum(len(submitter.result()) for submitter in submitters)
    until(lambda: client.status().runs["succeeded"] == count)
    assert sum(client.status().runs.values()) == len(project.marks) == len(set(project.marks)) == count


def test_a_hung_scheduler_is_replaced_and_a_job_that_holds_the_gil_as_long_is_not(project):
    client = project.serve(JOBS)
    holds_gil = client.submit("holds_gil")
    project.await_mark("holds_gil")
    hung = client.status().scheduler.pid
    project.kill(hung, signal.SIGSTOP)
    assert client.submit("echo", [1]).result(TIMEOUT_S) == 1
    assert not is_alive(hung)
    assert "the scheduler makes no progress" in project.log
    project.open_gate("holds_gil")
    info = holds_gil.wait(TIMEOUT_S)
    assert (info.state, info.attempts, project.marks) == ("succeeded", 1, ["holds_gil"])


def test_a_scheduler_that_cannot_start_is_shown_and_never_given_up_on(project):
    client = project.serve()
    run = client.submit("held", ["a"])
    project.await_mark("start a")

    def set_application_id(number):
        with closing(sqlite3.connect(project.home / "rota.db", timeout=TIMEOUT_S)) as db:
            (before,) = db.execute("pragma application_id").fetchone()
            db.execute(f"pragma application_id = {number}")
        return before

    ours = set_application_id(1)
    assert "not one of Rota's" in project.rota("restart", code=1).stderr
    until(lambda: project.log.count("will be replaced") >= 4)
    assert "not one of Rota's" in project.json("status", code=3)["scheduler"]["error"]
    project.open_gate("a")
    set_application_id(ours)
    assert (run.result(TIMEOUT_S), run.info().attempts) == ("a", 1)
