"""`expires`, `max_delay` and `unique_for`."""

import pytest

import rota


def test_an_expired_run_never_starts_frees_its_key_and_wakes_its_waiter(app, start, marks):
    marks.job(app, expires="1m", rate="1/h")
    marks.job(app, "other")
    node = marks.node = start()
    node.client.submit("push", ["first"]).result()
    stale = node.client.submit("push", ["stale"], key="k", delay=10)
    node.client.submit("other", ["behind"], key="k", delay=20)
    assert "it expires at 2027-01-04 00:01:10" in stale.why()
    with pytest.raises(rota.RunCancelled, match="Expired"):
        stale.result()
    node.advance("2h")
    assert (marks.times("stale"), marks.times("behind"), node.seconds(stale.info().ended)) == ([], [70], 70)
    stale.retry().result()


def test_a_back_off_does_not_extend_a_life_and_a_running_attempt_finishes(app, start, marks):
    marks.job(app, retries=1, backoff=100)
    node = marks.node = start()
    failing = node.client.submit("push", ["a"], {"then": "fail"}, expires=30)
    slow = node.client.submit("push", ["b"], {"takes": 50}, expires=30)
    node.advance(200)
    assert (failing.info().error.partition(":")[0], node.seconds(failing.info().ended)) == ("Expired", 30)
    assert (marks.times("a"), slow.info().state) == ([0], "succeeded")


def test_runs_expire_in_a_batch_and_while_the_node_is_down(app, start, marks):
    marks.job(app, expires=10)
    node = marks.node = start()
    for _ in range(9):
        node.client.submit("push").result()
    _, in_batch = node.client.submit_many("push", [["slow", 0, 20], ["b"]])
    node.advance(0)
    missed, moved = (node.client.submit("push", [shop], delay=5) for shop in "bc")
    moved.reschedule(delay=100)
    node.restart(downtime=50)
    node.advance(100)
    assert [run.info().state for run in (in_batch, missed, moved)] == ["cancelled", "cancelled", "succeeded"]
    assert marks.times("b") == []


def test_endless_replacing_submits_fire_by_max_delay(app, start, marks):
    marks.job(app)
    node = marks.node = start()
    for item in range(26):
        node.client.submit("push", ["a", item], unique="n", replace=True, delay=5, max_delay=10)
        node.advance(1)
    node.advance(100)
    assert (marks.times(), marks.items()) == ([10, 20, 30], [9, 19, 25])


def test_a_replaced_run_whose_time_is_up_keeps_its_place(app, start, marks):
    marks.job(app, limit=rota.Limit("api", rate="1/10s"))
    node = marks.node = start()
    node.client.submit("push")
    for item in range(15):
        node.client.submit("push", ["debounced", item], unique="n", replace=True, delay=5, max_delay=0)
        node.client.submit("push")
        node.advance(1)
    assert (marks.times("debounced"), marks.items("debounced")) == ([10], [9])


def test_unique_for_keeps_a_name_until_the_run_has_ended_and_the_time_has_passed(app, start, marks):
    marks.job(app, retries=1, backoff=100)
    marks.job(app, "other")
    node = marks.node = start(config={"keep": 1})
    quick = node.client.submit("push", unique="quick", unique_for=50)
    retried = node.client.submit("push", kwargs={"then": "fail"}, unique="retried", unique_for=10)
    node.advance(40)
    node.restart()
    with pytest.raises(rota.NotFound):
        quick.info()
    again = [node.client.submit("push", unique=name, replace=True) for name in ("quick", "retried")]
    assert [(run.id, run.existed) for run in again] == [(quick.id, True), (retried.id, True)]
    with pytest.raises(rota.Refused, match="of another job"):
        node.client.submit("other", unique="quick")
    node.advance(200)
    assert [node.client.submit("push", unique=name).existed for name in ("quick", "retried")] == [
        False,
        False,
    ]
    assert node.rows("reserved_names") == 0


def test_options_that_need_another_say_so(app, start, marks):
    marks.job(app)
    client = start().client
    for options, cause in [
        ({"max_delay": 1, "unique": "n"}, "max_delay needs replace"),
        ({"unique_for": 1}, "unique_for needs unique"),
        ({"expires": 0}, "a millisecond or more"),
    ]:
        with pytest.raises(rota.Refused, match=cause):
            client.submit("push", **options)
