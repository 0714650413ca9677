"""The app that release 0.1.0 ran when it wrote these stores, and that the tests run on them."""

import asyncio
import os

import rota

app = rota.App()


def mark(text):
    with open("marks", "a") as file:
        file.write(f"{text}\n")


async def work(name):
    """Lasts until the gate opens, unless its name ends in "done"."""
    mark(f"start {name}")
    async with asyncio.timeout(300):
        while not (name.endswith("done") or os.path.exists("gate-all")):
            await asyncio.sleep(0.005)
    # Two runs that were let go together would overlap for this long.
    await asyncio.sleep(0.02)
    mark(f"end {name}")
    return name


@app.job
def echo(value=None):
    return value


@app.job
def noisy():
    print("to stdout \N{SNOWMAN}", flush=True)
    os.write(2, b"to stderr\n")


@app.job(retries=2, backoff=0.01, on_failure="alarm")
def broken():
    print(f"attempt {rota.current().attempt}")
    raise ValueError(f"broken in attempt {rota.current().attempt}")


@app.job
def alarm(run):
    return run["id"]


@app.job
async def unkeyed(name):
    return await work(name)


@app.job(key="user:{user}")
async def sync(name, user):
    return await work(name)


@app.job(key="user:{user}")
async def export(name, user):
    return await work(name)


@app.job(key="user:{user}", concurrency=1)
async def limited(name, user):
    return await work(name)


@app.job(key="user:{user}", ordered=True, retries=1, backoff="200y", backoff_max="300y")
async def ordered(name, user):
    if rota.current().attempt == 1:
        raise ConnectionError("not yet")
    return await work(name)


@app.job(tasks=["batch-done", "batch-lost"])
async def batch(name):
    return await work(name)
