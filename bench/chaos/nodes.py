"""Real nodes, and ways to kill them. A signal goes only to a descendant of a node that this program started."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
from chaos.log_pipe import LogPipe
from chaos.small_disk import NotAllowed, SmallDisk

import rota
from rota_protocol.system import processes
from rota_protocol.system.home import Home

TIMEOUT_S = 60
_POOL_MAX = 6
# The scheduler, the worker with threads, and the most workers that a pool may have while its jobs wait for other runs.
MOST_PROCESSES = 2 + 2 * _POOL_MAX + 16

_CONFIG = """
app = "jobs:app"
{cluster}
[defaults]
rerun_lost = 1000

[pools.default]
min = 3
max = {pool_max}

[pools.threads]
min = 1
max = 1
threads = 4
"""


class GaveUp(Exception):
    pass


def until(condition, what):
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise GaveUp(f"waited {TIMEOUT_S} s for {what}")
        time.sleep(0.02)
    return value


class Node:
    def __init__(self, run_folder, name, database_url, lease_s, outage_s):
        self.name = name
        self._run_folder = run_folder
        self._folder = run_folder / name
        self._folder.mkdir()
        for module in ("jobs.py", "marks.py"):
            shutil.copy(Path(__file__).with_name(module), self._folder)
        cluster = f'database = "{database_url}"\nlease = {lease_s}' if database_url else ""
        (self._folder / "rota.toml").write_text(_CONFIG.format(cluster=cluster, pool_max=_POOL_MAX))
        self.log = LogPipe(self._folder / "log")
        self._home = Home(self._folder / ".rota")
        self._home.path.mkdir(0o700)
        try:
            self.disk = SmallDisk(self._home.path)
            for path in (self._home.socket, self._home.lock):  # all that a client needs of the home
                path.symlink_to(self.disk.from_outside(path))
        except NotAllowed as error:
            self.disk = None
            print(f"The disk of {name} will not be filled: {error}.", file=sys.stderr)
        self.client = rota.Client(self._home.path, timeout=TIMEOUT_S + outage_s)
        self._incarnations = itertools.count(1)
        self._commands = []

    def start(self):
        self.incarnation = f"{self.name}/{next(self._incarnations)}"
        self.supervisor = self._rota("serve")
        self._root = psutil.Process(self.supervisor.pid)

    def status(self):
        """Waits until the node answers."""

        def healthy():
            if self.supervisor.poll() is not None:
                raise GaveUp(f"{self.incarnation} exited by itself, with status {self.supervisor.returncode}")
            with contextlib.suppress(rota.Unavailable):
                return rota.Client(self._home.path, timeout=1).status()

        return until(healthy, f"{self.incarnation} to answer")

    def children(self):
        with contextlib.suppress(psutil.Error):
            return [child for child in self._root.children() if processes.is_alive(child)]
        return []

    def trial(self):
        """The pid of the process in which a restart tries the new program, while there is one."""
        for child in self.children():
            with contextlib.suppress(psutil.Error):
                if any(word.startswith("--trial=") for word in child.cmdline()):
                    return child.pid
        return None

    def kill_child(self, pid, number=signal.SIGKILL):
        """Whether there was such a child."""
        with contextlib.suppress(psutil.Error):
            child = psutil.Process(pid)
            if child.ppid() == self.supervisor.pid and processes.is_alive(child):
                processes.send(child, number)
                return True
        return False

    def kill_supervisor(self):
        self.supervisor.kill()
        self.supervisor.wait()

    def kill_tree(self):
        """As when the machine dies: no process sees another go."""
        frozen = set()
        while fresh := set(processes.with_descendants([self._root])) - frozen:
            for process in fresh:
                processes.send(process, signal.SIGSTOP)
            frozen |= fresh
        processes.kill_all(lambda: frozen)
        self.supervisor.wait()

    def command(self, verb):
        """Not waited for: the next faults fall while it is under way."""
        self._commands.append(self._rota(verb))
        return self._commands[-1]

    def stop(self):
        self.supervisor.terminate()
        until(lambda: self.supervisor.poll() is not None, f"{self.incarnation} to drain")
        if self.supervisor.returncode:
            raise GaveUp(f"{self.incarnation} drained with status {self.supervisor.returncode}")

    def _rota(self, verb):
        env = {name: value for name, value in os.environ.items() if not name.startswith("ROTA_")}
        env |= {"CHAOS_FOLDER": str(self._run_folder), "CHAOS_INCARNATION": self.incarnation}
        command = [sys.executable, "-m", "rota", verb]
        if self.disk:
            command = self.disk.entering(command, self._folder)
        log = self.log.fd
        return subprocess.Popen(
            command, cwd=self._folder, env=env, stdout=log, stderr=log, start_new_session=True
        )


def reap_orphans(nodes):
    """The children of a killed supervisor become ours."""
    supervisors = {node.supervisor.pid for node in nodes}
    while True:
        try:
            dead = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return
        if dead is None or dead.si_pid in supervisors:
            return
        os.waitpid(dead.si_pid, 0)
