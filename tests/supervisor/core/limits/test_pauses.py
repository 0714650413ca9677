import pytest

import rota


@pytest.mark.parametrize("paused", [{"job": "push"}, {"pool": "mail"}, {"key": "user:a"}], ids=str)
def test_a_pause_keeps_submits_and_their_order_through_a_restart(app, start, marks, paused):
    marks.job(app, key="user:{shop}", pool="mail")
    marks.job(app, "other")
    node = marks.node = start()
    handed_out = node.client.submit("push", ["a", 0])
    assert [node.client.pause(**paused), node.client.pause(**paused)] == [True, False]
    node.client.submit_many("push", [["a", 1], ["a", 2]])
    node.client.submit("other", ["b"])
    node.advance(10)
    node.restart()
    node.advance(10)
    assert node.client.pauses() == node.client.status().pauses == [rota.Pause(node.began, **paused)]
    ((kind, name),) = paused.items()
    assert f"{kind} '{name}' has been paused since" in handed_out.why()
    assert [node.client.resume(**paused), node.client.resume(**paused)] == [True, False]
    node.advance(0)
    assert (marks.times("a"), marks.items("a"), marks.times("b")) == ([20] * 3, [0, 1, 2], [0])
    assert (handed_out.info().attempts, node.client.pauses(), node.rows("gates")) == (1, [], 0)


def test_a_pause_stops_the_rest_of_a_batch(app, start):
    done = []

    @app.job
    def step(n):
        done.append(n)
        if n == 52:
            rota.Client().pause(job="step")

    node = start()
    for first in (0, 50):
        node.client.submit_many("step", [[n] for n in range(first, first + 50)])
        node.advance(1)
    assert done == list(range(53))


def test_a_paused_job_lets_others_have_its_limit_and_comes_back_in_order(app, start, marks):
    marks.job(app, limit=rota.Limit("api", rate="1/s", concurrency=1))
    marks.job(app, "pull", limit="api")
    node = marks.node = start()
    node.client.submit_many("push", [["a", n] for n in range(3)])
    node.client.submit_many("pull", [["b", n] for n in range(2)])
    node.client.pause(job="push")
    node.advance(10)
    node.client.resume(job="push")
    node.advance(10)
    assert (marks.times("b"), marks.times("a"), marks.items("a")) == ([0, 1], [10, 11, 12], [0, 1, 2])


@pytest.mark.parametrize("schedule", [{"interval": 60}, {"cron": "* * * * *", "missed": "all"}], ids=str)
def test_a_paused_schedule_does_not_pile_up(app, start, marks, schedule):
    marks.job(app, **schedule)
    node = marks.node = start()
    node.advance(1)
    node.client.pause(job="push")
    marks.clear()
    node.advance("10m")
    assert "paused" in node.client.job("push").why()
    node.client.resume(job="push")
    node.advance(30)
    assert marks.times() == [601]


def test_a_pause_must_name_one_thing_that_exists(app, start, marks):
    marks.job(app)
    client = start().client
    for given, cause in [
        ({}, "name one"),
        ({"job": "push", "key": "k"}, "name one"),
        ({"job": "psuh"}, "did you mean 'push'"),
        ({"pool": "defualt"}, "did you mean 'default'"),
        ({"key": ""}, "1 to 500"),
    ]:
        for call in (client.pause, client.resume):
            with pytest.raises(rota.Refused, match=cause):
                call(**given)
