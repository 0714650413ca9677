"""Settings that reach the program, and settings that change while rows run."""

import psycopg

from job_table.tables import EXAMPLE, argv, await_run, await_start, starts
from nodes import until


def test_pool_cwd_env_and_concurrency_apply_to_rows(project, table):
    (project.folder / "sub dir").mkdir()
    config = """
        command = 'echo "$GREETING $PWD" > ../seen; cd ..; exec ./program'
        cwd = "sub dir"
        env = {GREETING = "hé llo"}
        pool = "rows"
        concurrency = 1
    """
    client = table.equip(project, config, top="[pools.rows]\nmin = 2").start()
    first = table.add("held", 1)
    await_start(project, first)
    second = await_run(project, table.add("ok", 2), "ready")
    assert "concurrency limit of 1" in client.run(second.id).why()
    assert [worker.pool for worker in client.status().workers if worker.runs] == ["rows"]
    assert (project.folder / "seen").read_text() == f"hé llo {project.folder}/sub dir\n"
    project.open_gate(first)
    table.await_all()


def test_outcomes_follow_their_rows_through_reloads_that_name_other_tables(project, table):
    table.equip(project).start()
    left, renamed = table.add("held", 1), 100
    await_start(project, left)
    table.sql("create table second (like job including all)")
    table.sql("insert into second(id, schedule_time, name, user_id) values (%s, 0, 'held', 2)", renamed)
    table.equip(project, 'table = "second"').rota("reload")
    await_start(project, renamed)
    table.sql("alter table second rename to third")
    table.equip(project, 'table = "third"').rota("reload")
    assert "[job_table] cannot be removed" in project.write().rota("reload", code=1).stderr
    project.open_gate(left)
    project.open_gate(renamed)
    assert table.ended(left).status == "complete"
    until(lambda: table.sql("select 1 from third where status = 'complete'"), "the renamed table's row")


def test_a_row_that_is_cancelled_as_a_drain_ends_does_not_stay_queued(project, table):
    client = table.equip(project).start()
    running, waiting = table.add("held", 1), table.add("ok", 1)
    await_start(project, running)
    blocked = await_run(project, waiting, "blocked")
    project.node.terminate()
    project.await_draining()
    client.run(blocked.id).cancel()
    project.open_gate(running)
    assert project.node.wait() == 0
    assert (table.row(running).status, table.row(waiting).status) == ("complete", "error")
    assert starts(project) == [running]


def test_bytes_that_are_no_text_fail_only_their_own_row(project, table):
    table.sql(f"create database raw_{table.database} encoding 'SQL_ASCII' template template0")
    table.close()
    table.database = f"raw_{table.database}"
    table.url = table.server.url(table.database) + "?client_encoding=utf8"
    table.sql((EXAMPLE / "schema.sql").read_text())
    bad = [b"caf\xe9", b"\xed\xa0\x80", b"\xc0\xaf", b"\xf4\x90\x80\x80", b"a\xe2\x82"]
    good = "é ࠀ € \ud7ff \U0001f600 \U000f0000 \U0010ffff\n%"
    for user, name in enumerate([*bad, "é".encode() * 2001, good.encode()], 1):
        table.sql(
            "insert into job values (%s, 0, null, null, convert_from(%s, 'SQL_ASCII'), %s)",
            *(user, psycopg.Binary(name), user),
        )
    table.equip(project).start()
    table.await_all()
    assert [row.error_message for row in table.sql("select error_message from job order by id")] == [
        *["name is not valid UTF-8"] * len(bad),
        "name is longer than 4000 characters",
        None,
    ]
    assert argv(project, len(bad) + 2)[1] == good
