"""What workflows cost: steps, short workflows, a wide fan-out, and many sleepers.

    python -m bench.workflows [--scale 1] [--database URL] [NAME]...

Each measure gets a new node with two workers. `dbos` takes the first two measures of that peer.
"""

import json
import subprocess
import time
from pathlib import Path

import psutil

import rota
from bench.harness.runner import peers_python
from bench.overload import Node, main

APP = """
import rota
app = rota.App()

def nothing(): pass

@app.job
def child(): pass

@app.job
def steps(how_many):
    for number in range(how_many):
        rota.step(f"step {number}", nothing)

@app.job
def fan_out(how_many, passes):
    with open(passes, "a") as file:
        file.write("x")
    return len(rota.gather("children", child, [[]] * how_many))

@app.job(pool="slots")
async def sleeper():
    await rota.sleep_async("nap", "400d")
"""
CONFIG = "[pools.default]\nmin = 2\nmax = 2\n[pools.slots]\nmin = 0\nmax = 2\nslots = 100\nidle_timeout = 1"
STEPS, WORKFLOWS = 2000, 1000


def _await_count(client: rota.Client, state: str, count: int) -> None:
    while client.status().runs[rota.State(state)] < count:
        time.sleep(0.02)


def one_workflow(node: Node, scale: int) -> dict[str, float]:
    with node.serving(CONFIG) as client:
        client.submit("steps", [10]).result()
        began = time.monotonic()
        client.submit("steps", [STEPS * scale]).result()
        return {"steps_per_s": STEPS * scale / (time.monotonic() - began)}


def short_workflows(node: Node, scale: int) -> dict[str, float]:
    """Of three steps, each submitted by a call of its own."""
    with node.serving(CONFIG) as client:
        client.submit("steps", [10]).result()
        began = time.monotonic()
        for _ in range(WORKFLOWS * scale):
            client.submit("steps", [3])
        _await_count(client, "succeeded", WORKFLOWS * scale + 1)
        return {"workflows_per_s": WORKFLOWS * scale / (time.monotonic() - began)}


def fan_out(node: Node, scale: int) -> dict[str, float]:
    """Beside as many runs that are submitted in bulk, 1,000 to a call."""
    count, passes = 100_000 * scale, node.folder / "passes"
    with node.serving(CONFIG) as client:
        began = time.monotonic()
        for _ in range(count // 1000):
            client.submit_many("child", [[]] * 1000)
        _await_count(client, "succeeded", count)
        middle = time.monotonic()
        results = client.submit("fan_out", [count, str(passes)]).result()
        return {
            "bulk_per_s": count / (middle - began),
            "children_per_s": results / (time.monotonic() - middle),
            "wake_ups": len(passes.read_text()) - 1,
        }


def sleepers(node: Node, scale: int) -> dict[str, float]:
    """Memory is the RSS of the whole node, once the workers that suspended them have gone."""
    count = 100_000 * scale
    with node.serving(CONFIG) as client:
        began = time.monotonic()
        for _ in range(count // 10_000):
            client.submit_many("sleeper", [[]] * 10_000)
        _await_count(client, "scheduled", count)
        rate = count / (time.monotonic() - began)
        while len(client.status().workers) > 2:
            time.sleep(0.1)
        supervisor = psutil.Process(client.status().pid)
        memory = sum(
            process.memory_info().rss for process in [supervisor, *supervisor.children(recursive=True)]
        )
        return {"sleepers": count, "suspended_per_s": rate, "memory_mb": memory / 1e6}


def dbos(node: Node, scale: int) -> dict[str, float]:
    script = Path(__file__).parent / "systems" / "dbos_workflows.py"
    sizes = [str(STEPS * scale), str(WORKFLOWS * scale)]
    command = [peers_python(), script, node.database or "", *sizes]
    printed = subprocess.run(command, cwd=node.folder, check=True, stdout=subprocess.PIPE, text=True).stdout
    figures: dict[str, float] = json.loads(printed.splitlines()[-1])
    return figures


if __name__ == "__main__":
    measures = (one_workflow, short_workflows, fan_out, sleepers, dbos)
    main("bench.workflows", __doc__, APP, {measure.__name__: measure for measure in measures})
