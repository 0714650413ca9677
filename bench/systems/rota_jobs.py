"""The app that Rota's workers import."""

import ctypes

import rota
from bench.harness import run_table

app = rota.App()


@app.job
def noop(number: int) -> None:
    run_table.stamp(number)


@app.job(key="user:{user}")
def keyed(number: int, user: int) -> None:
    run_table.stamp(number)


@app.job
def sleep(number: int, seconds: float) -> None:
    run_table.stamp_and_sleep(number, seconds)


@app.job
def hold_gil(number: int, seconds: float) -> None:
    run_table.stamp(number)
    if seconds:
        ctypes.PyDLL(None).usleep(round(seconds * 1e6))  # PyDLL keeps the GIL


@app.job(ordered=True)
def hold_key() -> None:
    """Keeps its key for a day without taking up a worker."""
    raise rota.Retry(after="1d")
