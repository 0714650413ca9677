"""The app under test. Each job appends marks, such as its start and end, to the file that the checker reads."""

import contextlib
import fcntl
import os
import subprocess
import sys
import time

import marks
from marks import LIMIT_CONCURRENCY, LIMIT_PERIOD_S, LIMIT_PREFIX, LIMIT_STARTS, mark

import rota

app = rota.App()

FOLDER = os.environ["CHAOS_FOLDER"]
SHOP_API = rota.Limit(
    "shop_api", per="{shop}", rate=f"{LIMIT_STARTS}/{LIMIT_PERIOD_S}s", concurrency=LIMIT_CONCURRENCY
)


@contextlib.contextmanager
def marked(tag, key, places=1):
    """Yields a locked file. Only the kernel unlocks it, when the last process that has it open is done."""
    mark("start", tag, key)
    with contextlib.ExitStack() as files:
        for place in range(places):
            lock = files.enter_context(open(f"{FOLDER}/{key}.{place}.lock", "w"))
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
        else:
            mark("clash", tag, key)
        yield lock
    mark("end", tag, key)


@app.job
def quick(tag):
    mark("start", tag, None)
    mark("end", tag, None)


@app.job(key="user:{user}")
def keyed(tag, user, seconds):
    with marked(tag, f"user-{user}"):
        time.sleep(seconds)


@app.job(pool="threads")
def quick_in_thread(tag):
    mark("start", tag, None)
    mark("end", tag, None)


@app.job(pool="threads", key="user:{user}")
def keyed_in_thread(tag, user, seconds):
    with marked(tag, f"user-{user}"):
        time.sleep(seconds)


@app.job(key="user:{user}")
def with_child(tag, user, seconds):
    """Its child leaves the worker's session, and holds the lock for as long as it lives."""
    with marked(tag, f"user-{user}") as lock:
        subprocess.run(["sleep", f"{seconds:.3f}"], stdin=lock, start_new_session=True, check=True)


@app.job(limit=SHOP_API, pool="threads")
def limited_in_thread(tag, shop, seconds):
    with marked(tag, f"{LIMIT_PREFIX}{shop}", LIMIT_CONCURRENCY):
        time.sleep(seconds)


@app.job(limit=SHOP_API)
def limited_with_child(tag, shop, seconds):
    with marked(tag, f"{LIMIT_PREFIX}{shop}", LIMIT_CONCURRENCY) as lock:
        subprocess.run(["sleep", f"{seconds:.3f}"], stdin=lock, start_new_session=True, check=True)


@app.job(key="long:{name}")
def long_keyed(tag, name, gate):
    """Its child marks all the time, which shows whether the whole tree is frozen, and whether it stays so."""
    with marked(tag, f"long-{name}") as lock:
        command = [sys.executable, "-S", marks.__file__, str(os.getpid()), gate]
        subprocess.run(command, stdin=lock, start_new_session=True, check=True)


@app.job
def failing(tag):
    """Each failure is a line in the node's log."""
    mark("start", tag, None)
    mark("end", tag, None)
    raise RuntimeError("x" * 1000)


@app.job
def printing(tag, size, seconds):
    mark("start", tag, None)
    print(os.urandom(size // 2).hex())
    time.sleep(seconds)
    mark("end", tag, None)


@app.job
def parent(tag, depth):
    mark("start", tag, None)
    if depth:
        # A rerun submits a child of its own, which must not pass for a repeat of the first.
        parent.submit(f"child of {tag} at {time.monotonic()}", depth - 1).result()
    mark("end", tag, None)


def marked_step(tag, seconds):
    mark("start", tag, None)
    time.sleep(seconds)
    mark("end", tag, None)


@app.job
def workflow(tag, seconds):
    """Each step and child has a tag of its own. The last has the run's, so the run is lost unless all came before."""
    rota.step("first", marked_step, f"first step of {tag}", seconds)
    rota.sleep("nap", seconds)
    rota.gather("children", quick, [[f"child {number} of {tag}"] for number in range(3)])
    rota.step("second", marked_step, f"second step of {tag}", seconds)
    rota.step("last", marked_step, tag, 0)


@app.job(cron="* * * * * *")
def tick():
    with marked(f"tick {rota.current().due.timestamp()}", "schedule"):
        time.sleep(0.1)
