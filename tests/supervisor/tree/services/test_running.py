"""Keeping services alive, in order, and ending them."""

import grp
import os
import pwd
import signal
import socket

import psutil
import psycopg
import pytest

import rota
from support.nodes import is_alive, until
from support.services import free_address, get, pids, running, server, service, steer, table, write

# It leaves a child, one that has left its session and parent, and one with no trace of its origin.
LITTER = (
    "sleep 300 & echo child $! >> marks; (trap '' TERM; setsid sleep 300 & echo escaped $! >> marks); "
    "env -i setsid sleep 300 & echo wiped $! >> marks; exec env -i sleep 300"
)


def litter(project, count=1):
    return [project.await_pids(kind, count)[0] for kind in ("child", "escaped", "wiped")]


def test_a_crash_loop_backs_off_is_one_problem_and_recovers(project):
    client = write(project, server("web", count=2, backoff=0.05, backoff_max=0.2), version="broken").start()
    until(lambda: min(one.restarts for one in service(project, "web").instances) >= 5)
    assert client.status().problems == [
        "service web: it exited with status 1: ImportError: no module named shop"
    ]
    waiting = until(lambda: [one for one in service(project, "web").instances if one.state == "backoff"])[0]
    assert (waiting.pid, waiting.last_exit, waiting.last_exit_code) == (None, "exited with status 1", 1)
    (project.folder / "version").write_text("1")
    running(project, "web", 2)
    until(lambda: not client.status().problems)
    assert project.log.count("ImportError") == 2


def test_an_instance_ends_with_its_whole_tree_before_it_is_replaced_and_no_other_death_touches_that(project):
    config = table("littering", command=LITTER, ready=0, kill_after=0.2) + table(
        "other", command="sleep 300", ready=0
    )
    client = project.serve(config=config)
    left = litter(project)
    project.tree()
    project.kill(client.submit("pid").result())
    project.kill(other := running(project, "other")[0])
    running(project, "other", but=[other])
    until(lambda: client.status().pools[0].restarts)
    assert all(map(is_alive, left))

    project.kill(first := running(project, "littering")[0])
    again = litter(project, 2)
    assert not any(map(is_alive, left))
    (instance,) = until(
        lambda: [one for one in service(project, "littering").instances if one.memory and one.pid != first]
    )
    assert (instance.restarts, instance.last_exit) == (1, "was killed by SIGKILL")
    assert 0 < instance.uptime < 60
    project.tree()
    project.stop()
    assert not any(map(is_alive, again))


@pytest.mark.parametrize("kills_all_of_rota", [False, True])
def test_a_killed_supervisor_leaves_no_orphan(project, kills_all_of_rota):
    client = write(project, table("littering", command=LITTER, ready=0)).start()
    left = [*litter(project), *running(project, "littering")]
    until(lambda: psutil.Process(left[-1]).name() == "sleep")
    if kills_all_of_rota:
        own = [process for process in project.tree() if process.pid not in left]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in own:
                process.send_signal(number)
        project.node.wait()
        project.start()
    else:
        project.kill(client.status().pid)
    until(lambda: not any(map(is_alive, left)))


@pytest.mark.parametrize("is_unix", [False, True])
def test_a_hung_instance_is_replaced_though_its_sibling_answers_on_their_socket(project, is_unix):
    address = str(project.folder / "web.sock") if is_unix else free_address()
    health = {
        "http": "/up" if is_unix else f"http://{address}/up",
        "every": 0.05,
        "timeout": 0.7,
        "failures": 2,
    }
    write(project, server("web", listen=address, count=2, health=health)).start()
    hung, healthy = running(project, "web", 2)
    project.kill(hung, signal.SIGSTOP)
    assert running(project, "web", 2, but=[hung])[1] == healthy
    assert service(project, "web").instances[0].last_exit.startswith("failed 2 health probes")
    assert not is_alive(hung)


def test_a_drain_lets_a_service_be_started_and_a_kill_is_logged(project):
    stubborn = table("db", command="trap '' TERM; echo up >> marks; exec sleep 300", ready=0, kill_after=0.1)
    project.serve(config=stubborn).submit("held", ["job"])
    project.await_mark("start job")
    project.await_mark("up")
    project.rota("service", "stop", "db")
    project.node.terminate()
    project.await_draining()
    project.rota("service", "start", "db")
    project.await_mark("up", 2)
    project.open_gate("job")
    assert project.node.wait(30) == 0
    assert project.log.count("service db[0]: killed, as it had not ended 100ms after SIGTERM") == 2


def test_a_command_probes_readiness_and_health_of_each_instance(project):
    probe = {"command": ["test", "-e", "up-{instance}"], "every": 0.02}
    write(project, table("cache", command="sleep 300", count=2, ready=probe, health=probe)).start()
    (project.folder / "up-1").touch()
    until(lambda: [one.state for one in service(project, "cache").instances] == ["starting", "running"])
    (project.folder / "up-1").unlink()
    ended = until(lambda: service(project, "cache").instances[-1].last_exit)
    assert ended == "failed 3 health probes (its command exited with status 1)"


def test_a_probe_goes_on_working_once_the_folder_of_its_instance_is_deleted(project):
    (project.folder / "release").mkdir()
    health = {"command": f"echo probe {{instance}} >> {project.folder}/marks", "every": 0.02, "failures": 1}
    write(project, table("cache", command="sleep 300", cwd="release", ready=0, health=health)).start()
    project.await_mark("probe 0")
    before = pids(project, "cache")
    (project.folder / "release").rmdir()
    project.await_mark("probe 0", len(project.marks) + 3)
    assert pids(project, "cache") == before


def test_dependants_wait_for_readiness_and_all_stop_in_reverse_after_the_jobs(project):
    tables = server("web", after=["api"]) + server("api", after="cache") + server("cache")
    (project.folder / "wait-cache").touch()
    client = write(project).serve(config=tables)
    project.await_mark("start cache")
    assert (service(project, "api").note, pids(project, "web")) == ("it waits for cache to be ready", [None])
    (project.folder / "wait-cache").unlink()
    running(project, "web")
    client.submit("held", ["job"])
    project.await_mark("start job")
    project.node.terminate()
    project.await_draining()
    assert "draining" in project.rota("service", "restart", "web", code=2).stderr
    project.open_gate("job")
    assert project.node.wait(30) == 0
    assert [" ".join(mark.split()[:2]) for mark in project.marks] == [
        *(f"{event} {name}" for name in ("cache", "api", "web") for event in ("start", "ready")),
        "start job", "end job", "stop web", "stop api", "stop cache",
    ]  # fmt: skip


def test_each_mistake_is_named_with_its_service_and_harms_nothing_else(project):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        address, other = f"127.0.0.1:{taken.getsockname()[1]}", free_address()
        client = write(
            project,
            server("good", listen=other),
            server("twin", listen=other),
            server("missing", command=["no such program"]),
            server("nowhere", cwd="gone"),
            server("late", listen=address),
            server("stranger", user="no-such-user"),
            server("hen", after=["egg"]),
            server("egg", after=["hen"]),
            server("typo", after=["god"]),
            server("follower", after=["missing"]),
        ).start()
        expected = [
            f"service twin: cannot listen on {other}: the service good does",
            "service missing: it exited with status 127: there is no program no such program",
            f"service nowhere: it exited with status 126: cannot enter the folder {project.folder}/gone",
            f"service late: cannot listen on {address}: Address already in use",
            "service stranger: there is no user 'no-such-user' on this machine",
            "service hen: `after` makes a cycle: hen -> egg -> hen",
            "service egg: `after` makes a cycle: egg -> hen -> egg",
            "service typo: `after` names no service: 'god'; did you mean 'good'?",
        ]
        until(lambda: len(client.status().problems) == len(expected))
        assert client.status().problems == expected
    assert service(project, "follower").note == "it comes after missing, which is not ready"
    running(project, "good")
    project.rota("service", "start", "late")
    assert get(address).startswith("1 ")
    assert "hen -> egg -> hen" in project.rota("check", code=2).stderr
    project.stop()


def test_services_go_on_and_can_be_steered_and_read_without_scheduler_or_store(
    project, postgres, database_url
):
    config = table("web", command="echo hello; exec sleep 300", count=2, ready=0)
    client = write(project, config, top=f'database = "{database_url}"').start()
    first, second = running(project, "web", 2)
    scheduler = client.status().scheduler.pid
    postgres.stop()
    project.kill(scheduler)
    project.kill(second)
    listed = steer(project, "scale", "web", 3)["instances"]
    assert [(one["state"], one["pid"] == first) for one in listed] == [("running", n == 0) for n in range(3)]
    until(lambda: project.rota("logs", "web").stdout == "hello\n" * 4)
    assert steer(project, "list")[0]["instances"][0]["pid"] == first


def test_services_start_while_the_database_is_down_and_jobs_follow_once_it_is_up(
    project, postgres, database_url
):
    postgres.stop()
    address = free_address()
    config = server("web", listen=address) + "[jobs.boot]\ncron = '@reboot'\ncommand = 'echo boot >> marks'"
    write(project, config, top=f'database = "{database_url}"').launch()
    until(lambda: "ready: pid" in project.log)
    served = get(address)
    postgres.start()
    project.await_mark("boot")
    assert get(address) == served


def test_a_store_that_turns_out_too_new_after_an_outage_is_a_problem_and_is_not_joined(
    project, postgres, database_url
):
    write(project, server("web"), top=f'database = "{database_url}"').start()
    project.stop()
    with psycopg.connect(database_url) as db:
        db.execute("update rota.meta set version = 999, oldest_reader = 999; delete from rota.nodes")
    postgres.stop()
    project.launch()
    until(lambda: project.log.count("ready: pid") == 2)
    postgres.start()
    until(lambda: any("newer Rota" in problem for problem in project.client.status().problems))
    running(project, "web")
    with psycopg.connect(database_url) as db:
        assert db.execute("select from rota.nodes").fetchall() == []
    project.stop()


def test_an_app_that_needs_a_service_to_load_gets_one_more_try(project):
    (project.folder / "wait-cache").touch()
    write(project).write("assert 'ready cache' in open('marks').read(), 'no cache'", server("cache")).launch()
    until(lambda: "tried again once the services are up" in project.log)
    (project.folder / "wait-cache").unlink()
    assert project.client.submit("echo", [1]).result(30) == 1
    project.stop()

    project.write("raise ImportError('broken')", server("cache"))
    assert "ImportError: broken" in project.rota("serve", code=2).stderr
    assert project.marks[-1].startswith("stop cache")


def test_a_slow_start_gets_twice_as_long_each_time(project):
    write(
        project, table("slow", command="sleep 300", ready="notify", ready_timeout="50ms", backoff=0.01)
    ).start()
    until(lambda: "not ready within 200ms" in project.log)
    assert "not ready within 50ms" in project.log and "not ready within 100ms" in project.log


def test_a_group_may_connect_to_a_unix_socket_before_and_after_a_restart(project):
    address = project.folder / "web.sock"
    group = grp.getgrnam("daemon") if os.geteuid() == 0 else grp.getgrgid(os.getgid())
    write(project, server("web", listen=str(address), listen_group=group.gr_name)).start()
    running(project, "web")
    before = address.stat()
    project.rota("service", "restart", "web")
    assert [(one.st_gid, one.st_mode & 0o777) for one in (before, address.stat())] == [
        (group.gr_gid, 0o660)
    ] * 2


def test_the_environment_and_stop_signal_of_an_instance(project):
    project.env |= {"ROTA_TOKEN": "secret", "NOTIFY_SOCKET": "/nowhere", "LISTEN_FDS": "1"}
    (project.folder / "sub").mkdir()
    (project.folder / ".env").write_text("FROM_FILE=yes\n")
    trapping = table(
        "trapping",
        command="trap 'echo got INT; exit' INT; echo up; while sleep 0.02; do :; done",
        stop_signal="sigint",
    )
    printing = table("printing", command=["env"], cwd="sub", env={"node.name": "it's $HOME"}, backoff="1h")
    client = write(project, trapping, printing, top='env_file = ".env"').start()
    until(lambda: service(project, "printing").instances[0].last_exit and client.service_output("trapping"))
    seen = dict(line.partition("=")[::2] for line in client.service_output("printing").decode().splitlines())
    assert [seen[name] for name in ("node.name", "FROM_FILE", "ROTA_INSTANCE", "ROTA_SERVICE", "PWD")] == [
        "it's $HOME", "yes", "0", "printing", str(project.folder / "sub")
    ]  # fmt: skip
    assert seen.keys().isdisjoint({"ROTA_TOKEN", "NOTIFY_SOCKET", "LISTEN_FDS"})
    project.stop()
    assert project.rota("logs", "trapping").stdout == "up\ngot INT\n"


def test_a_service_runs_as_another_user_only_where_the_node_is_root(project):
    command = "id -u > /dev/stdout; echo $HOME; exec sleep 300"
    address = str(project.folder / "web.sock")
    client = write(
        project, table("web", command=command, user="nobody", cwd="~", listen=address, ready=0)
    ).start()
    if os.geteuid():
        assert "only a node that runs as root" in until(lambda: client.status().problems)[0]
        return
    nobody = pwd.getpwnam("nobody")
    until(lambda: client.service_output("web").decode().split() == [str(nobody.pw_uid), nobody.pw_dir])
    assert (os.stat(address).st_uid, os.stat(address).st_mode & 0o777) == (nobody.pw_uid, 0o600)


def test_a_guest_restarts_only_a_service_that_allows_it(project):
    client = write(project, server("closed"), server("open", remote_restart=True)).start()
    before = {name: running(project, name) for name in ("closed", "open")}
    guest = rota.Client.over(client.transport, guest=True)
    with pytest.raises(rota.Forbidden, match="remote_restart"):
        guest.restart_service("closed")
    with pytest.raises(rota.NotFound):
        guest.service_output("../lock")
    guest.restart_service("open")
    running(project, "open", but=before["open"])
    assert pids(project, "closed") == before["closed"]
    client.restart_service("closed")
    running(project, "closed", but=before["closed"])
