"""Messages, in the test kit on each store."""

import asyncio

import pytest

import rota
from rota_supervisor.core.workflows import messages


def test_messages_are_received_in_order_whenever_they_were_sent(app, start):
    @app.job
    def flow():
        return [rota.receive("item") for _ in range(4)] + [rota.receive("stop", "item")]

    node = start()
    run = flow.options(unique="flow:7").submit()
    run.send("item", None)
    run.send("item", 2)
    assert (run.info().state, "waits for the message 'item'" in run.why()) == ("blocked", True)
    run.send("stop", "now")
    for value in (3, 4, 5):
        assert node.client.send("item", value, unique="flow:7") == [run.id]
    assert run.result() == [None, 2, 3, 4, ["stop", "now"]]
    with pytest.raises(rota.Refused, match="has ended"):
        run.send("item")
    with pytest.raises(rota.NotFound, match="no unfinished run"):
        node.client.send("item", unique="flow:7")


@pytest.mark.parametrize(("sent_after_s", "expected"), [(9, ["paid", "timeout"]), (11, ["timeout", "paid"])])
def test_a_timeout_or_a_message_is_the_same_on_each_replay(app, start, calls, sent_after_s, expected):
    def receive():
        try:
            return rota.receive("paid", timeout=10)
        except TimeoutError:
            return "timeout"

    @app.job
    def flow():
        first = calls(receive())
        rota.sleep("nap", 100)
        return [first, receive()]

    node = start()
    run = flow.submit()
    node.advance(0)
    node.client.pause(job="flow")
    node.advance(sent_after_s)
    run.send("paid", "paid")
    node.advance(5)
    node.client.resume(job="flow")
    assert (run.result(), set(calls)) == (expected, {expected[0]})


def test_a_message_does_not_cut_a_back_off_or_a_sleep_short(app, start, calls):
    @app.job(retries=1, backoff=100)
    def flow():
        calls(rota.current().attempt)
        rota.sleep("nap", 10)
        if rota.current().attempt == 1:
            raise ValueError
        return [rota.receive("go"), rota.receive("go")]

    node = start()
    run = flow.submit()
    for value in (1, 2):
        node.advance(6)
        run.send("go", value)
    node.advance(6)
    assert calls == [1, 1]
    assert run.result() == [1, 2]


def test_tasks_that_receive_one_name_keep_their_own_messages_on_each_replay(app, start, calls):
    async def branch(name, delay_s):
        await rota.sleep_async(f"nap {name}", delay_s)
        values = [await rota.receive_async("item") for _ in range(2)]
        return values, await rota.step_async(f"use {name}", calls, values)

    @app.job
    async def flow():
        found = await asyncio.gather(branch("late", 100), branch("early", 1))
        await rota.sleep_async("end", 1)
        return found

    start()
    run = flow.submit()
    for value in range(4):
        run.send("item", value)
    assert "4 unread messages" in run.why()
    assert run.result() == [[[2, 3], [2, 3]], [[0, 1], [0, 1]]]


def test_a_mailbox_is_bounded(app, start, monkeypatch):
    monkeypatch.setattr(messages, "MAX_UNREAD", 2)
    app.job(name="flow")(lambda: None)
    run = start().client.submit("flow", delay=5)
    with pytest.raises(rota.Refused, match="over the limit of 1 MB"):
        run.send("large", b"x" * 2**20)
    run.send("a")
    run.send("b")
    with pytest.raises(rota.Refused, match=r"mailbox of run \d+ is full"):
        run.send("c")
