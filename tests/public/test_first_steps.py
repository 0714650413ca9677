"""The mistakes of a first day: each gets a message that names the cause."""

import pytest

import rota


@pytest.fixture(scope="module")
def cli(shared_project):
    shared_project.serve(config="[jobs.fails]\ncommand = 'echo no room; exit 3'")
    return shared_project


def test_a_check_in_the_wrong_folder_does_not_pass(project):
    assert "no rota.toml" in project.rota("check", code=2).stderr


def test_a_node_without_an_app_says_so(project):
    project.start()
    assert "rota serve jobs:app" in project.log


def test_a_client_in_the_wrong_folder_is_told_of_the_home(tmp_path):
    with pytest.raises(rota.Unavailable, match="set ROTA_HOME"):
        rota.Client(tmp_path / ".rota", timeout=0.01).status()


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        ("runs --job ecoh", 2, "did you mean 'echo'"),
        ("show echo", 2, "'echo' is not a run's id"),
        ("submit echo --value 7", 2, "NAME=VALUE"),
        ("trigger fails --wait", 1, "`rota logs "),
    ],
)
def test_a_mistyped_or_failed_command_says_what_to_do(cli, words, code, cause):
    assert cause in cli.rota(*words.split(), code=code).stderr


def test_a_job_without_runs_has_an_empty_list(cli):
    assert cli.json("runs", "--job", "pid") == []


def test_output_to_a_full_disk_is_an_error_without_a_traceback(cli):
    with open("/dev/full", "w") as full:
        done = cli.rota("jobs", code=1, capture_output=False, stdout=full, stderr=-1)
    assert done.stderr == "rota: [Errno 28] No space left on device\n"


def test_an_app_that_submits_as_it_is_imported_does_not_load(project):
    client = project.serve("client = rota.Client()")
    project.write("echo.submit(1)")
    assert "every new worker would repeat" in project.rota("reload", code=1).stderr
    assert client.runs() == []


def test_the_kit_takes_the_app_and_its_client_a_job():
    with pytest.raises(rota.Refused, match=r"rota\.App itself"):
        rota.testing.Node("jobs:app")
    app = rota.App()
    job = app.job(lambda: None, name="one")
    with rota.testing.Node(app) as node:
        assert node.client.job(job).info().name == "one"


@pytest.mark.parametrize("how", ["next_delay", "retry", "submit"])
def test_the_kit_names_a_job_that_never_lets_time_pass(how):
    app = rota.App()

    @app.job(next_delay=(lambda previous: 0) if how == "next_delay" else None)
    def spin():
        if how == "retry":
            raise rota.Retry(after=0)
        if how == "submit":
            spin.submit()

    with rota.testing.Node(app) as node:
        spin.submit()
        with pytest.raises(rota.Error, match="job 'spin' keeps falling due"):
            node.advance("1s")


def test_the_kit_takes_no_backlog_for_an_endless_loop():
    app = rota.App()
    job = app.job(lambda: None, name="one", key="shared")
    with rota.testing.Node(app) as node:
        assert node.client.submit_many("one", [[]] * 1100)[-1].result() is None
        assert all(job.submit().wait().state == "succeeded" for _ in range(1100))


def test_a_shell_string_goes_to_the_shell_that_its_env_names_as_in_a_crontab(cli):
    job = cli.client.add_job("bashism", command="echo ${BASH_VERSION:+bash}", env={"SHELL": "/bin/bash"})
    (run,) = job.trigger()
    assert (run.result(), run.output()) == (0, "bash\n")
