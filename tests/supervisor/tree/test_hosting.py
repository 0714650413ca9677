"""A node in a container, under systemd, and shared with another account."""

import configparser
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from support.nodes import ROTA, TIMEOUT_S, is_alive, unshare, until
from support.paths import ROOT

EXAMPLES = ROOT / "examples" / "deploy"

ORPHANS = """
@app.job
def orphan(code):
    return subprocess.run(f"true & exit {code}", shell=True).returncode
"""


def test_as_pid_1_it_leaves_no_zombies_keeps_exit_codes_and_drains(project):
    project.write(ORPHANS, '[jobs.program]\ncommand = "sleep 300 & exit $ROTA_ARG_CODE"\nparams = ["code"]')
    client = project.start(under=unshare("--pid", "--fork", "--mount-proc"))
    assert client.status().pid == 1
    functions = client.submit_many("orphan", [[code] for code in range(100)])
    programs = client.submit_many("program", [[code] for code in range(1, 6)])
    assert [run.result(TIMEOUT_S) for run in functions] == list(range(100))
    for code, run in enumerate(programs, 1):
        assert f"exited with status {code}" in run.wait(TIMEOUT_S).error

    def zombies():
        return [p for p in project.tree() if p.is_running() and not is_alive(p.pid)]

    until(lambda: not zombies(), "the zombies to be reaped")
    client.submit("held", ["a"])
    project.await_mark("start a")
    (init,) = psutil.Process(project.node.pid).children()
    init.terminate()
    project.await_draining()
    project.open_gate("a")
    assert project.node.wait(TIMEOUT_S) == 0
    assert project.marks == ["start a", "end a"]


def test_a_proc_of_another_pid_namespace_is_refused(project):
    project.write().launch(under=unshare("--pid", "--fork"))
    assert project.node.wait(TIMEOUT_S) == 2
    assert "another pid namespace" in project.log


def test_processes_that_are_not_the_nodes_are_spared(project):
    """An entry script's sidecar is the supervisor's child, and what the sidecar abandons becomes one."""
    sidecar = """
        (until [ -e gate-orphan ]; do sleep 0.01; done
         (setsid sleep 300 & echo $! > pid); echo orphan $(cat pid) >> marks; sleep 300) &
        echo sidecar $! >> marks; exec "$@"
    """
    project.write().start(under=["sh", "-c", sidecar, "-"])
    project.open_gate("orphan")
    pids = project.await_pids("sidecar") + project.await_pids("orphan")
    project.rota("reload")
    project.tree()
    project.stop()
    assert all(map(is_alive, pids))


def test_the_systemd_unit_is_told_of_readiness_reloads_and_drains(project):
    unit = configparser.ConfigParser(interpolation=None, strict=False)
    unit.read(EXAMPLES / "rota.service")
    service = unit["Service"]
    assert (service["Type"], service["KillMode"]) == ("notify", "mixed")
    home = dict(pair.split("=") for pair in shlex.split(service["Environment"]))["ROTA_HOME"]
    assert not Path(home).is_relative_to(service["WorkingDirectory"])

    def command(name):
        arguments = shlex.split(service[name])[1:]
        return [argument.replace(service["WorkingDirectory"], str(project.folder)) for argument in arguments]

    project.write('mark(os.environ.get("NOTIFY_SOCKET", "unset")); await_gate("import")')
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, tempfile.TemporaryDirectory() as folder:
        systemd.bind(f"{folder}/notify")
        project.env |= {"NOTIFY_SOCKET": f"{folder}/notify", "ROTA_HOME": str(project.home)}
        node = project.spawn(*ROTA, *command("ExecStart"))
        project.await_mark("unset")
        with pytest.raises(BlockingIOError):
            systemd.recv(100, socket.MSG_DONTWAIT)
        project.open_gate("import")
        systemd.settimeout(TIMEOUT_S)
        assert systemd.recv(100) == b"READY=1"
        project.rota(*command("ExecReload"))
        node.terminate()
        assert systemd.recv(100) == b"STOPPING=1"
        assert node.wait(TIMEOUT_S) == 0


def test_the_dockerfiles_commands_serve_and_report_health(project):
    lines = (EXAMPLES / "Dockerfile").read_text().splitlines()
    health, serve = (json.loads(line.partition("CMD ")[2]) for line in lines if "CMD [" in line)
    project.write().spawn(*ROTA, *serve[1:])
    project.client.status()
    project.rota(*health[1:])


# It gives up root only once its imports are done: the interpreter may lie where no other account can read.
GUEST = """
import json, os, sys
import rota
from rota_protocol.messages.work import ONE_OFF_JOB

with rota.Client() as warm:
    warm.submit("echo").result(30)
home, gid = sys.argv[1], int(sys.argv[2])
if os.fork():  # a forked client connects anew
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
os.setgroups([]), os.setgid(gid), os.setuid(65534)
client = rota.Client(timeout=float(sys.argv[3]))

def attempt(action):
    try:
        return action()
    except (rota.Error, OSError) as error:
        return type(error).__name__

print(json.dumps({
    "submit": attempt(lambda: client.submit("echo", [7]).result(30)),
    "program": attempt(lambda: client.submit(ONE_OFF_JOB, kwargs={"argv": ["true"], "cwd": "/"}).id),
    "define": attempt(lambda: client.add_job("mine", command=["true"]).name),
    "import": attempt(lambda: client.add_job("mine", method="echo", next_delay="jobs:echo").name),
    "home": attempt(lambda: os.listdir(home)),
}))
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second account")
def test_socket_group_lets_its_members_submit_and_no_more(project):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        project.home = Path(folder, "home")
        project.write(config=f'socket = "{folder}/run/sock"\nsocket_group = "65534"')
        project.start("--home", str(project.home))

        def as_group(gid, timeout):
            env = project.env | {"ROTA_SOCKET": f"{folder}/run/sock"}
            command = [sys.executable, "-c", GUEST, str(project.home), gid, timeout]
            guest = project.spawn(*command, env=env, stdout=subprocess.PIPE)
            return json.loads(guest.communicate(timeout=3 * TIMEOUT_S)[0])

        refused = dict.fromkeys(["program", "define", "import"], "Forbidden")
        assert as_group("65534", "30") == {"submit": 7, **refused, "home": "PermissionError"}
        assert set(as_group("65533", "0.1").values()) == {"Unavailable", "PermissionError"}
        assert len(project.client.runs()) == 3
        project.stop()
