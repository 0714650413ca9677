"""Each attempt has a fresh copy of the context as it was when the app had loaded, and shares it with its hooks."""

import rota
from support.nodes import PRELUDE, TIMEOUT_S

CODE = """
from contextvars import ContextVar

trail = ContextVar("trail")
trail.set("import")

def add(step):
    return trail.set(f"{trail.get()} {step}")

@app.on_worker_start
async def start():
    add("start")

@app.around_run
def outer():
    add("outer")
    yield
    assert trail.get() == "import start outer"

@app.around_run
async def inner():
    token = add("inner")
    yield
    assert trail.get().endswith("inner job")
    trail.reset(token)

@app.job
def plain():
    add("job")
    return trail.get()

@app.job
async def alone():
    return plain()

@app.job(pool="io")
async def beside():
    await asyncio.sleep(0)
    return plain()
"""


def check(client):
    for job in ("plain", "alone", "beside"):
        runs = client.submit_many(job, [[]] * 5)
        assert {run.result(TIMEOUT_S) for run in runs} == {"import start outer inner job"}


def test_in_a_worker(project):
    check(project.serve(CODE, "[pools.default]\nmin = 1\nmax = 1\n[pools.io]\nmin = 1\nmax = 1\nslots = 5"))


def test_in_the_test_kit():
    names = {}
    exec(PRELUDE + CODE, names)
    with rota.testing.Node(names["app"]) as node:
        check(node.client)
    assert names["trail"].get() == "import"
