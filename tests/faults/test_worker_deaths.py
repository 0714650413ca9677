"""A worker's death costs the attempt that it was executing, and nothing else."""

import signal

import pytest

from support.nodes import TIMEOUT_S, is_alive, until

JOBS = """
DEATHS = {
    "segfault": lambda: ctypes.string_at(0),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exit": lambda: os._exit(7),
}

@app.job(rerun_lost=0)
def die(how):
    print("final output")
    DEATHS[how]()

@app.job(rerun_lost=2)
def poison():
    mark("poison")
    os._exit(1)

@app.job(key="user:7")
def parent():
    if rota.current().attempt == 1:
        Path("child").write_text(str(child := detached_process()))
        mark(f"parent {os.getpid()} {child}")
        await_gate("never")
    return lives(Path("child").read_text())

@app.job
def loud():
    ctypes.PyDLL(None).system(b"head -c 1200000 /dev/zero | tr '\\\\0' ' '")
    return "done"

@app.job
def forks():
    import multiprocessing
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(abs, [-1, -2])
"""


@pytest.fixture(scope="module")
def node(shared_project):
    shared_project.serve(JOBS, "[pools.default]\nmin = 4\nmax = 4")
    return shared_project


def test_a_death_is_named_and_harms_no_other_run(node):
    others = node.client.submit_many("held", [["a"], ["b"], ["c"]])
    node.await_mark("start", 3)
    for how, cause in {"segfault": "SIGSEGV", "kill": "SIGKILL", "exit": "status 7"}.items():
        run = node.client.submit("die", [how])
        info = run.wait(TIMEOUT_S)
        assert (info.state, info.attempts) == ("failed", 1)
        assert cause in info.error
        assert "final output" in run.output()
        assert (" in die\n" in run.output()) == (how == "segfault")
    for name in "abc":
        node.open_gate(name)
    assert [(run.result(TIMEOUT_S), run.info().attempts) for run in others] == [(n, 1) for n in "abc"]
    until(lambda: len(node.client.status().workers) == 4, "the pool to refill")


def test_output_that_has_left_the_pipe_survives_the_workers_death(project):
    code = """
    @app.job(rerun_lost=0)
    def die_while_spooling():
        os.pwrite = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        os.write(1, b"final output")
        await_gate("never")
    """
    run = project.serve(code).submit("die_while_spooling")
    assert "SIGKILL" in run.wait(TIMEOUT_S).error
    assert run.output() == "final output"


def test_rerun_lost_bounds_a_job_that_always_kills_its_worker(node):
    info = node.client.submit("poison").wait(TIMEOUT_S)
    assert (info.state, info.attempts, node.marks.count("poison")) == ("failed", 3, 3)


def test_a_killed_workers_key_is_freed_once_its_children_are_gone(node):
    run = node.client.submit("parent")
    behind = node.client.submit("echo", ["next"], key="user:7")
    worker, _ = node.await_pids("parent")
    node.kill(worker)
    assert run.result(TIMEOUT_S) is False
    assert "SIGKILL" in run.attempts()[0].error
    assert behind.result(TIMEOUT_S) == "next"
    assert behind.info().started >= run.info().ended


def test_c_code_that_fills_the_output_pipe_under_the_gil_does_not_hang(node):
    assert node.client.submit("loud").result(TIMEOUT_S) == "done"


def test_a_job_may_fork(node):
    assert node.client.submit("forks").result(TIMEOUT_S) == [1, 2]


def test_a_frozen_idle_worker_holds_up_no_run(node):
    frozen = node.client.submit("pid").result(TIMEOUT_S)
    node.kill(frozen, signal.SIGSTOP)
    run = node.client.submit("pid")
    assert run.result(TIMEOUT_S) != frozen
    assert run.info().attempts == 1
    node.kill(frozen)


def test_max_memory_replaces_only_the_swollen_worker_and_between_runs(project):
    code = """
    leaked = []

    @app.job
    def leak():
        leaked.append(b"x" * 20_000_000)
        return os.getpid(), len(leaked)
    """
    client = project.serve(code, '[pools.default]\nmin = 2\nmax = 2\nmax_memory = "150MB"')
    bystander = client.submit("held", ["a"])
    project.await_mark("start a")
    runs = client.submit_many("leak", [[]] * 9)
    results = [run.result(TIMEOUT_S) for run in runs]
    first = results[0][0]
    assert 2 < max(count for _, count in results) <= 7
    assert next(count for pid, count in results if pid != first) == 1
    until(lambda: not is_alive(first))
    project.open_gate("a")
    assert {run.wait(TIMEOUT_S).attempts for run in [bystander, *runs]} == {1}


def test_max_runs_holds_in_batches_too(project):
    client = project.serve(config="[pools.default]\nmin = 1\nmax = 1\nmax_runs = 10")
    pids = [run.result(TIMEOUT_S) for run in client.submit_many("pid", [[]] * 25)]
    assert sorted(map(pids.count, set(pids))) == [5, 10, 10]
    assert client.status().pools[0].restarts == 0


def test_each_worker_makes_its_own_connections(project):
    code = """
    connected_in = os.getpid()

    @app.job
    def query(name):
        held(name)
        return connected_in, os.getpid()
    """
    runs = project.serve(code).submit_many("query", [["a"]] * 3)
    project.await_mark("start", 3)
    project.open_gate("a")
    results = [run.result(TIMEOUT_S) for run in runs]
    assert all(importer == worker for importer, worker in results)
    assert len({worker for _, worker in results}) == 3


def test_a_pool_that_cannot_start_workers_shows_it_backs_off_and_recovers(project):
    code = """
    if os.path.exists("outage"):
        mark(f"tried {time.monotonic()}")
        raise ConnectionError("the database is away")
    """
    client = project.serve(code, "[pools.default]\nmin = 1\nmax = 1")
    (project.folder / "outage").touch()
    project.kill(client.submit("pid").result(TIMEOUT_S))
    project.await_mark("tried", 5)
    run = client.submit("echo", [1])
    assert "the database is away" in project.rota("status").stdout
    (project.folder / "outage").unlink()
    tries = [float(mark.split()[1]) for mark in project.marks]
    assert tries[4] - tries[3] >= 0.4
    assert run.result(TIMEOUT_S) == 1
    until(lambda: not client.status().problems)
