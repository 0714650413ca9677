"""Mistakes that newcomers make get the advice that mends them."""

import asyncio

import pytest

import rota

URL = "postgresql://web:hunter2@127.0.0.1:1/app"


def test_celerys_names_get_a_hint(app, start):
    job = app.job(lambda: 0, name="job")
    start()
    for owner, name, hint in (
        (job, "delay", "job.submit"),
        (job, "apply_async", "job.options"),
        (job, "delay_on_commit", "submit_on_commit"),
        (job.submit(), "get", "run.result"),
        (app, "task", "app.job"),
    ):
        with pytest.raises(AttributeError, match=hint):
            getattr(owner, name)
    for name, hint in (("countdown", "delay="), ("eta", "at="), ("queue", "pool")):
        with pytest.raises(rota.Refused, match=hint):
            job.options(**{name: 1})
    for name, hint in (("queue", "pool"), ("bind", "rota.current"), ("autoretry_for", "retry_on")):
        with pytest.raises(rota.Refused, match=hint):
            app.job(lambda: 0, name="other", **{name: 1})


def test_a_url_is_no_home(project):
    for make in (rota.Client, lambda url: rota.App(home=url), lambda url: rota.serve(home=url)):
        with pytest.raises(rota.Refused, match="as url=") as raised:
            make(URL)
        assert "hunter2" not in str(raised.value)
    for flag in ("--home", "--config"):
        printed = project.rota(flag, URL, "status", code=2).stderr
        assert ("--url" in printed, "hunter2" in printed) == (True, False)


@pytest.mark.parametrize(
    ("url", "said"),
    [
        (f"{URL}?ssl=require", "'ssl'.*'sslmode'"),
        (f"{URL}?sslmode=disable&cache_size=hunter2", "'cache_size'"),
        ("postgresql://web:a?hunter2=b@127.0.0.1:port/app", "not a valid URL"),
        ("postgresql://127.0.0.1:1/app?password=a&hunter2=b", "not a valid URL"),
    ],
)
def test_an_unknown_parameter_of_a_url_is_named(url, said):
    with pytest.raises(rota.Refused, match=said) as raised:
        rota.Client(url=url)
    assert "hunter2" not in str(raised.value)


def test_an_id_may_be_text_and_the_kit_takes_async_with(app):
    job = app.job(lambda: 5, name="job")

    async def main():
        async with rota.testing.Node(app) as node:
            run = await job.submit_async()
            return await node.async_client.run(str(run.id)).result()

    assert asyncio.run(main()) == 5


def test_retry_on_without_retries_is_pointed_out(project):
    code = """
    @app.job(retry_on=OSError)
    def never(): ...

    @app.job(retry_on=OSError)
    def by_config(): ...
    """
    project.write(code, "[jobs.by_config]\nretries = 1\n[pools.default]\nmin = 1")
    project.start()
    for printed in (project.rota("check").stderr, project.log):
        assert ("'never' has retry_on but no retries" in printed, "by_config" in printed) == (True, False)


def test_a_misspelt_override_of_a_limit_is_pointed_out(project):
    code = """
    @app.job(limit=rota.Limit("api", burst=5))
    def sync(): ...
    """
    project.write(code, '[limits.apii]\nrate = "2/s"')
    printed = project.rota("check").stderr
    assert "[limits.apii] limits nothing, unless `add_job` names it; did you mean 'api'?" in printed
    assert "limit 'api' has a burst but no rate" in printed


def test_stop_does_not_advise_a_variable_that_it_ignores(project):
    assert project.rota("stop", code=3).stderr.endswith("set ROTA_HOME\n")
