"""Failures by cause, finding and counting runs, and actions that expect a state, on each store."""

import json

import pytest

import rota
from rota_protocol.client.sync import change_matches, count_within, find_within, latest_failures
from rota_protocol.messages import requests
from rota_protocol.messages.history import Failures, NearNames
from rota_protocol.messages.model import State
from rota_protocol.messages.selections import RunFilter
from rota_supervisor.core.reports import failures
from rota_supervisor.core.selections import search


@pytest.fixture
def broken(app):
    """While it holds anything, the jobs fail as their argument says."""
    is_broken = [True]

    def push(how=None, token=""):
        if how == "parse" and is_broken:
            json.loads("{")
        if how == "first" and is_broken:
            raise ValueError(f"refused {token}")
        if how == "second" and is_broken:
            raise ValueError("too late")

    app.job(name="push", secret=["token"])(push)
    app.job(name="patient", retries=1, backoff="1h")(push)
    return is_broken


def counts(client):
    return [(group.job, group.failed, group.retrying) for group in client.failures()]


def test_a_group_is_one_job_exception_and_place_and_selects_its_runs(broken, start):
    node = start()
    client, runs = node.client, []
    for how, token in [("first", "hunter2"), ("second", ""), ("parse", ""), ("first", "swordfish")]:
        runs.append(client.submit("push", [how, token]))
        node.advance("1h")
    first, parse, second = client.failures()
    assert [(one.error_type, one.failed) for one in (first, parse, second)] == [
        ("ValueError", 2),
        ("JSONDecodeError", 1),
        ("ValueError", 1),
    ]
    assert len({first.place, parse.place, second.place}) == 3
    assert parse.place.startswith("test_failure_groups.py:")
    assert parse.place.endswith(" in push")
    assert (first.run, first.message) == (runs[3].id, "refused [secret]")
    assert (node.seconds(first.first), node.seconds(first.last)) == (0, 3 * 3600)
    assert first.trend == [0] * 19 + [1, 0, 0, 1, 0]
    assert [run.id for run in client.runs(cause=first.cause)] == [runs[3].id, runs[0].id]
    assert client.runs(cause=first.cause, key="other") == client.failures("patient") == []
    page = client.ask(requests.ListFailures(offset=1, limit=1), Failures)
    assert (page.groups, page.total, page.ungrouped) == ([parse], 3, 0)
    with pytest.raises(rota.Refused, match="is no cause"):
        client.retry_many(cause="ValueError")

    broken.clear()
    runs[3].retry().wait()
    (left,) = client.ask(requests.ListFailures(cause=first.cause), Failures).groups
    assert (left.failed, left.run, left.last, left.trend) == (1, runs[0].id, first.first, first.trend)
    assert client.retry_many(cause=first.cause, dry_run=True) == client.retry_many(cause=first.cause) == 1
    assert client.failures() == [parse, second]


def test_a_retry_that_fails_again_keeps_the_time_at_which_its_cause_began(broken, start):
    node = start()
    run = node.client.submit("push", ["first"])
    run.wait()
    node.client.pause(job="push")
    run.retry()
    node.advance("2h")
    node.client.resume(job="push")
    run.wait()
    (group,) = node.client.failures()
    assert (node.seconds(group.first), node.seconds(group.last)) == (0, 2 * 3600)


def test_counts_follow_back_offs_cancels_successes_and_pruning(broken, start):
    node = start(config={"keep": "1d"})
    client = node.client
    runs = client.submit_many("patient", [["first"]] * 5)
    assert counts(client) == [("patient", 0, 5)]
    cause = client.failures()[0].cause
    runs[0].cancel()
    runs[1].retry()
    assert counts(client) == [("patient", 1, 3)]
    assert client.cancel_many(cause=cause, dry_run=True) == 3
    assert client.retry_many(cause=cause, state="scheduled", dry_run=True) == 3
    broken.clear()
    runs[2].retry()
    assert counts(client) == [("patient", 1, 2)]
    assert client.cancel_many(cause=cause) == 2
    assert counts(client) == [("patient", 1, 0)]
    runs[0].retry().wait()
    assert len(runs[0].attempts()) == 1
    node.advance("5d")
    assert (counts(client), client.runs()) == ([], [])
    node.advance("2m")
    assert node.rows("causes") == 0


def test_an_earlier_versions_failures_are_grouped_in_steps_across_a_restart(broken, start, monkeypatch):
    monkeypatch.setattr(failures, "_GROUPED_PER_STEP", 2)
    node = start()
    client = node.client
    runs = client.submit_many("push", [["first"], [None], ["second"]] * 4)
    client.submit("patient", ["first"])
    expected = sorted(counts(client))
    node.restart()
    node.sql("update runs set cause = null, failed_at = null", "delete from causes")
    node.sql("update backfill set before_id = 1000")
    node.restart()
    assert 0 < client.ask(requests.ListFailures(), Failures).ungrouped < 8
    runs[0].retry()
    node.restart()
    node.advance(1)
    assert client.ask(requests.ListFailures(), Failures).ungrouped == 0
    assert sorted(counts(client)) == expected == [("patient", 0, 1), ("push", 4, 0), ("push", 4, 0)]


def test_a_retry_takes_only_what_was_counted_and_the_latest_failure_is_the_last_to_end(broken, start):
    node = start()
    client = node.client
    timer = client.submit("push", ["first"], delay=10)
    early = client.submit_many("push", [["first"]] * 6)
    counted = count_within(client, "retry", RunFilter(job="push"))
    node.advance(10)
    assert [run.id for run in latest_failures(client, 5)][:1] == [timer.id]
    client.submit("push", ["first"]).wait()
    assert change_matches(client, "retry", counted.where).count == counted.count == len(early)
    node.advance(0)
    assert change_matches(client, "retry", counted.where).count == 0


def test_a_search_that_is_cut_short_says_how_far_it_got(broken, start, monkeypatch):
    monkeypatch.setattr(search, "LOOKED_AT_PER_STEP", 4)
    node = start()
    client = node.client
    named = client.submit("push", ["second"], unique="order:7")
    node.advance(60)
    client.submit_many("push", [[None]] * 9)
    client.submit("push", key="User:10", delay=60)
    page = find_within(client, RunFilter(error="too late"), 10, True, budget_s=0)
    assert (page.runs, page.before, page.reached) == ([], named.id + 7, node.now.timestamp())
    rest = find_within(client, RunFilter(error="too late", before=page.before), 10, True, budget_s=60)
    assert ([run.id for run in rest.runs], rest.before) == ([named.id], None)
    by_name = find_within(client, RunFilter(unique="order:7"), 10, True, budget_s=0)
    assert ([run.id for run in by_name.runs], by_name.before) == ([named.id], None)
    for job, key in [("pat ", "User:1"), ("PATEINT", "Usr:10")]:
        assert client.ask(requests.GetNearNames(job=job, key=key), NearNames) == NearNames(
            ["patient"], ["User:10"]
        )
    assert client.ask(requests.GetNearNames(job="billing", key="shop"), NearNames) == NearNames([], [])


def test_a_narrow_range_of_time_is_found_without_walking_the_runs_outside_it(broken, start, monkeypatch):
    monkeypatch.setattr(search, "LOOKED_AT_PER_STEP", 5)
    node = start()
    client = node.client
    timer = client.submit("push", ["first"], delay="1h")
    client.submit_many("push", [["first"]] * 20)
    node.advance("1h")
    inside = client.submit("push")
    node.advance("1h")
    client.submit_many("push", [["first"]] * 20)
    client.pause(job="patient")
    overdue = client.submit("patient", at=timer.info().due)
    where = RunFilter(since_ago=4000, until_ago=3000)
    page = find_within(client, where, 10, True, budget_s=0)
    assert ([run.id for run in page.runs], page.before) == ([overdue.id, inside.id, timer.id], None)
    counted = count_within(client, "retry", where, budget_s=0)
    assert (counted.count, counted.before) == (1, None)
    assert client.retry_many(since=4000, until=3000) == 1


def test_an_action_is_refused_once_the_run_is_not_as_expected(broken, start):
    client = start().client
    timer = client.submit("push", delay="30d")
    shown = {"id": timer.id, "expected_state": State.SCHEDULED}
    assert client.ask(requests.Cancel(**shown), bool)
    for kind in (requests.RetryRun, requests.Cancel, requests.Reschedule):
        with pytest.raises(rota.Refused, match="is cancelled by now, and not scheduled"):
            client.ask(kind(**shown), object)
    assert (timer.info().state, timer.info().attempts) == ("cancelled", 0)

    failing = client.submit("push", ["first"]).wait()
    retry = {"id": failing.id, "expected_state": State.FAILED, "expected_attempts": 1}
    client.ask(requests.RetryRun(**retry), object)
    client.run(failing.id).wait()
    with pytest.raises(rota.Refused, match="has had 2 attempts by now"):
        client.ask(requests.RetryRun(**retry), object)
