"""What holds work back, and workflows' trees, on each store."""

import pytest

import rota
from rota_protocol.messages import requests
from rota_protocol.messages.history import Holdups, Tree
from rota_supervisor.core.reports import holdups
from rota_supervisor.core.workflows import tree


@pytest.fixture
def stuck(app):
    @app.job(key="user:{user}", ordered=True, retries=1, backoff="1d")
    def sync(user):
        raise ConnectionError

    return sync


def held(node, **which):
    return node.client.ask(requests.GetHoldups(**which), Holdups)


def test_the_longest_lines_and_the_throttled_values_are_named(app, stuck, start):
    @app.job(limit=rota.Limit("api", per="{shop}", rate="1/h"))
    def call(shop):
        if shop == "angry":
            raise rota.Throttled(600)

    @app.job
    def bare():
        raise rota.Throttled(60)

    node = start()
    runs = node.client.submit_many(stuck, [[1]] * 3 + [[2]] * 5 + [[3]])
    node.client.submit_many(call, [["busy"]] * 4 + [["angry"]] + [["calm"]])
    bare.submit()
    found = held(node)
    assert [(one.key, one.waiting, one.has_more, one.holder, one.state) for one in found.keys] == [
        ("user:2", 4, False, runs[3].id, "scheduled"),
        ("user:1", 2, False, runs[0].id, "scheduled"),
    ]
    assert [
        (one.job or one.value, one.waiting, one.throttled_until and round(one.throttled_until - found.now))
        for one in found.limits
    ] == [("bare", 1, 60), ("angry", 1, 600), ("busy", 3, None)]
    assert (found.blocked, found.is_sample) == (10, False)
    assert [one.key for one in held(node, limit=1).keys] == ["user:2"]


def test_among_too_many_to_count_a_sample_finds_the_long_line(stuck, start, monkeypatch):
    for name, value in {"COUNTED_WHOLE": 5, "_COUNTED": 20, "_LEAST_COUNTED": 3, "_PROBES": 10}.items():
        monkeypatch.setattr(holdups, name, value)
    node = start()
    node.client.submit_many(
        stuck, [[user] for _ in range(2) for other in range(10) for user in (other, "z", "z")]
    )
    found = held(node, limit=2)
    assert found.is_sample
    assert [(one.key == "user:z", one.has_more) for one in found.keys] == [(True, True), (False, False)]
    assert 3 < found.keys[0].waiting <= 20


def test_a_tree_has_times_waits_and_the_children_that_matter(app, start, monkeypatch):
    monkeypatch.setattr(tree, "_LOOKED_AT", 8)

    @app.job
    def part(number):
        if number == 11:
            raise ValueError
        if number >= 100:
            rota.sleep("nap", "1h")

    @app.job
    def order():
        rota.step("charge", lambda: node.advance(5))
        try:
            rota.gather("first", part, [[n] for n in range(12)])
        except rota.RunFailed:
            rota.receive("approval")
        rota.gather("second", part, [[n] for n in range(100, 110)])

    node = start()
    run = order.submit()

    def describe(**which):
        return node.client.ask(requests.GetTree(id=run.id, **which), Tree)

    charge, first, approval = describe(children=3).branches
    assert node.seconds(charge.step.ended) == first.children[0].started - node.began.timestamp() == 5
    assert [child.state for child in first.children] == ["succeeded", "succeeded", "failed"]
    assert (first.step.children, first.unfinished, first.is_awaited) == (12, 0, False)
    page = describe(limit=1)
    assert (page.branches, page.after, page.waits) == ([charge], 1, [approval])
    assert (approval.messages, approval.is_awaited) == (["approval"], True)

    run.send("approval")
    (second,) = describe(after=3).waits
    assert (second.unfinished, second.has_more_unfinished, second.children[0].steps) == (8, True, 1)
    run.cancel()
    assert describe().waits == []
    with pytest.raises(rota.NotFound):
        node.client.ask(requests.GetTree(id=10**6), Tree)
