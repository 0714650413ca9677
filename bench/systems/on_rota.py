"""Rota: `rota serve` and `rota.Client`, with every setting at its default but `min = max = 2`, unless a
workload says otherwise.

It is settled when `status` shows no run ready or running, which means that every outcome is committed. When
PostgreSQL is far away, the same counts are read from it directly.
"""

import contextlib
import json
import time
from datetime import datetime
from pathlib import Path

import psycopg

import rota
from bench.harness import process_trees
from bench.systems.base import NEXT_TRANSACTION, WORKERS, System, direct_url, server_url

TIMEOUT_S = 60


class Rota(System):
    node_count = 1

    def __init__(self, folder: Path, *, threads: int = 0, autoscaled: bool = False, **settings: str) -> None:
        super().__init__(folder)
        self._projects = [folder / f"node-{n}" for n in range(self.node_count)]
        settings = {"app": "bench.systems.rota_jobs:app"} | settings
        lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
        lines.append("[pools.default]")
        if not autoscaled:
            lines += [f"min = {WORKERS}", f"max = {WORKERS}"]
        if threads:
            lines.append(f"threads = {threads}")
        for project in self._projects:
            project.mkdir(parents=True)
            (project / "rota.toml").write_text("\n".join(lines) + "\n")
        self.project = self._projects[0]
        self.home = self.project / ".rota"
        self.client = rota.Client(self.home, timeout=TIMEOUT_S)

    def start(self) -> None:
        for project in self._projects:
            self.spawn("rota", "serve", cwd=project)
        for project in self._projects:
            self._await_ready(project / ".rota")

    def _await_ready(self, home: Path) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        with rota.Client(home, timeout=2) as client:
            while time.monotonic() < deadline:
                self.check_alive()
                with contextlib.suppress(rota.Unavailable):
                    client.status()
                    return
                time.sleep(0.005)
        raise TimeoutError(f"the node did not answer within {TIMEOUT_S} s")

    def submit(self, number: int) -> None:
        self.client.submit("noop", [number])

    def submit_many(self, numbers: range) -> None:
        self.client.submit_many("noop", [[number] for number in numbers])

    def submit_at(self, number: int, due: datetime) -> None:
        self.client.submit("noop", [number], at=due)

    def submit_sleepers(self, numbers: range, seconds: float) -> None:
        self.client.submit_many("sleep", [[number, seconds] for number in numbers])

    def run_programs(self, program: str, arguments: list[str]) -> None:
        self.client.add_job("program", command=[program, "{argument}"], params=["argument"])
        self.client.submit_many("program", [{"argument": argument} for argument in arguments])

    def counts(self) -> dict[rota.State, int]:
        return self.client.status().runs

    def count(self, state: rota.State) -> int:
        return self.counts()[state]

    def is_settled(self) -> bool:
        runs = self.counts()
        if runs[rota.State.FAILED]:
            raise RuntimeError(f"a run failed: {self.client.runs('failed', limit=1)[0].error}")
        return not (runs[rota.State.READY] or runs[rota.State.RUNNING])

    def successes(self) -> int:
        return self.count(rota.State.SUCCEEDED)

    def home_mb(self) -> float:
        total = 0
        for path in self.home.rglob("*"):
            with contextlib.suppress(FileNotFoundError):
                total += path.stat().st_size
        return total / 1e6

    def stop(self) -> None:
        while self.children:
            process_trees.end(self.children.pop(), grace_s=10)


class RotaOnPostgres(Rota):
    def __init__(self, folder: Path, **settings: object) -> None:
        super().__init__(folder, database=server_url(), **settings)
        self._connection = psycopg.connect(direct_url(), autocommit=True)

    def start(self) -> None:
        super().start()
        if not self._connection.execute("select from pg_tables where schemaname = 'rota'").rowcount:
            raise RuntimeError("the node made no tables in PostgreSQL")

    def counts(self) -> dict[rota.State, int]:
        if server_url() == direct_url():
            return super().counts()
        # Asking the node would make its scheduler wait for round trips that no user caused.
        rows = self._connection.execute("select state, sum(runs)::bigint from rota.counts group by state")
        return dict.fromkeys(rota.State, 0) | {rota.State(state): runs for state, runs in rows}

    def transactions(self) -> int:
        return self._connection.execute(NEXT_TRANSACTION).fetchall()[0][0]

    def analyze(self) -> None:
        self._connection.execute("analyze")


class FourNodes(RotaOnPostgres):
    """Every submit goes to the first node."""

    node_count = 4
    worker_count = node_count * WORKERS
