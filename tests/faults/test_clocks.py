"""Steps of the wall clock and suspends, as libfaketime shows them to one node's processes."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from support.nodes import TIMEOUT_S, until

# libfaketime breaks time.sleep, and knows no suspend, which only CLOCK_BOOTTIME tells from a step.
SITECUSTOMIZE = """
import os, select, time

time.sleep = lambda seconds: select.select([], [], [], seconds)
real = time.clock_gettime

def clock_gettime(clock):
    if clock == time.CLOCK_BOOTTIME and os.environ["SUSPENDS"]:
        with open(os.environ["FAKETIME_TIMESTAMP_FILE"]) as file:
            return real(clock) + float(file.read())
    return real(clock)

time.clock_gettime = clock_gettime
"""

JOBS = """
@app.job(timeout="1h")
def long():
    return held("long")

@app.job
def note(name):
    mark(name)

@app.job
def daily():
    mark("daily")

@app.job(interval=0.1)
def tick():
    mark("tick")
"""
HOUR = 3600


def set_offset(project, seconds):
    (project.folder / "offset.new").write_text(f"{seconds:+}")
    (project.folder / "offset.new").replace(project.folder / "offset")


def serve(project, suspends):
    library = next(Path("/usr/lib").glob("**/faketime/libfaketimeMT.so.1"), None)
    if library is None:
        pytest.skip("libfaketime is not installed (on Debian: apt install libfaketime)")
    (project.folder / "site").mkdir()
    (project.folder / "site" / "sitecustomize.py").write_text(SITECUSTOMIZE)
    set_offset(project, 0)
    project.env |= {
        "LD_PRELOAD": str(library),
        "PYTHONPATH": str(project.folder / "site"),
        "FAKETIME_TIMESTAMP_FILE": str(project.folder / "offset"),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "NO_FAKE_STAT": "1",
        "SUSPENDS": "yes" if suspends else "",
    }
    return project.serve(JOBS)


@pytest.mark.parametrize("suspends", [False, True], ids=["step", "suspend"])
def test_a_jump_forward_fires_timers_once_and_no_timeout(project, suspends):
    client = serve(project, suspends)
    long = client.submit("long")
    passed, ahead = (
        client.submit("note", ["passed"], delay="7h"),
        client.submit("note", ["ahead"], delay="9h"),
    )
    project.await_mark("start long")
    set_offset(project, 8 * HOUR)
    assert passed.wait(TIMEOUT_S).state == "succeeded"
    project.await_mark("tick", project.marks.count("tick") + 2)
    assert (ahead.info().state, project.marks.count("passed")) == ("scheduled", 1)
    project.open_gate("long")
    assert (long.result(TIMEOUT_S), long.info().attempts) == ("long", 1)
    status = client.status()
    assert (status.scheduler.restarts, status.pools[0].restarts) == (0, 0)


def test_a_step_back_repeats_nothing_loses_nothing_and_keeps_intervals_going(project):
    client = serve(project, suspends=False)
    passed = client.submit("note", ["passed"], delay="1h")
    ahead = client.submit("note", ["ahead"], delay="4h")
    client.add_job(
        "slot", method="daily", cron=f"0 {(datetime.now(UTC).hour + 2) % 24} * * *", timezone="UTC"
    )
    set_offset(project, 3 * HOUR)
    passed.wait(TIMEOUT_S)
    project.await_mark("daily")
    long = client.submit("long")
    project.await_mark("start long")

    set_offset(project, 0)
    until(lambda: client.submit("echo").wait(TIMEOUT_S).due < passed.info().due, "the step to be seen")
    project.await_mark("tick", project.marks.count("tick") + 3)
    project.open_gate("long")
    assert (long.result(TIMEOUT_S), long.info().attempts) == ("long", 1)
    assert ahead.info().state == "scheduled"

    set_offset(project, 5 * HOUR)
    ahead.wait(TIMEOUT_S)
    assert [project.marks.count(name) for name in ("passed", "ahead", "daily")] == [1, 1, 1]
