"""Real nodes for tests. A project ends only the processes that it started, and their descendants."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

import rota
from rota_protocol.client import locating
from rota_protocol.system import processes
from rota_protocol.system.home import Home

ROTA = [sys.executable, "-m", "rota"]
TIMEOUT_S = 30

# What every test app begins with. Jobs talk to their test through files in the project's folder.
PRELUDE = """
import asyncio, ctypes, os, signal, subprocess, sys, time
from pathlib import Path
import rota

app = rota.App()

def mark(text):
    with open("marks", "a") as file:
        file.write(f"{text}\\n")

def await_gate(name):
    for _ in range(60_000):
        if os.path.exists(f"gate-{name}"):
            return
        time.sleep(0.005)
    raise TimeoutError(name)

async def await_gate_async(name):
    async with asyncio.timeout(300):
        while not os.path.exists(f"gate-{name}"):
            await asyncio.sleep(0.005)

def await_gate_in_c(name):
    "Holds the GIL, and runs no signal handler, until the gate opens."
    wait = f"for i in $(seq 6000); do [ -e gate-{name} ] && break; sleep 0.05; done"
    ctypes.PyDLL(None).system(wait.encode())

def detached_process():
    "Starts a process that leaves the session, loses its parent and ignores SIGTERM. Returns its pid."
    return int(subprocess.check_output("trap '' TERM; setsid sleep 300 >/dev/null 2>&1 & echo $!", shell=True))

def lives(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False

@app.job
def echo(value=None):
    return value

@app.job
def pid():
    return os.getpid()

@app.job
def held(name):
    mark(f"start {name}")
    await_gate(name)
    mark(f"end {name}")
    return name
"""


def until(condition, what=None, timeout_s=TIMEOUT_S):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.01)
    return value


def is_alive(pid):
    try:
        return processes.is_alive(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return False


def unshare(*options):
    """What to put before a command to give it namespaces of its own. Skips the test where that is not allowed."""
    command = ["unshare", *([] if os.geteuid() == 0 else ["--map-root-user"]), *options]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], check=False).returncode:
        pytest.skip("this account cannot make namespaces")
    return command


class Project:
    """A folder with an app and a config, and the node that runs on it."""

    def __init__(self, folder: Path):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.home = folder / ".rota"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("ROTA_")}
        self.program = ROTA
        self.node = None
        self._started = []

    @property
    def client(self):
        """It calls this node only, and never its database instead."""
        return rota.Client.over(locating.by_socket(Home(self.home).socket), TIMEOUT_S)

    def write(self, code="", config=""):
        (self.folder / "jobs.py").write_text(PRELUDE + textwrap.dedent(code))
        (self.folder / "rota.toml").write_text('app = "jobs:app"\n' + textwrap.dedent(config))
        return self

    def spawn(self, *command, **options):
        process = subprocess.Popen(command, **{"cwd": self.folder, "env": self.env} | options)
        self._started.append(psutil.Process(process.pid))
        return process

    def launch(self, *arguments, under=()):
        with (self.folder / "node.log").open("a") as log:
            self.node = self.spawn(
                *under, *self.program, "serve", *arguments, stdout=log, stderr=log, start_new_session=True
            )
        return self.node

    def start(self, *arguments, under=()):
        """Returns a client once the node is ready."""
        self.launch(*arguments, under=under)
        until(self._is_ready, "the node to be ready")
        return self.client

    def serve(self, code="", config=""):
        return self.write(code, config).start()

    def _is_ready(self):
        assert self.node.poll() is None, self.log
        with contextlib.suppress(rota.Unavailable):
            return rota.Client.over(self.client.transport, 0.5).status()

    def stop(self):
        self.node.terminate()
        assert self.node.wait(TIMEOUT_S) == 0, self.log

    def tree(self):
        """The node's processes, which are remembered so that none can be left behind."""
        found = processes.with_descendants([psutil.Process(self.node.pid)])
        self._started += [process for process in found if process not in self._started]
        return found

    def kill_tree(self):
        """As a power cut would: no process sees another die."""
        frozen = set()
        while fresh := set(self.tree()) - frozen:
            for process in fresh:
                processes.send(process, signal.SIGSTOP)
            frozen |= fresh
        processes.kill_all(lambda: frozen)
        self.node.wait()

    def kill(self, pid, number=signal.SIGKILL):
        (process,) = [process for process in self.tree() if process.pid == pid]
        processes.send(process, number)

    def rota(self, *arguments, code=0, **options):
        options = {"cwd": self.folder, "env": self.env, "capture_output": True, "text": True} | options
        done = subprocess.run(
            [*self.program, *map(str, arguments)], timeout=2 * TIMEOUT_S, check=False, **options
        )
        assert done.returncode == code, f"{done.stdout}\n{done.stderr}"
        return done

    def json(self, command, *arguments, code=0):
        return json.loads(self.rota(command, "--json", *arguments, code=code).stdout)

    @property
    def log(self):
        path = self.folder / "node.log"
        return path.read_text() if path.exists() else ""

    @property
    def marks(self):
        path = self.folder / "marks"
        return path.read_text().splitlines() if path.exists() else []

    def await_mark(self, prefix, count=1):
        """The rest of the last such line, once there are that many."""
        lines = until(
            lambda: [m for m in self.marks if m.startswith(prefix)][count - 1 :], f"mark {prefix!r}"
        )
        return lines[-1].removeprefix(prefix).strip()

    def await_pids(self, prefix, count=1):
        return [int(pid) for pid in self.await_mark(prefix, count).split()]

    def await_draining(self):
        until(lambda: self.client.status().status == "terminating", "the drain to begin")

    def open_gate(self, name):
        (self.folder / f"gate-{name}").touch()

    def close(self):
        processes.kill_all(lambda: self._started)
        for process in self._started:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(process.pid, os.WNOHANG)
        self.client.close()
        print(self.log)
