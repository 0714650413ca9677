"""Bad input gets a clear refusal, and nothing of it is stored."""

import math
from datetime import datetime
from pathlib import Path

import pytest

import rota

APP = """
@app.job(key="user:{user_id}")
def sync_contacts(user_id, *, full=False):
    pass
"""


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


@pytest.fixture(scope="module")
def client(shared_project):
    return shared_project.serve(APP)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"job": "sync_contact"}, "did you mean 'sync_contacts'"),
        ({"job": "rota.group:x"}, "unknown job"),
        ({"job": None}, "job"),
        ({"job": "sync_contacts"}, "missing 'user_id'"),
        ({"job": "sync_contacts", "args": [1, 2]}, "at most 1 positional"),
        ({"job": "sync_contacts", "args": [1], "kwargs": {"ful": 1}}, "did you mean 'full'"),
        ({"job": "sync_contacts", "args": [1], "kwargs": {"user_id": 1}}, "twice"),
        ({"job": "sync_contacts", "args": ["x" * 600]}, "key must be 1 to 500"),
        ({"args": "abc"}, "args must be a list"),
        ({"args": 0}, "args must be a list"),
        ({"kwargs": [1]}, "kwargs must be a dict"),
        ({"kwargs": {1: 2}}, "str"),
        ({"args": [Path("a")]}, "PosixPath"),
        ({"args": [{(1, 2): 3}]}, "tuple"),
        ({"args": [2**64]}, "64 bits"),
        ({"args": [nested(101)]}, "100 deep"),
        ({"args": [nested(5000)]}, "100 deep"),
        ({"args": [bytes(17 * 2**20)]}, "limit of 16 MB"),
        ({"delay": math.nan}, "delay"),
        ({"delay": math.inf}, "delay"),
        ({"delay": -1}, "delay"),
        ({"delay": "1:30"}, "not a duration"),
        ({"delay": "7999y"}, "9999"),
        ({"at": math.nan}, "aware datetime"),
        ({"at": datetime.fromisoformat("2030-01-01")}, "naive"),
        ({"at": "2030-01-01T09:00"}, "naive"),
        ({"at": "2030-01-01T09:00Z", "delay": 1}, "not both"),
        ({"key": ""}, "key"),
        ({"key": "a\0"}, "NUL"),
        ({"key": "\ud800"}, "surrogate"),
        ({"priority": math.nan}, "priority"),
        ({"priority": 2**40}, "priority"),
        ({"unique": ""}, "unique"),
        ({"replace": True}, "needs unique"),
    ],
)
def test_a_bad_submit(client, given, cause):
    before = client.runs(limit=1, brief=True)
    with pytest.raises(rota.Refused, match=cause) as raised:
        client.submit(**{"job": "echo"} | given)
    assert "garbled" not in str(raised.value)
    assert client.runs(limit=1, brief=True) == before


def test_the_deepest_value_allowed_goes_through(client):
    assert client.submit("echo", [nested(100)]).result(30) == nested(100)


@pytest.mark.parametrize(
    ("calls", "cause"),
    [
        (lambda: iter(list, None), "at most 200,000"),
        (lambda: [[bytes(15 * 2**20)]] * 5, "limit of 64 MB"),
        (lambda: [[1], [nested(101)]], "call 1: .* 100 deep"),
        (lambda: {"value": 1}, "list of calls"),
    ],
)
def test_a_bad_batch(client, calls, cause):
    with pytest.raises(rota.Refused, match=cause):
        client.submit_many("echo", calls())


@pytest.mark.parametrize("call", ["info", "result", "cancel", "retry", "reschedule", "output", "why"])
def test_a_run_that_does_not_exist(client, call):
    with pytest.raises(rota.NotFound, match="no run 999999"):
        getattr(client.run(999999), call)()
    with pytest.raises(rota.Refused, match="id"):
        getattr(client.run("one"), call)()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"retires": 1}, "did you mean 'retries'"),
        ({"retries": -1}, "retries"),
        ({"timeout": "ten"}, "not a duration"),
        ({"key": "user:{user}"}, "no parameter"),
        ({"key": "{value[0]}"}, "plain fields"),
        ({"cron": "* * *"}, "cron|fields"),
        ({"cron": "@daily", "interval": 5}, "only one of"),
        ({"missed": "never"}, "missed.*once, skip or all"),
    ],
)
def test_a_bad_option_is_refused_by_the_decorator_and_by_add_job(client, options, cause):
    with pytest.raises(rota.Refused, match=cause):
        rota.App().job(name="mine", **options)(lambda value: None)
    with pytest.raises(rota.Refused, match=cause):
        client.add_job("mine", method="echo", **options)


def test_a_job_checks_its_arguments_without_a_node():
    with pytest.raises(rota.Refused, match="missing 'a'"):
        rota.App().job(name="mine")(lambda a: None).submit()


@pytest.mark.parametrize(
    ("code", "app", "cause"),
    [
        ("import absent_module", "jobs:app", "import absent_module"),
        ("def f(:", "jobs:app", "SyntaxError"),
        ("sys.exit(0)", "jobs:app", "SystemExit"),
        ("", "job:app", "No module named 'job'"),
        ("", "jobs:ap", "ap"),
        ("", "jobs:os", "rota.App"),
        ("app.job(pid.function, name='a', pool='defualt')", "jobs:app", "did you mean 'default'"),
        ("@app.on_worker_start\ndef hook(): 1 / 0", "jobs:app", "ZeroDivisionError"),
    ],
)
def test_an_app_that_cannot_load_exits_2(project, code, app, cause):
    assert cause in project.write(code).rota("serve", app, code=2).stderr


def test_check_refuses_what_serve_would(project):
    complaint = project.write("1 / 0").rota("check", code=2).stderr
    assert "Traceback" in complaint
    assert "jobs.py" in complaint
