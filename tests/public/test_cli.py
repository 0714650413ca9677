"""The command line against a running node: what it prints, its JSON and its exit codes."""

import json
import os
import pty
import re
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from support.nodes import ROTA, until

APP = """
@app.job
def typed(count: int, ratio: float = 1.0, flag: bool = False, name: str = "", plain=None):
    return [count, ratio, flag, name, plain]

@app.job
def broken():
    print("before \\x1b[31m")
    raise RuntimeError("[bold]\\x1b[2J")

@app.job
def talks(name):
    print("early")
    await_gate(name)
    print("late")

@app.job(cron="0 6 1 1 *", group="mail")
def digest():
    return "sent"
"""
RUN_FIELDS = {"id", "job", "state", "key", "attempts", "due", "started", "ended", "result", "error"}


@pytest.fixture(scope="module")
def cli(shared_project):
    shared_project.serve(APP)
    return shared_project


def on_terminal(project, *arguments):
    ours, theirs = pty.openpty()
    process = project.spawn(
        *ROTA, *arguments, stdout=theirs, env=project.env | {"TERM": "xterm", "COLUMNS": "160"}
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
        while True:
            shown += terminal.read(4096)
    assert process.wait() == 0
    return shown.decode()


def test_status(cli):
    run = cli.client.submit("held", ["status"])
    cli.await_mark("start status")
    status = cli.json("status")
    assert status["status"] == "active"
    pids = {status["scheduler"]["pid"], *(worker["pid"] for worker in status["workers"])}
    assert len(pids) >= 3
    assert pids < {process.pid for process in cli.tree()}
    assert {worker["pool"] for worker in status["workers"]} == {"default"}
    assert [id for worker in status["workers"] for id in worker["runs"]] == [run.id]
    assert list(status["runs"]) == [
        "scheduled",
        "blocked",
        "ready",
        "running",
        "succeeded",
        "failed",
        "cancelled",
    ]
    assert status["runs"]["running"] == 1
    assert re.search(rf"default +{run.id} +held", cli.rota("status").stdout)
    cli.open_gate("status")
    run.result()


def test_serve_names_its_new_store_and_refuses_a_second_node(cli):
    assert f"new store at {cli.home / 'rota.db'}" in cli.log
    assert str(cli.node.pid) in cli.rota("serve", code=2).stderr


def test_submit_prints_an_id_and_converts_by_annotation(cli):
    printed = cli.rota("submit", "typed", "count=7", "ratio=2", "flag=false", "name=007", "plain=8").stdout
    assert cli.client.run(int(printed)).result(30) == [7, 2.0, False, "007", "8"]


def test_submit_and_wait(cli):
    _, result = cli.rota("submit", "echo", 'value:={"a": [1, null]}', "--wait").stdout.splitlines()
    assert json.loads(result) == {"a": [1, None]}
    info = cli.json("submit", "--wait", "echo", "value=a=b", "--key", "k")
    assert info.keys() >= RUN_FIELDS
    assert (info["state"], info["result"], info["key"]) == ("succeeded", "a=b", "k")
    assert datetime.fromisoformat(info["ended"]) == cli.client.run(info["id"]).info().ended
    assert "RuntimeError" in cli.rota("submit", "broken", "--wait", code=1).stderr


def test_submit_for_later(cli):
    info = cli.client.run(cli.json("submit", "echo", "--in", "1h30m", "--priority", "-2")["id"]).info()
    assert (round(info.due.timestamp() - info.created.timestamp()), info.priority) == (5400, -2)
    printed = cli.rota("submit", "echo", "--at", "2999-07-01 12:00", env=cli.env | {"TZ": "America/New_York"})
    assert cli.client.run(int(printed.stdout)).info().due == datetime(2999, 7, 1, 16, tzinfo=UTC)


def test_unique_replace_and_cancel_by_name(cli):
    first = cli.json("submit", "echo", "value=1", "--in", "1h", "--unique", "u")
    second = cli.json("submit", "echo", "value=2", "--in", "2h", "--unique", "u", "--replace")
    assert (first["existed"], second) == (False, {"id": first["id"], "existed": True})
    cli.rota("cancel", "--unique", "u")
    info = cli.client.run(first["id"]).info()
    assert (info.state, info.kwargs) == ("cancelled", {"value": "2"})


def test_a_one_off_program_runs_in_the_callers_folder(cli):
    (below := cli.folder / "below é").mkdir()
    script = 'pwd; printf "%s\\n" "$@"'
    done = cli.rota(
        "submit", "--wait", "--", "sh", "-c", script, "sh", "--json", "--", "{a}", "a=b", cwd=below
    )
    assert done.stdout.splitlines()[1:] == [str(below), "--json", "--", "{a}", "a=b"]
    failed = cli.json("submit", "--key", "k", "--wait", "--", "sh", "-c", "exit 7", code=1)
    assert (failed["state"], failed["key"]) == ("failed", "k")
    assert "7" in failed["error"]


def test_runs_show_wait_and_logs_of_a_failure(cli):
    run = cli.client.submit("broken", key="shown")
    assert cli.json("wait", run.id, code=1)["state"] == "failed"
    (listed,) = cli.json("runs", "--state", "failed", "--job", "broken", "--key", "shown")
    assert listed.keys() >= RUN_FIELDS
    assert cli.json("show", run.id).items() >= listed.items()
    assert "Traceback" in cli.rota("show", run.id).stdout
    heading, line = cli.rota("runs", "--key", "shown").stdout.splitlines()
    assert (heading.split()[:3], line.split()[:3]) == (
        ["ID", "JOB", "STATE"],
        [str(run.id), "broken", "failed"],
    )
    assert cli.rota("logs", "broken").stdout == cli.json("logs", run.id)["output"] == "before \x1b[31m\n"


def test_users_text_cannot_steer_a_terminal(cli):
    cli.client.submit("broken", key="terminal").wait(30)
    assert r"RuntimeError: [bold]\x1b[2J" in on_terminal(cli, "runs", "--key", "terminal")
    assert on_terminal(cli, "logs", "broken") == "before \\x1b[31m\r\n"
    assert "\x1b" not in cli.log


def test_a_locale_without_the_character_is_no_error(cli):
    cli.client.submit("echo", key="café", delay="1h")
    assert "caf\\xe9" in cli.rota("runs", "-n", "1", env=cli.env | {"PYTHONIOENCODING": "ascii"}).stdout


def test_logs_follows_a_run_to_its_end(cli):
    run = cli.client.submit("talks", ["follow"])
    follower = cli.spawn(*ROTA, "logs", "-f", str(run.id), stdout=subprocess.PIPE, text=True)
    assert follower.stdout.readline() == "early\n"
    cli.open_gate("follow")
    assert (follower.stdout.read(), follower.wait()) == ("late\n", 0)


def test_ctrl_c_ends_the_wait_and_not_the_run(cli):
    command = [*ROTA, "submit", "echo", "--in", "1h", "--wait"]
    waiter = cli.spawn(
        *command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    run = cli.client.run(int(waiter.stdout.readline()))
    waiter.send_signal(signal.SIGINT)
    assert (waiter.stderr.read(), waiter.wait()) == (b"", 130)
    assert run.info().state == "scheduled"


def test_why_reschedule_cancel_retry_and_wait(cli):
    run = cli.client.submit("echo", ["at last"], delay="1h")
    assert "not due" in cli.json("why", run.id)["why"]
    assert "timed out" in cli.rota("wait", run.id, "--timeout", "10ms", code=1).stderr
    due = datetime.fromisoformat(cli.json("reschedule", run.id, "--in", "2d")["due"])
    assert due > datetime.now(UTC) + timedelta(days=1)
    assert cli.json("cancel", run.id) == {"id": run.id, "cancelled": True}
    assert "already ended" in cli.rota("cancel", run.id, code=1).stderr
    assert cli.json("retry", run.id) == {"id": run.id}
    assert cli.rota("wait", run.id).stdout == "at last\n"
    assert "succeeded" in cli.rota("retry", run.id, code=1).stderr


def test_jobs_enable_disable_and_trigger(cli):
    assert re.search(r"digest +active .*0 6 1 1 \*", cli.rota("jobs").stdout)
    assert cli.json("disable", "digest")["status"] == "inactive"
    assert [job["status"] for job in cli.json("enable", "--group", "mail")] == ["active"]
    assert cli.client.run(int(cli.rota("trigger", "digest").stdout)).result(30) == "sent"
    (started,) = cli.json("trigger", "--group", "mail", "--wait")
    assert started["result"] == "sent"
    (job,) = [job for job in cli.json("jobs") if job["name"] == "digest"]
    assert (job["last_outcome"], job["is_executing"]) == ("succeeded", False)


def test_trigger_names_every_task_that_failed(cli):
    cli.client.add_job("fussy", command=["test", "{word}", "=", "good"], params=["word"], group="fussy")
    failed = cli.rota("trigger", "fussy", "--tasks", '["bad", "good", "worse"]', "--wait", code=1)
    first, _, last = failed.stdout.split()
    assert re.findall(r"run (\d+) of fussy", failed.stderr) == [first, last]
    cli.rota("disable", "fussy")
    assert "is disabled" in cli.rota("trigger", "--group", "fussy", code=1).stderr


def test_disable_says_what_it_waits_for_and_cancel_ends_a_whole_job(cli):
    job = cli.client.add_job("stubborn", method="broken", retries=1, backoff="1h")
    (run,), (queued,) = job.trigger(), job.trigger()
    until(lambda: run.attempts())
    disabling = cli.spawn(*ROTA, "disable", "stubborn", stderr=subprocess.PIPE, text=True)
    with disabling:
        assert f"run {run.id} is in retry back-off" in disabling.stderr.readline()
        assert cli.json("cancel", "--job", "stubborn")["cancelled"] == [queued.id, run.id]
    assert (disabling.returncode, job.status) == (0, "inactive")
    assert "'stubborn'" in cli.rota("cancel", "--job", "stuborn", code=2).stderr


def test_check_points_out_a_group_with_no_members(project):
    project.write(config='[groups.mial]\ncron = "@daily"')
    assert "[groups.mial]" in project.rota("check").stderr


def test_backup_copies_a_live_store(cli, projects):
    run = cli.client.submit("echo", ["kept"], delay="1h")
    restored = projects("restored").write()
    restored.home.mkdir(mode=0o700)
    cli.rota("backup", restored.home / "rota.db")
    assert restored.start().run(run.id).info() == run.info()


def test_the_node_is_found_from_elsewhere(cli, tmp_path):
    for arguments, variables in [
        (["--home", cli.home, "status"], {"ROTA_HOME": str(tmp_path)}),
        (["status", "--config", cli.folder / "rota.toml"], {}),
        (["status"], {"ROTA_HOME": str(cli.home)}),
        (["status"], {"ROTA_SOCKET": str(cli.home / "rota.sock")}),
    ]:
        assert f"pid {cli.node.pid}" in cli.rota(*arguments, cwd=tmp_path, env=cli.env | variables).stdout


def test_a_reader_that_leaves_early_is_no_error(cli):
    lister = cli.spawn(*ROTA, "runs", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    lister.stdout.close()
    assert lister.stderr.read() == b""


@pytest.mark.parametrize(
    ("command", "code", "cause"),
    [
        ("submit ecko", 2, "did you mean 'echo'"),
        ("submit typed count=seven", 2, "count must be int"),
        ("submit typed cuont=7", 2, "did you mean 'count'"),
        ("submit typed 7", 2, "count=7"),
        ("submit echo --in soon", 2, "not a duration"),
        ("submit echo --at tomorrow", 2, "ISO 8601"),
        ("runs --state faild", 2, "did you mean 'failed'"),
        ("show 999999", 1, "no run 999999"),
        ("logs 999999", 1, "no run 999999"),
        ("show x", 2, "ID"),
        ("enable digset", 2, "did you mean 'digest'"),
        ("stauts", 2, "did you mean 'status'"),
    ],
)
def test_a_mistake_gets_a_message_and_its_exit_code(cli, command, code, cause):
    done = cli.rota(*command.split(), code=code)
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout == ""


def test_with_no_node_commands_exit_3(project):
    commands = ["status --json", "submit echo", "runs", "wait 1", "jobs", "stop", "reload"]
    started = [
        project.spawn(*ROTA, *c.split(), stdout=subprocess.PIPE, stderr=subprocess.PIPE) for c in commands
    ]
    printed = [process.communicate(timeout=60) for process in started]
    assert [process.returncode for process in started] == [3] * len(commands)
    assert all(b"rota serve" in complaint for _, complaint in printed)
    assert json.loads(printed[0][0])["status"] == "inactive"
    assert list(project.folder.iterdir()) == []


def test_next_and_check_need_no_node(project):
    arguments = ["--cron", "30 2 * * *", "--timezone", "America/New_York", "--after", "2026-03-07", "-n", "2"]
    assert project.json("next", *arguments) == ["2026-03-07T02:30:00-05:00", "2026-03-08T03:00:00-04:00"]
    assert len(project.json("next", "--schedule", "every weekday at 9:00am")) == 5
    project.rota("next", "--cron", "61 * * * *", code=2)
    assert [job["name"] for job in project.write().json("check")["jobs"]] == ["echo", "pid", "held"]
    assert not project.home.exists()


def test_serve_takes_the_app_by_name_logs_json_and_stops(project):
    (project.write(APP).folder / "rota.toml").unlink()
    run = project.start("jobs:app", "--json").submit("broken")
    run.wait(30)
    until(lambda: "RuntimeError" in project.log)
    assert project.json("stop") == {"status": "inactive"}
    assert project.node.poll() == 0
    (failure,) = [line for line in map(json.loads, project.log.splitlines()) if line["level"] == "error"]
    assert (failure["run"], failure["job"]) == (run.id, "broken")
