"""Both clients: threads, fork, event loops, lost messages, and no node at all."""

import asyncio
import contextlib
import inspect
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import msgpack
import psutil
import pytest
import zmq

import rota
from rota_protocol.system.home import reachable
from support.nodes import until

APP = """
@app.job
def counted(n):
    return n

@app.job
def broken():
    print("about to")
    raise KeyError

@app.job(interval="1h", group="g")
def hourly():
    return "ran"
"""
FORKS = """
import asyncio, os, rota

client = rota.Client(timeout=30)
assert client.submit("echo", [0]).result() == 0

async def ask(n):
    return await (await rota.AsyncClient(timeout=30).submit("echo", [n])).result()

children = []
for n in range(1, 4):
    if (pid := os.fork()) == 0:
        assert [client.submit("echo", [[n, m]]).result() for m in range(20)] == [[n, m] for m in range(20)]
        assert asyncio.run(ask(n)) == n
        client.close()
        raise SystemExit
    children.append(pid)
assert [client.submit("echo", [m]).result() for m in range(20)] == list(range(20))
assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]
"""


@pytest.fixture(scope="module")
def client(shared_project):
    return shared_project.serve(APP)


@contextlib.contextmanager
def relay(project, home, drop):
    """Stands in `home` for the project's node. Gives the requests seen; `drop(n)` loses the nth reply."""
    home.mkdir()
    context, seen, is_over = zmq.Context(), [], threading.Event()
    front, back = context.socket(zmq.ROUTER), context.socket(zmq.DEALER)
    front.bind(f"ipc://{reachable(home / 'rota.sock')}")
    back.connect(f"ipc://{reachable(project.home / 'rota.sock')}")

    def forward():
        while not is_over.is_set():
            if front.poll(10):
                peer, frame = front.recv_multipart()
                if not frame:  # a new connection's probe
                    continue
                seen.append(msgpack.unpackb(frame))
                back.send(frame)
                reply = back.recv()
                if not drop(len(seen)):
                    front.send_multipart([peer, reply])

    thread = threading.Thread(target=forward, daemon=True)
    thread.start()
    try:
        yield seen
    finally:
        is_over.set()
        thread.join()
        context.destroy(linger=0)


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(24) as threads:
        results = list(threads.map(lambda n: client.submit("echo", [n]).result(30), range(300)))
    assert results == list(range(300))


def test_a_client_works_on_both_sides_of_a_fork(client, shared_project):
    assert shared_project.spawn(sys.executable, "-c", FORKS).wait(60) == 0


def test_a_client_per_request_leaks_no_connection(client, shared_project):
    client.status()
    before = psutil.Process().num_fds()
    for _ in range(50):
        rota.Client(shared_project.home).status()
        asyncio.run(rota.AsyncClient(shared_project.home).status())
    assert psutil.Process().num_fds() < before + 25  # other tests' sockets come and go as they reconnect


@pytest.mark.parametrize("is_async", [False, True])
def test_a_resent_submit_is_stored_once(client, shared_project, tmp_path, is_async):
    with relay(shared_project, tmp_path / "relay", drop=lambda n: n < 3) as seen:
        kind = rota.AsyncClient if is_async else rota.Client
        run = kind(tmp_path / "relay", 30).submit("echo", key=f"resent {is_async}")
        run = asyncio.run(run) if is_async else run
    assert len(seen) >= 3
    assert [info.id for info in client.runs(key=f"resent {is_async}")] == [run.id]


def test_an_unanswered_submit_may_have_been_stored(client, shared_project, tmp_path):
    with relay(shared_project, tmp_path / "relay", drop=lambda n: n > 1):
        impatient = rota.Client(tmp_path / "relay", 30)
        impatient.status()
        impatient.timeout = 0.1
        with pytest.raises(rota.Unavailable, match="may have been stored") as raised:
            impatient.submit("echo", key="unanswered")
        assert raised.value.maybe_stored
        assert len(until(lambda: client.runs(key="unanswered"))) == 1


def test_a_result_is_pushed_not_polled(client, shared_project, tmp_path):
    with relay(shared_project, tmp_path / "relay", drop=lambda n: False) as seen:
        run = client.submit("echo", [1], delay="400ms")
        start = time.monotonic()
        assert rota.Client(tmp_path / "relay", 30).run(run.id).result() == 1
    assert len(seen) <= 1 + int(time.monotonic() - start)


@pytest.mark.parametrize("is_async", [False, True])
def test_with_no_node_a_call_says_how_to_start_one(tmp_path, is_async):
    with pytest.raises(rota.Unavailable, match=r"`rota serve` \(nothing was stored\)") as raised:
        if is_async:
            asyncio.run(rota.AsyncClient(tmp_path, 0.1).submit("echo"))
        else:
            rota.Client(tmp_path, 0.1).submit("echo")
    assert not raised.value.maybe_stored
    assert list(tmp_path.iterdir()) == []


def test_a_call_waits_for_a_node_but_one_that_gave_up_is_never_delivered(project):
    project.write()
    with pytest.raises(rota.Unavailable):
        rota.Client(project.home, 0.05).submit("echo", ["gave up"])
    project.launch()
    assert project.client.submit("echo", ["waited"]).result(30) == "waited"
    assert [run.args for run in project.client.runs()] == [["waited"]]


def test_a_wait_lasts_through_a_restart_of_the_node(project):
    run = project.serve().submit("echo", [1], delay="1h")
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(run.result, 60)
        project.stop()
        with pytest.raises(rota.Unavailable):
            rota.Client(project.home, 0.1).run(run.id).result()
        project.start()
        run.reschedule()
        assert waiting.result() == 1


def test_a_process_whose_folder_was_deleted_still_finds_a_named_home(
    client, shared_project, tmp_path, monkeypatch
):
    (release := tmp_path / "release").mkdir()
    monkeypatch.chdir(release)
    release.rmdir()
    with pytest.raises(rota.Refused, match="working folder has been deleted"):
        rota.Client()
    monkeypatch.setenv("ROTA_HOME", str(shared_project.home))
    assert rota.Client().status().pid == shared_project.node.pid


def test_submit_many_stores_all_or_none(client):
    for bad in ([1, 2], {"m": 1}, [{1}], 5):
        with pytest.raises(rota.Refused, match="call 2"):
            client.submit_many("counted", [[0], {"n": 1}, bad])
    assert client.runs(job="counted") == []
    assert client.submit_many("counted", []) == []
    runs = client.submit_many("counted", iter([[0], (1,), {"n": 2}, MappingProxyType({"n": 3})]))
    assert [run.result(30) for run in runs] == [0, 1, 2, 3]


def test_runs_filters_and_pages_newest_first(client):
    ids = [run.id for run in client.submit_many("echo", [[]] * 2500, key="7", delay="1h")][::-1]
    assert [run.id for run in client.runs(key="7")] == ids[:100]
    assert [run.id for run in client.runs("scheduled", "echo", 7, limit=9999)] == ids
    assert [run.id for run in client.runs(key="7", limit=2, before=ids[4])] == ids[5:7]
    assert client.runs(rota.State.FAILED, key="7") == []


def test_errors_cross_processes_whole(client):
    with pytest.raises(rota.Error) as raised:
        client.submit("broken").result(30)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy), copy.info) == (rota.RunFailed, str(raised.value), raised.value.info)


@pytest.mark.parametrize(
    ("blocking", "awaited"),
    [
        (rota.Client, rota.AsyncClient),
        (rota.Run, rota.AsyncRun),
        (rota.JobHandle, rota.AsyncJobHandle),
        (rota.Group, rota.AsyncGroup),
    ],
)
def test_the_async_client_has_the_same_calls(blocking, awaited):
    def calls(kind):
        return {
            name: inspect.isfunction(member)
            and [(p.name, p.kind, p.default) for p in inspect.signature(member).parameters.values()]
            for name, member in inspect.getmembers(kind)
            if not name.startswith("_")
        }

    assert calls(awaited) == calls(blocking)


def test_the_async_client_from_end_to_end(client, shared_project):
    async def main():
        async with rota.AsyncClient(shared_project.home, 30) as node:
            runs = await asyncio.gather(*(node.submit("echo", [n]) for n in range(1200)))
            assert await asyncio.gather(*(run.result() for run in runs)) == list(range(1200))

            (later,) = await node.submit_many("broken", [[]], delay="1h")
            with pytest.raises(TimeoutError):
                await later.result(0.01)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(later.result(), 0.01)
            assert "not due" in await later.why()
            await later.reschedule(delay="2h")
            assert await later.cancel()
            await later.retry()
            with pytest.raises(rota.RunFailed):
                await node.run(later.id).result()
            assert (await later.output()).startswith("about to\n")
            assert await node.runs("failed", limit=1) == [await later.info()]

            job = await node.add_job("daily", method="hourly", cron="@daily", group="g")
            await job.disable()
            assert (await job.status, await job.next_due, await job.is_executing) == ("inactive", None, False)
            await node.group("g").enable()
            assert [await run.result() for run in await node.group("g").trigger()] == ["ran", "ran"]
            await job.wait()
            await job.remove()
            assert "daily" not in [job.name for job in await node.jobs()]

    asyncio.run(main())


def test_event_loops_in_several_threads_share_a_client(client, shared_project):
    node = rota.AsyncClient(shared_project.home, 30)

    async def main(n):
        runs = await asyncio.gather(*(node.submit("echo", [n]) for _ in range(20)))
        return {await run.result() for run in runs}

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda n: asyncio.run(main(n)), range(8))) == [{n} for n in range(8)]
