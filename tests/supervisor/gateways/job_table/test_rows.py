"""What becomes of rows, on one node that nothing disturbs."""

import itertools
import json

import pytest

import rota
from support.job_tables import HOUR_MS, Table, argv, await_run, await_start, now_ms, runs_of, starts
from support.nodes import is_alive, until

CODE = """
@app.job(key="user:{user}")
def for_user(user):
    mark(f"function {user}")
    await_gate(f"user-{user}")

@app.job
def alert(run):
    mark(f"alert {run['kwargs']['jobid']}")
"""
users = itertools.count(1)


@pytest.fixture(scope="module")
def table(cluster):
    table = Table(cluster)
    yield table
    table.close()


@pytest.fixture(scope="module")
def node(shared_project, table):
    table.set_up_project(shared_project, 'on_failure = "alert"', CODE, top="[defaults]\nretries = 3").start()
    return shared_project


@pytest.fixture
def user():
    return next(users)


def test_a_row_is_running_from_the_spawn_and_complete_at_the_end(node, table, user):
    before = now_ms()
    jobid = table.add("held", user)
    await_start(node, jobid)
    row = table.row(jobid)
    assert (row.status, row.end_time) == ("running", None)
    assert before <= row.start_time <= now_ms()
    assert argv(node, jobid) == ["--job", "held", "--jobid", str(jobid), "--userid", str(user)]
    opened = now_ms()
    node.open_gate(jobid)
    ended = table.ended(jobid)
    assert (ended.status, ended.error_message, ended.start_time) == ("complete", None, row.start_time)
    assert opened - 1 <= ended.end_time <= now_ms()
    [run] = runs_of(node, jobid)
    assert (run.state, run.key, run.attempts) == ("succeeded", f"user:{user}", 1)
    assert node.rota("logs", run.id).stdout == f"done {jobid}\n"


@pytest.mark.parametrize(
    "name", ["a b; touch x $(id) 'q' \"{name}\" %s\nü", "--jobid", "", "n" * 3000], ids=len
)
def test_a_name_is_one_argument_and_a_null_user_is_left_out(node, table, name):
    jobid = table.add(name)
    assert table.ended(jobid).status == "complete"
    assert argv(node, jobid) == ["--job", name, "--jobid", str(jobid)]


def test_a_name_past_the_limit_is_an_error(node, table):
    assert table.ended(table.add("n" * 200_000)).error_message == "name is longer than 4000 characters"


def test_a_row_waits_for_its_time(node, table, user):
    at = now_ms() + 400
    assert table.ended(table.add("ok", user, at)).start_time >= at


def test_a_failure_leaves_its_status_and_stderr_and_is_not_retried(node, table, user):
    jobid = table.add("fail", user)
    row = table.ended(jobid)
    assert (row.status, row.error_message) == ("error", "./program exited with status 3\nstderr:\nit broke")
    node.await_mark(f"alert {jobid}")
    [run] = runs_of(node, jobid)
    assert (run.state, run.attempts) == ("failed", 1)
    assert sorted(node.client.run(run.id).output().splitlines()) == ["it broke", "to stdout"]
    node.client.run(run.id).retry()
    assert node.client.run(run.id).wait().state == "cancelled"
    assert (table.row(jobid), starts(node).count(jobid)) == (row, 1)


def test_a_signal_is_named(node, table, user):
    row = table.ended(table.add("signal", user))
    assert (row.status, row.error_message) == (
        "error",
        "./program was killed by SIGKILL\nstderr:\nfinal output",
    )


def test_only_the_tail_of_stderr_is_kept_whatever_its_bytes(node, table, user):
    message = table.ended(table.add("noisy", user)).error_message
    assert message.endswith("100000\nnul  bad \ufffd snowman ☃ end")
    assert len(message) < 2100


@pytest.mark.parametrize(
    ("name", "written", "status", "message"),
    [
        ("held", {"status": "error"}, "error", None),
        ("held", {"status": "ERROR", "error_message": "mine"}, "ERROR", "mine"),
        ("held", {"status": "RUNNING", "start_time": 5}, "complete", None),
        ("held-fail", {"error_message": "mine"}, "error", "mine"),
        ("held-fail", {"status": "complete"}, "error", "./program exited with status 3\nstderr:\nit broke"),
    ],
)
def test_what_the_program_wrote_in_its_row(node, table, user, name, written, status, message):
    jobid = table.add(name, user)
    await_start(node, jobid)
    table.set(jobid, **written)
    node.open_gate(jobid)
    row = table.ended(jobid)
    assert (row.status, row.error_message) == (status, message)


def test_a_users_rows_take_turns_in_order_while_others_run(node, table, user):
    line = [table.add("held", user), *(table.add(f"job{n}", user) for n in range(5))]
    await_run(node, line[-1], "blocked")
    table.ended(table.add("ok", next(users)))
    assert [table.row(jobid).status for jobid in line] == ["running"] + 5 * ["queued"]
    node.open_gate(line[0])
    rows = [table.ended(jobid) for jobid in line]
    assert all(earlier.end_time <= later.start_time for earlier, later in itertools.pairwise(rows))
    assert [runs_of(node, jobid)[0].attempts for jobid in line] == 6 * [1]


def test_rows_without_a_user_are_locked_by_name(node, table):
    first, second = table.add("held-a"), table.add("held-a")
    await_run(node, second, "blocked")
    table.ended(table.add("other"))
    node.open_gate(first)
    node.open_gate(second)
    assert table.ended(first).end_time <= table.ended(second).start_time


def test_the_users_key_is_shared_with_other_jobs(node, table, user):
    node.client.submit("for_user", [user])
    node.await_mark(f"function {user}")
    jobid = table.add("ok", user)
    await_run(node, jobid, "blocked")
    node.open_gate(f"user-{user}")
    assert table.ended(jobid).status == "complete"


def test_a_row_that_something_else_marked_running_holds_its_user(node, table, user):
    holder = table.add("theirs", user, status="Running")
    first, second = table.add("ok", user), table.add("ok", user)
    note = f"user:{user} is held by row {holder}, which something else marked running"
    until(lambda: any(note in line for line in node.client.status().notes))
    assert note in node.rota("status").stdout
    held = await_run(node, first, "scheduled")
    until(lambda: "is waiting: " in (why := node.client.run(held.id).why()) and f"row {holder}" in why)
    assert [table.row(jobid).status for jobid in (holder, first, second)] == ["Running", "queued", "queued"]
    table.set(holder, status="complete")
    assert table.ended(first).end_time <= table.ended(second).start_time
    until(lambda: not node.client.status().notes)


def test_bad_repeated_and_stale_events_harm_nothing(node, table, user):
    done = table.ended(table.add("ok", user))
    later = table.add("later", user, now_ms() + HOUR_MS)
    jobid = table.add("truth", user, event=False)
    for payload in ["", "{", "[]", "7", "[" * 7000, '{"jobid": null}', '{"jobid": "x"}', '{"jobid": 1e99}']:
        table.notify(payload)
    for named in [2**70, 2**40, -1, done.id, later, later, jobid, str(jobid), jobid]:
        table.notify(json.dumps({"jobid": named, "job": "lie", "userid": 999}))
    table.ended(jobid)
    assert argv(node, jobid) == ["--job", "truth", "--jobid", str(jobid), "--userid", str(user)]
    assert [starts(node).count(row) for row in (done.id, later, jobid)] == [1, 0, 1]
    assert [run.state for run in runs_of(node, later)] == ["scheduled"]
    status = node.client.status()
    assert (table.row(done.id), status.gateways[0].restarts, status.problems) == (done, 0, [])


def test_rows_that_change_while_they_wait_are_respected_without_any_event(node, table, user):
    first = table.add("held", user)
    deleted, cancelled, moved, renamed, last = (table.add("ok", user) for _ in range(5))
    await_run(node, last, "blocked")
    table.sql("delete from job where id = %s", deleted)
    table.set(cancelled, status="cancelled")
    table.set(moved, schedule_time=(at := now_ms() + HOUR_MS))
    table.set(renamed, name="other", user_id=(other := next(users)))
    node.open_gate(first)
    table.ended(last)
    table.ended(renamed)
    assert argv(node, renamed) == ["--job", "other", "--jobid", str(renamed), "--userid", str(other)]
    assert runs_of(node, renamed)[0].key == f"user:{other}"
    assert round(await_run(node, moved, "scheduled").due.timestamp() * 1000) == at
    assert not {deleted, cancelled, moved} & set(starts(node))
    assert [table.row(jobid).status for jobid in (cancelled, moved)] == ["cancelled", "queued"]
    assert [run.state for jobid in (deleted, cancelled) for run in runs_of(node, jobid)] == 2 * ["cancelled"]


def test_a_scan_finds_new_rows_and_follows_changes_to_future_ones(node, table, user):
    forward, deleted = (table.add("ok", user, now_ms() + 400 * 24 * HOUR_MS) for _ in range(2))
    await_run(node, deleted, "scheduled")
    table.set(forward, schedule_time=0)
    table.sql("delete from job where id = %s", deleted)
    silent = table.add("ok", user, event=False)
    assert [table.ended(jobid).status for jobid in (forward, silent)] == 2 * ["complete"]
    await_run(node, deleted, "cancelled")


def test_a_row_that_is_queued_again_runs_again(node, table, user):
    jobid = table.add("fail", user)
    table.ended(jobid)
    table.set(jobid, name="ok", status="queued")
    table.notify(json.dumps({"jobid": jobid}))
    until(lambda: table.row(jobid).status == "complete")
    assert (table.row(jobid).error_message, starts(node).count(jobid)) == (None, 2)


@pytest.mark.parametrize("at", [now_ms() // 1000 + 3600, now_ms() * 1000, 2**63 - 1, 3600, -1], ids="sumrn")
def test_a_time_in_the_wrong_unit_is_an_error(node, table, user, at):
    row = table.ended(table.add("ok", user, at))
    assert (row.status, row.start_time) == ("error", None)
    assert f"schedule_time {at} does not fit time_unit = 'ms'" in row.error_message
    assert not runs_of(node, row.id)


def test_cancelling_a_run_ends_its_row_whether_it_runs_or_waits(node, table, user):
    running, waiting = table.add("stuck", user), table.add("ok", user)
    node.await_mark(f"stuck {running}")
    run = await_run(node, waiting, "blocked")
    node.client.cancel(run.id)
    table.notify(json.dumps({"jobid": waiting}))
    node.rota("cancel", runs_of(node, running)[0].id)
    row = table.ended(running)
    assert (row.status, row.error_message) == (
        "error",
        "cancelled while it was running\nstderr:\nwaiting for a lock",
    )
    assert not is_alive(await_start(node, running))
    row = table.ended(waiting)
    assert (row.status, row.error_message) == ("error", f"cancelled in Rota (run {run.id}) before it started")
    assert waiting not in starts(node)


def test_a_row_that_the_application_has_locked_holds_up_no_other(node, table, user):
    first, locked = table.add("held", user), table.add("ok", user)
    await_run(node, locked, "blocked")
    with table.connect() as db:
        db.execute("select from job where id = %s for update", [locked])
        node.open_gate(first)
        until(lambda: runs_of(node, locked)[0].attempts > 1)
        table.ended(table.add("ok", next(users)))
    assert table.ended(locked).status == "complete"


def test_the_job_cannot_be_made_to_run_what_the_table_does_not_say(node, table, user):
    jobid = table.add("ok", user, now_ms() + HOUR_MS)
    run = await_run(node, jobid, "scheduled")
    forged = node.client.submit("job_table", kwargs=run.kwargs | {"name": "forged", "schedule_time": 0})
    assert forged.wait().state == "cancelled"
    node.client.run(run.id).reschedule(delay=0)
    assert f"row {jobid} is not due yet" in node.client.run(run.id).wait().error
    assert jobid not in starts(node)
    with pytest.raises(rota.Refused, match=r"from \[job_table\] alone"):
        node.client.add_job("job_table", retries=3)
    with pytest.raises(rota.Refused, match="cannot be a method"):
        node.client.add_job("alias", method="job_table")
