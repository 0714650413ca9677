"""The jobs of `make demo`. One more, `archive`, is a program, and is declared in rota.toml."""

import ast
import os
import sysconfig
import time
from pathlib import Path

import rota

app = rota.App()

LIBRARY = Path(sysconfig.get_path("stdlib"))


@app.job(key="user:{user}", retries=2, timeout="5m")
def index(user: str, package: str) -> dict[str, int]:
    """Lists the classes and functions of a package of Python's standard library."""
    files = sorted((LIBRARY / package).rglob("*.py"))
    if not files:
        raise rota.Fail(f"the standard library has no package {package!r}")
    names = 0
    for done, file in enumerate(files, 1):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                print(f"{file.relative_to(LIBRARY)}:{node.lineno} {node.name}")
                names += 1
        rota.current().progress(done, len(files))
    return {"files": len(files), "names": names}


@app.job(key="user:{user}")
def summarise(user: str) -> str:
    """Adds up what a user's earlier runs found."""
    runs = rota.Client().runs(state="succeeded", job="index", key=f"user:{user}")
    return f"{user} has {sum(run.result['names'] for run in runs):,} names in {len(runs)} packages"


def note(log: str, line: str) -> None:
    with open(log, "a") as file:
        print(line, file=file)


def review(log: str) -> None:
    """Its first try hangs, so that the demo can kill it."""
    note(log, f"review {os.getpid()}")
    if rota.current().attempt == 1:
        time.sleep(60)


@app.job
def onboard(user: str, packages: list[str], log: str) -> str:
    """A workflow: its steps are stored, and it holds no worker while it waits."""
    rota.step("welcome", note, log, "welcome")
    found = rota.gather("index", index, [[user, package] for package in packages])
    rota.step("review", review, log)
    return f"{user} has {sum(one['files'] for one in found)} files, on the {rota.receive('plan')} plan"
