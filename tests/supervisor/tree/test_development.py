"""`env_file` and `rota serve --watch`."""

import select

import psutil

from rota_protocol.system.home import Home
from rota_supervisor.config.toml_file import Source
from rota_supervisor.tree.deploy.watcher import Watcher
from support.nodes import PRELUDE, TIMEOUT_S, until

CODE = """
import library

@app.job
def variables():
    return [os.environ.get(name) for name in ("COLOUR", "REAL", "ROTA_TOKEN")]
"""
CONFIG = """
env_file = "local.env"
[pools.default]
min = 1
max = 1
[jobs.script]
command = "echo $COLOUR"
[web]
listen = "127.0.0.1:0"
"""


def test_the_env_file_reaches_every_child_and_is_read_again_at_each_edit(project):
    def gateways_token():
        (gateway,) = project.client.status().gateways
        return psutil.Process(gateway.pid).environ().get("ROTA_TOKEN")

    env_file, token = project.folder / "local.env", "hunter2" * 5
    (project.folder / "lib").mkdir()
    (project.folder / "lib/library.py").touch()
    env_file.write_text(f"PYTHONPATH=lib\nCOLOUR=red\nREAL=file\nROTA_TOKEN={token}\n")
    project.env["REAL"] = "real"
    project.env.pop("PYTHONPATH", None)
    client = project.write(CODE, CONFIG).start("--watch")
    assert client.submit("variables").result() == ["red", "real", None]
    script = client.submit("script")
    script.wait()
    assert script.output() == "red\n"
    until(lambda: "ready: pid" in project.log)
    assert gateways_token() == token

    env_file.write_text("COLOUR=blue\nROTA_TOKEN hunter2\n")
    until(lambda: "local.env: line 2" in project.log)
    assert client.submit("variables").result() == ["red", "real", None]

    env_file.write_text("PYTHONPATH=lib\n")
    until(lambda: "the reload is done" in project.log)
    assert client.submit("variables").result() == [None, "real", None]
    assert gateways_token() is None
    project.stop()
    assert "hunter2" not in project.log


def test_the_old_code_serves_through_broken_and_hanging_edits_with_no_config(project):
    def save(code):
        draft = project.folder / ".jobs.py.tmp"
        draft.write_text(f"{PRELUDE}\n{code}\n")
        draft.replace(project.folder / "jobs.py")

    def version():
        return project.client.submit("version").result()

    save("1 / 0")
    project.launch("jobs:app", "--watch")
    until(lambda: "ZeroDivisionError" in project.log)
    save("app.job(lambda: 1, name='version')")
    until(lambda: "ready: pid" in project.log)
    assert version() == 1

    save("def broken(")
    until(lambda: "SyntaxError" in project.log)
    save("mark('hangs'); await_gate('never')")
    project.await_mark("hangs")
    assert version() == 1
    save("app.job(lambda: 2, name='version')")
    until(lambda: "the reload is done" in project.log)
    assert version() == 2
    project.stop()


def test_only_code_and_settings_count_as_changes(tmp_path):
    def write(name):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("")

    def changes():
        assert select.select([watcher], [], [], TIMEOUT_S)[0]
        return watcher.take_changes()

    project = tmp_path / ".hidden/project"
    write("env/pyvenv.cfg")
    watcher = Watcher(Source(str(project), None, {}), Home(project / "state"), None)
    try:
        ignored = (
            "env/a.py .venv/a.py state/a.py __pycache__/a.py node_modules/a.py .#a.py a.py~ .a.py.swp app.log"
        )
        for name in (*ignored.split(), "new/deep/a.py"):
            write(name)
        assert changes() == ["new/deep/a.py"]
        (project / "new/deep/a.py").write_text("edited")
        assert changes() == ["new/deep/a.py"]
        (project / "new").rename(project / "moved")
        assert changes() == ["moved/deep/a.py", "new/deep/a.py"]
        (project / "draft").write_text('env_file = "../outside.env"')
        (project / "draft").rename(project / "rota.toml")
        assert changes() == ["rota.toml"]
        write("../outside.env")
        assert changes() == ["../outside.env"]
    finally:
        watcher.close()
