"""A submit's headers, the hooks that set them, and what an attempt knows of its run."""

import asyncio

import pytest

import rota


@pytest.fixture
def seen(app):
    @app.job
    def seen(*args, **kwargs):
        return rota.current().headers

    return seen


@pytest.fixture
def tagged(app):
    calls = []

    @app.on_submit
    def tag(job, headers):
        calls.append(job)
        headers.setdefault("tenant", "acme")

    return calls


@pytest.mark.parametrize(
    "submit",
    [
        lambda job, node: job.submit(),
        lambda job, node: node.client.run(asyncio.run(job.submit_async()).id),
        lambda job, node: job.options(delay="1h").submit(),
        lambda job, node: node.client.submit(job),
        lambda job, node: node.client.submit_many(job, [[1], [2]])[1],
    ],
)
def test_each_way_to_submit_a_job_calls_its_hooks_once(start, seen, tagged, submit):
    run = submit(seen, start())
    assert run.result() == run.info().headers == {"tenant": "acme"}
    assert tagged == ["seen"]


def test_a_submit_by_name_has_only_the_headers_that_it_is_given(start, seen, tagged):
    client = start().client
    assert client.submit("seen").result() == {}
    assert client.submit("seen", headers={"a": "é"}).result() == {"a": "é"}
    assert tagged == []


def test_a_hook_changes_neither_the_callers_headers_nor_the_next_submits(app, start, seen):
    numbers = iter("12")
    app.on_submit(lambda job, headers: headers.update({next(numbers): "x"}))
    start()
    given = {"own": "y"}
    submitter = seen.options(headers=given)
    assert [submitter.submit().result() for _ in "12"] == [{"own": "y", "1": "x"}, {"own": "y", "2": "x"}]
    assert given == {"own": "y"}


def test_a_hook_that_raises_or_sets_no_text_stores_nothing(app, start, seen):
    app.on_submit(lambda job, headers: headers.update(number=1 // len(headers)))
    node = start()
    with pytest.raises(ZeroDivisionError):
        seen.submit()
    with pytest.raises(rota.Refused, match="header"):
        seen.options(headers={"a": "b"}).submit()
    assert node.client.runs() == []


def test_an_async_hook_is_refused(app):
    async def hook(job, headers): ...

    with pytest.raises(rota.Refused, match="plain function"):
        app.on_submit(hook)


def test_a_hook_can_pass_a_runs_headers_on_to_the_runs_that_it_submits(app, start, seen):
    @app.job
    def parent():
        return seen.submit().result()

    @app.on_submit
    def inherit(job, headers):
        if job == "seen":
            headers.update(rota.current().headers)

    start()
    assert parent.options(headers={"request": "7"}).submit().result() == {"request": "7"}


def test_every_attempt_knows_its_call_and_whether_it_is_the_last(app, start):
    known = []

    @app.job(retries=2, key="user:{user}")
    async def flaky(user, *, plan):
        now = rota.current()
        known.append((now.headers, now.args, now.kwargs, now.key, now.is_last_attempt))
        raise rota.Retry() if now.attempt == 1 else ValueError

    start()
    assert flaky.options(headers={"a": "b"}).submit(7, plan="pro").wait().state == "failed"
    assert known == [
        ({"a": "b"}, [7], {"plan": "pro"}, "user:7", last) for last in (False, False, False, True)
    ]
