"""Nodes that die, freeze or are cut off, and a database that restarts or loses what it is told."""

import glob
import re
import signal
import subprocess
import time
from datetime import UTC, datetime, timedelta

import psutil
import pytest

import rota
from rota_protocol.system import processes
from support.clusters import LEASE_S
from support.nodes import ROTA, is_alive, until
from support.postgres import PASSWORD
from support.sites import CONFIG, Site

# Until the supervisor has also told it that the app is loaded.
HOLDS_SCHEDULER_BACK = """
import socket, sys, time
if "rota_supervisor.scheduler" in sys.orig_argv:
    with socket.fromfd(int(sys.orig_argv[5]), socket.AF_UNIX, socket.SOCK_STREAM) as link:
        while link.recv(2**20, socket.MSG_PEEK).count(b"Setup") < 2:
            time.sleep(0.01)
"""

STUBBORN = """
@app.job(key="stubborn")
def stubborn():
    stamp("start stubborn")
    subprocess.Popen("trap 'echo woken >> marks' HUP CONT; sleep 300 & wait", shell=True, process_group=0)
    while not os.path.exists("gate-stubborn"):
        try:
            stamp("beat")
            time.sleep(0.05)
        except BaseException:
            pass

@app.job(rerun_lost=0)
def once():
    held("once")
"""


def refusal(project):
    with pytest.raises(rota.Unavailable) as raised:
        rota.Client(project.home, timeout=0.3).submit("echo")
    return str(raised.value)


def test_a_killed_nodes_runs_start_elsewhere_and_keep_their_order(nodes):
    (a,) = nodes.serve("a", STUBBORN)
    first, second = (a.client.submit("guarded", [7, name]) for name in ("first", "second"))
    once = a.client.submit("once")
    nodes.await_stamp("start first")
    a.await_mark("start once")
    b, c = nodes.serve("bc", STUBBORN)
    a.kill_tree()
    assert nodes.await_stamp("start first", 2)[0] in "bc"
    assert nodes.stamps("start second") == []
    nodes.open_gate("first")
    nodes.open_gate("second")
    assert b.client.run(second.id).result(30) in "bc"
    assert c.client.run(first.id).info().attempts == 2
    with pytest.raises(rota.RunFailed, match="stopped renewing its lease"):
        c.client.run(once.id).result(30)
    assert sorted(node.status for node in b.client.status().nodes) == ["active", "active", "inactive"]
    assert [node.status for node in a.start().status().nodes] == ["active"] * 3


def test_a_thawed_node_ends_what_was_taken_over_and_its_outcome_is_rejected(nodes):
    (a,) = nodes.serve("a")
    finishing, endless = a.client.submit("guarded", [1, "finishing"]), a.client.submit("held", ["endless"])
    nodes.await_stamp("start finishing")
    a.await_mark("start endless")
    nodes.serve("bc")
    busy = [worker.pid for worker in a.client.status().workers if endless.id in worker.runs]
    frozen = a.tree()
    for process in frozen:
        processes.send(process, signal.SIGSTOP)
    heir, _ = nodes.await_stamp("start finishing", 2)
    a.await_mark("start endless", 2)
    a.open_gate("finishing")
    for process in frozen:
        processes.send(process, signal.SIGCONT)
    until(lambda: not any(map(is_alive, busy)), "the attempt that was taken over to end")
    until(lambda: [node.status for node in a.client.status().nodes] == ["active"] * 3)
    until(lambda: not any(worker.runs for worker in a.client.status().workers))
    assert finishing.info().state == "running"
    nodes.open_gate("finishing")
    assert finishing.result(30) == heir
    assert len(nodes.stamps("start finishing")) == 2


def test_a_node_that_is_cut_off_freezes_its_exclusive_attempts_in_time_and_kills_them_frozen(nodes):
    proxy = nodes.proxy()
    (a,) = nodes.serve("a", STUBBORN, port=proxy.port)
    run = a.client.submit("stubborn")
    nodes.await_stamp("beat")
    b, _ = nodes.serve("bc", STUBBORN)
    proxy.is_open.clear()
    _, taken_over_at = nodes.await_stamp("start stubborn", 2)
    until(lambda: "cannot reach postgresql://" in refusal(a), "the node to name the cause")
    frozen = [process.pid for process in a.tree() if process.status() == psutil.STATUS_STOPPED]
    assert len(frozen) == 3
    proxy.is_open.set()
    until(lambda: not any(map(is_alive, frozen)), "the attempt that was taken over to be killed")
    assert max(at for node, at in nodes.stamps("beat") if node == "a") < taken_over_at
    assert "woken" not in a.marks
    nodes.open_gate("stubborn")
    b.client.run(run.id).result(30)
    assert a.client.submit("echo", [1]).result(30) == 1
    assert a.client.status().scheduler.restarts == 0


def test_an_outage_longer_than_the_lease_repeats_no_run(nodes):
    a, b, c = nodes.serve("abc")
    finishing, plain = a.client.submit("guarded", [1, "finishing"]), b.client.submit("held", ["plain"])
    exclusive = c.client.submit("guarded", [2, "exclusive"])
    for prefix in ("start finishing", "start plain", "start exclusive"):
        a.await_mark(prefix)
    # Any node may have taken it.
    holder = nodes.all[nodes.await_stamp("start exclusive")[0]]
    nodes.postgres.stop("immediate")
    stopped_at = time.monotonic()
    nodes.open_gate("finishing")
    until(lambda: "cannot reach postgresql://" in refusal(a), "the node to name the cause")
    assert PASSWORD not in refusal(a)
    assert "cannot reach" in a.client.status().problems[0]
    b.kill(b.client.status().scheduler.pid)
    until(lambda: "froze 1 worker" in holder.log)
    until(lambda: time.monotonic() > stopped_at + LEASE_S, "every lease to run out")
    assert "cannot reach" in b.client.status().problems[0]
    nodes.postgres.start()
    until(lambda: "thawed 1 worker" in holder.log)
    nodes.open_gate("exclusive")
    nodes.open_gate("plain")
    for run in (finishing, plain, exclusive):
        run.result(30)
        assert run.info().attempts == 1
    assert [
        len([m for m in a.marks if m.startswith(f"start {name}")])
        for name in ("finishing", "plain", "exclusive")
    ] == [1, 1, 1]
    assert all(PASSWORD not in project.log for project in (a, b, c))


def test_frozen_time_does_not_count_towards_a_timeout_and_no_kind_of_job_is_lost_to_an_outage(nodes):
    code = """
    @app.job(key="a", timeout=6, kill_after=0.1, rerun_lost=0)
    def timed():
        held("all")

    @app.job(key="b", rerun_lost=0)
    def parent():
        return rota.Client(timeout=1).submit("held", ["all"]).result()

    @app.job
    def submits():
        held("all")
        rota.Client(timeout=1).submit("echo")
    """
    program = """'echo start program >> marks; while [ ! -e gate-all ]; do sleep 0.05; done'"""
    (a,) = nodes.serve("a", code, f"[jobs.program]\ncommand = {program}\nconcurrency = 1", lease_s=2)
    runs = [a.client.submit(job) for job in ("parent", "program", "submits")]
    a.await_mark("start", 3)
    runs.append(a.client.submit("timed"))
    a.await_mark("start", 4)
    began = time.monotonic()
    nodes.postgres.stop("immediate")
    until(lambda: "froze 3 workers" in a.log)
    until(lambda: "are frozen" in str(a.client.status().problems))
    assert "frozen" in a.rota("restart", code=1).stderr
    nodes.open_gate("all")
    a.await_mark("end all", 2)
    until(lambda: time.monotonic() > began + 7, "the timeout to pass")
    assert a.marks.count("end all") == 2
    nodes.postgres.start()
    assert [(run.wait(30).state, run.info().attempts) for run in runs] == [("succeeded", 1)] * 4


def test_an_attempt_that_stays_frozen_too_long_is_killed_and_runs_again_uncharged(nodes):
    a = nodes.make("a", lease_s=2)
    (a.folder / "sitecustomize.py").write_text(
        "import sys\nif sys.orig_argv[-1] == 'serve':\n"
        "    from rota_supervisor.tree.children import freezing\n    freezing.LONGEST_FREEZE_S = 0.5"
    )
    a.env["PYTHONPATH"] = str(a.folder)
    run = a.start().submit("guarded", [1, "long"])
    nodes.await_stamp("start long")
    nodes.postgres.stop("immediate")
    until(lambda: "has been frozen for" in a.log)
    nodes.postgres.start()
    nodes.await_stamp("start long", 2)
    nodes.open_gate("long")
    assert (run.wait(30).state, run.info().attempts, len(nodes.stamps("end long"))) == ("succeeded", 1, 1)


def test_an_idle_node_stops_while_the_database_is_down(nodes):
    (a,) = nodes.serve("a")
    a.client.submit("echo").result(30)
    nodes.postgres.stop()
    until(lambda: a.client.status().problems)
    a.stop()
    assert a.node.returncode == 0


def test_restarts_and_drains_disturb_no_run(nodes):
    (a,) = nodes.serve("a", lease_s=10)
    run = a.client.submit("guarded", [1, "long"])
    nodes.await_stamp("start long")
    (b,) = nodes.serve("b", lease_s=10)
    a.rota("restart")
    a.kill(a.client.status().scheduler.pid)
    a.node.terminate()
    until(lambda: "terminating" in [node.status for node in b.client.status().nodes])
    assert a.client.submit("where").result(30) == "b"
    nodes.open_gate("long")
    assert b.client.run(run.id).result(30) == "a"
    assert (a.node.wait(30), len(nodes.stamps("start long"))) == (0, 1)
    assert sorted(node.status for node in b.client.status().nodes) == ["active", "inactive"]


def test_a_commit_whose_reply_is_lost_makes_no_duplicate(nodes):
    proxy = nodes.proxy()
    (a,) = nodes.serve(
        "a", "@app.job\ndef note(text):\n    mark(text)\n    return text[::-1]", port=proxy.port, lease_s=10
    )
    for text, trigger in (("submitted", b"submitted"), ("finished", b"dehsinif")):
        proxy.loses_commit_after = trigger
        assert a.client.submit("note", [text]).result(30) == text[::-1]
    assert (proxy.commits_lost, a.marks, len(a.client.runs())) == (2, ["submitted", "finished"], 2)


def test_polling_stands_in_for_lost_notifications(nodes):
    proxy = nodes.proxy()
    proxy.drops_notifications = True
    (a,), _ = (
        nodes.serve("a", port=proxy.port),
        nodes.serve("b", "@app.job\ndef only_b(): return 2", port=proxy.port),
    )
    assert a.client.submit("only_b").result(30) == 2
    with nodes.connect() as connection:
        (run_id,) = connection.execute("select rota.submit('echo', '[3]')").fetchone()
    assert a.client.run(run_id).result(30) == 3


def test_a_node_with_a_fast_clock_starts_nothing_early(nodes):
    libraries = glob.glob("/usr/lib/*/faketime/libfaketime.so.1")
    if not libraries:
        pytest.skip("libfaketime is not installed")
    a = nodes.make("a", "@app.job\ndef clock(): return time.time()")
    a.env |= {"LD_PRELOAD": libraries[0], "FAKETIME": "+2h", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    client = a.start()
    later = client.submit("echo", at=datetime.now(UTC) + timedelta(hours=1))
    assert client.submit("clock").result(30) > time.time() + 7000
    assert later.info().state == "scheduled"
    assert abs(client.submit("echo", delay="1h").info().due - later.info().due) < timedelta(minutes=5)


def test_a_wrong_password_is_named_and_not_shown(nodes):
    a = nodes.make("a")
    a.env["ROTA_DATABASE"] = nodes.postgres.url(nodes.database).replace(PASSWORD, "wrong-guess")
    said = a.rota("serve", code=2).stderr
    assert "password authentication failed" in said
    assert "wrong-guess" not in said


def test_a_node_whose_app_is_ready_first_still_does_not_start_without_its_database(nodes):
    a = nodes.make("a")
    (a.folder / "sitecustomize.py").write_text(HOLDS_SCHEDULER_BACK)
    a.env |= {"PYTHONPATH": str(a.folder), "ROTA_DATABASE": nodes.postgres.url("absent")}
    assert '"absent" does not exist' in a.rota("serve", code=2).stderr


def test_an_outage_is_named_by_status_metrics_and_stop(nodes):
    a = nodes.make("a")
    site = Site(a, config=(a.folder / "rota.toml").read_text().partition("\n")[2] + CONFIG)
    site.start("last")
    nodes.postgres.stop("immediate")
    try:
        a.open_gate("last")
        until(lambda: re.search(r"runs +unknown", a.rota("status").stdout))
        assert "rota_problems 1" in site.http.get("/metrics").text
        stopping = a.spawn(*ROTA, "stop", stderr=subprocess.PIPE, text=True)
        assert any("outcomes to be stored" in line for line in stopping.stderr)
    finally:
        nodes.postgres.start()
    with stopping:
        assert a.node.wait(30) == 0


def test_nodes_work_behind_pgbouncer_in_transaction_mode(nodes, pgbouncer_port):
    code = "@app.job(key='k')\ndef step(n):\n    mark(f'start {n}')\n    mark(f'end {n}')"
    a, b = nodes.serve("ab", code, port=pgbouncer_port, lease_s=10)
    runs = [project.client.submit("step", [n]) for n, project in enumerate([a, b] * 15)]
    for run in runs:
        run.result(30)
    assert a.marks == [f"{what} {n}" for n in range(30) for what in ("start", "end")]
    assert "ERROR" not in a.log + b.log
