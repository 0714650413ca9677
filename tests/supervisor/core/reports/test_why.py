"""Each reason why a run is not running, on a real node; and schedules, on the test kit's clock."""

import re
from datetime import UTC, datetime

import pytest

import rota
from support.nodes import until
from support.simulated_node import ONE_WORKER, SimulatedNode

CODE = """
@app.job(concurrency=1)
def one_at_a_time(name):
    held(name)

@app.job(pool="narrow")
def narrow(name):
    held(name)

@app.job(retries=1, backoff="1h", ordered=True)
def flaky():
    raise KeyError("gone")

@app.job
def parent(name):
    return held.submit(name).result()

@app.job(kill_after="10m")
def stubborn(name):
    try:
        held(name)
    finally:
        await_gate(name)
"""
CONFIG = """
timezone = "Asia/Tokyo"
[pools.narrow]
max = 1
"""


@pytest.fixture(scope="module")
def client(shared_project):
    return shared_project.serve(CODE, CONFIG)


@pytest.fixture
def start(client, shared_project):
    """Starts a run that goes on until the test is over."""
    started = {}

    def start(job, name, **options):
        started[name] = client.submit(job, [name], **options)
        shared_project.await_mark(f"start {name}")
        return started[name]

    yield start
    for name, run in started.items():
        shared_project.open_gate(name)
        run.wait()


def test_a_timer_says_until_when_in_the_nodes_zone(client, shared_project):
    run = client.submit("echo", at="2300-01-01T00:00:00Z")
    expected = rf"Run {run.id} of echo is not due until 2300-01-01 09:00:00 JST \(in \d+d\w*\)\."
    assert re.fullmatch(expected, run.why())
    assert re.fullmatch(expected, shared_project.rota("why", run.id).stdout.strip())


def test_a_blocked_run_names_the_holder_and_its_place(client, start):
    holder = start("held", "holder", key="user:7")
    first, _, third = (client.submit("echo", key="user:7") for _ in range(3))
    behind = f"is waiting: key 'user:7' is held by run {holder.id} of held (running); it is number"
    assert first.why().endswith(f"{behind} 1 in line, and starts when that run ends.")
    assert third.why().endswith(
        f"{behind} 3 in line, and starts after that run and the 2 others ahead of it."
    )
    first.cancel()
    assert "number 2 in line" in third.why()


def test_the_concurrency_limit(client, start):
    start("one_at_a_time", "limited")
    why = client.submit("one_at_a_time", ["limited"]).why()
    assert why.endswith(
        "is due, but the job is at its concurrency limit of 1; it starts when a run of it ends."
    )


def test_a_full_pool_says_of_what_and_a_holder_that_waits_is_pointed_to(client, start):
    start("narrow", "filler")
    run = client.submit("narrow", ["filler"], key="k")
    assert (
        "pool 'narrow' is full (max 1), with 1 run of narrow; it starts when a worker comes free" in run.why()
    )
    assert f"(not started yet, see `rota why {run.id}`)" in client.submit("echo", key="k").why()


def test_back_off_gives_the_error_also_to_the_run_behind_it(client):
    run = client.submit("flaky", key="ordered")
    behind = client.submit("echo", key="ordered")
    until(lambda: run.info().error)
    assert re.search(
        r"is in retry back-off until .* \(in 1h\w*\), after attempt 1 \(KeyError: 'gone'\)", run.why()
    )
    assert f"held by run {run.id} of flaky (in retry back-off until" in behind.why()
    run.retry().wait()
    assert re.search(
        rf"failed at .* after 2 attempts \(KeyError: 'gone'\); `rota retry {run.id}` runs it again", run.why()
    )


def test_a_running_run_says_where_and_what_it_waits_for(client, start):
    run = start("parent", "child")
    (child,) = client.runs("running", "held")
    (worker,) = [worker for worker in client.status().workers if run.id in worker.runs]
    assert f"is running in worker {worker.pid} of pool default, since" in run.why()
    until(lambda: run.why().endswith(f"and is waiting for run {child.id}."))


def test_a_cancelled_run_that_has_not_stopped(start):
    run = start("stubborn", "stubborn")
    run.cancel()
    assert run.why().endswith("it was cancelled, and will be killed if it does not stop.")


def test_runs_that_are_over_or_unknown(client, shared_project):
    done, cancelled = client.submit("echo"), client.submit("echo", delay="1d")
    done.wait()
    cancelled.cancel()
    assert f"Run {done.id} of echo succeeded at" in done.why()
    assert "was cancelled at" in cancelled.why()
    assert "there is no run 999999" in shared_project.rota("why", 999999, code=1).stderr
    with pytest.raises(rota.NotFound, match="did you mean 'echo'"):
        client.job("ecoh").why()


def test_a_job_that_a_deploy_removed_and_a_drain(project):
    client = project.serve("@app.job\ndef old(): pass", "[pools.default]\nmax = 1")
    orphan = client.submit("old", delay="1d")
    project.write("", "[pools.default]\nmax = 1").rota("reload")
    assert re.search(r"is not due until .*; also, no worker knows this job", orphan.why())
    assert "is waiting: no worker knows this job; it runs once the job is back" in orphan.reschedule().why()
    assert "is not in the code or config now" in client.job("old").why()

    client.submit("held", ["last"])
    project.await_mark("start last")
    late = client.submit("echo")
    project.node.terminate()
    project.await_draining()
    assert late.why().endswith(
        "the node is draining and starts nothing new; it runs after the next `rota serve`."
    )
    assert "this node is draining" in client.job("echo").why()


def test_a_pool_whose_workers_cannot_import_the_code(project):
    client = project.serve("@app.job(pool='spare')\ndef rare(): pass", "[pools.spare]\nmin = 0")
    (project.folder / "jobs.py").write_text("import nowhere")
    run = client.submit("rare")
    until(lambda: "pool 'spare' cannot start workers; `rota status` shows the error" in run.why())


def test_a_run_that_waits_in_a_batch_is_not_called_running(tmp_path):
    node = SimulatedNode(tmp_path / "node", {"job": {}}, ONE_WORKER)
    node.earn_batches()
    slow, behind = node.client.submit_many("job", [{"takes": 60}, {}])
    assert "is running in worker" in slow.why()
    assert "has been handed to worker" in behind.why()
    node.advance(1)
    assert "is full (max 1), with 1 run of job" in behind.why()
    node.kill()


def test_a_jobs_schedule():
    app = rota.App()
    app.job(name="morning report", cron="0 9 * * *")(lambda: None)
    app.job(name="single")(lambda: None)
    app.job(name="paced", interval="90s")(lambda: None)
    with rota.testing.Node(app, now=datetime(2030, 1, 1, 8, tzinfo=UTC)) as node:
        report = node.client.job("morning report")
        assert re.fullmatch(
            r"Job morning report runs on the schedule '0 9 \* \* \*.*', next at 2030-01-01 09:00:00 UTC \(in 1h\)\.",
            report.why(),
        )
        report.disable()
        assert report.why() == "Job morning report is disabled; `rota enable 'morning report'` turns it on."
        assert "has no schedule, and runs only when it is submitted" in node.client.job("single").why()
        assert "'every 1m30s', next at 2030-01-01 08:01:30" in node.client.job("paced").why()


def test_an_occurrence_under_way_and_one_that_waits_for_it(client, shared_project):
    job = client.add_job("looping", method="held", args=["loop"], interval="1ms")
    shared_project.await_mark("start loop")
    assert "its next time is set when the current occurrence ends" in job.why()
    (queued,) = job.trigger()
    assert (
        "triggered or retried during an earlier occurrence of the job, and starts when that has ended"
        in queued.why()
    )
    job.disable(wait=False)
    assert "was disabled, and its current occurrence is still ending; run " in job.why()
    shared_project.open_gate("loop")
