"""Functions and coroutines as jobs: results, errors, output, and what an attempt knows of itself."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

import rota
from support.nodes import until

APP = """
import logging

@app.job(name="renamed")
def original(a, /, b=2, *rest, c=3, **more):
    return [a, b, rest, c, more]

@app.job
async def loop_of(value):
    await asyncio.sleep(0)
    return value, os.getpid(), id(asyncio.get_running_loop())

@app.job
def broken():
    return {}["missing"]

@app.job
async def broken_async():
    raise ValueError("from a coroutine")

@app.job
def exits(code):
    sys.exit(code)

@app.job(retries=3)
def unencodable(kind):
    return {"set": {1}, "huge": bytes(17 * 2**20), "surrogate": "\\ud800"}[kind]

@app.job
def noisy(name):
    print("print")
    print("stderr", file=sys.stderr)
    os.write(1, b"descriptor \\xff\\n")
    subprocess.run(["echo", "child"])
    logging.getLogger("mine").warning("logged")
    await_gate(name)
    print("no line end", end="")

@app.job
def says(word):
    print(word)

@app.job(pool="io")
async def says_twice(word, count):
    print(word)
    mark(f"said {word}")
    while Path("marks").read_text().count("said ") < count:
        await asyncio.sleep(0.01)
    print(word)
    return rota.current().id, os.getpid()

@app.job
def floods():
    sys.stdout.write("head" + "x" * 30_000_000 + "tail")

@app.job
def knows(name):
    me = rota.current()
    me.progress(3, 4)
    await_gate(name)
    return me.id, me.attempt, me.due, me.stopping

@app.job(timeout="100ms")
def slow():
    time.sleep(60)

@app.job(timeout="100ms")
async def slow_async():
    await asyncio.sleep(60)

@app.job
def tidy():
    try:
        mark("tidy started")
        time.sleep(60)
    finally:
        mark("tidied")
"""


@pytest.fixture(scope="module")
def client(shared_project):
    return shared_project.serve(APP, "[pools.io]\nmin = 1\nmax = 1\nslots = 20")


def test_values_come_back_as_they_went(client):
    value = {
        "plain": [None, True, -(2**63), 2**64 - 1, 1.5, "é\0", b"\xff"],
        7: [date(2030, 1, 2), Decimal("1.10"), UUID(int=5)],
        "zoned": datetime(2030, 6, 1, 9, tzinfo=ZoneInfo("Europe/Berlin")),
    }
    assert repr(client.submit("echo", [value]).result()) == repr(value)


def test_sixteen_megabytes_travel_both_ways(client):
    value = b"x" * 16 * 2**20
    assert client.submit("echo", [value]).result() == value


def test_every_kind_of_parameter(client):
    assert client.submit("renamed", [1]).result() == [1, 2, [], 3, {}]
    assert client.submit("renamed", [1, 5, 6], {"c": 7, "a": 8}).result() == [1, 5, [6], 7, {"a": 8}]


def test_the_record_of_a_run(client):
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    run = client.submit("echo", kwargs={"value": 5}, key="k")
    run.result()
    info = client.run(run.id).info()
    assert (info.id, info.job, info.key, info.attempts) == (run.id, "echo", "k", 1)
    assert (info.result, info.error, info.kwargs) == (5, None, {"value": 5})
    assert info.state is rota.State.SUCCEEDED
    assert info.state == "succeeded"
    assert before <= info.due <= info.started <= info.ended <= datetime.now(UTC)


def test_a_worker_keeps_its_event_loop(client):
    results = [client.submit("loop_of", [n]).result() for n in range(20)]
    assert [value for value, _, _ in results] == list(range(20))
    assert len({(pid, loop) for _, pid, loop in results}) == len({pid for _, pid, _ in results})


@pytest.mark.parametrize(
    ("job", "summary"), [("broken", "KeyError: 'missing'"), ("broken_async", "ValueError: from a coroutine")]
)
def test_an_error_is_kept_with_its_traceback(client, job, summary):
    run = client.submit(job)
    with pytest.raises(rota.RunFailed, match=summary) as raised:
        run.result()
    info = raised.value.info
    assert info == run.info()
    assert (info.state, info.attempts, info.result) == ("failed", 1, None)
    assert f"in {job}" in info.error
    assert "rota_workers" not in info.error


def test_sys_exit_ends_the_run_and_not_the_worker(client):
    assert client.submit("exits", [0]).result() is None
    info = client.submit("exits", [3]).wait()
    assert (info.state, info.attempts) == ("failed", 1)
    assert "SystemExit: 3" in info.error


@pytest.mark.parametrize(
    ("kind", "cause"), [("set", "type set"), ("huge", "16 MB"), ("surrogate", "surrogate")]
)
def test_a_result_that_cannot_be_stored_fails_without_doing_the_work_again(client, kind, cause):
    info = client.submit("unencodable", [kind]).wait()
    assert (info.state, info.attempts) == ("failed", 1)
    assert cause in info.error


def test_output_is_readable_live_and_kept(client, shared_project):
    run = client.submit("noisy", ["noisy"])
    until(lambda: "logged" in run.output())
    assert run.info().state == "running"
    shared_project.open_gate("noisy")
    run.result()
    lines = run.output().splitlines()
    assert lines[:4] == ["print", "stderr", "descriptor \ufffd", "child"]
    assert lines[4].endswith("logged")
    assert lines[5:] == ["no line end"]


def test_each_run_of_a_batch_has_its_own_output(client):
    runs = client.submit_many("says", [[n] for n in range(300)])
    for run in runs:
        run.result()
    assert [run.output() for run in runs] == [f"{n}\n" for n in range(300)]


def test_coroutines_share_a_worker_but_not_their_output(client):
    runs = client.submit_many("says_twice", [[n, 20] for n in range(20)])
    ids, pids = zip(*(run.result(30) for run in runs), strict=True)
    assert list(ids) == [run.id for run in runs]
    assert len(set(pids)) == 1
    assert [run.output() for run in runs] == [f"{n}\n{n}\n" for n in range(20)]


def test_long_output_keeps_its_head_and_tail(client):
    run = client.submit("floods")
    run.result()
    assert run.output().replace("x", "") == "head\n[20,000,008 bytes of output left out]\ntail"


def test_an_attempt_knows_itself_and_reports_progress(client, shared_project):
    run = client.submit("knows", ["knows"])
    assert until(lambda: run.info().progress) == (3, 4)
    shared_project.open_gate("knows")
    assert run.result() == [run.id, 1, run.info().due, False]


def test_current_is_refused_outside_a_job():
    with pytest.raises(rota.Error, match="inside a job"):
        rota.current()


@pytest.mark.parametrize("job", ["slow", "slow_async"])
def test_a_timeout_fails_the_run(client, job):
    with pytest.raises(rota.RunFailed, match="timed out after 100ms"):
        client.submit(job).result(30)


def test_cancelling_a_running_job_lets_it_tidy_up(client, shared_project):
    run = client.submit("tidy")
    shared_project.await_mark("tidy started")
    assert run.cancel() is True
    with pytest.raises(rota.RunCancelled):
        run.result(30)
    assert "tidied" in shared_project.marks
    assert run.cancel() is False
