"""Setting up each trial, running it, and cleaning up after it."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from bench.harness import process_trees, run_table, servers, syncs
from bench.harness.delay_proxy import DelayProxy
from bench.harness.trial import Figures
from bench.systems import SYSTEMS
from bench.systems.base import DIRECT_URL_VARIABLE, URL_VARIABLE
from bench.workloads.catalog import Workload
from tests.support import postgres

ROOT = Path(__file__).resolve().parents[2]
REQUIREMENTS = ROOT / "bench" / "requirements.txt"
# The user's own settings would change what is measured, or point it at a real server.
_FOREIGN_SETTINGS = ("ROTA_", "PG", "CELERY_", "dramatiq_")


@functools.cache
def peers_python() -> Path:
    venv = ROOT / "bench" / ".venv"
    python = venv / "bin" / "python"
    installed = venv / REQUIREMENTS.name
    if not installed.exists() or installed.read_text() != REQUIREMENTS.read_text():
        print(f"Installing the peers into {venv}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", "-r", REQUIREMENTS], check=True, stdout=sys.stderr
        )
        shutil.copy(REQUIREMENTS, installed)
    return python


class Runner(contextlib.ExitStack):
    """All stores lie under the temporary folder (`TMPDIR`), and so on one disk. Logs of trials go to `logs`."""

    def __init__(self, scale: float, repeats: int, logs: Path) -> None:
        super().__init__()
        self._scale = scale
        self._repeats = repeats
        self._logs = logs

    @functools.cached_property
    def _folder(self) -> Path:
        return self._temporary_folder(None)

    @functools.cached_property
    def _memory(self) -> Path:
        return self._temporary_folder("/dev/shm")

    def _temporary_folder(self, parent: str | None) -> Path:
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="rota-bench-", dir=parent)))
        folder.chmod(0o711)  # PostgreSQL may run under another account, and has to reach the shim
        return folder

    @functools.cached_property
    def _shim(self) -> dict[str, str]:
        return syncs.build(self._folder, self._memory)

    @functools.cached_property
    def _postgres(self) -> servers.Postgres:
        if postgres.AS_OWNER:
            for path in self._shim.values():
                shutil.chown(path, postgres.AS_OWNER["user"])
        return self.enter_context(contextlib.closing(servers.Postgres(self._shim)))

    def run(self, name: str, workload: Workload, system: str) -> Figures:
        entry = SYSTEMS[system]
        python = peers_python() if entry.is_peer else sys.executable
        measure = f"{workload.measure.__module__}:{workload.measure.__name__}"
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self._folder)))
            url = ""
            if entry.server == "postgres":
                url = stack.enter_context(self._postgres.database())
            elif entry.server == "redis":
                url = stack.enter_context(servers.redis(folder, self._shim))
            env = self._environment(url, workload.shimmed)
            if entry.server == "postgres" and workload.round_trip_s:
                port = urlsplit(url).port
                proxy = stack.enter_context(DelayProxy(port, workload.round_trip_s))
                env[URL_VARIABLE] = url.replace(f":{port}/", f":{proxy.port}/")
            # A trial that is killed cannot take back the delay that it set.
            stack.callback(syncs.Syncs(self._shim[syncs.VARIABLE]).delay, 0)
            command = [
                python,
                "-m",
                "bench.harness.trial",
                measure,
                system,
                str(self._scale),
                str(self._repeats),
            ]
            timeout_s = workload.timeout_s * max(1, self._scale)
            _run_logged(command, folder, env, self._logs / f"{name}.{system}.log", timeout_s)
            figures = json.loads((folder / "result.json").read_text())
            if entry.server == "postgres":
                # An upper bound: the start-up and warm-up are charged to the timed runs.
                figures["all_transactions"] = self._postgres.transactions() / figures["count"]
            return figures

    def _environment(self, url: str, shimmed: bool) -> dict[str, str]:
        rows = self._memory / "run_table"
        rows.unlink(missing_ok=True)
        run_table.create(rows)
        env = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN_SETTINGS)}
        env |= self._shim if shimmed else {syncs.VARIABLE: self._shim[syncs.VARIABLE]}
        env |= {URL_VARIABLE: url, DIRECT_URL_VARIABLE: url}
        return env | {"PYTHONPATH": str(ROOT), run_table.VARIABLE: str(rows)}


def _run_logged(
    command: list[str | Path], folder: Path, env: dict[str, str], log: Path, timeout_s: float
) -> None:
    with log.open("w") as output:
        # In a session of its own, so that Ctrl-C leaves its tree whole for us to end.
        trial = subprocess.Popen(
            command,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        code = trial.wait(timeout_s)
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"not done in {timeout_s:g} s; see {log}") from None
    finally:
        process_trees.end(trial)
    if code:
        last_lines = log.read_text(errors="replace").strip().splitlines() or [f"exit code {code}"]
        raise RuntimeError(f"{last_lines[-1]}; see {log}")
