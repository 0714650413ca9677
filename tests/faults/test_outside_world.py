"""Nothing outside holds a node up: its log, its disk, stray signals, or whoever deletes its sockets."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading

import pytest

import rota
from support.nodes import ROTA, TIMEOUT_S, is_alive, until

NOISY = """
@app.job
def fails():
    raise ValueError("x" * 300)

@app.job(timeout=0.2, kill_after=0.2)
def deaf():
    mark(f"deaf {os.getpid()}")
    await_gate_in_c("never")
"""

# Preloaded into the scheduler alone. While the file `slow` exists, a commit that writes takes as long as it says.
SLOW_DISK = """
import sqlite3, sys, time
from pathlib import Path

class Slow(sqlite3.Connection):
    written = 0
    def commit(self):
        has_written, self.written = self.total_changes > self.written, self.total_changes
        began, file = time.monotonic(), Path({file!r})
        while has_written and file.exists() and time.monotonic() < began + float(file.read_text() or 0):
            time.sleep(0.01)
        super().commit()

if "rota_supervisor.scheduler" in sys.orig_argv:
    connect = sqlite3.connect
    sqlite3.connect = lambda *args, **kwargs: connect(*args, **kwargs, factory=Slow)
"""


@pytest.fixture
def slow(project):
    (project.folder / "sitecustomize.py").write_text(SLOW_DISK.format(file=str(project.folder / "slow")))
    project.env["PYTHONPATH"] = str(project.folder)
    return project.folder / "slow"


def test_a_log_that_nobody_reads_holds_nothing_up_and_its_lost_lines_are_counted(project):
    project.write(NOISY)
    project.node = project.spawn(*ROTA, "serve", "--json", stderr=subprocess.PIPE, start_new_session=True)
    client = project.client
    client.status()
    client.submit_many("fails", [[]] * 15_000)[-1].wait(4 * TIMEOUT_S)
    until(lambda: "had to be dropped" in str(client.status().problems))
    project.kill(client.submit("pid").result(TIMEOUT_S))
    assert client.submit("deaf").wait(TIMEOUT_S).error.startswith("Timeout")
    project.rota("reload")
    assert client.status().scheduler.restarts == 0
    with project.node.stderr as log:
        lines = []
        reader = threading.Thread(target=lambda: lines.extend(map(json.loads, log)))
        reader.start()
        until(lambda: not client.status().problems)
        assert "had to be dropped" in client.status().notes[0]
        project.stop()
        reader.join()
    dropped = sum(
        int(line["message"].split()[0].replace(",", "")) for line in lines if line["logger"] == "rota.log"
    )
    assert dropped > 0
    assert dropped + sum(line.get("job") in ("fails", "deaf") for line in lines) == 15_001


def test_a_node_whose_log_is_full_still_stops(project):
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(write_fd, b"x" * 4096)
    os.set_blocking(write_fd, True)
    project.node = project.write("print('loading')").spawn(
        *ROTA, "serve", stderr=write_fd, start_new_session=True
    )
    assert project.client.submit("echo", [1]).result(TIMEOUT_S) == 1
    project.stop()
    os.close(read_fd), os.close(write_fd)


def test_with_slow_commits_each_dispatch_is_run_and_not_taken_back(project, slow):
    client = project.serve(config="[pools.default]\nmin = 2\nmax = 2")
    project.open_gate("a")
    slow.write_text("1.2")
    runs = client.submit_many("held", [["a"]] * 2)
    project.await_mark("end a", 2)
    slow.unlink()
    assert [run.result(TIMEOUT_S) for run in runs] == ["a", "a"]


def test_a_scheduler_that_waits_for_its_disk_is_not_replaced_and_timeouts_still_kill(project, slow):
    client = project.serve(NOISY.replace("timeout=0.2", "timeout=5"))
    run = client.submit("deaf")
    (worker,) = project.await_pids("deaf")
    slow.write_text("300")
    with pytest.raises(rota.Unavailable):
        rota.Client(project.home, timeout=0.2).submit("echo")
    until(lambda: not is_alive(worker), "the supervisor to kill the job")
    slow.unlink()
    assert run.wait(TIMEOUT_S).error.startswith("Timeout")
    assert client.status().scheduler.restarts == 0


def test_signals_that_mean_nothing_to_a_node_are_ignored_by_all_its_processes(project):
    client = project.serve(config='[web]\nlisten = "127.0.0.1:0"')
    run = client.submit("held", ["a"])
    project.await_mark("start a")
    before = project.tree()
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGIO, signal.SIGRTMIN + 3, signal.SIGPIPE):
        for process in before:
            project.kill(process.pid, number)
    assert client.submit("echo", [1]).result(TIMEOUT_S) == 1
    assert (client.status().status, all(is_alive(process.pid) for process in before)) == ("active", True)
    project.node.send_signal(signal.SIGQUIT)
    project.await_draining()
    project.open_gate("a")
    assert project.node.wait(TIMEOUT_S) == 0
    project.start()
    assert (run.result(TIMEOUT_S), run.info().attempts) == ("a", 1)


def test_deleted_sockets_come_back(project, monkeypatch):
    shared = project.folder / "run/sock"
    client = project.serve(config=f'socket = "{shared}"')
    run = client.submit("held", ["a"])
    project.await_mark("start a")
    shutil.rmtree(shared.parent)
    for name in ("rota.sock", "control.sock"):
        (project.home / name).unlink()
    assert project.json("status")["status"] == "active"
    project.rota("reload")
    monkeypatch.setenv("ROTA_SOCKET", str(shared))
    assert rota.Client().submit("echo", [1]).result(TIMEOUT_S) == 1
    project.open_gate("a")
    assert (run.result(TIMEOUT_S), run.info().attempts) == ("a", 1)


def test_a_node_whose_work_folder_was_emptied_replaces_its_workers(project):
    client = project.serve()
    before = {worker.pid for worker in client.status().workers}
    shutil.rmtree(project.home / "work")
    until(lambda: not any(map(is_alive, before)), "the workers to be replaced")
    project.kill(client.status().scheduler.pid)
    assert client.submit("echo", [1]).result(TIMEOUT_S) == 1


def test_many_idle_clients_break_nothing_even_when_the_database_restarts(project, postgres, database_url):
    project.write(config=f'database = "{database_url}"\nlease = 2')
    project.launch(under=["sh", "-c", 'ulimit -S -n 1024 && exec "$@"', "-"])
    client = project.client
    client.status()
    code = (
        "import resource, socket, sys\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)\n"
        "kept = [socket.socket(socket.AF_UNIX) for _ in range(1200)]\n"
        "for one in kept[:1100]: one.connect('.rota/rota.sock')\n"
        "print(flush=True), input()\n"
        "for one in kept[1100:]: one.connect('.rota/rota.sock')\n"
        "print(flush=True), input()"
    )
    with project.spawn(
        sys.executable, "-c", code, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as crowd:
        crowd.stdout.readline()
        postgres.stop()
        until(lambda: client.status().problems)
        crowd.stdin.write(b"\n"), crowd.stdout.readline()
        postgres.start()
        until(lambda: not client.status().problems)
        assert client.submit("echo", [1], key="k").result(TIMEOUT_S) == 1
        assert client.status().scheduler.restarts == 0
        crowd.stdin.write(b"\n")


def test_a_node_works_when_all_its_descriptors_are_high_and_jobs_keep_the_users_limit(project):
    project.write(
        "@app.job\ndef limit():\n    import resource\n    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]"
    )
    crowded = (
        "import os, resource, sys\n"
        "hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (1100, hard))\n"
        "while (fd := os.open('/dev/null', os.O_RDONLY)) < 1050: os.set_inheritable(fd, True)\n"
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    client = project.start(under=[sys.executable, "-c", crowded])
    assert client.submit("limit", delay=0.05).result(TIMEOUT_S) == 1100
    assert client.status().scheduler.restarts == 0


def test_the_death_of_the_lease_thread_replaces_the_scheduler(project, database_url):
    (project.folder / "sitecustomize.py").write_text(
        "import os, sys\n"
        "if 'rota_supervisor.scheduler' in sys.orig_argv:\n"
        "    from rota_supervisor.store.postgres.cluster.heartbeat import NodeHeartbeat\n"
        "    listen = NodeHeartbeat._listen\n"
        f"    def fail(self, file={str(project.folder / 'fail')!r}):\n"
        "        return (os.unlink(file), 1 / 0) if os.path.exists(file) else listen(self)\n"
        "    NodeHeartbeat._listen = fail\n"
    )
    project.env["PYTHONPATH"] = str(project.folder)
    client = project.serve(config=f'database = "{database_url}"')
    (project.folder / "fail").touch()
    until(lambda: client.status().scheduler.restarts == 1)
    assert "ZeroDivisionError" in project.log
    assert client.submit("echo", [1]).result(TIMEOUT_S) == 1


def test_a_caller_that_sends_the_supervisor_nonsense_is_hung_up_on(project):
    client = project.serve()
    with socket.socket(socket.AF_UNIX) as caller:
        caller.connect(str(project.home / "control.sock"))
        caller.sendall(b"\xff" * 100)
        caller.settimeout(TIMEOUT_S)
        assert caller.recv(1) == b""
    assert client.submit("echo", [1]).result(TIMEOUT_S) == 1
