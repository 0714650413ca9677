"""What a workload may ask of a system."""

import os
import subprocess
import sys
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import psutil

from bench.harness import process_trees

WORKERS = 2
URL_VARIABLE = "BENCH_URL"
DIRECT_URL_VARIABLE = "BENCH_DIRECT_URL"
# The position of the next writing transaction.
NEXT_TRANSACTION = "select pg_snapshot_xmax(pg_current_snapshot())::text::bigint"


def server_url() -> str:
    """The trial's own empty database or Redis; empty for a system that needs no server."""
    return os.environ[URL_VARIABLE]


def direct_url() -> str:
    """The same server with no delay, for the benchmark's own queries."""
    return os.environ[DIRECT_URL_VARIABLE]


class System:
    """Jobs are known by their row in the run table. Every submit returns only once it is acknowledged."""

    worker_count = WORKERS

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.children: list[subprocess.Popen] = []

    def start(self) -> None:
        raise NotImplementedError

    def submit(self, number: int) -> None:
        raise NotImplementedError

    def submit_each(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self.submit(number)

    def submit_many(self, numbers: range) -> None:
        """In one call, where the system has one for it."""
        self.submit_each(numbers)

    def submit_at(self, number: int, due: datetime) -> None:
        raise NotImplementedError

    def submit_sleepers(self, numbers: range, seconds: float) -> None:
        """As `submit_many`, of plain functions that sleep."""
        raise NotImplementedError

    def is_settled(self) -> bool:
        """Asked once every job has started: whether the store holds all that it will hold of their outcomes."""
        raise NotImplementedError

    def successes(self) -> int | None:
        """How many the store has on record; None if it keeps no record."""
        return None

    def transactions(self) -> int | None:
        """A counter of PostgreSQL's writing transactions; None on any other store."""
        return None

    def analyze(self) -> None:
        """Updates PostgreSQL's statistics, as autovacuum would have for a backlog that had been there a while."""

    def spawn(self, *arguments: str, cwd: Path | None = None, **env: str) -> None:
        command = [sys.executable, "-m", *arguments]
        self.children.append(subprocess.Popen(command, cwd=cwd, env=os.environ | env))

    def processes(self) -> list[psutil.Process]:
        return [process for child in self.children for process in process_trees.tree(child)]

    def server_processes(self) -> list[psutil.Process]:
        """Those of a server whose memory is reported beside the system's own."""
        return []

    def check_alive(self) -> None:
        for child in self.children:
            if child.poll() is not None:
                raise RuntimeError(f"a worker or node exited with code {child.returncode}")

    def stop(self) -> None:
        while self.children:
            process_trees.end(self.children.pop())
