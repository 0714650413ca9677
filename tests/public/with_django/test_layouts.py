"""Projects with other settings and folders. Each test starts its own processes."""

import shutil
import sys

import psutil

from support.nodes import TIMEOUT_S


def test_check_needs_no_config_and_ignores_that_of_the_working_folder(bare_site):
    (bare_site.elsewhere / "rota.toml").write_text("not TOML")
    (bare_site.folder / "notes/jobs.py").write_text(
        "from rota.django import app\napp.job(name='nightly', cron='@daily')(lambda: None)"
    )
    jobs = {job["name"]: job for job in bare_site.json("check")["jobs"]}
    assert jobs["nightly"]["next"][0].endswith("T00:00:00+09:00")


def test_a_node_with_no_config_takes_its_home_from_the_settings_and_restarts_on_new_code(bare_site):
    (bare_site.folder / "conf/other.py").write_text("from .settings import *\nROTA['home'] = 'var'")
    bare_site.home = bare_site.folder / "var"
    client = bare_site.start("--settings=conf.other")
    assert psutil.Process(bare_site.node.pid).cmdline()[:4] == [sys.executable, "-P", "-m", "rota"]
    assert "only programs" not in bare_site.log
    with (bare_site.folder / "notes/jobs.py").open("a") as file:
        file.write("app.job(name='new')(lambda: 7)")
    bare_site.rota("restart", "--settings=conf.other")
    assert client.submit("new").result(TIMEOUT_S) == 7


def test_a_missing_import_is_an_error_in_the_project_and_not_in_a_librarys_tasks(bare_site):
    packages = bare_site.folder / "site-packages"
    for folder, name in ((packages, "library"), (bare_site.folder, "own")):
        (folder / name).mkdir(parents=True)
        (folder / name / "tasks.py").write_text(f"import needed_by_{name}")
    with (bare_site.folder / "conf/settings.py").open("a") as file:
        file.write("INSTALLED_APPS += ['library', 'own']")
    printed = bare_site.manage("check", f"--pythonpath={packages}", code=1)
    assert printed.endswith("No module named 'needed_by_own'\n")


def test_a_reload_follows_a_repointed_symlink(bare_site):
    link, release = bare_site.elsewhere / "current", bare_site.elsewhere / "release"
    shutil.copytree(bare_site.folder, release)
    with (release / "libs/extra_jobs.py").open("a") as file:
        file.write("app.job(name='new')(lambda: 7)")
    link.symlink_to(bare_site.folder)
    bare_site.program[1], bare_site.env["ROTA_HOME"] = "current/manage.py", str(bare_site.home)
    client = bare_site.start()
    link.unlink()
    link.symlink_to(release)
    bare_site.rota("reload")
    assert client.submit("new").result(TIMEOUT_S) == 7
