"""Programs as jobs."""

import pytest

import rota
from support.nodes import is_alive, until

CONFIG = r"""
[jobs.words]
command = ["printf", "<%s>", "{first}", "a{second}b", "{other}", "{}"]
params = ["first", "second"]
key = "word:{first}"

[jobs.here]
command = ["pwd"]

[jobs.there]
command = 'pwd; echo "$COLOUR $SIZE $INHERITED $ROTA_HOME $ROTA_RUN_ID $ROTA_ATTEMPT"; cat'
cwd = "sub"
env = { COLOUR = "red", SIZE = 5 }

[jobs.blue]
method = "there"
env = { COLOUR = "blue" }

[jobs.exits]
command = "echo out $ROTA_ATTEMPT; echo err >&2; exit 7"
retries = 1
backoff = "1ms"

[jobs.killed]
command = "kill -9 $$"

[jobs.absent]
command = ["./no-such-program"]

[jobs.live]
command = "echo early; until [ -e gate-live ]; do sleep 0.01; done; echo late"

[jobs.leaves]
command = "sleep 60 & echo $!"

[jobs.slow]
command = ["sleep", "60"]
timeout = "100ms"
"""


@pytest.fixture(scope="module")
def client(shared_project):
    (shared_project.folder / "sub").mkdir()
    shared_project.env["INHERITED"] = "kept"
    # No app: a node can run programs only.
    (shared_project.folder / "rota.toml").write_text(CONFIG)
    client = shared_project.start()
    client.add_job("shell", command='printf "%s|{text}" "$ROTA_ARG_TEXT"', params=["text"])
    return client


def output_of(run):
    assert run.result(30) == 0
    return run.output()


def test_params_fill_a_list_once_and_other_braces_stay(client):
    run = client.submit("words", ["{second} $(x)"], {"second": 7})
    assert output_of(run) == "<{second} $(x)><a7b><{other}><{}>"
    assert run.info().key == "word:{second} $(x)"


def test_a_value_reaches_a_shell_only_through_the_environment(client, shared_project):
    text = "$(touch made); `touch made` \"'é"
    assert output_of(client.submit("shell", [text])) == f"{text}|{{text}}"
    assert not (shared_project.folder / "made").exists()


def test_a_program_runs_in_the_folder_of_the_config(client, shared_project):
    assert output_of(client.submit("here")) == f"{shared_project.folder}\n"


@pytest.mark.parametrize(("job", "colour"), [("there", "red"), ("blue", "blue")])
def test_cwd_and_env(client, shared_project, job, colour):
    run = client.submit(job)
    assert output_of(run).splitlines() == [
        str(shared_project.folder / "sub"),
        f"{colour} 5 kept {shared_project.home} {run.id} 1",
    ]


def test_a_non_zero_exit_is_retried_and_all_output_kept(client):
    run = client.submit("exits")
    with pytest.raises(rota.RunFailed, match="7"):
        run.result(30)
    assert run.info().attempts == 2
    assert run.output() == "out 1\nerr\nout 2\nerr\n"


@pytest.mark.parametrize(
    ("job", "cause"),
    [("killed", "SIGKILL"), ("absent", "no-such-program: No such file"), ("slow", "timed out after 100ms")],
)
def test_a_failure_names_its_cause(client, job, cause):
    info = client.submit(job).wait(30)
    assert (info.state, info.attempts) == ("failed", 1)
    assert cause in info.error
    assert "Traceback" not in info.error


def test_a_value_that_no_program_can_take_fails_only_its_run(client):
    info = client.submit("shell", ["a\0b"]).wait(30)
    assert (info.state, info.attempts) == ("failed", 1)
    assert output_of(client.submit("shell", ["a"])) == "a|{text}"


def test_params_are_checked_at_submit(client):
    with pytest.raises(rota.Refused, match="missing 'second'"):
        client.submit("words", ["a"])
    with pytest.raises(rota.Refused, match="did you mean 'text'"):
        client.submit("shell", kwargs={"txt": "a"})


def test_output_is_readable_live(client, shared_project):
    run = client.submit("live")
    assert until(run.output) == "early\n"
    shared_project.open_gate("live")
    assert output_of(run) == "early\nlate\n"


def test_what_a_program_leaves_behind_has_ended_with_its_run(client):
    assert not is_alive(int(output_of(client.submit("leaves"))))


def test_add_job_defines_and_redefines_a_program(client):
    job = client.add_job("greet", command=["echo", "hello", "{who}"], params=["who"])
    assert output_of(client.submit("greet", ["you"])) == "hello you\n"
    client.add_job("greet", command="echo bye")
    assert output_of(client.submit("greet")) == "bye\n"
    job.remove()
    assert "greet" not in [job.name for job in client.jobs()]


@pytest.mark.parametrize("path", ["/no/such:/bin", ""])
def test_the_nodes_own_rota_comes_first_on_any_path(client, shared_project, path):
    client.add_job("path", command='echo "$PATH"', env={"PATH": path})
    assert output_of(client.submit("path")) == f"{shared_project.home}/bin:{path}\n"
