"""The two guards that make it safe to hand a worker many runs at once."""

import signal
from contextlib import closing

import pytest

from rota_protocol.journal.reader import Journal
from support.nodes import TIMEOUT_S, until

JOBS = """
@app.job
def step(name=None, gate=None, stop=None):
    if name:
        mark(name)
    if stop and rota.current().attempt == 1:
        os.kill(stop, signal.SIGSTOP)
    if gate and rota.current().attempt == 1:
        mark(f"stuck {os.getpid()}")
        await_gate_in_c(gate)

@app.job
def hold_worker():
    await_gate("answered")
"""
SIZE = 20
SLOW = 5
NAMES = [f"run {number:02}" for number in range(SIZE)]


def stick_in_a_batch(project, stop=None):
    """Submits short runs, one of which waits for a gate, holding the GIL, after it has frozen `stop`."""
    client = project.client
    for _ in range(3):  # shows the scheduler that the job is short
        client.submit_many("step", [[]] * 100)
        until(lambda: client.status().runs["succeeded"] == sum(client.status().runs.values()))
    for name in ("marks", "gate-slow", "gate-answered"):
        (project.folder / name).unlink(missing_ok=True)
    if stop:  # or the scheduler could be frozen before it has answered the submit
        client.submit("hold_worker")
    runs = client.submit_many("step", [[n, "slow", stop] if n == NAMES[SLOW] else [n] for n in NAMES])
    project.open_gate("answered")
    return runs, int(project.await_mark("stuck"))


def journal_of(project, pid):
    for path in (project.home / "work").glob("*.journal"):
        with closing(Journal.find(path)) as journal:
            if journal.recorded_processes()[0][0] == pid:
                return journal.read()
    raise AssertionError(f"worker {pid} has no journal")


def let_go(project, runs):
    project.open_gate("slow")
    return [run.wait(TIMEOUT_S) for run in runs]


def started(project):
    return sorted(mark for mark in project.marks if mark.startswith("run"))


# On a busy machine the job may not be measured as short, so each test tries until it has seen a real batch.
TRIES = range(20)


def test_a_slow_run_does_not_hold_the_rest_of_its_batch(project):
    project.serve(JOBS, "[pools.default]\nmin = 2\nmax = 2")
    for _ in TRIES:
        runs, worker = stick_in_a_batch(project)
        others = [run.wait(TIMEOUT_S) for run in runs if run is not runs[SLOW]]
        assert {(info.state, info.attempts) for info in others} == {("succeeded", 1)}
        assert runs[SLOW].info().state == "running"
        reading = journal_of(project, worker)
        let_go(project, runs)
        assert started(project) == NAMES
        if reading.horizon > max(reading.executing):  # runs were taken back from behind it
            return
    pytest.fail("the runs were never batched")


@pytest.mark.parametrize("target", ["worker", "worker and scheduler", "everything"])
def test_a_kill_in_mid_batch_repeats_no_finished_run(project, target):
    client = project.serve(JOBS, "[pools.default]\nmin = 1\nmax = 1")
    for _ in TRIES:
        # With the scheduler frozen, the journal alone knows which runs have finished.
        scheduler = client.status().scheduler.pid
        runs, worker = stick_in_a_batch(project, stop=scheduler)
        if len(journal_of(project, worker).outcomes) >= SLOW:
            break
        project.kill(scheduler, signal.SIGCONT)
        let_go(project, runs)
    else:
        pytest.fail("the runs were never batched")
    if target == "everything":
        project.kill_tree()
        project.start()
    else:
        project.kill(worker)
        project.kill(scheduler, signal.SIGCONT if target == "worker" else signal.SIGKILL)
    infos = [run.wait(TIMEOUT_S) for run in runs]
    assert [(info.state, info.attempts) for info in infos] == [
        ("succeeded", 1 + (number == SLOW)) for number in range(SIZE)
    ]
    assert started(project) == sorted([*NAMES, NAMES[SLOW]])
