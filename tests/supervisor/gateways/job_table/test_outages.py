"""Kills of the gateway, a worker and the node; PostgreSQL going down; and several nodes on one table."""

import signal

import pytest

from support.job_tables import (
    HOUR_MS,
    await_problem,
    await_run,
    await_start,
    gateway_pid,
    now_ms,
    runs_of,
    starts,
)
from support.nodes import is_alive, until

# Holds a claim in the middle of its commit for as long as the table `gate` is empty.
SLOW_COMMIT = """
    create table gate(is_open bool);
    create function await_gate() returns trigger language plpgsql as $$ begin
        for i in 1..6000 loop
            exit when exists(select from gate);
            perform pg_sleep(0.01);
        end loop;
        return null;
    end $$;
    create constraint trigger slow after update on job initially deferred
        for each row when (new.status = 'running') execute function await_gate()
"""
COMMITTING = "select pid from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()"


def test_a_program_outlives_the_gateway_a_reload_and_a_restart(project, table):
    table.set_up_project(project).start()
    jobid, behind = table.add("held", 1), table.add("ok", 1)
    pid = await_start(project, jobid)
    project.kill(gateway_pid(project))
    table.ended(table.add("ok", 2))
    project.rota("reload")
    project.rota("restart")
    table.await_scan()
    assert is_alive(pid)
    assert (table.row(jobid).status, project.client.status().notes) == ("running", [])
    project.open_gate(jobid)
    assert [table.ended(row).status for row in (jobid, behind)] == 2 * ["complete"]
    assert [len(runs_of(project, row)) for row in (jobid, behind)] == [1, 1]


def test_what_happens_while_the_gateway_is_away_reaches_the_table(project, table):
    client = table.set_up_project(project).start()
    failing, future = table.add("held-fail", 1), table.add("ok", 2, now_ms() + HOUR_MS)
    await_start(project, failing)
    run = await_run(project, future, "scheduled")
    project.kill(gateway := gateway_pid(project), signal.SIGSTOP)
    client.cancel(run.id)
    project.open_gate(failing)
    await_run(project, failing, "failed")
    project.kill(gateway)
    assert table.ended(failing).error_message == "./program exited with status 3\nstderr:\nit broke"
    assert table.ended(future).error_message == f"cancelled in Rota (run {run.id}) before it started"
    table.set(future, status="queued")
    project.kill(gateway_pid(project))
    await_run(project, future, "scheduled")


def test_a_killed_worker_or_node_leaves_an_error_and_no_second_run(project, table):
    client = table.set_up_project(project).start()
    first, second, third = table.add("held", 1), table.add("held", 1), table.add("ok", 1)
    await_start(project, first)
    project.kill(until(lambda: [worker.pid for worker in client.status().workers if worker.runs])[0])
    assert table.ended(first).status == "error"
    await_start(project, second)
    project.kill_tree()
    assert table.row(second).status == "running"
    project.start()
    row = table.ended(second)
    assert (row.status, row.error_message) == ("error", "the node went down while it was running")
    assert table.ended(third).status == "complete"
    assert starts(project) == [first, second, third]


def test_a_claim_whose_answer_died_with_the_gateway_runs_once(project, table):
    table.sql(SLOW_COMMIT)
    table.set_up_project(project).start()
    jobid = table.add("ok", 1)
    until(lambda: table.sql(COMMITTING))
    project.kill(gateway := gateway_pid(project))
    until(lambda: gateway_pid(project) != gateway)
    assert not starts(project)
    table.sql("insert into gate values (true)")
    assert table.ended(jobid).status == "complete"
    assert starts(project) == [jobid]


def test_a_claim_that_a_crash_of_postgres_undid_is_made_again(project, table):
    table.sql(SLOW_COMMIT)
    table.set_up_project(project).start()
    jobid = table.add("ok", 1)
    until(lambda: table.sql(COMMITTING))
    table.stop_server("immediate")
    table.server.start()
    table.sql("insert into gate values (true)")
    assert table.ended(jobid).status == "complete"
    assert starts(project) == [jobid]


@pytest.mark.parametrize("is_committed", [True, False])
def test_a_node_killed_in_mid_claim_ends_the_row_only_if_it_won(project, table, is_committed):
    table.sql(SLOW_COMMIT)
    table.set_up_project(project).start()
    jobid = table.add("ok", 1)
    [(backend,)] = until(lambda: table.sql(COMMITTING))
    project.kill_tree()
    if not is_committed:
        table.sql("select pg_terminate_backend(%s, 30000)", backend)
    table.sql("insert into gate values (true)")
    if not is_committed:
        table.set(jobid, status="running", start_time=now_ms())
    client = project.start()
    if is_committed:
        assert table.ended(jobid).status == "error"
    else:
        until(lambda: client.status().notes)
        assert table.row(jobid).status == "running"
    assert not starts(project)


def test_outcomes_and_due_rows_wait_for_postgres(project, table):
    client = table.set_up_project(project).start()
    running, behind, over_a_stop = table.add("held-fail", 1), table.add("ok", 1), table.add("held", 2)
    await_start(project, running)
    await_start(project, over_a_stop)
    await_run(project, behind, "blocked")
    table.stop_server()
    await_problem(project, "PostgreSQL")
    project.open_gate(running)
    run = await_run(project, running, "failed")
    until(lambda: runs_of(project, behind)[0].attempts > 1)
    assert client.submit("echo", [1]).result() == 1
    assert behind not in starts(project)
    table.server.start()
    row = table.ended(running)
    assert (row.status, row.end_time) == ("error", pytest.approx(run.ended.timestamp() * 1000, abs=2))
    assert table.ended(behind).status == "complete"
    until(lambda: not client.status().problems)

    table.stop_server()
    project.open_gate(over_a_stop)
    project.stop()
    project.start()
    table.server.start()
    assert table.ended(over_a_stop).status == "complete"
    table.await_scan()
    assert len(starts(project)) == 4


def test_a_drain_writes_the_outcome_and_starts_nothing(project, table):
    table.set_up_project(project).start()
    running, behind = table.add("held", 1), table.add("held", 1)
    await_start(project, running)
    await_run(project, behind, "blocked")
    project.kill(gateway_pid(project), signal.SIGTERM)  # as a service manager signals every process
    project.node.terminate()
    project.await_draining()
    project.open_gate(running)
    assert project.node.wait(30) == 0
    assert [table.row(jobid).status for jobid in (running, behind)] == ["complete", "queued"]
    assert "Traceback" not in project.log

    project.start()
    await_start(project, behind)
    project.rota("stop", "--grace", "0")
    row = table.row(behind)
    assert (row.status, row.error_message) == ("error", "the node was stopped before it had finished")


@pytest.mark.parametrize("store", ["own", "shared"])
def test_two_nodes_share_no_row_and_overlap_no_user(projects, table, database_url, store):
    table.sql(f"alter database {table.database} set default_transaction_isolation = 'repeatable read'")
    top = f'database = "{database_url}"' if store == "shared" else ""
    first, second = (table.set_up_project(projects(name), top=top) for name in "ab")
    (second.folder / "marks").symlink_to(first.folder / "marks")
    first.start()
    second.start()
    user_of = {table.add("nap", n % 3): n % 3 for n in range(30)}
    table.await_all()
    assert sorted(starts(first)) == list(user_of)
    for user in range(3):
        marks = [mark.split()[:2] for mark in first.marks if user_of[int(mark.split()[1])] == user]
        assert [word for word, _ in marks] == 10 * ["start", "end"]
    assert table.sql("select distinct status from job") == [("complete",)]


def test_a_claim_waits_for_another_nodes_claim_of_the_same_user(projects, table):
    table.sql(SLOW_COMMIT)
    first, second = (table.set_up_project(projects(name)) for name in "ab")
    first.start()
    winner = table.add("held", 1, now_ms())
    until(lambda: table.sql(COMMITTING))
    # Earlier, so that the second node tries it first; and the winner does not show as running yet.
    rival = table.add("ok", 1)
    second.start()
    until(lambda: (runs := runs_of(second, rival)) and runs[0].attempts > 1)
    table.sql("insert into gate values (true)")
    await_start(first, winner)
    first.open_gate(winner)
    assert table.ended(winner).end_time <= table.ended(rival).start_time


def test_a_program_that_sets_its_status_early_holds_its_user_on_other_nodes_too(projects, table):
    flags = """select pid from pg_locks join pg_database on oid = database
               where datname = current_database() and locktype = 'advisory' and mode = 'ShareLock'"""
    first, second = (table.set_up_project(projects(name)) for name in "ab")
    first.start()
    jobid = table.add("held", 1)
    await_start(first, jobid)
    table.set(jobid, status="error")
    [(backend,)] = table.sql(flags)
    table.sql("select pg_terminate_backend(%s, 30000)", backend)
    until(lambda: table.sql(flags))
    second.start()
    behind = table.add("ok", 1)
    until(lambda: (runs := runs_of(second, behind)) and runs[0].attempts > 2)
    first.open_gate(jobid)
    assert table.ended(jobid).end_time <= table.ended(behind).start_time
    until(lambda: not table.sql(flags))


def test_a_node_that_comes_back_leaves_alone_the_rows_that_another_ran_again(projects, table):
    first, second = (table.set_up_project(projects(name)) for name in "ab")
    first.start()
    rows = finished, running = table.add("held", 1), table.add("held", 2)
    for jobid in rows:
        await_start(first, jobid)
    first.kill_tree()
    table.sql("update job set status = 'queued'")
    second.start()
    second.open_gate(finished)
    await_start(second, running)
    before = [table.ended(finished), table.row(running)]
    client = first.start()
    until(lambda: client.status().notes)  # it has given up its receipt, so the row is foreign
    assert [table.row(jobid) for jobid in rows] == before


def test_in_a_cluster_another_node_ends_a_dead_ones_row(projects, table, database_url):
    top = f'database = "{database_url}"\nlease = "2s"'
    first, second = (table.set_up_project(projects(name), top=top) for name in "ab")
    first.start()
    jobid, behind = table.add("held", 1), table.add("ok", 1)
    await_start(first, jobid)
    second.start()
    first.kill_tree()
    assert table.ended(jobid).status == "error"
    assert table.ended(behind).status == "complete"
    assert starts(first, second) == [jobid, behind]
