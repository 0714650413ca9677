"""`manage.py rota`, always from another folder than the project's."""

from support.nodes import TIMEOUT_S


def test_the_node_has_the_projects_jobs_hooks_and_config(site):
    assert site.client.submit("extra").result(TIMEOUT_S) == "found"
    assert site.client.submit("started_with").result(TIMEOUT_S) == ["notes.Note"]
    status = site.json("status")
    assert status["home"] == str(site.folder / ".rota")
    assert "shared" in [pool["name"] for pool in status["pools"]]
    assert list(site.elsewhere.iterdir()) == []


def test_a_program_runs_in_the_callers_folder_and_keeps_its_options(site):
    options = ["--settings", "conf.settings", "--wait"]
    done = site.rota("submit", *options, "--", "sh", "-c", 'echo "$(pwd) $0"', "--settings=conf.settings")
    assert done.stdout.endswith(f"{site.elsewhere} --settings=conf.settings\n")


def test_plain_rota_points_to_manage_py(bare_site):
    printed = bare_site.python("-m", "rota", "serve", "notes.jobs:app", cwd=bare_site.folder, code=2)
    assert "run `python manage.py rota serve`" in printed
