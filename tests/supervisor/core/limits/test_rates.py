"""Limits and rates on a fake clock, judged by the jobs' own marks."""

import random

import pytest

import rota
from rota_supervisor.core.reports import place_in_line


def most_in_a_window(times, period_s):
    return max(sum(first <= other < first + period_s - 1e-6 for other in times) for first in times)


def submit(node, count, shop="a", job="push", **options):
    return node.client.submit_many(job, [[shop, item] for item in range(count)], **options)


def limit(**settings):
    return rota.Limit("api", per="{shop}", **settings)


def test_each_value_is_spaced_by_itself_across_jobs_and_in_order(app, start, marks):
    marks.job(app, limit=limit(rate="10/s"))
    marks.job(app, "pull", limit="api")
    node = marks.node = start()
    submit(node, 3)
    submit(node, 2, job="pull")
    submit(node, 2, "b")
    assert node.client.status().runs["blocked"] == 5
    node.advance(1)
    assert (marks.times("a"), marks.items("a")) == ([0, 0.1, 0.2, 0.3, 0.4], [0, 1, 2, 0, 1])
    assert marks.times("b") == [0, 0.1]
    node.advance(1)
    assert (node.rows("gates"), node.rows("wakeups")) == (0, 0)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"rate": "1/min"}, [0, 60, 120]),
        ({"rate": "1/s", "burst": 3}, [0, 0, 0, 1, 2]),
        ({"rate": "4/s", "burst": 3}, [0, 0, 0, 0.25, 1, 1, 1, 1.25]),
        ({"rate": ["3/min", "10/s"]}, [0, 0.1, 0.2, 60, 60.1, 60.2, 120]),
    ],
)
def test_bursts_and_several_rates(app, start, marks, settings, expected):
    marks.job(app, limit=limit(**settings))
    node = marks.node = start()
    submit(node, len(expected))
    node.advance("1h")
    assert marks.times() == expected


def test_a_jobs_own_rate_applies_on_top_and_values_take_turns(app, start, marks):
    marks.job(app, limit=limit(rate="2/s"), rate="4/s")
    marks.job(app, "alone", rate="1/s")
    node = marks.node = start()
    for shop in "abc":
        submit(node, 3, shop)
    submit(node, 2, "d", "alone")
    node.advance(5)
    assert [(at, shop) for at, shop, _ in marks if shop != "d"] == [(n / 4, "abc"[n % 3]) for n in range(9)]
    assert marks.times("d") == [0, 1]


def test_runs_that_waited_for_a_worker_do_not_start_together(app, start, marks):
    marks.job(app, limit=limit(rate="10/s"))
    node = marks.node = start()
    node.client.submit("push", ["busy"], {"takes": 5})
    submit(node, 3)
    node.advance(10)
    assert marks.times("a") == [5, 5.1, 5.2]


def test_a_run_that_a_slow_one_has_made_late_is_handed_back(app, start, marks):
    marks.job(app, limit=limit(rate="1/s", burst=2))
    node = marks.node = start()
    for shop in range(9):  # shows that the job is short, so that its runs travel in batches
        node.client.submit("push", [shop]).result()
    node.client.submit_many("push", [["slow", 0, 5], *(["a", item] for item in range(4))])
    node.advance(10)
    assert (marks.times("a"), marks.items("a")) == ([5, 5, 6, 7], [0, 1, 2, 3])


@pytest.mark.parametrize("event", ["restart", "step forward", "step back"])
def test_a_rate_holds_through(app, start, marks, event):
    marks.job(app, limit=limit(rate="1/min"))
    node = marks.node = start()
    submit(node, 3)
    node.advance(10)
    if event == "restart":
        node.restart()
    else:
        node.step_clock(3600 if event == "step forward" else -3600)
        node.advance(1)
        node.restart()
    node.advance(200)
    assert marks.times() == [0, 60, 120]


def test_retries_count_as_starts_and_a_claim_that_is_taken_back_does_not(app, start, marks):
    marks.job(app, limit=limit(rate="1/min"), retries=1, backoff=1)
    node = marks.node = start()
    node.client.submit("push").cancel()
    node.client.submit("push", kwargs={"then": "fail"})
    node.advance(100)
    assert marks.times() == [0, 60]


def test_concurrency_counts_runs_of_all_jobs_and_a_key_comes_first(app, start, marks):
    marks.job(app, limit=limit(concurrency=2), pool="one")
    marks.job(app, "pull", limit="api", pool="two")
    marks.job(app, "third", limit="api", pool="three", key="k")
    node = marks.node = start()
    runs = [node.client.submit(job, ["a", n, 10]) for n, job in enumerate(["push", "pull", "third", "third"])]
    seen = []

    @app.around_run
    def look():
        seen.append([run.info().state for run in runs])
        yield

    node.advance(100)
    assert marks.items() == [0, 1, 2, 3]
    assert seen[0] == ["running", "running", "blocked", "blocked"]
    assert max(states.count("running") + states.count("ready") for states in seen) == 2


def test_a_job_cannot_wait_for_a_run_that_needs_its_own_place(app, start):
    @app.job(limit=rota.Limit("one", concurrency=1))
    def nest(depth):
        return depth and nest.submit(depth - 1).result()

    start()
    with pytest.raises(rota.RunFailed, match="cannot go on until the waiting run has ended"):
        nest.submit(1).result()


def test_throttled_closes_one_value_which_resumes_spaced_and_in_order(app, start, marks):
    marks.job(app, limit=limit(rate="1/s", burst=3))
    node = marks.node = start()
    for shop in range(9):
        node.client.submit("push", [shop]).result()
    first, *_ = node.client.submit_many("push", [["a", 0, 0, 30], ["a", 1], ["b", 0], ["a", 2], ["a", 3]])
    node.advance(10)
    assert (first.info().state, "throttled until" in first.why()) == ("blocked", True)
    node.advance(100)
    assert (marks.times("a"), marks.items("a")) == ([0, 30, 31, 32, 33], [0, 0, 1, 2, 3])
    assert (marks.times("b"), first.info().attempts) == ([0], 2)


@pytest.mark.parametrize("options", [{}, {"limit": limit(rate="1/s")}], ids=["job", "value"])
def test_a_hold_lasts_a_day_at_most_and_a_retry_ends_it(app, start, marks, options):
    marks.job(app, **options)
    node = marks.node = start()
    node.client.submit("push", ["a", 0, 0, "3000d"])
    node.advance("2d")
    node.client.submit("push", ["a", 1, 0, "1h"])
    node.advance(10)
    behind = node.client.submit("push", ["a", 2])
    assert f"or until `rota retry {behind.id}`" in behind.why()
    behind.retry()
    node.advance(10)
    assert (marks.times()[:4], marks.items()) == ([0, 86400, 172800, 172810], [0, 0, 1, 1, 2])


def test_a_shorter_hold_never_replaces_a_longer_one(app, start, marks):
    marks.job(app, limit=limit(), pool="one")
    marks.job(app, "pull", limit="api", pool="two")
    node = marks.node = start()
    node.client.submit("push", ["a", 0, 1, 5])
    node.client.submit("pull", ["a", 1, 0, 60])
    node.advance(100)
    assert marks.times() == [0, 0, 60, 60]


def test_throttled_with_no_limit_closes_the_job(app, start, marks):
    marks.job(app)
    marks.job(app, "other")
    node = marks.node = start()
    node.client.submit_many("push", [["a", 0, 0, "1m"], ["a", 1]])
    node.advance(1)
    waiting = node.client.submit("push", ["a", 2])
    node.client.submit("other", ["b"])
    assert "the job is throttled until" in waiting.why()
    node.restart()
    node.advance(100)
    assert (marks.times("a"), marks.items("a"), marks.times("b")) == ([0, 60, 60, 60], [0, 0, 1, 2], [1])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"limit": limit(rate="1/s")}, [0, 10, 11, 12]),
        ({"limit": limit(rate="1/h")}, [0, 3600, 7200, 10800]),
        ({"limit": rota.Limit("renamed", per="{shop}", rate="1/5s")}, [0, 10, 15, 20]),
        ({"limit": rota.Limit("api", per="{item}", rate="1/min")}, [0, 60, 60, 60]),
        ({}, [0, 10, 10, 10]),
    ],
    ids=["raised", "lowered", "renamed", "another template", "removed"],
)
def test_a_deploy_strands_nothing(app, start, marks, options, expected):
    marks.job(app, limit=limit(rate="1/min"))
    node = marks.node = start()
    submit(node, 4)
    node.advance(10)
    marks.job(deployed := rota.App(), **options)
    node.restart(app=deployed)
    node.advance("1d")
    assert (marks.times(), marks.items()) == (expected, [0, 1, 2, 3])
    assert (node.rows("gates"), node.rows("wakeups")) == (0, 0)


def test_runs_that_were_stored_before_a_limit_go_by_it(app, start, marks):
    marks.job(app)
    node = marks.node = start()
    submit(node, 3, delay=10)
    submit(node, 2, "x" * 600, delay=10)
    marks.job(deployed := rota.App(), limit=limit(rate="1/s"))
    node.restart(app=deployed)
    node.advance(100)
    assert (marks.times("a"), marks.times("x" * 600)) == ([10, 11, 12], [10, 11])
    with pytest.raises(rota.Refused, match="limit must be 1 to 500"):
        submit(node, 1, "x" * 600)


def test_a_job_that_is_gone_gives_up_its_limit_and_keys_until_it_is_back(app, start, marks):
    marks.job(app, limit=limit(rate="1/s"))
    marks.job(app, "pull", limit="api")
    node = marks.node = start()
    submit(node, 3)
    node.client.submit("push", ["a", 3], key="k")
    node.client.submit("pull", ["a", 4], key="k")
    node.advance(0)
    marks.job(without := rota.App(), "pull", limit=limit(rate="1/s"))
    node.restart(app=without)
    node.advance(10)
    node.restart(app=app)
    node.advance(10)
    assert (marks.times(), marks.items()[:2]) == ([0, 1, 10, 11, 12], [0, 4])


def test_why_counts_a_line_only_so_far_and_says_so(app, start, marks, monkeypatch):
    monkeypatch.setattr(place_in_line, "MOST_COUNTED", 2)
    marks.job(app, limit=limit(rate="1/min"))
    node = marks.node = start()
    *_, second, _, last = submit(node, 5)
    assert "is number 2 in line, and starts at about 2027-01-04 00:02:00" in second.why()
    assert "is beyond number 2 in line, and starts after 2027-01-04 00:03:00" in last.why()


def test_why_names_the_limit_the_value_the_place_and_the_time(app, start, marks):
    marks.job(app, limit=limit(rate="1/min", concurrency=3))
    marks.job(app, "alone", rate="2/h")
    node = marks.node = start()
    why = submit(node, 4)[3].why()
    assert "limit 'api' for 'a' allows 1 per 1m and 3 at once; the run is number 3 in line" in why
    assert "starts at about 2027-01-04 00:03:00 UTC" in why
    assert (
        "rate is 2 per 1h; its next run starts at about 2027-01-04 00:30"
        in submit(node, 2, job="alone")[1].why()
    )


def test_no_window_is_exceeded_under_random_events(app, start, marks):
    marks.job(app, limit=limit(rate=["5/s", "20/10s"], burst=3), retries=1, backoff=0.1)
    node, choose, runs = start(), random.Random(1), []
    marks.node = node
    for _ in range(80):
        script = {"takes": choose.choice([0, 0, 0, 0.4]), "then": choose.choice([None] * 6 + ["fail", 0.7])}
        options = {"key": choose.choice([None, "k"]), "delay": choose.choice([0, 0, 1])}
        runs.append(node.client.submit("push", [choose.choice("ab")], script, **options))
        action = choose.randrange(12)
        if action == 0:
            choose.choice(runs).cancel()
        elif action == 1:
            node.restart()
        elif action < 4:
            choose.choice([node.client.pause, node.client.resume])(
                **choose.choice([{"job": "push"}, {"key": "k"}])
            )
        elif action < 8:
            node.advance(choose.random())
    node.client.resume(job="push")
    node.client.resume(key="k")
    node.advance(200)
    assert {run.info().state for run in runs} == {"succeeded", "cancelled"}
    for period_s, most in ((1, 5), (10, 20)):
        assert max(most_in_a_window(marks.times(shop), period_s) for shop in "ab") == most
    assert (node.rows("gates"), node.rows("wakeups"), node.rows("gate_holders")) == (0, 0, 0)


def test_why_names_the_run_that_has_the_turn_and_waits_for_something_else(app, start, marks):
    marks.job(app, limit=limit(rate="1/s"), rate="1/h")
    node = marks.node = start()
    node.client.submit("push", ["b"]).result()
    first, second = node.client.submit_many("push", [["a", 0], ["a", 1]])
    node.advance(10)
    assert f"behind run {first.id}, whose turn has come" in second.why()
    assert "the job's rate is 1 per 1h" in first.why()
