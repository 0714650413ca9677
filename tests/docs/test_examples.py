"""Runs the examples of the docs against a real node.

A page takes part by holding the line `<!-- The examples on this page are run by tests/docs. -->`. Its fenced
blocks are then taken in order, in an empty folder:

- One that begins `# jobs.py`, or with another file's name, is that file. `# jobs.py, continued` adds to it.
- `console`: each `$ ` line runs in a shell. It must exit with 0 and print the lines below it, if there are any.
- `pycon` is a doctest and `python` a script. Each has an interpreter of its own, which starts with `PRELUDE`.
- `yaml` is a Compose file, whose `rota serve` is started.
- Any other (`sh`, `text`) is not run.

In output, `...` stands for anything, and spacing does not matter. The node starts before the first example, as
`rota serve` (or as that example's `$ rota serve` line says), and is reloaded after a file has changed.
On a page about Django it starts only where `$ python manage.py rota serve` says so, and a last section whose
heading ends with `on Django 6` is run only there.
"""

import doctest
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import django
import pytest

from support.nodes import TIMEOUT_S
from support.paths import ROOT
from support.postgres import free_port

MARK = "<!-- The examples on this page are run by tests/docs. -->"
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if MARK in page.read_text()]
# These stand for a database, a gateway and a free port, which the test provides.
DATABASE, GATEWAY, SERVICE = "rota@db/app", "https://jobs.example.com", "127.0.0.1:8000"
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE

PRELUDE = """
import os, rota
client = rota.Client(timeout=30)
if os.path.exists("jobs.py"):
    from jobs import *
"""
DOCTEST = f"""
import doctest, sys
test = doctest.DocTestParser().get_doctest(sys.stdin.read(), globals(), "example", None, 0)
sys.exit(doctest.DocTestRunner(optionflags={LOOSELY}).run(test).failed)
"""


class Reader:
    """Follows a page as a user would."""

    def __init__(self, project):
        self.project, self.has_edited, self.is_django = project, False, False
        project.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{project.env['PATH']}"

    def follow(self, page):
        if "$ python manage.py rota serve" in page:
            self.project.program = [sys.executable, "manage.py", "rota"]
            self.is_django = True
        if django.VERSION < (6, 0):
            page = re.split(r"^## .* on Django 6$", page, flags=re.MULTILINE)[0]
        for language, text in re.findall(r"^```(\w*)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL):
            if header := re.match(r"# ([\w/-]*\.\w+)(, continued)?\n", text):
                with (self.project.folder / header[1]).open("a" if header[2] else "w") as file:
                    file.write(text + "\n")
                self.has_edited |= not header[1].startswith("test_")
            elif language == "console":
                for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                    self.type(command, shown)
            elif language == "yaml":
                self.start_workers(text)
            elif language == "pycon":
                self.run([sys.executable, "-c", PRELUDE + DOCTEST], text)
            elif language == "python":
                self.run([sys.executable, "-c", PRELUDE + text])

    def start_workers(self, compose_file):
        """Its node has a home of its own, as in a container."""
        arguments = re.search(r"command: rota serve (.*)", compose_file)[1].split()
        database = re.search(r"ROTA_DATABASE: (.*)", compose_file)[1]
        self.project.home = self.project.folder / "workers"
        self.project.start(*arguments, under=["env", f"ROTA_DATABASE={database}", "ROTA_HOME=workers"])
        self.has_edited = False

    def type(self, command, shown):
        if serve := re.match(r"rota serve([^#&]*)", command):
            self.serve(*serve[1].split())
        elif command.startswith("python manage.py rota serve"):
            self.project.start()
        else:
            printed = self.run(["sh", "-c", command])
            matches = doctest.OutputChecker().check_output(shown, printed, LOOSELY)
            assert matches or not shown, f"$ {command}\n{printed}\nbut the page shows\n{shown}"

    def serve(self, *arguments):
        if self.project.node is None:
            has_config = (self.project.folder / "rota.toml").exists()
            self.project.start(*(arguments or ([] if has_config else ["jobs:app"])))
        elif self.has_edited:
            self.project.rota("reload")
        self.has_edited = False

    def run(self, argv, given=""):
        if not self.is_django:
            self.serve()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = self.project.spawn(*argv, text=True, **pipes)
        printed, _ = process.communicate(given, timeout=2 * TIMEOUT_S)
        assert process.returncode == 0, f"{given or argv[-1]}\n{printed}"
        return printed


@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_pages_examples_work(project, page, request):
    text = page.read_text()
    if DATABASE in text:
        text = text.replace(DATABASE, request.getfixturevalue("database_url").partition("://")[2])
    text = text.replace(SERVICE, f"127.0.0.1:{free_port()}")
    if GATEWAY in text:
        port = free_port()
        text = text.replace(GATEWAY, f"http://127.0.0.1:{port}")
        project.env["ROTA_TOKEN"] = "TOKEN"
        (project.folder / "rota.toml").write_text(f'[web]\nlisten = "127.0.0.1:{port}"')
    Reader(project).follow(text)
    assert project.client.runs("succeeded") or project.client.status().services


def test_the_manual_takes_part():
    assert {"celery", "django", "fastapi", "guide", "recurring", "reference", "remote"} <= {
        page.stem for page in PAGES
    }


def test_the_readmes_first_job_runs(project):
    example = re.search(r"^```python\n# jobs\.py\n.*?^```$", (ROOT / "README.md").read_text(), re.M | re.S)
    assert example, "README.md has no python block that begins with `# jobs.py`"
    reader = Reader(project)
    reader.follow(example[0])
    first = reader.run([sys.executable, "-c", "from jobs import app; print(next(iter(app.jobs)))"]).strip()
    arguments = [f"{name}=7" for name in project.client.job(first).info().parameters]
    assert (
        json.loads(project.rota("submit", first, *arguments, "--wait", "--json").stdout)["state"]
        == "succeeded"
    )


def test_a_wrong_example_is_noticed(project):
    reader = Reader(project.write())
    for language, text in [
        ("pycon", ">>> echo.submit(1).result()\n2"),
        ("python", "echo.submit(1, 2)"),
        ("console", "$ echo one\ntwo"),
        ("console", "$ false"),
    ]:
        with pytest.raises(AssertionError):
            reader.follow(f"```{language}\n{text}\n```")
    reader.follow("```pycon\n>>> echo.submit(1).result()\n1\n```")
