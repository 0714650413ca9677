"""Charts and timelines, on each store."""

import pytest

import rota
from rota_protocol.messages import requests
from rota_protocol.messages.history import Chart, Spans
from rota_supervisor.core.reports import spans


@pytest.fixture
def node(app, start):
    def work(took_s=0, fails=False):
        print("working")
        node.advance(took_s)
        if fails:
            raise ValueError

    app.job(name="work")(work)
    app.job(name="patient", retries=1, backoff="1h")(work)
    return (node := start())


def chart(node, **which):
    return node.client.ask(requests.GetChart(**which), Chart)


def timeline(node, **which):
    return node.client.ask(requests.GetSpans(**which), Spans)


def totals(found):
    names = ("succeeded", "unsuccessful", "failed", "duration_sum_s", "lateness_sum_s")
    return [sum(getattr(period, name) for period in found.periods) for name in names]


def test_charts_outlive_restarts_and_tell_downtime_from_zero(node):
    client, began = node.client, node.now.timestamp()
    client.submit_many("work", [[2], [3, True]])
    assert totals(chart(node)) == [1, 1, 1, 5, 2]
    node.advance(595)
    client.submit("patient", [0, True])
    node.restart(downtime=300)
    node.restart()
    node.advance(100)
    for window_s, step_s in [(3600, 60), (86400, 1500)]:
        found = chart(node, window_s=window_s)
        assert (totals(found), found.step_s) == ([1, 2, 1, 5, 2], step_s)
        assert found.gaps == [(found.start, began), (began + 600, began + 900)]
        assert found.periods[-1].start <= found.now < found.periods[-1].start + step_s
    assert [period.start - began for period in chart(node).periods if period.unsuccessful] == [0, 600]
    assert totals(chart(node, job="work", window_s=86400)) == [1, 1, 1, 5, 2]
    node.advance("23h")
    assert totals(chart(node, window_s=86400, columns=24))[:3] == [1, 3, 2]
    assert (totals(chart(node)), chart(node).gaps) == ([0] * 5, [])
    node.advance("10d")
    assert (node.rows("periods"), node.rows("uptimes")) == (0, 1)


def test_a_time_in_which_the_machine_was_suspended_is_a_gap(node):
    node.advance(100)
    asleep = chart(node).now
    node.suspend(600)
    node.advance(1)
    assert chart(node).gaps[1:] == [(asleep, asleep + 601)]


def test_no_kind_of_run_crowds_another_out_of_the_timeline(node, monkeypatch):
    monkeypatch.setattr(spans, "_LOOKED_AT", 5)
    client = node.client
    keyed = client.submit("work", [1], key="user:1")
    backing_off = client.submit("patient", [1, True], key="user:2")
    node.advance(10)
    plain = client.submit_many("work", [[1]] * 8)
    given_up = client.submit_many("patient", [[1, True]] * 2)
    node.advance(20)
    for run in given_up + client.submit_many("work", [[]] * 8, delay=60, key="user:3"):
        run.cancel()
    node.restart()
    node.advance(10)

    found = timeline(node, which="keyed", limit=2)
    assert [(one.id, one.state, one.is_earlier) for one in found.spans] == [
        (backing_off.id, "failed", True),
        (keyed.id, "succeeded", False),
    ]
    assert found.cut_at is None
    assert found.workers[found.spans[0].worker].pool == "default"
    started = timeline(node, limit=4)
    assert [one.id for one in started.spans] == [run.id for run in reversed(plain + given_up)][:4]
    assert {one.ended - one.started for one in started.spans} == {1}
    assert started.cut_at == plain[-3].info().ended.timestamp()
    assert [one.id for one in timeline(node, until=node.began.timestamp() + 1).spans] == [keyed.id]

    of_job = timeline(node, which="ended", job="patient")
    assert [(one.state, one.started) for one in of_job.spans] == [("cancelled", None)] * 2
    assert of_job.cut_at is None
    assert timeline(node, which="keyed", job="work", limit=1).spans[0].id == keyed.id


def test_a_sleeping_workflow_is_not_counted_as_in_back_off(app, start):
    app.job(name="nap")(lambda: rota.sleep("nap", "1h"))
    client = start().client
    assert client.submit("nap").info().state == "scheduled"
    assert client.retry_many(state="scheduled", dry_run=True) == 0


def test_output_says_where_each_earlier_attempt_ends(node):
    run = node.client.submit("patient", [0, True])
    run.wait()
    run.retry().wait()
    part = node.client.ask(requests.GetOutput(id=run.id, with_attempts=True), requests.OutputPart)
    assert part.attempts == [(number, number * len("working\n")) for number in (1, 2, 3)]
    assert run.output() == "working\n" * 4
