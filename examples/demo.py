"""Starts a real node on this folder, gives it work for three users, restarts it, kills a worker, and drains it."""

import itertools
import os
import signal
import tempfile
import time
from pathlib import Path

from jobs import LIBRARY, index, onboard, summarise

import rota

CONFIG = Path(__file__).with_name("rota.toml")
PACKAGES = {
    "ada": ["asyncio", "email", "json"],
    "bob": ["multiprocessing", "xml", "logging"],
    "eve": ["importlib", "http", "concurrent"],
}


def step(text: str) -> None:
    print(f"\n== {text}", flush=True)


def describe(run: rota.RunInfo) -> str:
    subject = run.kwargs.get("package") or run.kwargs.get("folder") or ""
    return f"run {run.id:<2} {run.key:<9} {run.job:<9} {subject:<16}"


def watch(client: rota.Client, runs: list[rota.Run]) -> None:
    """Prints each change of state until these runs have ended."""
    states = dict.fromkeys(run.id for run in runs)
    while any(state not in ("succeeded", "failed", "cancelled") for state in states.values()):
        for run in reversed(client.runs()):
            if states.get(run.id, run.state) != run.state:
                states[run.id] = run.state
                print(describe(run), run.state, run.result or run.error or "", flush=True)
        time.sleep(0.02)
    for run in runs:
        run.result()


def show_turns(client: rota.Client) -> None:
    """Draws when each user's runs ran, and checks that they took turns."""
    everything = client.runs(state="succeeded")
    start = min(run.started for run in everything)
    column = (max(run.ended for run in everything) - start) / 70
    for user in PACKAGES:
        runs = sorted(client.runs(state="succeeded", key=f"user:{user}"), key=lambda run: run.started)
        if any(earlier.ended > later.started for earlier, later in itertools.pairwise(runs)):
            raise SystemExit(f"two of {user}'s runs overlapped")
        line = ""
        for run in runs:
            line = line.ljust(int((run.started - start) / column)) + f"[{run.id}"
            line = line.ljust(int((run.ended - start) / column) - 1, "=") + "]"
        print(user, line)


def kill_a_workflow(client: rota.Client, log: Path) -> None:
    log.touch()
    run = onboard.submit("kim", ["json", "html"], str(log))
    while "review" not in log.read_text():
        time.sleep(0.02)
    worker = next(worker for worker in client.status().workers if run.id in worker.runs)
    print(
        f"stored: {', '.join(one.name for one in run.steps())}; killing worker {worker.pid} inside 'review'"
    )
    os.kill(worker.pid, signal.SIGKILL)
    while run.info().state != "blocked":
        time.sleep(0.02)
    print(run.why())
    run.send("plan", "pro")
    print(run.result())
    print("steps that ran:", *(line.split()[0] for line in log.read_text().splitlines()))


def main(scratch: Path) -> None:
    home = scratch / "home"

    step("Starting a node")
    with rota.serve(config=CONFIG, home=home) as client:
        step("Indexing and archiving for three users at once, one run at a time for each")
        runs = []
        for user, packages in PACKAGES.items():
            runs += [index.submit(user=user, package=package) for package in packages]
            target = str(scratch / f"{user}.tar.gz")
            arguments = {"user": user, "target": target, "parent": str(LIBRARY), "folder": packages[0]}
            runs.append(client.submit("archive", kwargs=arguments))
        watch(client, runs)

        step("Who ran when")
        show_turns(client)

        step(f"The first lines that run {runs[0].id} printed, and the archives")
        print(*runs[0].output().splitlines()[:3], sep="\n")
        for archive in sorted(scratch.glob("*.tar.gz")):
            print(f"{archive.name}: {archive.stat().st_size:,} bytes")

        step("Submitting a run for 4 seconds from now and one for 400 days on, then stopping the node")
        soon = summarise.options(delay="4s").submit("ada")
        later = summarise.options(delay="400d").submit("bob")

    step("Starting it again: both timers are still there")
    with rota.serve(config=CONFIG, home=home) as client:
        print(later.why())
        watch(client, [soon])

        step("A workflow goes on from its last stored step after kill -9")
        kill_a_workflow(client, scratch / "onboarding.log")

        step("Draining: the node lets its running job finish before it exits")
        last = index.submit(user="eve", package="encodings")
        while last.info().state == "ready":
            time.sleep(0.005)

    step("Done. To try it by hand, with .venv/bin on the PATH:")
    print("cd examples; rota serve &\nrota submit index user=ada package=json --wait")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="rota-demo-") as folder:
        main(Path(folder))
