"""Services beside supervisord: `python -m bench.services [rota|supervisord] [kill|idle|restarts]...`."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shlex
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from bench.harness.runner import peers_python
from rota_protocol.system import processes

BIN = Path(sys.executable).parent
_APPS = """
def wsgi(environ, start_response):
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]

async def asgi(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
    await send({"type": "http.response.body", "body": b"ok"})
"""
_SUPERVISORD = """
[supervisord]
nodaemon = true
logfile = {folder}/supervisord.log
pidfile = {folder}/supervisord.pid
childlogdir = {folder}
[unix_http_server]
file = {folder}/control.sock
[supervisorctl]
serverurl = unix://{folder}/control.sock
[rpcinterface:supervisor]
supervisor.rpcinterface_factory = supervisor.rpcinterface:make_main_rpcinterface
[program:one]
command = {command}
directory = {folder}
numprocs = {count}
process_name = %(process_num)s
autorestart = true
"""


class Manager:
    """Runs `count` instances of one command in a folder of its own."""

    def __init__(self, system: str, folder: Path, command: list[str], count: int, listen: str | None) -> None:
        self.folder = folder
        if system == "rota":
            settings = {"command": command, "count": count} | ({"listen": listen} if listen else {})
            lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
            (folder / "rota.toml").write_text(
                "\n".join(["[pools.default]", "min = 0", "[services.one]", *lines])
            )
            start, self._restart = [BIN / "rota", "serve"], [BIN / "rota", "service", "restart", "one"]
        else:
            config = folder / "supervisord.conf"
            config.write_text(
                _SUPERVISORD.format(
                    folder=folder, command=shlex.join(command).replace("%", "%%"), count=count
                )
            )
            peers = peers_python().parent
            start = [peers / "supervisord", "-c", config]
            self._restart = [peers / "supervisorctl", "-c", config, "restart", "one:*"]
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith("ROTA_")
        }
        with (folder / "log").open("w") as log:
            self._child = subprocess.Popen(start, cwd=folder, env=self._environment, stdout=log, stderr=log)
        self.process = psutil.Process(self._child.pid)

    def restart(self) -> None:
        subprocess.run(
            self._restart, cwd=self.folder, env=self._environment, check=True, stdout=subprocess.DEVNULL
        )

    def close(self) -> None:
        tree = processes.with_descendants([self.process])
        self._child.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(30)
        processes.kill_all(lambda: tree)


@contextlib.contextmanager
def managed(system: str, command: list[str], count: int = 1, listen: str | None = None) -> Iterator[Manager]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "apps.py").write_text(_APPS)
        with contextlib.closing(Manager(system, Path(folder), command, count, listen)) as manager:
            yield manager


def _until(condition: Callable[[], object]) -> None:
    give_up_at = time.monotonic() + 60
    while not condition():
        if time.monotonic() > give_up_at:
            raise TimeoutError("the service did not get there")
        time.sleep(0.005)


def kill(system: str, kills: int = 10) -> str:
    """From SIGKILL to the first line of the replacement. Each instance has lived for over ten seconds."""
    with managed(system, ["sh", "-c", "echo $$ $(date +%s.%N) >> starts; exec sleep 999"], kills) as manager:
        (starts := manager.folder / "starts").touch()
        _until(lambda: len(starts.read_text().splitlines()) == kills)
        time.sleep(11)
        delays_ms = []
        for done, line in enumerate(starts.read_text().splitlines(), kills):
            time.sleep(0.37)
            (victim,) = [p for p in manager.process.children() if p.pid == int(line.split()[0])]
            killed_at = time.time()
            processes.send(victim, signal.SIGKILL)
            _until(lambda done=done: len(starts.read_text().splitlines()) > done)  # type: ignore[misc]
            delays_ms.append(1000 * (float(starts.read_text().split()[-1]) - killed_at))
    return f"median {statistics.median(delays_ms):,.0f} ms, worst {max(delays_ms):,.0f} ms"


def idle(system: str, count: int = 100, length_s: float = 30) -> str:
    """Of the manager's own processes, which for Rota include the scheduler."""
    with managed(system, ["sleep", "999"], count) as manager:
        _until(lambda: sum(child.name() == "sleep" for child in manager.process.children()) == count)
        time.sleep(15)  # the worker that Rota starts in order to load an app has left by then
        own = [manager.process, *(child for child in manager.process.children() if child.name() != "sleep")]
        before = [_cpu_s(process) for process in own]
        time.sleep(length_s)
        shares = [
            100 * (_cpu_s(process) - used) / length_s for process, used in zip(own, before, strict=True)
        ]
        sizes = [process.memory_full_info().pss / 1e6 for process in own]
    return f"{sum(shares):.2f}% of a core, {sum(sizes):.0f} MB (the first process: {shares[0]:.2f}%, {sizes[0]:.0f} MB)"


def _cpu_s(process: psutil.Process) -> float:
    tasks = Path(f"/proc/{process.pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def restarts(system: str, times: int = 20, clients: int = 8) -> str:
    return "; ".join(
        f"{server}: {_restart_under_load(system, server, times, clients)}" for server in _SERVERS
    )


_SERVERS = {
    "gunicorn": (["gunicorn", "apps:wsgi", "--workers", "2"], [], ["--bind", "127.0.0.1:{port}"]),
    "uvicorn": (
        ["uvicorn", "apps:asgi", "--lifespan", "off", "--no-access-log"],
        ["--fd", "3"],
        ["--port", "{port}"],
    ),
}


def _restart_under_load(system: str, server: str, times: int, clients: int) -> str:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (program, *words), with_socket, without = _SERVERS[server]
    words += with_socket if system == "rota" else [word.format(port=port) for word in without]
    outcomes: list[str] = []
    waits_s = [0.0]
    is_over = threading.Event()

    def ask_continually() -> None:
        while not is_over.is_set():
            began = time.monotonic()
            outcomes.append(outcome := _request(port))
            waits_s.append(time.monotonic() - began)
            is_over.wait(0.002 if outcome == "ok" else 0.01)

    with managed(system, [str(BIN / program), *words], listen=f"127.0.0.1:{port}") as manager:
        _until(lambda: _request(port) == "ok")
        threads = [threading.Thread(target=ask_continually) for _ in range(clients)]
        for thread in threads:
            thread.start()
        try:
            for _ in range(times):
                manager.restart()
        finally:
            is_over.set()
            for thread in threads:
                thread.join()
    failed = Counter(outcome for outcome in outcomes if outcome != "ok")
    return f"{failed.total():,} of {len(outcomes):,} failed {dict(failed) or ''}, slowest {1000 * max(waits_s):,.0f} ms"


def _request(port: int) -> str:
    try:
        with socket.create_connection(("127.0.0.1", port), 10) as stream, stream.makefile("rb") as answer:
            stream.sendall(b"GET / HTTP/1.1\r\nHost: bench\r\nConnection: close\r\n\r\n")
            return "ok" if answer.read().endswith(b"ok") else "no answer"
    except OSError as error:
        return type(error).__name__


def main() -> None:
    measures: dict[str, Callable[[str], str]] = {"kill": kill, "idle": idle, "restarts": restarts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    names = parser.parse_args().names
    for measure in [name for name in measures if name in names] or measures:
        for system in [name for name in ("rota", "supervisord") if name in names] or ("rota", "supervisord"):
            print(f"{measure:<9} {system:<12} {measures[measure](system)}", flush=True)


if __name__ == "__main__":
    main()
