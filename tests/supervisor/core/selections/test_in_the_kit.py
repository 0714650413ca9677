"""Filters, and retrying and cancelling by them, in the test kit on each store."""

import time
from datetime import datetime

import pytest

import rota
from rota_protocol.client.channels import Channel
from rota_protocol.messages import requests
from rota_protocol.messages.selections import Changed, RunFilter
from rota_supervisor.core.jobs import recurrence
from rota_supervisor.core.selections import bulk_changes
from rota_supervisor.store import scans


@pytest.fixture
def calls(app):
    """The job `push` fails with the text that it is given."""
    made = []

    def push(text=None, item=0):
        made.append(item)
        if text:
            raise ValueError(text)

    app.job(name="push")(push)
    app.job(name="patient", retries=1, backoff="1h")(push)
    return made


def ids(runs):
    return [run.id for run in runs]


def begin(node, action, **where):
    return node.client.ask(requests.ChangeRuns(action=action, where=RunFilter(**where)), Changed)


def test_error_is_plain_text_in_the_type_and_message(calls, start):
    client = start().client
    texts = ["HTTP 429", "100% full", "a_b", "Straße", "axb", None] * 4
    runs = client.submit_many("push", [[text] for text in texts])
    for wanted, text in [("http 429", "HTTP 429"), ("%", "100% full"), ("A_B", "a_b"), ("STRASSE", "Straße")]:
        expected = [run.id for run, own in zip(runs, texts, strict=True) if own == text]
        assert ids(client.runs(error=wanted)) == expected[::-1]
    assert len(client.runs(error="valueerror")) == 20
    assert "raise ValueError" in str(runs[0].info().error)
    assert client.runs(error="raise ValueError") == client.runs(error=".*") == []
    for limit in range(1, 21):
        assert ids(client.runs(error="Error", limit=limit)) == ids(client.runs("failed", limit=limit))


def test_large_errors_end_a_step_early_and_none_is_missed(calls, start):
    client = start().client
    client.submit_many("push", [[f"{'x' * 30_000} {n}"] for n in range(80)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rota_supervisor.core.selections.search.LOOKED_AT_PER_STEP", 1000)
        first = client.ask(requests.CountRuns(action="retry", where=RunFilter(error="x")), dict)
        assert 0 < first["count"] < 80
        assert len(client.runs(error="xx")) == client.retry_many(error="xx", dry_run=True) == 80


def test_times_go_by_the_end_or_else_the_due_time_on_the_nodes_clock(calls, start):
    node = start()
    client, old = node.client, node.client.submit("push")
    node.advance("2h")
    new, timer = client.submit("push"), client.submit("push", delay="1d")
    assert ids(client.runs(since="1h")) == [timer.id, new.id]
    assert ids(client.runs(until=3600)) == [old.id]
    assert ids(client.runs(since=new.info().ended, until=node.now.isoformat())) == [new.id]
    assert ids(client.runs(since=timer.info().due)) == [timer.id]


@pytest.mark.parametrize("most_merged", [1, 32])
def test_every_mix_of_filters_gives_what_a_plain_list_does(calls, start, monkeypatch, most_merged):
    monkeypatch.setattr(scans, "MOST_MERGED", most_merged)
    client = start().client
    for n in range(30):
        client.submit(("push", "patient")[n % 2], ["no" if n % 3 else None], key=f"k{n % 5}")
    everything = client.runs()
    for state in (None, "failed", "scheduled", "running"):
        for job in (None, "push"):
            for key in (None, "k1"):
                expected = [
                    run
                    for run in everything
                    if state in (None, run.state) and job in (None, run.job) and key in (None, run.key)
                ]
                assert client.runs(state, job, key, since="1d") == expected


def test_what_makes_no_sense_is_refused(calls, start):
    client = start().client
    for call, filters, cause in [
        (client.cancel_many, {}, "needs a filter"),
        (client.cancel_many, {"dry_run": True}, "needs a filter"),
        (client.cancel_many, {"error": ""}, "error is empty"),
        (client.cancel_many, {"state": "failed"}, "has ended"),
        (client.retry_many, {"state": "succeeded"}, "cannot be retried"),
        (client.retry_many, {"state": "faild"}, "'failed'"),
        (client.retry_many, {"since": "1h", "until": "2h"}, "later than until"),
        (client.retry_many, {"since": time.time()}, "30 years ago"),
        (client.runs, {"since": datetime.fromisoformat("2027-01-01")}, "naive"),
        (client.runs, {"until": "soon"}, "not a duration"),
    ]:
        with pytest.raises(rota.Refused, match=cause):
            call(**filters)


def test_a_retry_takes_each_run_once_and_keeps_a_keys_order(calls, start):
    node = start()
    client = node.client
    client.submit_many("push", [["429" if n % 4 else "500", n] for n in range(40)], key="one")
    assert client.retry_many(error="429", dry_run=True) == 30
    assert calls == list(range(40))
    assert client.retry_many(job="push", since="1h", error="429") == 30
    node.advance()
    assert calls[40:] == [n for n in range(40) if n % 4]


def test_cancelled_runs_and_those_in_back_off_are_retried_only_by_their_state(calls, start):
    node = start()
    client = node.client
    backing_off = client.submit("patient", ["no"])
    timer, cancelled = client.submit_many("push", [[], []], delay="1d")
    cancelled.cancel()
    node.advance()
    assert client.retry_many() == 0
    assert client.retry_many(state="scheduled") == client.retry_many(state="cancelled") == 1
    assert [run.info().state for run in (backing_off, timer, cancelled)] == [
        "failed",
        "scheduled",
        "succeeded",
    ]


def test_a_cancel_goes_on_without_its_caller_and_spares_later_runs(calls, start):
    node = start()
    node.client.submit_many("push", [[]] * 30, delay="1d")
    begun = begin(node, "cancel", job="push")
    later = node.client.submit("push", delay="1d")
    node._stop()  # the kit's own restart would first finish it
    node._start()
    assert 0 < node._store.history.counts()["cancelled"] < 30
    node._store.rollback()
    assert ids(node.client.runs("scheduled")) == [later.id]
    assert node.client.ask(requests.WaitSelection(selection=begun.selection), Changed).count == 30


def test_a_retry_spares_later_runs_that_fail_meanwhile(calls, start):
    node = start()
    node.client.submit_many("push", [["no"]] * 60)
    node.advance()
    begun = begin(node, "retry")
    later = node.client.submit("push", ["no"])
    assert node.client.ask(requests.WaitSelection(selection=begun.selection), Changed).count == 60
    assert later.info().attempts == 1


def test_a_resent_request_starts_no_second_one_and_their_number_is_bounded(calls, start, monkeypatch):
    monkeypatch.setattr(bulk_changes, "MAX_UNDER_WAY", 2)
    node = start()
    node.client.submit_many("push", [[]] * 90, delay="1d")
    request = requests.ChangeRuns(action="cancel", where=RunFilter(job="push"))
    assert len({node.call(request, 10, channel=Channel(b"mine", 0)) for _ in range(3)}) == 1
    assert begin(node, "cancel", job="push").selection == 2
    with pytest.raises(rota.Refused, match="under way already"):
        node.client.cancel_many(job="push")
    assert sum(node.client.ask(requests.WaitSelection(selection=n), Changed).count for n in (1, 2)) == 90
    with pytest.raises(rota.NotFound):
        node.client.ask(requests.WaitSelection(selection=3), Changed)


def test_occurrences_end_with_a_cancel_and_do_not_overlap_after_a_retry(app, start, monkeypatch):
    calls = []

    @app.job(tasks=list(range(5)))
    def nightly(item):
        calls.append(item)

    node = start()
    client, job = node.client, node.client.job("nightly")
    client.pause(job="nightly")
    for first in (0, 5, 10):
        job.trigger(range(first, first + 5))
    assert client.cancel_many(job="nightly") == 15
    assert (job.is_executing, job.info().last_outcome) == (False, "cancelled")
    monkeypatch.setattr(recurrence, "MAX_WAITING_TRIGGERS", 1)
    begun = begin(node, "retry", state="cancelled")
    done = client.ask(requests.WaitSelection(selection=begun.selection), Changed)
    assert (done.count, done.skipped) == (10, 5)
    assert "earlier occurrence" in client.run(client.runs("blocked")[0].id).why()
    client.resume(job="nightly")
    assert client.retry_many(state="cancelled", dry_run=True) == 5
    assert (calls, job.is_executing, job.info().last_outcome) == (list(range(10)), False, "cancelled")


def test_a_job_can_cancel_many(app, calls, start):
    @app.job
    def close_account():
        return rota.Client().cancel_many(key="user:7")

    client = start().client
    client.submit_many("push", [[]] * 20, key="user:7", delay="1d")
    assert client.submit("close_account").result() == 20


def test_a_cancel_catches_runs_that_workers_take_and_run_meanwhile(simulated):
    node = simulated(config={"pools": {"default": {"min": 2, "max": 2}}})
    node.earn_batches()
    runs = node.submit_many("job", range(60), takes=5)
    assert node.client.cancel_many(job="job") == 60
    node.advance(60)
    assert {run.info().state for run in runs} == {"cancelled"}
    assert len(node.marks) == 2


def test_the_kit_runs_no_job_between_the_steps(calls, start):
    node = start()
    node.client.submit_many("push", [[]] * 50)
    assert node.client.cancel_many(job="push") == 50
    node.advance()
    assert calls == []


def test_a_misspelt_job_does_not_pass_for_one_without_such_runs(start, calls):
    client = start().client
    for change in (client.retry_many, client.cancel_many):
        assert change(job="push") == 0
        with pytest.raises(rota.NotFound, match="did you mean 'push'"):
            change(job="pusch")
