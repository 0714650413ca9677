"""A deploy that adds, changes or removes a key, on both stores."""

import pytest

from support.nodes import TIMEOUT_S, until

JOB = """
@app.job({})
def sync(user, name, fail_once=False):
    if fail_once and rota.current().attempt == 1:
        raise OSError
    mark(f"start {{name}}")
    await_gate(name.rstrip("0123456789"))
    mark(f"end {{name}}")
"""


@pytest.fixture(params=["sqlite", "postgres"])
def deploy(request, project):
    database = (
        f'database = "{request.getfixturevalue("database_url")}"' if request.param == "postgres" else ""
    )

    def deploy(options, most=4):
        project.write(JOB.format(options), f"{database}\n[pools.default]\nmin = 1\nmax = {most}")
        if project.node:
            project.rota("reload")
        return project.client if project.node else project.start()

    return deploy


def test_waiting_runs_take_an_added_key_in_their_order_and_wait_for_the_one_that_runs(project, deploy):
    client = deploy("", most=1)
    client.submit("sync", [7, "running"])
    project.await_mark("start running")
    waiting = client.submit_many("sync", [[7, f"open{n}"] for n in range(30)])
    other = client.submit("sync", [8, "other"])
    timers = client.submit_many("sync", [[n, "timer"] for n in range(5000)], delay="1d")
    project.open_gate("open"), project.open_gate("other")
    deploy('key="user:{user}"')
    later = client.submit("sync", [7, "open30"])
    other.result(TIMEOUT_S)
    until(lambda: timers[-1].info().key == "user:4999")
    assert ({run.info().key for run in waiting}, timers[0].info().state) == ({"user:7"}, "scheduled")
    project.open_gate("running")
    later.result(TIMEOUT_S)
    names = ["running", *(f"open{n}" for n in range(31))]
    assert [m for m in project.marks if "other" not in m] == [
        f"{e} {n}" for n in names for e in ("start", "end")
    ]


def test_a_key_that_the_submit_named_stays_even_if_the_template_gave_the_same(project, deploy):
    client = deploy('key="user:{user}"')
    runs = [client.submit("sync", [7, "a"], delay="1d", key=key) for key in ("user:7", "own", None)]
    deploy('key="customer:{user}"')
    until(lambda: [run.info().key for run in runs] == ["user:7", "own", "customer:7"])
    deploy("")
    until(lambda: [run.info().key for run in runs] == ["user:7", "own", None])


def test_a_run_that_is_retried_after_the_deploy_takes_the_key(project, deploy):
    client = deploy("")
    failed = client.submit("sync", [7, "again", True])
    failed.wait(TIMEOUT_S)
    deploy('key="user:{user}"')
    client.submit("sync", [7, "first"])
    project.await_mark("start first")
    failed.retry()
    until(lambda: (failed.info().state, failed.info().key) == ("blocked", "user:7"))
    project.open_gate("first"), project.open_gate("again")
    failed.result(TIMEOUT_S)


def test_an_ordered_run_in_back_off_is_not_overtaken(project, deploy):
    options = 'ordered=True, retries=1, backoff="1h", key='
    client = deploy(options + '"user:{user}"')
    project.open_gate("open")
    first, second = client.submit_many("sync", [[7, "open1", True], [7, "open2"]])
    until(first.attempts)
    deploy(options + '"customer:{user}"')
    client.submit("sync", [8, "open3"]).result(TIMEOUT_S)
    assert second.info().key == "customer:7"
    first.retry()
    second.result(TIMEOUT_S)
    assert [mark for mark in project.marks if "start" in mark] == [
        "start open3",
        "start open1",
        "start open2",
    ]


def test_cancelling_a_job_is_one_request_after_which_none_of_its_runs_starts(project, deploy):
    client = deploy("", most=2)
    running = client.submit_many("sync", [[1, "held1"], [2, "held2"]])
    project.await_mark("start", 2)
    project.open_gate("open")
    for options in ({}, {"key": "k"}, {"delay": "1h"}):
        client.submit_many("sync", [[3, "open"]] * 6000, **options)
    behind = client.submit("echo", [1], key="k")
    assert len(project.json("cancel", "--job", "sync")["cancelled"]) == 18_002
    assert [run.wait(TIMEOUT_S).state for run in (*running, behind)] == [
        "cancelled",
        "cancelled",
        "succeeded",
    ]
    assert (len(project.marks), client.status().runs["cancelled"]) == (2, 18_002)


def test_runs_of_other_jobs_wait_for_one_that_started_under_the_old_name_of_their_key(project, deploy):
    bill = "\n)\ndef bill(user): mark('bill')\n@app.job("
    client = deploy(f'key="user:{{user}}"{bill}key="user:{{user}}"')
    client.submit("sync", [7, "running"])
    project.await_mark("start running")
    waiting = client.submit("bill", [7])
    due = waiting.info().due
    deploy(f'key="customer:{{user}}"{bill}key="customer:{{user}}"')
    own = client.submit("echo", key="customer:7")
    until(lambda: "run 1 started before a deploy" in waiting.why() + own.why())
    project.rota("restart")
    assert (waiting.info().state, own.info().state) == ("blocked", "blocked")
    deploy(f'key="shop:{{user}}"{bill}key="shop:{{user}}"')
    assert own.wait(TIMEOUT_S).state == "succeeded"
    until(lambda: "made 'shop:7' its key" in waiting.why())
    project.open_gate("running")
    assert waiting.wait(TIMEOUT_S).due == due
    assert project.marks == ["start running", "end running", "bill"]
