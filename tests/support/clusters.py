"""Real nodes on one PostgreSQL, and a loopback proxy that breaks one node's connection to it."""

import contextlib
import socket
import threading
from textwrap import dedent

import psycopg

from support.nodes import until

LEASE_S = 4

APP = """
def stamp(text):
    mark(f"{text} {os.path.basename(os.getcwd())} {time.monotonic()}")

@app.job
def where():
    return os.path.basename(os.getcwd())

@app.job(key="user:{user}")
def guarded(user, name):
    stamp(f"start {name}")
    try:
        await_gate(name)
    finally:
        stamp(f"end {name}")
    return where()
"""


class Nodes:
    """Projects in folders of their own that share a database, and a file of marks."""

    def __init__(self, projects, folder, postgres):
        self._projects = projects
        self.postgres = postgres
        self.database = postgres.new_database()
        self._marks = folder / "marks"
        self._marks.touch()
        self.all = {}
        self.proxies = []

    def make(self, name, code="", config="", port=None, lease_s=LEASE_S):
        project = self.all.get(name) or self._projects(name)
        if name not in self.all:
            (project.folder / "marks").symlink_to(self._marks)
        self.all[name] = project
        url = self.postgres.url(self.database, port)
        pool = "" if "[pools.default]" in config else "\n[pools.default]\nmin = 1\n"
        return project.write(
            APP + dedent(code), f'database = "{url}"\nlease = {lease_s}\n{dedent(config)}{pool}'
        )

    def serve(self, names, code="", config="", **options):
        made = [self.make(name, code, config, **options) for name in names]
        for project in made:
            project.launch()
        for project in made:
            until(project._is_ready, "the node to be ready")
        return made

    def proxy(self):
        self.proxies.append(Proxy(self.postgres.port))
        return self.proxies[-1]

    def open_gate(self, name):
        for project in self.all.values():
            project.open_gate(name)

    def stamps(self, prefix):
        """The node and the time of each such mark."""
        lines = [
            line.split() for line in self._marks.read_text().splitlines() if line.startswith(prefix + " ")
        ]
        return [(node, float(at)) for *_, node, at in lines]

    def await_stamp(self, prefix, count=1):
        return until(lambda: self.stamps(prefix)[count - 1 :], f"mark {prefix!r}")[0]

    def connect(self, **options):
        return psycopg.connect(self.postgres.url(self.database), **options)

    def close(self):
        for proxy in self.proxies:
            proxy.close()


class Proxy:
    def __init__(self, server_port):
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        # While this is clear, nothing passes and nothing is refused, as with a pulled cable.
        self.is_open = threading.Event()
        self.is_open.set()
        self.drops_notifications = False
        # The next commit on a connection that has sent these bytes goes through, and its reply is lost.
        self.loses_commit_after = None
        self.commits_lost = 0
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=[client], daemon=True).start()

    def _carry(self, client):
        with (
            contextlib.suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self._server_port)) as server,
        ):
            self._sockets += [client, server]
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            drops_commit_reply = threading.Event()
            threading.Thread(
                target=self._upstream, args=[client, server, drops_commit_reply], daemon=True
            ).start()
            with server.makefile("rb") as replies:
                while len(header := replies.read(5)) == 5:
                    body = replies.read(int.from_bytes(header[1:]) - 4)
                    self.is_open.wait()
                    if drops_commit_reply.is_set() and body.startswith(b"COMMIT"):
                        self.commits_lost += 1
                        break
                    if not (header[:1] == b"A" and self.drops_notifications):
                        client.sendall(header + body)
            client.shutdown(socket.SHUT_RDWR)

    def _upstream(self, client, server, drops_commit_reply):
        with contextlib.suppress(OSError):
            while data := client.recv(2**16):
                if (
                    len(data) == 8 and data[4:6] == b"\x04\xd2"
                ):  # asks for encryption, which would hide the rest
                    client.sendall(b"N")
                    continue
                self.is_open.wait()
                if self.loses_commit_after and self.loses_commit_after in data:
                    self.loses_commit_after = None
                    drops_commit_reply.set()
                server.sendall(data)
            self.is_open.wait()
            server.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.is_open.set()
        for one in (self._listener, *self._sockets):
            with contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
        self._listener.close()
