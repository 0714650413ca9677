"""The keys of [job_table], tables unlike the example's, and tables that hold far more than the window."""

import itertools
import subprocess
import sys
import time

import pytest

from rota_supervisor.gateways.job_table import row_poller
from support.job_tables import (
    EXAMPLE,
    HOUR_MS,
    argv,
    await_problem,
    await_run,
    await_start,
    now_ms,
    patch_gateway,
    starts,
)
from support.nodes import until
from support.postgres import PASSWORD


def test_name_and_user_seconds_a_url_a_shell_command_and_a_timeout(project, table):
    config = f"""connection = "{table.url}"
                 command = "./program"
                 exclusive = "name+user"
                 time_unit = "s"
                 timeout = "2s"
              """
    table.set_up_project(project, config).start()
    table.add("theirs", 1, status="running")
    stuck, twin = table.add("stuck", 1), table.add("stuck", 1)
    await_run(project, twin, "blocked")
    table.sql("delete from job where id = %s", twin)
    at = int(time.time()) + 1
    row = table.ended(table.add("a $b; c", 1, at))
    assert argv(project, row.id) == ["--job", "a $b; c", "--jobid", str(row.id), "--userid", "1"]
    assert at <= row.start_time <= row.end_time <= time.time()
    assert "time_unit = 's'" in table.ended(table.add("ok", 2, now_ms(), event=False)).error_message
    assert table.ended(stuck).error_message == "timed out after 2s\nstderr:\nwaiting for a lock"
    assert PASSWORD not in project.log + project.rota("status", "--json").stdout


def test_a_failure_to_spawn_is_an_error(project, table):
    table.set_up_project(project, 'command = ["./missing"]').start()
    row = table.ended(table.add())
    assert row.status == "error"
    assert "cannot start ./missing: No such file or directory" in row.error_message


def test_a_table_with_an_odd_name_an_enum_a_short_message_and_a_constraint(project, tables):
    schema = (EXAMPLE / "schema.sql").read_text().replace("table job", 'table app."My %s; Jobs"')
    schema = schema.replace("status text", "status state").replace("message text", "message varchar(255)")
    table = tables(
        f"""create schema app; create type state as enum ('queued', 'running', 'complete', 'error'); {schema}
            alter table app."My %s; Jobs" add constraint picky check (name <> 'picky' or end_time is null);
            create view job as select * from app."My %s; Jobs" """
    )
    picky = [table.add("picky", 1), table.add("picky", 2, at=5)]
    table.set_up_project(project, 'table = "app.My %s; Jobs"').start()
    await_problem(project, 'violates check constraint "picky"')
    assert table.ended(table.add("ok", 3)).status == "complete"
    assert table.ended(table.add("noisy", 3)).error_message.startswith(
        "./program exited with status 1\nstderr:"
    )
    table.sql('alter table app."My %s; Jobs" drop constraint picky')
    assert [table.ended(jobid).status for jobid in picky] == ["complete", "error"]
    until(lambda: not project.client.status().problems)


def test_a_claim_that_the_table_refuses_is_shown_and_tried_again(project, table):
    table.sql(
        """create function refuse() returns trigger language plpgsql as $$ begin raise 'not today'; end $$;
           create constraint trigger refuse after update on job initially deferred
               for each row when (new.user_id = 1) execute function refuse()"""
    )
    table.set_up_project(project).start()
    jobid = table.add("ok", 1)
    await_problem(project, f"cannot claim row {jobid}: PostgreSQL: not today")
    other = table.ended(table.add("ok", 2))
    assert starts(project) == [other.id]
    table.sql("drop trigger refuse on job")
    assert table.ended(jobid).status == "complete"
    until(lambda: not project.client.status().problems)


def test_a_backlog_runs_in_order_and_future_rows_stay_in_the_table(project, table):
    fill = "insert into job(schedule_time, name, user_id) select %s + n, %s, %s from generate_series(1, %s) n"
    first = table.add("held", 1)
    table.sql(fill, now_ms() - HOUR_MS, "ok", 1, row_poller.MAX_NEAR_PER_KEY + 20)
    table.sql(fill, now_ms() + HOUR_MS, "later", 2, 5000)
    client = table.set_up_project(project).start()
    await_start(project, first)
    table.ended(table.add("ok", 3))
    last = table.add("ok", 1, now_ms())
    table.ended(table.add("ok", 3))
    counts = client.status().runs
    assert counts["scheduled"] == row_poller.MAX_FAR
    assert counts["blocked"] <= row_poller.MAX_NEAR_PER_KEY
    project.open_gate(first)
    table.ended(last)
    line = table.sql("select * from job where user_id = 1 order by id")
    assert all(earlier.end_time <= later.start_time for earlier, later in itertools.pairwise(line))
    assert len(starts(project)) == len(line) + 2
    [(beyond,)] = table.sql("select max(id) from job where name = 'later'")
    table.set(beyond, schedule_time=now_ms())
    assert table.ended(beyond).status == "complete"


def test_a_job_of_the_same_name_is_refused(project, table):
    table.set_up_project(project, top='[jobs.job_table]\ncommand = ["true"]')
    assert "[job_table] needs that name" in project.rota("check", code=2).stderr


@pytest.mark.usefixtures("cluster")
def test_the_example(project):
    demo = project.spawn(sys.executable, EXAMPLE / "demo.py", stdout=subprocess.PIPE, text=True)
    output = demo.communicate()[0]
    assert demo.returncode == 0
    rows = [line.split(maxsplit=6) for line in output.partition("drained\n")[2].splitlines()]
    assert [(row[2], row[5]) for row in rows[:6]] == [
        ("sync", "complete"),
        ("report", "complete"),
        ("broken", "error"),
        ("cleanup", "complete"),
        ("seconds", "error"),
        ("sync", "complete"),
    ]
    assert (rows[-1][2], rows[-1][5]) == ("sync", "queued")
    assert "exited with status 3 stderr: the mailbox refused our password" in rows[2][6]


def test_an_event_alone_starts_a_row(project, table):
    patch_gateway(project, "row_poller.SCAN_EVERY_S = 3600")  # so that no scan follows the first
    found_at_start = table.add(event=False)
    table.set_up_project(project).start()
    table.ended(found_at_start)
    silent, moved = table.add(event=False), table.add("ok", 1, now_ms() + HOUR_MS)
    await_run(project, moved, "scheduled")
    table.set(moved, schedule_time=0)
    table.notify(f'{{"jobid": {moved}}}')
    assert table.ended(moved).status == "complete"
    assert table.row(silent).status == "queued"
    table.stop_server()
    table.server.start()
    table.ended(silent)
    assert table.ended(table.add()).status == "complete"
