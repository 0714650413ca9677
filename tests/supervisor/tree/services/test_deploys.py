"""Rolling services onto new versions."""

import contextlib
import os
import sys
import threading

import pytest

from rota_supervisor import service_logs
from support.nodes import is_alive, until
from support.services import free_address, get, pids, running, server, service, steer, table, write

APPS = """
VERSION = open("version").read()
if VERSION == "broken":
    import time
    time.sleep(0.5)
    raise ImportError("no module named shop")

def wsgi(environ, start_response):
    start_response("200 OK", [("Content-Length", "1")])
    return [VERSION.encode()]

async def asgi(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"1")]})
    await send({"type": "http.response.body", "body": VERSION.encode()})
"""


@contextlib.contextmanager
def load(address, clients=2):
    """Yields the answers, among which any error stands as itself."""
    answers, is_over = [], threading.Event()

    def ask():
        while not is_over.wait(0.005):
            try:
                answers.append(get(address).split()[0])
            except OSError as error:
                answers.append(repr(error))

    threads = [threading.Thread(target=ask) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        until(lambda: answers)
        yield answers
    finally:
        is_over.set()
        for thread in threads:
            thread.join()


@pytest.mark.parametrize(
    ("command", "ready", "is_unix"),
    [
        ("gunicorn apps:wsgi", "notify", False),
        (["uvicorn", "apps:asgi", "--fd", "3", "--lifespan", "off"], {"http": "/"}, True),
    ],
    ids=["gunicorn", "uvicorn"],
)
def test_a_real_server_is_deployed_with_no_failed_request_and_a_broken_release_is_not(
    project, command, ready, is_unix
):
    address = str(project.folder / "web.sock") if is_unix else free_address()
    project.env["PATH"] = "/usr/bin:/bin"
    (project.folder / "apps.py").write_text(APPS)
    write(project, table("web", command=command, listen=address, ready=ready)).start()
    running(project, "web")
    with load(address) as answers:
        (project.folder / "version").write_text("2")
        project.rota("reload")
        assert get(address) == "2"
        (good,) = pids(project, "web")
        (project.folder / "version").write_text("broken")
        said = project.rota("reload", code=1).stderr
        assert "service web: the old version stays" in said and "ImportError: no module named shop" in said
        assert pids(project, "web") == [good]
    assert set(answers) == {"1", "2"}


@pytest.mark.parametrize("host", ["127.0.0.1", "[::]", None], ids=["IPv4", "both families", "Unix"])
def test_a_new_version_serves_nobody_until_all_its_instances_are_ready(project, host):
    address = free_address() if host else str(project.folder / "web.sock")
    listen = address.replace("127.0.0.1", host or "")
    settings = {"listen": listen, "count": 2, "health": {"http": "/up"}}
    write(project, server("web", ready_timeout=60, **settings)).start()
    old = running(project, "web", 2)
    with load(address) as answers:
        write(project, server("web", ready_timeout=1.5, **settings), version="sick")
        assert "the old version stays" in project.rota("reload", code=1).stderr
        assert pids(project, "web") == old
        (problem,) = project.client.status().problems
        assert problem.startswith("service web: the old version stays")
        for version in "23":
            write(project, server("web", **settings | {"count": int(version)}), version=version).rota(
                "reload"
            )
            assert get(address).split()[0] == version
    assert set(answers) == {"1", "2", "3"}
    assert not any(map(is_alive, old))
    assert sum(mark.startswith("start") for mark in project.marks) <= 2 + 1 + 2 + 3
    assert project.client.status().problems == []
    project.stop()
    assert list(project.folder.glob("web.sock*")) == []


@pytest.mark.parametrize(
    ("version", "timeout_s", "cause"),
    [
        ("never ready", 0.5, "it sent no READY=1"),
        ("broken", 30, "exited with status 1: ImportError: no module named shop"),
        ("deaf", 2.5, "it must take descriptor 3"),
    ],
)
def test_a_successor_that_fails_leaves_the_old_one_serving(project, version, timeout_s, cause):
    address = free_address()
    follower = table("follower", command="sleep 300", ready=0, after="web")
    write(project, server("web", listen=address), follower).start()
    (old,), following = running(project, "web"), running(project, "follower")
    write(project, server("web", listen=address, ready_timeout=timeout_s), follower, version=version)
    assert cause in project.rota("reload", code=1).stderr
    assert get(address) == f"1 {old} 0"
    assert (pids(project, "web"), pids(project, "follower")) == ([old], following)


def test_without_a_socket_each_instance_stops_before_its_successor_starts_and_a_broken_one_costs_one(project):
    write(project, server("consumer", count=2, env={"RELEASE": "1"})).start()
    old = running(project, "consumer", 2)
    project.rota("service", "restart", "consumer")
    new = pids(project, "consumer")
    assert project.marks[4:] == [
        f"{event} consumer {pid}" for was, now in zip(old, new, strict=True)
        for event, pid in (("stop", was), ("start", now), ("ready", now))
    ]  # fmt: skip

    write(project, server("consumer", count=2, command=["no-such-program"]))
    assert "there is no program no-such-program" in project.rota("reload", code=1).stderr
    assert running(project, "consumer", 2, but=new[:1])[1] == new[1]


def test_a_reload_follows_added_changed_kept_renamed_and_removed_services(project):
    address = free_address()
    kept = server("kept", on_reload="keep")
    write(
        project,
        kept,
        server("changed", on_reload="keep"),
        server("web", listen=address),
        table("removed", command="echo bye; exec sleep 300", ready=0),
    ).start()
    before = {name: running(project, name) for name in ("kept", "changed", "web", "removed")}
    changed = server("changed", on_reload="keep", env={"NEW": "1"})
    with load(address) as answers:
        write(project, kept + "count = 2\n", changed, server("site", listen=address), server("added")).rota(
            "reload"
        )
    assert "1" in answers and not any("Refused" in answer for answer in answers)
    assert project.rota("logs", "removed").stdout == "bye\n"
    after = {one.name: one.instances for one in project.client.status().services}
    assert {name: [one.state for one in instances] for name, instances in after.items()} == {
        "kept": ["running", "running"], "changed": ["running"], "site": ["running"], "added": ["running"]
    }  # fmt: skip
    assert [name for name, (pid,) in before.items() if is_alive(pid)] == ["kept"]


def test_a_removed_service_stays_while_an_old_version_needs_it(project):
    web = {"listen": free_address()}
    needing = server("web", after="cache", **web), server("cache", after="disk"), server("disk")
    write(project, *needing).start()
    added = table("clock", command="sleep 300", ready=0)
    running(project, "web")
    needed = pids(project, "cache") + pids(project, "disk")
    write(project, server("web", **web), added, version="broken").rota("reload", code=1)
    assert all(map(is_alive, needed))
    assert service(project, "cache").note == "removed from the config"
    assert "removed from the config" in project.rota("service", "restart", "cache", code=2).stderr
    assert events_of_reload(project, server("web", **web), added) == [
        "start web", "stop web", "stop cache", "stop disk"
    ]  # fmt: skip


def events_of_reload(project, *tables):
    seen = len(project.marks)
    write(project, *tables, version="2").rota("reload")
    return [" ".join(mark.split()[:2]) for mark in project.marks[seen:] if not mark.startswith("ready")]


def test_an_instance_that_answers_before_it_counts_as_ready_is_not_stopped_ahead_of_its_successor(project):
    address = free_address()
    command = [sys.executable, "-c", "import socket; s = socket.socket(fileno=3)\nwhile 1: s.accept()"]
    write(project, table("web", command=command, listen=address, ready="1h")).start()
    (old,) = pids(project, "web")
    (project.folder / "wait-web").touch()
    write(project, server("web", listen=address))
    reload = project.spawn(*project.program, "reload")
    project.await_mark("start web")
    assert [one.state for one in service(project, "web").instances if one.pid == old] == ["starting"]
    (project.folder / "wait-web").unlink()
    assert (reload.wait(30), is_alive(old)) == (0, False)


def test_a_renamed_service_is_deployed_as_any_other(project):
    address = free_address()
    write(project, server("web", listen=address, after="cache"), server("cache", on_reload="keep")).start()
    (old,) = running(project, "web")
    site = {"listen": address, "after": "memo", "health": {"http": "/up"}}
    memo = server("memo", on_reload="keep")
    with load(address) as answers:
        write(project, server("site", ready_timeout=1, **site), memo, version="sick").rota("reload", code=1)
        assert pids(project, "site") == [old]
        assert [" ".join(mark.split()[:2]) for mark in project.marks[4:6]] == ["stop cache", "start memo"]
        assert events_of_reload(project, server("site", **site), memo) == ["start site", "stop web"]
    assert set(answers) <= {"1", "2"} and get(address).startswith("2 ")
    assert [one.name for one in project.client.status().services] == ["site", "memo"]


def test_an_added_service_that_says_it_is_ready_and_is_not_well_fails_the_deploy(project):
    write(project).start()
    added = server("web", listen=free_address(), health={"http": "/up"}, ready_timeout=1)
    assert "service web: " in write(project, added, version="sick").rota("reload", code=1).stderr


def test_the_output_of_a_removed_service_is_deleted_once_it_is_old(project):
    (logs := project.home / "logs").mkdir(parents=True)
    project.home.chmod(0o700)
    for name in ("old", "quiet", "recent"):
        service_logs.append(logs, name, b"line\n", 1000)
    for name in ("old.log", "old.log.4", "quiet.log", "recent.log", "users-own.log"):
        (logs / name).touch()
        if name != "recent.log":
            os.utime(logs / name, (0, 0))
    write(project, table("quiet", command="sleep 300")).start()
    until(lambda: not (logs / "old.log").exists())
    project.stop()
    assert sorted(path.name for path in logs.glob("[!.]*")) == ["quiet.log", "recent.log", "users-own.log"]


def test_where_connections_cannot_be_steered_both_versions_share_the_socket(project):
    (project.folder / "sitecustomize.py").write_text(
        "from rota_supervisor.tree.services import steering\nsteering._SO_ATTACH_REUSEPORT_CBPF = 9999\n"
    )
    project.env["PYTHONPATH"] = str(project.folder)
    address = free_address()
    write(project, server("web", listen=address)).start()
    (old,) = running(project, "web")
    (project.folder / "wait-web").touch()
    write(project, server("web", listen=address), version="2")
    reload = project.spawn(*project.program, "reload")
    (new,) = project.await_pids("start web", 2)
    assert os.readlink(f"/proc/{old}/fd/3") == os.readlink(f"/proc/{new}/fd/3")
    (project.folder / "wait-web").unlink()
    assert reload.wait(30) == 0
    assert get(address) == f"2 {new} 0"


def test_the_supervisors_replacement_keeps_processes_sockets_and_output_and_rolls_the_rest(project):
    kept, rolled = free_address(), free_address()
    ticker = table(
        "ticker", command="i=0; while sleep 0.02; do echo $((i+=1)); done", on_reload="keep", ready=0
    )
    write(
        project, server("kept", listen=kept, on_reload="keep"), server("rolled", listen=rolled), ticker
    ).start()
    before = {name: running(project, name) for name in ("kept", "rolled", "ticker")}
    with load(rolled) as answers:
        (project.folder / "version").write_text("2")
        project.rota("restart")
    assert set(answers) == {"1", "2"}
    assert [name for name, old in before.items() if pids(project, name) == old] == ["kept", "ticker"]
    seen = len(project.client.service_output("ticker"))
    lines = until(lambda: len(output := project.client.service_output("ticker")) > seen and output).split()
    assert list(map(int, lines)) == list(range(1, len(lines) + 1))
    project.kill(before["kept"][0])
    until(lambda: not is_alive(before["kept"][0]))
    assert get(kept).startswith("2 ")


def test_an_operators_stop_and_scale_outlast_restarts_until_the_config_says_otherwise(project):
    address = free_address()
    write(project, server("web", listen=address), server("consumer")).start()
    (first,) = running(project, "consumer")
    assert steer(project, "scale", "consumer", 3)["instances"][0]["pid"] == first
    assert steer(project, "stop", "web")["instances"] == []
    with pytest.raises(ConnectionRefusedError):
        get(address)
    project.stop()

    project.start()
    running(project, "consumer", 3)
    assert (service(project, "web").instances, project.client.status().problems) == ([], [])
    assert "service web: stopped by `rota service stop`" in project.rota("status").stdout
    write(project, server("web", listen=address), server("consumer", count=2)).rota("reload")
    assert (len(pids(project, "consumer")), pids(project, "web")) == (2, [])
    project.rota("service", "start", "web")
    assert get(address).startswith("1 ")
    assert "did you mean 'web'" in project.rota("service", "stop", "wep", code=2).stderr


def test_a_crash_loop_whose_leftovers_linger_does_not_keep_a_reload_from_ending(project):
    command = "trap '' TERM; sleep 300 & exit 3"
    write(project, table("web", command=command, listen=free_address(), kill_after=100, backoff=0.5)).start()
    until(lambda: service(project, "web").error)
    assert "exited with status 3" in project.rota("reload", code=1).stderr


def test_a_reload_ends_when_the_first_of_a_chain_fails_and_the_chain_starts_once_that_works(project):
    write(project).start()
    chain = server("web", after="api"), server("api", after="cache"), server("cache", backoff_max=0.2)
    said = write(project, *chain, version="broken").rota("reload", code=1).stderr
    assert "service web: it comes after api, which is not ready" in said
    write(project, *chain, version="1")
    running(project, "web")


def test_a_failed_reload_is_a_problem_until_one_succeeds(project):
    client = write(project).start()
    write(project, top="grace = ").rota("reload", code=1)
    (problem,) = until(lambda: client.status().problems)
    assert problem.startswith("the last reload failed: ") and "rota.toml" in problem
    write(project).rota("reload")
    assert client.status().problems == []
