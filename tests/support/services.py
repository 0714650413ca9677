"""Programs to run as services, and ways to watch them."""

import json
import socket
import sys
import textwrap

from support.nodes import until

# It serves its version, pid and number on the socket that it is given, and takes its orders from files in its folder.
SERVER = """
import os, signal, socket, sys, time

version, number = open("version").read(), os.environ["ROTA_INSTANCE"]

def mark(text):
    with open("marks", "a") as file:
        file.write(f"{text} {os.environ['ROTA_SERVICE']} {os.getpid()}\\n")

mark("start")
signal.signal(signal.SIGTERM, lambda *_: (mark("stop"), os._exit(0)))
if version == "broken":
    sys.exit("ImportError: no module named shop")
while version == "never ready" or os.path.exists(f"wait-{os.environ['ROTA_SERVICE']}"):
    time.sleep(0.01)
mark("ready")
socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"READY=1", "\\0" + os.environ["NOTIFY_SOCKET"][1:])
while os.environ.get("LISTEN_PID") != str(os.getpid()) or version == "deaf":
    time.sleep(60)
listener = socket.socket(fileno=3)
while True:
    with listener.accept()[0] as connection:
        if connection.recv(4096):
            status = 500 if version == "sick" else 200
            connection.sendall(f"HTTP/1.0 {status} X\\r\\n\\r\\n{version} {os.getpid()} {number}".encode())
"""


def server(name, **settings):
    """The table of a service that runs SERVER."""
    return table(name, **{"command": [sys.executable, "-S", "server.py"], "ready": "notify"} | settings)


def table(name, **settings):
    return f"[services.{name}]\n" + "".join(f"{key} = {_toml(value)}\n" for key, value in settings.items())


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


def write(project, *tables, version=None, top=""):
    """A project with no app, and no worker until a job needs one."""
    (project.folder / "server.py").write_text(SERVER)
    if version or not (project.folder / "version").exists():
        (project.folder / "version").write_text(version or "1")
    config = textwrap.dedent(top) + "\n[pools.default]\nmin = 0\n" + "".join(tables)
    (project.folder / "rota.toml").write_text(config)
    return project


def service(project, name):
    return next((one for one in project.client.status().services if one.name == name), None)


def pids(project, name):
    return [one.pid for one in service(project, name).instances]


def running(project, name, count=1, but=()):
    """The pids, once the service has exactly that many instances, all running, and none of `but`."""

    def found():
        instances = service(project, name).instances
        is_whole = len(instances) == count and all(
            one.state == "running" and one.pid not in but for one in instances
        )
        return is_whole and [one.pid for one in instances]

    return until(found, f"{count} running instances of {name}")


def steer(project, *words):
    return json.loads(project.rota("service", *words, "--json").stdout)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return f"127.0.0.1:{taken.getsockname()[1]}"


def get(address):
    """The body of the answer. The address is HOST:PORT or a path."""
    host, _, port = str(address).rpartition(":")
    with socket.socket(socket.AF_INET if host else socket.AF_UNIX) as stream:
        stream.settimeout(30)
        stream.connect((host, int(port)) if host else str(address))
        stream.sendall(b"GET / HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n")
        with stream.makefile("rb") as answer:
            head, _, body = answer.read().partition(b"\r\n\r\n")
    if b" 200 " not in head:
        raise ConnectionError(f"it answered {head!r}")
    return body.decode()
