"""`rota top`, and progress in `rota wait`, on a real terminal."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import termios

import pytest

from support.nodes import ROTA, TIMEOUT_S, until
from support.sites import CODE


@pytest.fixture(scope="module")
def client(shared_project):
    return shared_project.serve(CODE)


class Terminal:
    def __init__(self, project, *arguments):
        self._fd, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (40, 140))
        os.set_blocking(self._fd, False)
        env = project.env | {"NO_COLOR": "", "TERM": "xterm", "COLUMNS": "140", "LINES": "40"}
        self.process = project.spawn(*ROTA, *arguments, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
        os.close(theirs)
        self.seen = b""

    def await_text(self, text):
        def has_come():
            with contextlib.suppress(OSError):
                self.seen += os.read(self._fd, 65536)
            return text.encode() in self.seen

        until(has_come, repr(text))

    def close(self):
        os.close(self._fd)


def test_top_updates_shows_progress_and_restores_the_screen(client, shared_project):
    with contextlib.closing(Terminal(shared_project, "top")) as top:
        top.await_text("idle")
        run = client.submit("chatty", ["top"], key="[red]\x1b]0;title\x07")
        client.submit("broken")
        for text in ("3/4 (75%)", "[red]\\x1b]0;title", "ValueError: no", "2 attempts in 5m"):
            top.await_text(text)
        assert b"\x1b]0;" not in top.seen
        top.process.send_signal(signal.SIGINT)
        top.await_text("\x1b[?1049l")
        assert top.process.wait(TIMEOUT_S) == 0
    run.cancel()


def test_wait_shows_progress(client, shared_project):
    run = client.submit("chatty", ["wait"])
    with contextlib.closing(Terminal(shared_project, "wait", str(run.id))) as waiting:
        waiting.await_text("running 3/4 (75%)")
        shared_project.open_gate("wait-more")
        shared_project.open_gate("wait")
        assert waiting.process.wait(TIMEOUT_S) == 0


def test_top_in_a_pipe_prints_once_and_with_json_goes_on(client, shared_project):
    client.submit("double", [5]).wait()
    printed = shared_project.rota("top").stdout
    assert "user:5" in printed
    assert "\x1b" not in printed
    with shared_project.spawn(*ROTA, "top", "--json", stdout=subprocess.PIPE) as top:
        assert [json.loads(top.stdout.readline())["status"] for _ in range(2)] == ["active", "active"]
        top.terminate()


def test_top_outlasts_its_node(project):
    project.serve()
    with contextlib.closing(Terminal(project, "top")) as top:
        top.await_text("idle")
        project.stop()
        top.await_text("\x1b[31m")  # the complaint, in red
        pid = project.start().status().pid
        top.await_text(f"pid {pid}")
