"""What a node makes of the machine that it finds: its cores, memory, time zone and SQLite."""

import os
import sqlite3
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

import rota
from rota_supervisor.config import capacity
from rota_supervisor.config.toml_file import read_config
from rota_supervisor.store.sqlite.file.library import check_library
from support.nodes import TIMEOUT_S, unshare, until

# The supervisor believes the file `memory`, less this much for each of its children.
LITTLE_MEMORY = """
import sys
if sys.orig_argv[-1] == "serve":
    import pathlib, psutil
    from rota_supervisor.config import capacity
    capacity.free_memory = lambda: int(pathlib.Path("memory").read_text()) - 10**8 * len(psutil.Process().children())
"""


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(capacity, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(capacity, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(48), raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    ("files", "most"),
    [
        ({}, 96),
        ({"membership": "0::/pod/box", "pod/box/cpu.max": "max 100000", "pod/cpu.max": "1150000 100000"}, 24),
        ({"membership": "0::/", "cpu.max": "50000 100000"}, 16),
        (
            {"membership": "3:cpu,cpuacct:/x", "cpu/cpu.cfs_quota_us": 10**6, "cpu/cpu.cfs_period_us": 10**5},
            20,
        ),
        ({"membership": "3:cpu:/", "cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 10**5}, 96),
    ],
)
def test_a_pools_default_size_follows_affinity_and_the_containers_quota(cgroups, files, most):
    cgroups(files)
    assert read_config({}, ".").pools["default"].max == most


@pytest.mark.parametrize(
    "files",
    [
        {
            "membership": "0::/box",
            "box/memory.max": 900,
            "box/memory.current": 800,
            "box/memory.stat": "inactive_file 50",
        },
        {
            "membership": "4:memory:/elsewhere",
            "memory/memory.limit_in_bytes": 900,
            "memory/memory.usage_in_bytes": 800,
            "memory/memory.stat": "total_inactive_file 50",
        },
    ],
)
def test_free_memory_is_the_containers_with_the_cache_that_can_be_dropped(cgroups, files):
    cgroups(files)
    assert capacity.free_memory() == 150


def test_a_pool_grows_only_as_far_as_memory_allows_but_lends_what_a_wait_needs(project):
    (project.folder / "sitecustomize.py").write_text(LITTLE_MEMORY)
    (memory := project.folder / "memory").write_text("200000000")
    project.env["PYTHONPATH"] = str(project.folder)
    code = "@app.job\ndef parent(n): return echo.submit(n).result()"
    client = project.serve(code, "[pools.default]\nmin = 1")
    runs = client.submit_many("held", [["a"]] * 3)
    until(lambda: "would not fit in memory" in runs[-1].why())
    assert (len(client.status().workers), "would not fit" in client.status().notes[0]) == (1, True)
    project.open_gate("a")
    assert [run.result(TIMEOUT_S) for run in client.submit_many("parent", [[n] for n in range(5)])] == [
        *range(5)
    ]
    assert len(client.status().workers) <= 3
    memory.write_text("9000000000")
    client.submit_many("held", [["b"]] * 5)
    project.await_mark("start b", 5)
    until(lambda: not client.status().notes)


@pytest.mark.parametrize(
    ("variable", "zone"),
    [("UTC0", "UTC"), ("Etc/UTC", "UTC"), (":Europe/Berlin", "Europe/Berlin"), ("", "UTC")],
)
def test_the_machines_zone_has_one_name(variable, zone):
    code = "from rota_protocol.values import times; print(times.zone(None))"
    env = os.environ | {"TZ": variable}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip() == zone


@pytest.mark.parametrize("machine", ["a rule in TZ", "a copied file"])
def test_a_zone_without_a_name_is_refused_only_where_a_schedule_needs_it(project, machine):
    if machine == "a rule in TZ":
        project.env["TZ"] = "CET-1CEST,M3.5.0,M10.5.0/3"
    else:
        project.env.pop("TZ", None)
        copy = 'mount -t tmpfs tmpfs /etc && cp /usr/share/zoneinfo/Asia/Tokyo /etc/localtime && exec "$@"'
        project.program = [*unshare("--mount"), "sh", "-c", copy, "-", *project.program]
    job = "@app.job(cron='0 3 * * *')\ndef nightly(): pass"
    for command in ("check", "serve"):
        assert "set `timezone`" in project.write(job).rota(command, code=2).stderr
    project.write(job, 'timezone = "Asia/Tokyo"').rota("check")
    client = project.serve()
    assert "is not due" in client.submit("echo", delay="1h").why()
    with pytest.raises(rota.Refused, match="set `timezone`"):
        client.add_job("nightly", method="echo", cron="0 3 * * *")


def test_a_missed_occurrence_is_made_up_for_though_the_zone_changed_meanwhile():
    def app_in(zone):
        app = rota.App()
        app.job(lambda: None, name="nightly", cron="0 3 * * *", timezone=zone)
        return app

    with rota.testing.Node(app_in("Europe/Berlin"), now="2030-01-01T00:00:00Z") as node:
        node.restart(downtime="5h", app=app_in("Europe/Paris"))
        assert [info.due.hour for info in node.client.runs()] == [2]


def test_an_old_sqlite_is_refused_at_the_start(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 33, 0))
    with pytest.raises(rota.Refused, match=r"needs 3\.34 or later"):
        check_library()


def test_check_shows_each_schedules_next_three_firings(project):
    config = '[groups.night]\ncron = "0 3 * * *"\ntimezone = "Asia/Tokyo"\n'
    config += '[jobs.often]\nmethod = "echo"\ninterval = "1h"'
    checked = project.write("", f'{config}\ngroup = "night"').json("check")
    firings = {
        one["name"]: list(map(datetime.fromisoformat, one["next"]))
        for one in checked["jobs"] + checked["groups"]
    }
    assert [f"{moment:%H:%M %z}" for moment in firings["night"]] == ["03:00 +0900"] * 3
    assert [round((moment - datetime.now(UTC)) / timedelta(hours=1)) for moment in firings["often"]] == [
        1,
        2,
        3,
    ]
    assert firings["echo"] == []
    assert project.rota("check").stdout.count("03:00 JST") == 3


def test_check_names_the_likely_cause_of_an_app_without_jobs(project):
    (project.write().folder / "jobs.py").write_text("import rota\napp = rota.App()")
    assert "only when its module is imported" in project.rota("check", code=2).stderr
