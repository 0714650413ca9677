"""Private servers on loopback. Each trial gets an empty database, or a Redis of its own."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import psycopg
from psycopg import sql

from bench.harness import process_trees
from tests.support import postgres

_TIMEOUT_S = 30


class Postgres:
    """Every setting is PostgreSQL's default, `fsync` and `synchronous_commit` among them."""

    def __init__(self, env: dict[str, str]) -> None:
        with mock.patch.dict(os.environ, env):
            self._cluster = postgres.Postgres()
        os.sync()  # or writing back the new cluster would slow the first trial's commits
        self._name = ""

    def close(self) -> None:
        self._cluster.close()

    @contextlib.contextmanager
    def database(self) -> Iterator[str]:
        """Dropped afterwards, so that vacuuming it takes nothing from a later trial."""
        self._name = self._cluster.new_database()
        try:
            yield self._cluster.url(self._name)
        finally:
            with self._connect() as connection:
                connection.execute(sql.SQL("drop database {} (force)").format(sql.Identifier(self._name)))

    def transactions(self) -> int:
        """All that the current database has had, reading ones too. A session reports its own when it ends."""
        with self._connect() as connection:
            deadline = time.monotonic() + _TIMEOUT_S
            while connection.execute(
                "select from pg_stat_activity where datname = %s", [self._name]
            ).rowcount:
                if time.monotonic() > deadline:
                    raise TimeoutError("the trial left a session open")
                time.sleep(0.01)
            query = "select xact_commit + xact_rollback from pg_stat_database where datname = %s"
            return connection.execute(query, [self._name]).fetchall()[0][0]

    def _connect(self) -> psycopg.Connection:
        return psycopg.connect(self._cluster.url(), autocommit=True)


@contextlib.contextmanager
def redis(folder: Path, env: dict[str, str]) -> Iterator[str]:
    """It fsyncs before every reply to a write, and takes no snapshots."""
    port = postgres.free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--logfile", "redis.log"]
    command += ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    server = subprocess.Popen(command, cwd=folder, env=os.environ | env)
    try:
        deadline = time.monotonic() + _TIMEOUT_S
        while not _is_listening(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("Redis did not start")
            time.sleep(0.01)
        yield f"redis://127.0.0.1:{port}/0"
    finally:
        process_trees.end(server)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
