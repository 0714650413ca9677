"""An imported crontab on a real node, and programs under another user."""

import os
import pwd
import signal

import pytest

import rota
from rota_protocol.system import processes
from support.nodes import TIMEOUT_S, is_alive, until

CRONTAB = r"""
MAILTO="ops@example.com, o'neil"
WHO = ' $USER '
@reboot echo booted >> boots
@yearly printenv WHO LOGNAME PWD; cat%.%$(touch x) {id} 5\%
@yearly false
@yearly { sleep 0.05; echo late > late; } &> /dev/null
61 * * * * true
@yearly printenv; rota status > /dev/null
"""
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a program as another user")


@pytest.fixture(scope="module")
def node(shared_project):
    project, folder = shared_project, shared_project.folder
    (folder / "home").mkdir()
    (folder / "sendmail").write_text('#!/bin/sh\necho "$@"; cat')
    (folder / "sendmail").chmod(0o755)
    project.env |= {"HOME": str(folder / "home"), "PATH": f"{folder}:{os.defpath}"}
    project.env |= {"PGPASSWORD": "secret", "LC_TIME": "C"}
    project.env.pop("LOGNAME", None)
    done = project.rota("import-crontab", "-", input=CRONTAB, code=1)
    assert "line 8 is not carried over" in done.stderr
    stranger = "[jobs.stranger]\ncommand = 'true'\nuser = 'no-such-user'\n[pools.default]\nmin = 1\n"
    project.serve(config=done.stdout + stranger)
    return project


def mail_about(node, job):
    (run,) = node.client.job(job).trigger()
    (sent,) = until(
        lambda: [m for m in node.client.runs("succeeded", "mail-ops") if m.kwargs["id"] == run.id]
    )
    return node.client.run(sent.id).output()


def test_output_and_failures_are_mailed(node):
    head, _, body = mail_about(node, "printenv-who").partition("\n\n")
    arguments, subject, to = head.splitlines()[:3]
    assert (arguments, to) == ("-oi ops@example.com o'neil", "To: ops@example.com, o'neil")
    assert subject.startswith("Subject: Rota: printenv-who succeeded (run ")
    account = pwd.getpwuid(os.geteuid()).pw_name
    assert body == f" $USER \n{account}\n{node.folder}/home\n.\n$(touch x) {{id}} 5%\n"
    assert "exited with status 1" in mail_about(node, "false")


def test_the_mail_about_an_overdue_job_says_so(node):
    node.client.add_job("backup", command="true", overdue="50ms", on_output="mail-ops")
    (sent,) = until(lambda: [m for m in node.client.runs("succeeded", "mail-ops") if m.kwargs["id"] == 0])
    mail = node.client.run(sent.id).output()
    assert "\nSubject: Rota: backup is overdue\n" in mail and "it has never succeeded" in mail


def test_an_imported_job_finds_its_node_but_gets_none_of_its_secrets(node):
    (run,) = node.client.job("printenv").trigger()
    run.result(TIMEOUT_S)
    seen = dict(line.partition("=")[::2] for line in run.output().splitlines())
    assert (seen["LC_TIME"], seen["SHELL"], "PGPASSWORD" in seen) == ("C", "/bin/sh", False)
    assert processes.MARK in seen


def test_what_a_command_starts_in_the_background_gets_to_finish(node):
    node.client.job("echo-late").trigger()[0].result(TIMEOUT_S)
    assert (node.folder / "home/late").read_text() == "late\n"


def test_an_unknown_user_is_named_with_its_job(node):
    assert "job 'stranger' cannot run: there is no user 'no-such-user'" in node.log
    with pytest.raises(rota.RunFailed, match="there is no user 'no-such-user'"):
        node.client.submit("stranger").result(TIMEOUT_S)
    with pytest.raises(rota.Refused, match="is a function"):
        node.client.add_job("pid", user="nobody")


@as_root
def test_a_program_runs_as_its_user_with_its_streams(node):
    command = "id -u; id -G; echo $LOGNAME $PWD; cat /dev/stdin >> /dev/stderr"
    (run,) = node.client.add_job("who", command=command, user="nobody", cwd="~", stdin="in").trigger()
    nobody = pwd.getpwnam("nobody")
    assert (run.wait(TIMEOUT_S).error, run.output()) == (
        None,
        f"{nobody.pw_uid}\n{nobody.pw_gid}\nnobody /\nin",
    )


def test_reboot_fires_at_a_start_alone_and_no_program_outlives_its_node(node):
    def boots():
        until(lambda: not node.client.job("echo-booted").is_executing)
        return len(node.client.runs(job="echo-booted"))

    assert boots() == 1
    node.rota("restart")
    node.kill(node.client.status().scheduler.pid)
    assert boots() == 1

    user = "nobody" if os.geteuid() == 0 else pwd.getpwuid(os.geteuid()).pw_name
    command = "(trap '' TERM; setsid sleep 60 & echo $!); sleep 60"
    (run,) = node.client.add_job("hang", command=command, user=user, cwd="/", rerun_lost=0).trigger()
    orphan = int(until(run.output))
    node.kill(node.node.pid, signal.SIGKILL)
    node.node.wait()
    until(lambda: not is_alive(orphan))
    node.start()
    assert boots() == 2
    assert (node.folder / "home/boots").read_text() == "booted\n" * 2
