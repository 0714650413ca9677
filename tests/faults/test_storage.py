"""A store that is full, failing, locked, damaged or restored."""

import contextlib
import functools
import os
import resource
import shutil
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rota
from rota_protocol.messages.job_table import RECEIPTS_TABLE
from support.nodes import TIMEOUT_S, unshare, until

JOBS = """
@app.job
def bulky(name, size):
    print("x" * 100_000)
    held(name)
    return "x" * size

@app.job
def prints(size):
    print("x" * size)
"""


def refusal(client, size=0):
    """Why a submit is refused, or None if it is stored."""
    try:
        client.submit("echo", ["x" * size], delay="1h")
    except rota.Refused as error:
        return str(error)
    return None


class SmallDisk:
    """A node whose home is a small file system, which only its own processes have mounted."""

    def __init__(self, project, monkeypatch, size_mb=16):
        self._project = project
        project.home.mkdir()
        project.write(JOBS, 'socket = "sock"')
        # The file system outlives the first node, which a second one follows once the gate `again` is open.
        script = (
            f'mount -t tmpfs -o size={size_mb}m,mode=700 tmpfs .rota && "$@" && echo stopped >> marks && '
        )
        script += 'while [ ! -e gate-again ]; do sleep 0.02; done && exec "$@"'
        project.launch(under=[*unshare("--mount"), "sh", "-c", script, "-"])
        self._size = size_mb * 2**20
        monkeypatch.setenv("ROTA_SOCKET", str(project.folder / "sock"))
        self.client = rota.Client(timeout=TIMEOUT_S)
        self.client.status()
        self._filler = Path(f"/proc/{project.node.pid}/root{project.home}/filler")

    def fill(self):
        assert shutil.disk_usage(self._filler.parent).total == self._size
        with self._filler.open("ab", buffering=0) as filler, contextlib.suppress(OSError):
            while True:
                filler.write(bytes(2**16))

    def free(self):
        self._filler.unlink()


@pytest.fixture
def disk(project, monkeypatch):
    disk = SmallDisk(project, monkeypatch)
    yield disk
    disk.client.close()


def test_on_a_full_disk_submits_are_refused_and_the_reserve_lets_work_go_on(project, disk):
    client = disk.client
    running, behind = client.submit_many("held", [["a"], ["a"]], key="k")
    project.await_mark("start a")
    disk.fill()
    assert "is full" in refusal(client, 100_000)
    assert "is full" in client.status().problems[0]
    project.open_gate("a")
    assert [run.result(TIMEOUT_S) for run in (running, behind)] == ["a", "a"]
    assert "is full" in refusal(client)
    disk.free()
    until(lambda: not refusal(client))
    assert client.status().problems == []
    assert len(client.runs(state="scheduled")) == 1


def test_a_disk_that_the_store_itself_filled_is_usable_again_once_history_is_pruned(project, disk):
    client = disk.client
    for _ in range(200):
        if cause := refusal(client, 200_000):
            break
    assert "is full" in cause
    project.write(JOBS, 'socket = "sock"\nkeep = "0s"').kill(client.status().pid, signal.SIGHUP)
    until(lambda: "the reload is done" in project.log)

    def cancel(run_id):
        with contextlib.suppress(rota.Refused):
            return client.cancel(run_id)

    for info in client.runs(brief=True):
        until(functools.partial(cancel, info.id))
    until(lambda: not refusal(client, 200_000))


def test_history_gives_way_before_the_disk_is_full(project, monkeypatch):
    client = SmallDisk(project, monkeypatch, 64).client
    client.submit_many("prints", [[10**6]] * 200)
    until(lambda: not any(map(client.status().runs.get, ("ready", "running"))), timeout_s=2 * TIMEOUT_S)
    last = client.submit("prints", [10**6])
    assert (last.wait(TIMEOUT_S).state, len(last.output())) == ("succeeded", 10**6 + 1)
    status = client.status()
    assert (status.problems, "history is pruned" in status.notes[0]) == ([], True)
    assert 10 < status.runs["succeeded"] < 64
    project.write(JOBS, 'socket = "sock"\nkeep_size = "5MB"').kill(status.pid, signal.SIGHUP)
    until(lambda: client.status().runs["succeeded"] < 6)


def test_a_node_starts_and_prunes_on_a_disk_that_something_else_has_filled(project, disk):
    disk.client.submit_many("prints", [[10**5]] * 20)[-1].wait(TIMEOUT_S)
    project.kill(disk.client.status().pid, signal.SIGTERM)
    project.await_mark("stopped")
    disk.fill()
    project.write(JOBS, 'socket = "sock"\nkeep = "0s"').open_gate("again")
    until(lambda: not any(disk.client.status().runs.values()))


def test_with_the_reserve_gone_too_outcomes_are_kept_until_there_is_room(project, disk):
    client = disk.client
    sizes = (10, 1_000_000)
    runs = [client.submit("bulky", ["a", size]) for size in sizes]
    to_kill = client.submit("held", ["b"])
    project.await_mark("start", 3)
    disk.fill()
    assert "is full" in refusal(client, 100_000)
    disk.fill()
    project.open_gate("a")
    project.await_mark("end a", 2)
    status = client.status()
    project.kill(next(worker.pid for worker in status.workers if to_kill.id in worker.runs))
    project.kill(status.scheduler.pid)
    until(lambda: "could not be started" in project.log)
    project.open_gate("b")
    disk.free()
    assert [(len(run.result(TIMEOUT_S)), run.info().attempts) for run in runs] == [(n, 1) for n in sizes]
    assert to_kill.result(TIMEOUT_S) == "b"
    until(lambda: not refusal(client) and not client.status().problems)


def test_while_writes_fail_submits_are_refused_and_outcomes_and_timeouts_are_kept(project):
    client = project.serve(
        '@app.job(timeout=1)\ndef slow():\n  try: held("never")\n  finally: mark("stopped")'
    )
    run, slow = client.submit("held", ["a"]), client.submit("slow")
    project.await_mark("start", 2)
    scheduler = client.status().scheduler.pid
    limits = resource.prlimit(scheduler, resource.RLIMIT_FSIZE)
    resource.prlimit(scheduler, resource.RLIMIT_FSIZE, (4096, limits[1]))
    assert "disk I/O error" in refusal(client)
    project.open_gate("a")
    project.await_mark("end a")
    project.await_mark("stopped")
    assert "disk I/O error" in client.status().problems[0]
    assert run.info().state == "running"
    resource.prlimit(scheduler, resource.RLIMIT_FSIZE, limits)
    assert (run.result(TIMEOUT_S), run.info().attempts) == ("a", 1)
    assert slow.wait(TIMEOUT_S).error.startswith("Timeout")
    status = client.status()
    assert (status.problems, status.scheduler.pid, status.runs["scheduled"]) == ([], scheduler, 0)


def test_an_outside_writer_only_pauses_many_producers(project):
    client = project.serve()
    with (
        ThreadPoolExecutor(16) as threads,
        contextlib.closing(sqlite3.connect(project.home / "rota.db", timeout=TIMEOUT_S)) as outsider,
    ):
        outsider.execute("begin immediate")
        submits = [threads.submit(client.submit, "echo", [number]) for number in range(16)]
        until(lambda: "has locked the store" in str(client.status().problems))
        assert not any(submit.done() for submit in submits)
        outsider.rollback()
    assert [submit.result().result(TIMEOUT_S) for submit in submits] == list(range(16))
    assert (len(client.runs()), client.status().scheduler.restarts) == (16, 0)


def test_a_forced_drain_ends_while_the_store_is_locked_and_loses_no_outcome(project):
    run = project.serve().submit("held", ["a"])
    project.await_mark("start a")
    with contextlib.closing(sqlite3.connect(project.home / "rota.db", timeout=TIMEOUT_S)) as outsider:
        outsider.execute("begin immediate")
        project.open_gate("a")
        until(lambda: project.client.status().problems)
        project.rota("stop", "--grace", "0s")
    project.start()
    assert (run.result(TIMEOUT_S), project.marks) == ("a", ["start a", "end a"])


@pytest.fixture(scope="module")
def sound_store(shared_project):
    shared_project.serve().submit_many("echo", [["x" * 100]] * 500, delay="1h")
    shared_project.stop()
    return (shared_project.home / "rota.db").read_bytes()


DAMAGE = {
    "emptied": lambda data: b"",
    "overwritten": lambda data: b"not a database " * 500,
    "cut short": lambda data: data[: len(data) // 2],
    "zeroed inside": lambda data: data[:4096] + bytes(len(data) - 4096),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_store_is_reported_and_left_as_it_is(project, sound_store, damage):
    project.write().home.mkdir()
    store = project.home / "rota.db"
    store.write_bytes(damaged := DAMAGE[damage](sound_store))
    assert project.launch().wait(TIMEOUT_S) == 2
    assert f"the store {store} is damaged" in project.log
    assert "will be replaced" not in project.log
    assert store.read_bytes() == damaged
    assert "damaged" in project.rota("backup", "copy.db", code=1).stderr
    assert not list(project.folder.glob("*copy.db*"))


def test_damage_that_a_start_does_not_see_is_reported_when_it_is_met(project, sound_store):
    project.write().home.mkdir()
    pages = [sound_store[at : at + 4096] for at in range(0, len(sound_store), 4096)]
    of_runs = [number for number, page in enumerate(pages) if b"x" * 100 in page]
    pages[of_runs[len(of_runs) // 2]] = bytes(4096)
    (project.home / "rota.db").write_bytes(b"".join(pages))
    with pytest.raises(rota.Refused, match="is damaged"):
        project.start().runs(limit=500)
    until(lambda: "is damaged" in project.log)
    assert "is damaged" in project.rota("backup", "copy.db", code=1).stderr


def test_a_store_of_a_newer_rota_is_refused(project, sound_store):
    project.write().home.mkdir()
    (project.home / "rota.db").write_bytes(sound_store)
    with contextlib.closing(sqlite3.connect(project.home / "rota.db")) as db:
        db.execute("pragma user_version = 999")
    assert "newer Rota" in project.rota("serve", code=2).stderr


def test_a_backup_of_a_live_store_can_be_restored(project):
    client = project.serve()
    done, timer = client.submit("echo", ["kept"]), client.submit("echo", ["timer"], delay="400d")
    running = client.submit("held", ["a"])
    project.await_mark("start a")
    done.wait(TIMEOUT_S)
    with ThreadPoolExecutor() as threads:
        backup = threads.submit(project.rota, "backup", "copy.db")
        while not backup.done():
            client.submit("echo", delay="1h")
    backup.result()
    assert os.stat(project.folder / "copy.db").st_mode & 0o077 == 0
    lost = client.submit("echo", delay="1h")
    project.kill_tree()

    project.home.rename(project.folder / "old-home")
    project.home.mkdir()
    shutil.copy(project.folder / "copy.db", project.home / "rota.db")
    project.open_gate("a")
    project.start()
    assert done.result(TIMEOUT_S) == "kept"
    assert (running.result(TIMEOUT_S), running.info().attempts) == ("a", 2)
    assert timer.reschedule(delay=0).result(TIMEOUT_S) == "timer"
    assert client.runs(limit=1)[0].id < lost.id < (fresh := client.submit("echo")).id
    project.stop()
    shutil.copy(project.folder / "copy.db", project.home / "rota.db")
    assert project.start().submit("echo").id > fresh.id


def test_a_backup_carries_the_job_tables_claims(project, projects):
    project.serve()
    with contextlib.closing(sqlite3.connect(project.home / "job_table.db")) as db, db:
        db.execute(RECEIPTS_TABLE).execute("insert into receipts values ('token', x'07')")
    restored = projects("restored").write()
    restored.home.mkdir()
    project.rota("backup", restored.home / "rota.db")
    restored.start()
    with contextlib.closing(sqlite3.connect(restored.home / "job_table.db")) as db:
        assert db.execute("select * from receipts").fetchall() == [("token", b"\x07")]


def test_a_backup_copied_over_a_killed_nodes_store_is_not_mixed_with_its_log(project):
    client = project.serve()
    kept = client.submit("echo", ["kept"], delay="1h")
    project.rota("backup", "copy.db")
    client.submit_many("echo", [["x" * 100]] * 500, delay="1h")
    project.kill_tree()
    shutil.copy(project.folder / "copy.db", project.home / "rota.db")
    project.start()
    assert [info.id for info in client.runs()] == [kept.id]


def test_a_node_whose_home_is_deleted_drains_and_leaves_its_successor_alone(project):
    client = project.serve()
    client.submit("held", ["a"])
    project.await_mark("start a")
    first = project.node
    shutil.rmtree(project.home)
    until(lambda: "was deleted or moved" in project.log)
    until(lambda: "was deleted or replaced" in (refusal(client) or ""))
    client.close()
    successor = project.start()
    project.open_gate("a")
    assert first.wait(TIMEOUT_S) == 1
    assert "end a" in project.marks
    assert project.json("status")["pid"] == successor.status().pid == project.node.pid


def test_submits_are_refused_once_the_store_is_deleted(project):
    client = project.serve()
    (project.home / "rota.db").unlink()
    until(lambda: "was deleted or replaced" in (refusal(client) or ""))
