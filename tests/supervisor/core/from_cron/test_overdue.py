"""`overdue`, and a job's last success and outcome."""

import pytest
from prometheus_client import generate_latest

import rota
from rota_protocol.messages.requests import GetStats
from rota_protocol.messages.stats import Stats
from rota_supervisor.gateways.web import metrics

HOUR = 3600


@pytest.fixture
def told(app):
    records = []
    app.job(lambda run: records.append(run), name="alert")
    return records


def nothing():
    pass


def lapses(node, told):
    node.advance()
    return [node.seconds(run["ended"]) / HOUR for run in told if run["error"].startswith("Overdue")]


@pytest.mark.parametrize("hindrance", ["pause", "disable"])
def test_each_lapse_is_told_once_whatever_its_cause(app, start, told, hindrance):
    app.job(nothing, name="backup", cron="0 2 * * *", overdue="26h", on_failure="alert")
    node = start()
    job = node.client.job("backup")
    hinder = job.disable if hindrance == "disable" else lambda: node.client.pause(job="backup")
    node.advance("3d")
    assert (lapses(node, told), node.seconds(job.info().last_success)) == ([], 50 * HOUR)

    hinder()
    node.advance("2d")
    node.restart(downtime="1d")
    assert lapses(node, told) == [76]
    assert job.info().is_overdue
    assert "it is overdue" in job.why()
    cause = "no success for 1d2h; the last was at 2027-01-06 02:00:00 UTC"
    assert node.client.status().problems == [f"job 'backup' is overdue: {cause}"]
    assert (told[0]["id"], told[0]["job"], told[0]["state"]) == (0, "backup", "failed")

    node.client.resume(job="backup")
    job.trigger()
    assert (job.info().is_overdue, node.client.status().problems) == (False, [])
    hinder()
    node.advance("3d")
    assert lapses(node, told) == [76, 144 + 26]


def test_a_submitted_job_keeps_its_last_success_through_pruning_with_few_writes(
    app, start, told, monkeypatch
):
    job = app.job(nothing, overdue="1h", on_failure="alert")
    node = start(config={"keep": "1s"})
    saves, save = [], node._store.jobs.save_state
    monkeypatch.setattr(node._store.jobs, "save_state", lambda *given: (saves.append(given), save(*given)))
    for _ in range(20):
        job.submit()
        node.advance(0.01)
    node.advance(5)
    assert len(saves) == 2
    node.restart(downtime="30m")
    assert node.client.runs() == []
    assert node.seconds(node.client.job("nothing").info().last_success) == 0.19
    node.advance("2h")
    assert lapses(node, told) == [pytest.approx(1 + 0.19 / HOUR)]


def test_the_count_begins_when_a_job_gets_the_option_and_ends_when_it_loses_it(app, start, told):
    app.job(nothing)
    node = start()
    node.advance("5h")
    job = node.client.add_job("nothing", overdue="1h", on_failure="alert")
    node.advance("2h")
    assert lapses(node, told) == [6]
    assert "never succeeded" in told[0]["error"]
    job.remove()
    assert (job.info().is_overdue, node.client.status().problems) == (False, [])


def test_a_success_under_a_clock_that_was_far_ahead_does_not_hide_a_lapse(app, start, told):
    job = app.job(nothing, overdue="1h", on_failure="alert")
    node = start()
    node.step_clock(1000 * HOUR)
    job.submit().result()
    node.advance(1)
    node.step_clock(-1000 * HOUR)
    told.clear()
    node.advance("2h")
    assert len(told) == 1


@pytest.mark.parametrize("schedule", [{}, {"cron": "@yearly"}])
def test_the_last_outcome_is_that_of_the_newest_occurrence_as_a_whole(app, start, schedule):
    broken = {"a", "b"}

    @app.job(tasks=["a", "b", "c"], **schedule)
    def send(name):
        assert name not in broken

    node = start()
    job = node.client.job("send")

    def after_retry(run):
        node.advance(1)
        run.retry()
        node.advance(1)
        return job.info().last_outcome, job.info().last_success is not None

    old, _, _ = job.trigger()
    a, b, _ = job.trigger()
    assert job.info().last_outcome == "failed"
    broken.remove("a")
    assert after_retry(a) == ("failed", False)
    assert after_retry(old) == ("failed", False)
    assert after_retry(b) == ("failed", False)
    broken.remove("b")
    assert after_retry(b) == ("succeeded", True)


def test_a_task_that_is_retried_while_its_occurrence_is_open_mends_it(app, start):
    @app.job(tasks=["fails once", "slow"])
    def send(name):
        if rota.current().attempt == 1:
            raise rota.Retry(after="1h") if name == "slow" else ValueError(name)

    node = start()
    first, _ = node.client.job("send").trigger()
    assert first.wait().state == "failed"
    first.retry()
    node.advance("2h")
    assert node.client.job("send").info().last_outcome == "succeeded"


def test_the_metrics_have_each_scheduled_or_watched_job(app, start):
    app.job(nothing, name="hourly", cron="@hourly", missed="skip")
    app.job(nothing, name="member", group="all")
    app.job(nothing, name="watched", overdue="1h")
    app.job(nothing, name="plain")
    node = start(now="1970-01-02T00:00Z", config={"groups": {"all": {"cron": "@daily"}}})
    node.advance("1h")
    node.restart(downtime="150m")
    figures = metrics._Figures(node.client.status(), node.client.ask(GetStats(), Stats))
    lines = [line for line in generate_latest(figures).decode().splitlines() if line.startswith("rota_job_")]
    assert len(lines) == 9
    assert {line for line in lines if not line.endswith(" 0.0")} == {
        'rota_job_last_success_timestamp_seconds{job_name="hourly"} 90000.0',
        'rota_job_skipped_total{job_name="hourly"} 2.0',
        'rota_job_overdue{job_name="watched"} 1.0',
    }


def test_enabling_a_terminating_job_shows_in_its_info(app, start):
    app.job(nothing, interval="1h")
    node = start()
    node.client.pause(job="nothing")
    job = node.client.job("nothing")
    job.trigger()
    job.disable(wait=False)
    assert (job.info().status, job.info().is_enabled) == ("terminating", False)
    job.enable()
    assert (job.info().status, job.info().is_enabled) == ("terminating", True)
