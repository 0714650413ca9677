"""A worker on a system that lacks Linux's calls, under a low limit on descriptors, or with a log that nobody reads."""

import fcntl
import os
import resource
import socket
import subprocess
import sys

import msgspec
import pytest

from rota_protocol import version
from rota_protocol.journal import layout
from rota_protocol.messages.launch import Launch, Loaded, LoadFailed, Quit
from rota_protocol.system.framed_socket import FramedSocket
from rota_protocol.system.home import Home
from support.nodes import TIMEOUT_S, is_alive

WITHOUT_LINUX = """
import os, signal, sys, time
import psutil, zmq

for module, names in {
    os: "waitid pidfd_open splice O_PATH sched_getaffinity sched_setaffinity sched_getscheduler",
    signal: "pidfd_send_signal SIGRTMIN SIGRTMAX SIGPWR SIGSTKFLT",
    time: "CLOCK_BOOTTIME",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
os.process_cpu_count = os.cpu_count
if "rota_workers" in sys.orig_argv:
    from rota_protocol.system import processes

    processes.boot_id()
    processes._LINUX = False
"""


def test_a_node_works_without_linuxs_own_calls(project):
    code = """
    @app.job(timeout=0.1, kill_after=60)
    def slow():
        print(subprocess.Popen(["sleep", "300"]).pid)
        time.sleep(300)

    @app.job(timeout=0.1, kill_after=60)
    async def slow_beside():
        await asyncio.sleep(300)
    """
    (site := project.folder / "site").mkdir()
    (site / "sitecustomize.py").write_text(WITHOUT_LINUX)
    project.env["PYTHONPATH"] = str(site)
    config = '[pools.default]\nmin = 1\nmax = 1\nslots = 2\n[jobs.exits]\ncommand = "exit 3"'
    client = project.serve(code, config)
    slow, beside, exits = (client.submit(job) for job in ("slow", "slow_beside", "exits"))
    assert all(run.wait(TIMEOUT_S).error.startswith("Timeout") for run in (slow, beside))
    assert not is_alive(int(slow.output()))
    assert "status 3" in exits.wait(TIMEOUT_S).error
    project.stop()
    assert "Traceback" not in project.log


@pytest.fixture
def start_worker(project):
    """Stands in for the supervisor, with a link whose descriptor is above 1,023."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
    ours, theirs = socket.socketpair()
    link_fd, (output_fd, write_fd) = fcntl.fcntl(theirs, fcntl.F_DUPFD_CLOEXEC, 1500), os.pipe()
    os.set_blocking(output_fd, False)

    def start(code, **options):
        home = Home(project.write(code).home)
        home.work.mkdir(parents=True)
        layout.create(home.journal("w"), 1)
        command = [sys.executable, "-u", "-m", "rota_workers", str(link_fd)]
        worker = project.spawn(
            *command, pass_fds=[link_fd, output_fd], stdout=write_fd, stderr=subprocess.PIPE
        )
        link = FramedSocket(ours, Loaded | LoadFailed)
        launch = Launch("w", str(home.path), str(project.folder), "jobs:app", output_fd, version=version.OURS)
        link.send(msgspec.structs.replace(launch, **options))
        assert [type(message) for message in link.wait(TIMEOUT_S)] == [Loaded]
        link.send(Quit())
        return worker

    yield start
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    for fd in (ours.detach(), theirs.detach(), link_fd, output_fd, write_fd):
        os.close(fd)


def test_the_app_gets_the_users_limit_on_descriptors_and_its_output_at_exit_reaches_the_log(start_worker):
    code = "import atexit, resource; atexit.register(print, resource.getrlimit(resource.RLIMIT_NOFILE)[0])"
    worker = start_worker(code, open_files=256)
    assert (worker.communicate(timeout=TIMEOUT_S)[1], worker.returncode) == (b"256\n", 0)


def test_a_log_that_nobody_reads_holds_no_worker_up(start_worker):
    worker = start_worker("for _ in range(10_000): print('x' * 1000)")
    assert worker.wait(TIMEOUT_S) == 0
    worker.stderr.close()
