"""Many callers of `result()`: they are renewed seldom, and still hear of their runs at once."""

import asyncio

import pytest

import rota
from rota_protocol.client.channels import Channel
from rota_protocol.client.pending_request import PendingRequest, Route
from rota_protocol.messages import requests
from support.nodes import TIMEOUT_S, until


@pytest.mark.parametrize(
    ("calls", "caller", "hold_s"),
    [(1, None, 1), (199, None, 1), (1000, None, 10.5), (100_000, None, 60.5), (100_000, "worker/1", 10.5)],
)
def test_the_more_calls_a_process_has_under_way_the_longer_each_wait_is_held(calls, caller, hold_s):
    request = requests.WaitRun(id=1, caller=caller)
    PendingRequest(request, Channel(), Route("socket", str), 99.5, timeout_s=10, calls_under_way=range(calls))
    assert request.hold == hold_s


def test_long_waits_are_sent_again_to_a_new_scheduler(project, monkeypatch):
    monkeypatch.setattr(PendingRequest, "_hold_s", lambda *_: 10.0 * TIMEOUT_S)
    client = project.serve()
    runs = client.submit_many("echo", [[0], [1]], delay="1d")
    old = client.status().scheduler.pid

    async def wait_through_a_restart():
        other = rota.AsyncClient(project.home, timeout=TIMEOUT_S)
        waits = asyncio.gather(other.run(runs[0].id).result(), asyncio.to_thread(runs[1].result))
        await asyncio.to_thread(until, lambda: len(client.transport._channels.in_use) == 2)
        await other.status()
        project.kill(old)
        await asyncio.to_thread(until, lambda: client.status().scheduler.pid not in (old, None))
        for run in runs:
            await other.run(run.id).reschedule(delay=0)
        return await asyncio.wait_for(waits, TIMEOUT_S)

    assert asyncio.run(wait_through_a_restart()) == [0, 1]
