"""Moving a running node between real installations of Rota."""

import contextlib
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import msgspec
import psutil
import pytest

import rota
from support.nodes import TIMEOUT_S, is_alive, until
from support.postgres import free_port
from support.releases import ROOT, Release, first_release_source, point

APP = """
@app.job
def installed():
    return [rota.__version__, os.path.basename(sys.prefix)]

@app.job(interval="1h")
def hourly():
    held("hourly")
"""
CONFIG = """
[pools.default]
min = 1

[jobs.program]
command = 'echo "start program" >> marks; while [ ! -e gate-program ]; do sleep 0.02; done'
"""
OURS, NEWER = rota.__version__, f"9{rota.__version__}"


@pytest.fixture
def old(tmp_path):
    return Release(tmp_path / "old")


@pytest.fixture
def new(tmp_path):
    return Release(tmp_path / "new").become_newer()


@pytest.fixture
def current(tmp_path, project, old):
    """The symlink through which the project's commands run."""
    point(tmp_path / "current", old.folder)
    project.program = [tmp_path / "current/bin/rota"]
    return tmp_path / "current"


@pytest.fixture(scope="module")
def first_source(tmp_path_factory):
    return first_release_source(tmp_path_factory.mktemp("first"))


def start_long_jobs(project):
    runs = [project.client.submit("held", ["long"], key="k"), project.client.submit("program")]
    project.await_mark("start long"), project.await_mark("start program")
    return runs


def assert_undisturbed(project, runs):
    project.open_gate("long"), project.open_gate("program")
    assert [(run.result(TIMEOUT_S), run.info().attempts) for run in runs] == [("long", 1), (0, 1)]
    assert project.node.poll() is None


def installed(project):
    """Of the scheduler, of a worker, and of the supervisor."""
    status = project.client.status()
    assert status.pid == project.node.pid
    supervisor = psutil.Process(status.pid).cmdline()[0].split("/")[-3]
    return [status.version, *project.client.submit("installed").result(TIMEOUT_S), supervisor]


def stored_state(project):
    with contextlib.closing(
        sqlite3.connect(f"{(project.home / 'rota.db').as_uri()}?mode=ro", uri=True)
    ) as db:
        return msgspec.msgpack.decode(
            db.execute("select state from job_states where name = 'hourly'").fetchone()[0]
        )


def test_a_restart_moves_the_whole_node_to_a_newer_rota_and_back_while_jobs_run(project, current, old, new):
    port = free_port()
    config = f'{CONFIG}\n[web]\nlisten = "127.0.0.1:{port}"'
    client = project.serve(APP, config)
    runs = start_long_jobs(project)

    def use_it():
        answers = 0
        while not (project.folder / "gate-enough").exists():
            assert client.submit("echo", [answers]).result(TIMEOUT_S) == answers
            assert httpx.get(f"http://127.0.0.1:{port}/api/status", timeout=TIMEOUT_S).status_code == 401
            answers += 1
        return answers

    with ThreadPoolExecutor() as threads:
        user = threads.submit(use_it)
        try:
            point(current, new.folder)
            project.write(APP, f'colour = "green"\n{config}').rota("check")
            assert "`rota restart`" in project.rota("reload", code=1).stderr
            project.rota("restart")
            assert installed(project) == [NEWER, NEWER, "new", "new"]
            (occurrence,) = client.job("hourly").trigger()
            project.await_mark("start hourly")

            point(current, old.folder)
            project.write(APP, config).rota("restart")
            assert installed(project) == [OURS, OURS, "old", "old"]
        finally:
            project.open_gate("enough")
    assert user.result() == len(client.runs(job="echo", limit=10**6)) > 0
    client.job("hourly").disable(wait=False)
    state = stored_state(project)
    assert (state["enabled"], state["colour"], state["occurrences"][0]["colour"]) == (False, "green", "green")
    project.open_gate("hourly")
    assert occurrence.wait(TIMEOUT_S).state == "succeeded"
    assert_undisturbed(project, runs)
    assert "WARNING" not in project.log
    assert project.log.count("ERROR") == 1
    project.stop()


def test_between_an_install_in_place_and_the_restart_the_old_supervisor_serves_newer_children(
    project, current, old
):
    client = project.serve(APP, CONFIG)
    runs = start_long_jobs(project)
    old.become_newer()
    project.kill(client.status().scheduler.pid)
    until(lambda: client.status().version == NEWER)
    assert client.submit("installed").result(TIMEOUT_S)[0] == NEWER
    assert "`rota restart`" in project.rota("reload", code=1).stderr
    project.write(APP, f'colour = "green"\n{CONFIG}').rota("restart")
    project.rota("reload")
    assert_undisturbed(project, runs)


IN_THE_REAL_NODE = "if 'trial' not in __import__('os').environ.get('ROTA_HOME', '')"
BROKEN = {
    "the command": ("rota/cli/__init__.py", "import click", "import no_such_library", "no_such_library"),
    "the supervisor": (
        "rota_supervisor/tree/supervisor.py",
        "self._sleep(look_at)",
        "1 / 0",
        "ZeroDivisionError",
    ),
    "the scheduler": (
        "rota_supervisor/scheduler/loop.py",
        "import os",
        "1 / 0",
        "the scheduler cannot start",
    ),
    "the worker": ("rota_workers/process/loading.py", "os.chdir(folder)", "1 / 0", "ZeroDivisionError"),
    "its messages": (
        "rota_protocol/version.py",
        "_OLDEST_PEER = ",
        "_OLDEST_PEER = 1 + ",
        "cannot work with",
    ),
    "its journals": ("rota_protocol/journal/layout.py", "] > FORMAT", "] < FORMAT", "cannot be taken over"),
    # A trial cannot see these, so the node goes to the new program and comes back.
    "taking over": (
        "rota_supervisor/tree/supervisor.py",
        "self._lease.end = state.lease",
        "1 / 0",
        "ZeroDivision",
    ),
    "the real store": (
        "rota_supervisor/store/__init__.py",
        "    config = setup.config\n",
        f"    {IN_THE_REAL_NODE}: raise Refused('the migration failed')\n    config = setup.config\n",
        "the migration failed",
    ),
}


@pytest.mark.parametrize("part", BROKEN)
def test_if_the_new_rota_cannot_start_the_old_goes_on(project, current, old, new, part):
    project.serve(APP, CONFIG)
    runs = start_long_jobs(project)
    *edit, cause = BROKEN[part]
    point(current, new.edit(*edit).folder)
    project.program = [old.script]
    assert cause in project.rota("restart", code=1).stderr
    assert installed(project) == [OURS, OURS, "old", "old"]
    assert "`rota restart`" in project.rota("reload", code=1).stderr
    assert_undisturbed(project, runs)
    project.stop()


def test_a_node_that_was_started_through_a_linked_python_keeps_to_its_own_until_a_restart(
    project, current, new
):
    project.program = [current / "bin/python", "-m", "rota"]
    client = project.serve(APP, CONFIG)
    point(current, new.folder)
    project.kill(client.submit("pid").result(TIMEOUT_S))
    assert installed(project)[:3] == [OURS, OURS, "old"]
    assert "`rota restart`" in project.rota("reload", code=1).stderr
    project.rota("restart")
    assert installed(project)[:3] == [NEWER, NEWER, "new"]


def test_a_signal_that_comes_during_the_exec_is_not_lost_and_does_not_kill(project, current, new):
    project.serve(APP, CONFIG)
    runs = start_long_jobs(project)
    pause = "import os, sys, time\nif '--handover' in sys.argv[-1]:\n    open('between', 'w')\n"
    pause += "    while not os.path.exists('gate-exec'): time.sleep(0.01)\nimport click"
    point(current, new.edit("rota/cli/__init__.py", "import click", pause).folder)
    restart = project.spawn(*project.program, "restart", stderr=subprocess.DEVNULL)
    until((project.folder / "between").exists)
    assert project.client.submit("echo", [1], delay="1h").info().state == "scheduled"
    project.node.send_signal(signal.SIGUSR2)
    project.node.terminate()
    project.open_gate("exec")
    project.await_draining()
    assert restart.wait(TIMEOUT_S) == 1
    project.open_gate("long"), project.open_gate("program")
    assert project.node.wait(TIMEOUT_S) == 0
    project.start()
    assert_undisturbed(project, runs)


def test_an_embedded_node_restarts_and_still_ends_with_its_program(project):
    code = "import rota, time\nwith rota.serve('jobs:app'): print(flush=True); time.sleep(300)"
    program = project.write().spawn(sys.executable, "-c", code, stdout=subprocess.PIPE)
    with program:
        program.stdout.readline()
        pid = project.client.status().pid
        project.rota("restart")
        assert project.client.status().pid == pid
        program.kill()
    until(lambda: not is_alive(pid), "the node to drain")


def test_a_node_of_the_first_release_refuses_a_restart_and_is_not_harmed(project, current, old, first_source):
    old.install(first_source)
    client = project.serve(APP, CONFIG)
    runs, before = start_long_jobs(project), client.status()
    old.install(ROOT)
    assert "stop the node and start it again" in project.rota("restart", code=1).stderr
    assert "stop the node and start it again" in project.rota("reload", code=1).stderr
    assert client.status().scheduler.pid == before.scheduler.pid
    assert_undisturbed(project, runs)
    assert len(client.submit("echo", ["x" * 10**6]).result(TIMEOUT_S)) == 10**6


def test_a_node_is_not_handed_to_the_first_release(project, current, new, first_source):
    project.serve(APP, CONFIG)
    point(current, new.install(first_source).folder)
    assert "is Rota 0.1.0" in project.rota("restart", code=1).stderr
    assert installed(project) == [OURS, OURS, "old", "old"]


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_what_the_first_release_stored_opens_whole(project, current, old, first_source, store, request):
    config = f'database = "{request.getfixturevalue("database_url")}"\n' if store == "postgres" else ""
    keyed = "@app.job(key={!r})\ndef keyed(user): return user"
    old.install(first_source)
    client = project.serve(keyed.format("user:{user}"), config)
    done = client.submit("echo", ["kept"])
    derived, own = client.submit("keyed", [1], delay="1d"), client.submit("keyed", [2], delay="1d", key="own")
    client.add_job("misread", method="echo", cron="0 3 * * ? *")
    next_due = client.add_job("sound", method="echo", cron="0 3 * * *").next_due
    finished, cut_short = client.submit("held", ["a"]), client.submit("held", ["b"])
    done.wait(TIMEOUT_S), project.await_mark("start", 2)
    project.kill(client.status().scheduler.pid, signal.SIGSTOP)
    project.open_gate("a")
    # In that release this word names the executing run, and is cleared once its outcome is whole in the journal.
    until(lambda: sum(any(path.read_bytes()[120:128]) for path in project.home.glob("work/*.journal")) == 1)
    project.kill_tree()

    old.install(ROOT)
    project.open_gate("b")
    project.serve(keyed.format("customer:{user}"), config)
    assert [(run.result(TIMEOUT_S), run.info().attempts) for run in (done, finished, cut_short)] == [
        ("kept", 1),
        ("a", 1),
        ("b", 2),
    ]
    until(lambda: (derived.info().key, own.info().key) == ("customer:1", "own"))
    assert client.submit("echo").id == cut_short.id + 1
    assert (client.job("sound").next_due, client.job("misread").next_due) == (next_due, None)
    (problem,) = client.status().problems
    assert problem.startswith("job 'misread' does not fire: cron '0 3 * * ? *'")
    assert "does not fire" in client.job("misread").why()
    assert client.add_job("misread", method="echo", cron="0 3 * * *").next_due == next_due
    assert client.status().problems == []
    project.stop()
    old.install(first_source)
    assert "newer Rota" in project.rota("serve", code=2).stderr
