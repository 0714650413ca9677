"""A private PostgreSQL cluster on a free loopback port, made from the installed binaries."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
from psycopg import sql

PASSWORD = "s3cret-pa55"
# PostgreSQL refuses to run as root.
AS_OWNER = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}


def binaries():
    """The folder that holds the server's programs, if they are installed."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    return found[-1] and Path(found[-1]).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def server_folder():
    """A temporary folder that the server's account can write to."""
    folder = Path(tempfile.mkdtemp(prefix="rota-pg-"))
    if AS_OWNER:
        shutil.chown(folder, "postgres", "postgres")
    return folder


class Postgres:
    def __init__(self, **settings):
        self.port = free_port()
        self._folder = server_folder()
        self._data = self._folder / "data"
        self._numbers = itertools.count(1)
        (self._folder / "password").write_text(PASSWORD)
        self._run(
            "initdb",
            "-U",
            "rota",
            "--pwfile=password",
            "--auth=md5",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        )
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
        } | settings
        with (self._data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
        self.start()

    def _run(self, program, *arguments, check=True):
        command = [binaries() / program, "-D", self._data, *arguments]
        done = subprocess.run(
            command, cwd=self._folder, capture_output=True, text=True, check=False, **AS_OWNER
        )
        assert not (check and done.returncode), done.stdout + done.stderr

    def url(self, database="postgres", port=None):
        return f"postgresql://rota:{PASSWORD}@127.0.0.1:{port or self.port}/{database}"

    def new_database(self):
        """The name of an empty database."""
        name = f"db{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(sql.SQL("create database {}").format(sql.Identifier(name)))
        return name

    def start(self):
        """Does nothing if the server is up."""
        if not (self._data / "postmaster.pid").exists():
            self._run("pg_ctl", "--wait", "--log", "server.log", "start")

    def stop(self, mode="fast"):
        self._run("pg_ctl", "--wait", "--mode", mode, "stop")

    def close(self):
        self._run("pg_ctl", "--wait", "--mode", "immediate", "stop", check=False)
        shutil.rmtree(self._folder)
