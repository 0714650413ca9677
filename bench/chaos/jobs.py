"""The app under test. Each job writes down what it sees, and that is all that the judge believes."""

import contextlib
import fcntl
import json
import os
import subprocess
import time

import rota

app = rota.App()

FOLDER = os.environ["CHAOS_FOLDER"]
LIFE = os.environ["CHAOS_LIFE"]
MARKS = os.open(f"{FOLDER}/marks", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def mark(event, tag, key):
    line = json.dumps([event, tag, key, LIFE, os.getpid(), time.monotonic(), time.time()])
    # A kill can cut a write short where it crosses a page, so each mark starts a line of its own.
    os.write(MARKS, f"\n{line}".encode())


@contextlib.contextmanager
def marked(tag, key):
    """Yields a locked file. Only the kernel unlocks it, when the last process that has it open is done."""
    mark("start", tag, key)
    with open(f"{FOLDER}/{key}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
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


@app.job(key="user:{user}")
def with_child(tag, user, seconds):
    """Its child leaves the worker's session, and holds the lock for as long as it lives."""
    with marked(tag, f"user-{user}") as lock:
        subprocess.run(["sleep", f"{seconds:.3f}"], stdin=lock, start_new_session=True, check=True)


@app.job(cron="* * * * * *")
def tick():
    with marked(f"tick {rota.current().due.timestamp()}", "schedule"):
        time.sleep(0.1)
