"""Both clients on the socket of a node: lost messages, and no node at all."""

import asyncio
import contextlib
import inspect
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest
import zmq

import rota
from rota_protocol.system.home import reachable
from support.nodes import until


@pytest.fixture(scope="module")
def client(shared_project):
    return shared_project.serve()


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
