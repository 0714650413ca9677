"""`rota.serve`, and how `job.submit` finds its node."""

import asyncio
import subprocess
import sys

import pytest

import rota
from support.nodes import is_alive, until

app = rota.App()


@app.job
def echo(value=None):
    return value


@pytest.fixture
def inside(project, monkeypatch):
    monkeypatch.chdir(project.write().folder)
    return project


def test_a_block_has_a_ready_node_and_drains_it(inside, tmp_path):
    inside.write("""
        @app.job
        def stops_early():
            mark("up")
            while not rota.current().stopping:
                time.sleep(0.01)
            mark("down")
    """)
    with rota.serve("jobs:app", home=tmp_path / "home") as client:
        status = client.status()
        assert (status.status, status.home) == ("active", str(tmp_path / "home"))
        assert echo(1) == 1
        assert echo.submit(2).result(30) == 2
        assert echo.options(delay="400d").submit(value=3).info().state == "scheduled"
        client.submit("stops_early")
        inside.await_mark("up")
    assert inside.marks == ["up", "down"]
    assert not any(map(is_alive, [status.pid, status.scheduler.pid, *(w.pid for w in status.workers)]))
    assert (tmp_path / "home").stat().st_mode & 0o777 == 0o700


def test_async_with(inside):
    async def main():
        async with rota.serve() as client:
            assert await (await echo.submit_async(1)).result() == 1
            return (await client.status()).pid

    assert not is_alive(asyncio.run(main()))


def test_an_error_in_the_block_still_stops_the_node(inside):
    with pytest.raises(KeyError), rota.serve() as client:
        pid = client.status().pid
        with pytest.raises(rota.Refused, match=str(pid)), rota.serve():
            pass
        raise KeyError
    assert not is_alive(pid)


def test_an_app_that_fails_to_import_raises_with_its_traceback(inside):
    inside.write("1 / 0")
    with pytest.raises(rota.Refused, match=r"(?s)jobs\.py.*ZeroDivisionError"), rota.serve():
        pass


def test_the_node_does_not_outlive_a_program_that_is_killed(project):
    script = "import os, rota\nwith rota.serve() as c:\n print(c.status().pid, flush=True); input()"
    program = project.write().spawn(
        sys.executable, "-c", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    pid = int(program.stdout.readline())
    project.node = program
    project.tree()
    program.kill()
    until(lambda: not is_alive(pid))


def test_a_script_can_serve_its_own_app(project):
    project.write(
        'if __name__ == "__main__":\n    with rota.serve("jobs:app"): print(echo.submit(5).result())'
    )
    program = project.spawn(sys.executable, "jobs.py", stdout=subprocess.PIPE)
    assert program.communicate(timeout=60)[0] == b"5\n"


def test_where_a_submit_goes(project, tmp_path, monkeypatch):
    def home_of(app):
        return app.transport().path.parent

    (below := project.write().folder / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    assert home_of(app) == tmp_path / ".rota"
    monkeypatch.chdir(below)
    assert home_of(app) == project.home
    monkeypatch.setenv("ROTA_HOME", str(tmp_path / "by-home"))
    assert home_of(app) == tmp_path / "by-home"
    monkeypatch.setenv("ROTA_SOCKET", str(tmp_path / "by-socket" / "sock"))
    assert home_of(app) == tmp_path / "by-socket"
    pinned = rota.App(home=tmp_path / "by-app")
    assert home_of(pinned) == tmp_path / "by-app"
    with rota.serve(home=tmp_path / "served"):
        assert home_of(pinned) == home_of(app) == tmp_path / "served"
    assert home_of(pinned) == tmp_path / "by-app"


def test_declaring_jobs_loads_nothing_heavy_and_makes_nothing(project):
    script = "import sys, rota; rota.App().job(lambda: 1, name='a'); print(*sys.modules)"
    program = project.spawn(sys.executable, "-c", script, stdout=subprocess.PIPE, text=True)
    loaded = program.communicate()[0].split()
    assert "rota_workers.api.app" in loaded
    heavy = {"zmq", "asyncio", "click", "rich", "sqlite3", "psycopg", "fastapi", "psutil", "rota_supervisor"}
    assert heavy.isdisjoint(loaded)
    assert list(project.folder.iterdir()) == []
