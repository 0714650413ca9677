"""The supervisor is killed, alone or with everything else."""

import os
import signal
import time
from datetime import UTC, datetime

import psutil

from rota_protocol.journal.reader import Journal
from rota_protocol.system import processes
from support.nodes import TIMEOUT_S, is_alive, until

JOBS = """
@app.job
def holds_gil():
    if rota.current().attempt == 1:
        mark(f"holds_gil {detached_process()}")
        await_gate_in_c("never")

@app.job
def runs_a_child():
    if rota.current().attempt == 1:
        subprocess.run("echo child >> marks; sleep 300; echo went on >> marks", shell=True, check=True)

@app.job
def living(pids):
    return [pid for pid in pids if lives(pid)]

@app.job(rerun_lost=0)
def once():
    held("once")

@app.job
def note(name):
    mark(name)
"""

CONFIG = """
[jobs.program]
command = '''
[ $ROTA_ATTEMPT = 1 ] || exit 0
(setsid sleep 300 & echo $! > detached_process)
exec env -i sh -c 'echo program $$ $(cat detached_process) >> marks; sleep 300; echo went on >> marks'
'''
"""


def test_without_a_supervisor_nothing_runs_on_and_the_runs_are_repeated(project):
    client = project.serve(JOBS, CONFIG)
    runs = [client.submit(job) for job in ("holds_gil", "program", "runs_a_child")]
    for mark in ("holds_gil", "program", "child"):
        project.await_mark(mark)
    tree = project.tree()
    project.node.kill()
    until(lambda: not any(map(processes.is_alive, tree)), "the node's processes to end")
    project.start()
    assert [(info.state, info.attempts) for info in (r.wait(TIMEOUT_S) for r in runs)] == [
        ("succeeded", 2)
    ] * 3
    assert "went on" not in project.marks


def test_workers_end_the_node_when_the_scheduler_died_too(project):
    client = project.serve(JOBS, CONFIG)
    runs = [client.submit(job) for job in ("holds_gil", "program")]
    for mark in ("holds_gil", "program"):
        project.await_mark(mark)
    tree, scheduler = project.tree(), client.status().scheduler.pid
    project.kill(project.node.pid, signal.SIGSTOP)
    project.kill(scheduler)
    project.node.kill()
    until(lambda: not any(map(processes.is_alive, tree)), "the node's processes to end")
    project.start()
    assert [run.wait(TIMEOUT_S).state for run in runs] == ["succeeded"] * 2


def test_the_next_start_ends_what_is_left_before_it_frees_the_keys(project, projects):
    other_project = projects("other_project")
    other_project.write().launch()
    client = project.serve(JOBS, CONFIG)
    client.submit("program", key="k")
    pids = project.await_pids("program")
    after = client.submit("living", [pids], key="k")
    ours = [project.tree()[0], *psutil.Process(project.node.pid).children()]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in ours:
            processes.send(process, number)
    project.node.wait()
    assert all(map(is_alive, pids))
    untouched = other_project.client.submit("pid").result(TIMEOUT_S)
    project.start()
    assert after.result(TIMEOUT_S) == []
    assert "left behind" in project.log
    assert is_alive(untouched)


def test_no_signal_goes_to_a_reused_pid(project, monkeypatch):
    heir = project.spawn("sleep", "300")
    (project.home / "work").mkdir(parents=True)
    ticks = processes.start_ticks(heir.pid)
    for name, boot, started in (("earlier", processes.boot_id(), ticks - 1), ("rebooted", 1, ticks)):
        with monkeypatch.context() as patch:
            patch.setattr(processes, "boot_id", lambda boot=boot: boot)
            patch.setattr(processes, "start_ticks", lambda _, started=started: started)
            record = Journal.create(project.home / "work" / f"{name}.journal", 1)
            record.set_worker(heir.pid)
            record.close()
    project.serve()
    assert heir.poll() is None
    until(lambda: not {"earlier", "rebooted"} & {path.stem for path in (project.home / "work").iterdir()})


def test_timers_and_running_jobs_survive_a_power_cut(project):
    client = project.serve(JOBS, CONFIG)
    running, once = client.submit("held", ["a"]), client.submit("once")
    project.await_mark("start", 2)
    far = [
        client.submit("note", ["far"], delay="400d"),
        client.submit("note", ["far"], at="9000-01-01T00:00Z"),
    ]
    dues = [run.info().due for run in far]
    cancelled = client.submit("note", ["cancelled"], delay="1h")
    cancelled.cancel()
    soon = client.submit("note", ["soon"], delay=1)
    due = soon.info().due
    project.kill_tree()
    for path in (project.home / "work").iterdir():  # never synced
        os.truncate(path, 0)
    time.sleep(max(0, (due - datetime.now(UTC)).total_seconds()))
    project.open_gate("a")
    project.start()
    assert soon.wait(TIMEOUT_S).state == "succeeded"
    assert (running.result(TIMEOUT_S), running.info().attempts) == ("a", 2)
    assert (once.wait(TIMEOUT_S).state, project.marks.count("start once")) == ("failed", 1)
    assert [(run.info().state, run.info().due) for run in far] == [("scheduled", due) for due in dues]
    assert cancelled.info().state == "cancelled"
    assert not {"far", "cancelled"} & set(project.marks)


def test_a_kill_during_recovery_strands_nothing(project):
    client = project.serve('if os.path.exists("slow"): mark("importing"); await_gate("never")')
    runs = client.submit_many("held", [["a"], ["a"]], key="k")
    project.await_mark("start a")
    project.kill_tree()
    (project.folder / "slow").touch()
    project.launch()
    project.await_mark("importing")
    project.kill_tree()
    (project.folder / "slow").unlink()
    project.open_gate("a")
    project.start()
    assert [(run.result(TIMEOUT_S), run.info().attempts) for run in runs] == [("a", 2), ("a", 1)]


def test_a_node_starts_while_a_killed_supervisors_scheduler_still_holds_its_second_socket(project):
    client = project.serve(config='socket = "sock"')
    for process in project.tree()[1:]:
        processes.send(process, signal.SIGSTOP)
    project.node.kill()
    project.node.wait()
    project.start()
    assert client.submit("echo", [1]).result(TIMEOUT_S) == 1
