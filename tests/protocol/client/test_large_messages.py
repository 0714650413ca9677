"""Large requests and replies take turns, and every caller gets its own."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import rota
from rota_protocol.messages.requests import AskToSend, Submit
from rota_supervisor.scheduler.uploads import Uploads
from support.nodes import TIMEOUT_S

MB = 2**20


@pytest.fixture(scope="module")
def node(shared_project):
    shared_project.serve()
    return shared_project


def test_many_threads_send_and_read_large_values(node):
    def round_trip(number):
        value = bytes([number]) * (6 * MB)
        return node.client.submit("echo", [value]).result(2 * TIMEOUT_S) == value

    earlier = len(node.client.runs(job="echo", brief=True))
    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(round_trip, range(16))) == [True] * 16
    assert len(node.client.runs(job="echo", brief=True)) == earlier + 16


def test_many_tasks_on_one_connection_do_too(node):
    async def main():
        client = rota.AsyncClient(node.home, timeout=TIMEOUT_S)
        runs = await asyncio.gather(
            *(client.submit("echo", [bytes([n]) * (4 * MB)], delay="1h") for n in range(20))
        )
        return [info.args[0][-1] for info in await asyncio.gather(*(run.info() for run in runs))]

    assert asyncio.run(main()) == list(range(20))


def told(uploads, now, asking=(), sending=()):
    for channel in asking:
        uploads.note_question("peer", AskToSend(channel=channel.encode(), seq=1, size=20 * MB))
    for channel in sending:
        uploads.note_arrival(Submit(channel=channel.encode(), seq=1, job="job", calls=[]))
    return {asked.request.channel.decode(): answer.code for asked, answer in uploads.answers(now)}


def test_senders_go_in_order_and_only_a_few_at_once():
    uploads = Uploads()
    assert told(uploads, 0, asking="abcd") == {
        "a": "send",
        "b": "send",
        "c": "unavailable",
        "d": "unavailable",
    }
    assert told(uploads, 1, asking="dca") == {"c": "unavailable", "d": "unavailable"}
    assert told(uploads, 2, asking="a", sending="a") == {"c": "send"}


def test_a_sender_that_has_gone_loses_its_turn():
    uploads = Uploads()
    told(uploads, 0, asking="abcd")
    assert told(uploads, 4, asking="d") == {"d": "send"}
