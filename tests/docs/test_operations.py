"""The recipes of docs/operations.md, run as they stand but for their folders."""

import os
import re
import sys
import tomllib
from pathlib import Path

import pytest

from rota_supervisor.config.toml_file import read_config
from support.nodes import PRELUDE, TIMEOUT_S, until
from support.paths import ROOT

DOCS = ROOT / "docs"


def blocks(language, page="operations.md"):
    return re.findall(rf"^```{language}\n(.*?)^```$", (DOCS / page).read_text(), re.M | re.S)


def block(language, holding, page="operations.md"):
    (found,) = [text for text in blocks(language, page) if holding in text]
    return found


def shell(project, script):
    path = os.pathsep.join([str(project.folder), str(Path(sys.executable).parent), project.env["PATH"]])
    env = project.env | {"PATH": path, "ROTA_HOME": str(project.home)}
    return project.spawn("sh", "-c", script, env=env).wait(2 * TIMEOUT_S)


@pytest.mark.parametrize("text", blocks("toml"))
def test_each_piece_of_config_is_valid(text):
    assert read_config(tomllib.loads(text), ".") != read_config({}, ".")


def test_a_deploy_in_mid_run_and_a_broken_one(project):
    for number, code in {41: "", 42: "app.job(lambda: 42, name='new')", 43: "def broken("}.items():
        release = project.folder / f"releases/{number}"
        release.mkdir(parents=True)
        (release / "jobs.py").write_text(PRELUDE + code)
        (release / "rota.toml").write_text('app = "jobs:app"')
    current = project.folder / "current"
    current.symlink_to("releases/41")
    client = project.start("--config", current / "rota.toml", "--home", project.home)
    running = client.submit("held", ["a"])
    script = block("sh", "rota check").replace("/var/lib/rota", '"$ROTA_HOME"').replace("/srv/app", '"$PWD"')
    until(lambda: (current / "marks").exists())

    assert shell(project, script.replace("releases/42", "releases/43")) == 2
    assert current.resolve().name == "41"
    assert shell(project, script) == 0
    assert client.submit("new").result(TIMEOUT_S) == 42
    (project.folder / "releases/41/gate-a").touch()
    assert (running.result(TIMEOUT_S), running.info().attempts) == ("a", 1)


def test_a_long_job_winds_up_and_a_restored_backup_has_it(project):
    helpers = """
def next_batch():
    mark("batch")
    time.sleep(0.01)
    return not os.path.exists("gate-done")

def index(batch): ...
"""
    client = project.serve(helpers + block("python", "stopping"))
    run = client.submit("reindex")
    project.await_mark("batch")
    project.rota("backup", "backup.db")
    client.submit("echo")

    assert shell(project, "set -e\n" + block("sh", "before-restore").removesuffix("rota serve\n")) == 0
    project.open_gate("done")
    project.start()
    assert run.wait(TIMEOUT_S).state == "succeeded"
    assert [info.job for info in client.runs()] == ["reindex"]
