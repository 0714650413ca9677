"""Rolling onto new code and config."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.nodes import ROTA, TIMEOUT_S, is_alive, until


def version(number, more=""):
    return f"""
@app.job
def version(gate=None):
    if gate:
        held(gate)
    return {number}

@app.job
def note(number):
    mark(f"note {{number}}")
{more}"""


def current(project):
    return project.client.submit("version").result(TIMEOUT_S)


@pytest.mark.parametrize("command", ["reload", "restart"])
def test_new_runs_go_to_new_code_while_a_long_job_finishes_on_the_old(project, command):
    client = project.serve(version(1))
    long, behind = client.submit_many("version", [["a"], []], key="k")
    project.await_mark("start a")
    before = client.status()
    project.write(version(2), '[jobs.added]\ncommand = ["true"]')
    project.rota(command)
    assert {run.result(TIMEOUT_S) for run in client.submit_many("version", [[]] * 20)} == {2}
    assert client.submit("added").result(TIMEOUT_S) == 0
    assert (client.status().scheduler.pid != before.scheduler.pid) == (command == "restart")
    assert behind.info().state == "blocked"
    project.open_gate("a")
    assert (long.result(TIMEOUT_S), long.info().attempts, behind.result(TIMEOUT_S)) == (1, 1, 2)
    until(lambda: not any(is_alive(worker.pid) for worker in before.workers), "the old workers to exit")
    assert "WARNING" not in project.log
    assert "ERROR" not in project.log


def test_the_old_workers_serve_until_the_new_are_ready_and_a_reload_meanwhile_is_not_lost(project):
    project.serve(version(1))
    project.write(version(2, 'mark("importing"); await_gate("import")'))
    project.node.send_signal(signal.SIGHUP)
    project.await_mark("importing", 2)
    assert current(project) == 1
    project.write(version(3))
    second = project.spawn(*ROTA, "reload")
    project.open_gate("import")
    assert second.wait(TIMEOUT_S) == 0
    assert current(project) == 3


@pytest.fixture(scope="module")
def node(shared_project):
    shared_project.serve(version(1))
    return shared_project


@pytest.mark.parametrize(
    ("command", "code", "config", "cause"),
    [
        ("reload", "def broken(:", "", "SyntaxError"),
        ("restart", "import no_such_module", "", "no_such_module"),
        ("reload", "ctypes.string_at(0)", "", "SIGSEGV"),
        ("reload", "@app.on_worker_start\ndef connect(): raise OSError('no database')", "", "no database"),
        ("reload", "", "grase = 1", "grase"),
        ("reload", "", '[jobs.alias]\nmethod = "nowhere"', "nowhere"),
        ("restart", "", 'socket = "elsewhere"', "socket cannot change"),
    ],
)
def test_a_broken_deploy_leaves_the_old_workers(node, command, code, config, cause):
    before = node.client.status()
    node.write(version(2, code), config)
    assert cause in node.rota(command, code=1).stderr
    assert current(node) == 1
    after = node.client.status()
    assert (after.scheduler.pid, len(after.problems)) == (before.scheduler.pid, 1)
    assert after.problems[0].startswith(f"the last {command} failed: ")
    assert {worker.pid for worker in after.workers} == {worker.pid for worker in before.workers}


def test_under_load_no_run_is_lost_repeated_or_refused(project):
    client = project.serve(version(1))

    def submit(first, key):
        count = 0
        while not (project.folder / "gate-enough").exists() and count < 500_000:
            runs = client.submit_many("note", [[first + count + n] for n in range(20)], key=key)
            runs[-1].wait(TIMEOUT_S)
            count += len(runs)
        return count

    with ThreadPoolExecutor() as threads:
        submitters = [threads.submit(submit, 0, "k"), threads.submit(submit, 10**6, None)]
        try:
            for command in ("reload", "restart"):
                project.rota(command)
                project.await_mark("note", len(project.marks) + 100)
        finally:
            project.open_gate("enough")
    keyed, free = (submitter.result() for submitter in submitters)
    until(lambda: client.status().runs["succeeded"] == keyed + free)
    numbers = [int(mark.split()[1]) for mark in project.marks]
    assert [number for number in numbers if number < 10**6] == list(range(keyed))
    assert sorted(number for number in numbers if number >= 10**6) == list(range(10**6, 10**6 + free))


def test_runs_of_a_removed_job_wait_until_it_is_back_or_has_an_alias(project):
    report = "@app.job\ndef {}(number): return {!r}, number"
    client = project.serve(report.format("report", "old"))
    first, second = client.submit_many("report", [[1], [2]], delay="1h", key="k")
    project.write().rota("reload")
    first.reschedule(delay=0)
    assert client.submit("echo", [1], key="k").result(TIMEOUT_S) == 1
    assert first.info().attempts == 0
    assert "report" in first.why()
    project.write(report.format("report", "back")).rota("reload")
    assert first.result(TIMEOUT_S) == ["back", 1]
    project.write(report.format("summary", "renamed"), '[jobs.report]\nmethod = "summary"').rota("reload")
    assert second.reschedule(delay=0).result(TIMEOUT_S) == ["renamed", 2]


def test_a_run_whose_pool_was_removed_finishes_and_the_next_finds_the_new_pool(project):
    client = project.serve(config='[pools.side]\nmin = 1\n[jobs.held]\npool = "side"')
    first, second = client.submit_many("held", [["a"], ["a"]], key="k")
    project.await_mark("start a")
    project.write().rota("reload")
    project.open_gate("a")
    assert [run.result(TIMEOUT_S) for run in (first, second)] == ["a", "a"]
    until(lambda: {worker.pool for worker in client.status().workers} == {"default"})


def test_schedules_follow_the_code_and_an_operators_changes_stay(project):
    job = '[jobs.{}]\nmethod = "echo"\ncron = "0 {} 1 1 *"\ntimezone = "UTC"\n'
    client = project.serve(config=job.format("gone", 1) + job.format("edited", 2) + job.format("paused", 3))
    client.job("paused").disable()
    added = client.add_job("added", method="echo", interval="30d").next_due
    project.stop()
    project.serve(config=job.format("edited", 5) + job.format("paused", 3))
    scheduled = {info.name: info.next_due for info in client.jobs() if info.next_due}
    assert sorted(scheduled) == ["added", "edited"]
    assert (scheduled["edited"].timestamp() % 86400, scheduled["added"]) == (5 * 3600, added)
    assert client.job("paused").status == "inactive"


def test_a_reload_follows_a_symlink_to_the_new_release(project, projects):
    releases = [projects(f"release-{number}").write(version(number)) for number in (1, 2)]
    link = project.folder / "current"
    link.symlink_to(releases[0].folder)
    project.start("--config", str(link / "rota.toml"), "--home", str(project.home))
    assert current(project) == 1
    (project.folder / "next").symlink_to(releases[1].folder)
    os.replace(project.folder / "next", link)
    project.kill(project.client.submit("pid").result(TIMEOUT_S))
    assert current(project) == 1
    project.rota("reload")
    assert current(project) == 2


def test_a_restart_replaces_the_gateways(project):
    client = project.serve(config='[web]\nlisten = "127.0.0.1:0"')
    (old,) = until(lambda: [gateway.pid for gateway in client.status().gateways if gateway.pid])
    project.rota("restart")
    (new,) = client.status().gateways
    assert (is_alive(old), is_alive(new.pid), new.restarts, new.error) == (False, True, 0, None)
    project.kill(new.pid)
    until(lambda: client.status().gateways[0].pid not in (None, new.pid))
