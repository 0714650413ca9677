"""Finding and ending processes, also among those that this account may not read or signal."""

import os
import subprocess
import sys

import psutil
import pytest

from rota_protocol.system import processes
from support.nodes import unshare, until

# Runs as root in namespaces of its own, starts a process as root, and then gives root up.
AS_ANOTHER_ACCOUNT = """
import os, subprocess, psutil
from rota_protocol.system import processes

roots_own = psutil.Process(subprocess.Popen(["sleep", "60"]).pid)
if child := os.fork():
    raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
os.setgid(65534)
os.setuid(65534)
# The grandchild prints after its exec, during which its environment reads as empty.
shell = subprocess.Popen("sh -c 'echo; kill -STOP $$' & wait", shell=True, stdout=subprocess.PIPE,
                         env={processes.MARK: "m"})
shell.stdout.readline()
assert [child.pid for child in processes.children()] == [shell.pid]
assert len(processes.marked("m")) == 2
assert (processes.start_ticks(roots_own.pid) is None) == IS_HIDDEN
assert processes.kill_all(lambda: [roots_own, *processes.children()]) == 2
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two accounts")
@pytest.mark.parametrize("hidepid", [0, 1])
def test_another_accounts_process_is_skipped(hidepid):
    mount = f'mount -t proc -o hidepid={hidepid} proc /proc && exec "$@"'
    script = AS_ANOTHER_ACCOUNT.replace("IS_HIDDEN", str(hidepid))
    private = unshare("--mount", "--pid", "--fork", "--kill-child")
    subprocess.run([*private, "sh", "-c", mount, "sh", sys.executable, "-c", script], check=True, timeout=30)


def test_parents_come_before_their_children_whatever_the_order_of_the_roots(project):
    top = psutil.Process(project.spawn("sh", "-c", "(sleep 60; true); true").pid)
    chain = until(lambda: len(found := processes.with_descendants([top])) == 3 and found)
    assert [process.ppid() for process in chain[1:]] == [process.pid for process in chain[:-1]]
    assert processes.with_descendants(reversed(chain)) == chain


@pytest.mark.parametrize("setup", ["pass", "del os.waitid"])
def test_an_ended_child_is_seen_without_being_reaped(setup):
    script = f"""
import os, subprocess, time
{setup}
from rota_protocol.system import processes

child = subprocess.Popen("read line; exit 3", shell=True, stdin=subprocess.PIPE)
assert not processes.has_unreaped_child()
child.stdin.close()
while not processes.has_unreaped_child():
    time.sleep(0.005)
assert child.wait() == 3 and not processes.has_unreaped_child()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=30)
