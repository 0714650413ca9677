"""More clients than the gateway has room for, and clients that stall. All on loopback, and bounded."""

import asyncio
import contextlib
import logging
import resource
import select
import socket
import time

import psutil
import pytest

from rota_protocol.client.aio import AsyncClient
from rota_supervisor.gateways import process
from rota_supervisor.gateways.web import health
from support.nodes import TIMEOUT_S, until
from support.sites import Site

DESCRIPTORS = 256
MANY_CLIENTS = 400

LIMITED = ["sh", "-c", f'ulimit -n {DESCRIPTORS} && exec "$@"', "sh"]
SHORT_TIMEOUTS = """
import sys
if "rota_supervisor.gateways.web" in sys.orig_argv:
    from rota_supervisor.gateways.web import server
    server.HEADERS_TIMEOUT_S = server.READER_TIMEOUT_S = 0.5
"""


@pytest.fixture(scope="module")
def site(shared_project):
    return Site(shared_project, under=LIMITED)


@pytest.fixture
def connect():
    """Opens a connection to a site, sends something and leaves it open until the test ends."""
    with contextlib.ExitStack() as streams:

        def opened(site, data=b""):
            stream = streams.enter_context(socket.socket())
            stream.settimeout(TIMEOUT_S)
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            stream.connect(("127.0.0.1", site.http.base_url.port))
            with contextlib.suppress(ConnectionError):
                stream.sendall(data)
            return stream

        yield opened


def request(site, line, rest="\r\n"):
    return f"{line} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {site.token}\r\n{rest}".encode()


def gateway(site):
    return psutil.Process(site.client.status().gateways[0].pid)


def connections(site):
    return [link for link in gateway(site).net_connections("tcp") if link.raddr]


def assert_quiet(site):
    assert site.client.status().gateways[0].restarts == 0
    assert "Traceback" not in site.project.log
    assert len(site.project.log.splitlines()) < 40


def test_waits_beyond_the_limit_are_refused_and_the_rest_is_served(site, connect):
    run = site.client.submit("echo", delay="1d")
    waiters = [connect(site, request(site, f"GET /api/runs/{run.id}?wait")) for _ in range(MANY_CLIENTS)]
    assert site.anonymous.get("/healthz").status_code == 200
    refused = site.http.post("/api/runs?wait", json={"job": "pid"})
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert (refused.json()["maybe_stored"], site.client.runs(job="pid")) == (False, [])
    site.api(f"POST /runs/{run.id}/cancel")
    statuses = [waiter.recv(12)[-3:] for waiter in waiters]
    assert set(statuses) == {b"200", b"503"}
    assert statuses.count(b"200") > DESCRIPTORS / 4
    assert_quiet(site)


@pytest.mark.parametrize(
    "data",
    [b"", b"GET / HTTP/1.1\r\nHost", b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"],
    ids=["silent", "unfinished", "idle"],
)
def test_clients_that_do_nothing_make_room(site, connect, data):
    run = site.client.submit("echo", delay="1d")
    waiter = connect(site, request(site, f"GET /api/runs/{run.id}?wait"))
    for _ in range(MANY_CLIENTS):
        connect(site, data)
    site.api(f"POST /runs/{run.id}/cancel")
    assert waiter.recv(12) == b"HTTP/1.1 200"
    assert_quiet(site)


def test_unfinished_bodies_leave_room_for_healthz(site, connect):
    for _ in range(MANY_CLIENTS):
        connect(site, request(site, "POST /api/runs", "Content-Length: 100000\r\n\r\n{"))
    assert site.anonymous.get("/healthz").status_code == 200
    assert_quiet(site)


def test_a_flood_of_bad_requests_logs_a_few_lines(site, connect):
    floods = [
        b"\x16\x03\x01 not HTTP\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: x\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n",
        b"POST /api/runs HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\nno chunk\r\n",
    ]
    for data in 50 * floods:
        assert connect(site, data).recv(10) == b"HTTP/1.1 4"
    answered = connect(site, b"POST /api/runs HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n")
    assert answered.recv(12) == b"HTTP/1.1 401"
    answered.sendall(b"no chunk\r\n")
    while answered.recv(4096):
        pass
    assert site.anonymous.get("/healthz").status_code == 200
    until(lambda: "more lines like this are left out" in site.project.log)
    assert_quiet(site)


def test_lines_that_were_left_out_are_counted(caplog, monkeypatch):
    log = logging.getLogger("flooded")
    log.addFilter(process.LogLimit())
    for number, now in enumerate([0] * 25 + [61]):
        monkeypatch.setattr(process.time, "monotonic", lambda now=now: now)
        log.warning("100%% bad: %d", number)
    assert caplog.messages[10:] == ["100% bad: 25 (15 earlier lines like this were left out)"]


def test_stalled_headers_and_readers_time_out_and_a_wait_does_not(project, connect):
    (project.folder / "sitecustomize.py").write_text(SHORT_TIMEOUTS)
    project.env["PYTHONPATH"] = str(project.folder)
    site = Site(project, under=["sh", "-c", 'ulimit -S -n 256 && exec "$@"', "sh"])
    assert gateway(site).rlimit(resource.RLIMIT_NOFILE)[0] > 256
    large, timer = site.client.submit("echo", ["x" * 2**22]), site.client.submit("echo", delay="1d")
    large.wait()
    waiter = connect(site, request(site, f"GET /api/runs/{timer.id}?wait"))
    readers = [connect(site, count * request(site, f"GET /api/runs/{large.id}")) for count in (1, 2)]
    for reader in readers:
        assert reader.recv(12) == b"HTTP/1.1 200"
    silent, trickling = connect(site), connect(site, b"GET / HTTP/1.1\r\nX: ")
    with contextlib.suppress(ConnectionError):
        until(lambda: trickling.sendall(b"x") or select.select([trickling], [], [], 0)[0])
    assert silent.recv(1) == b""
    until(lambda: len(connections(site)) == 1, "all but the waiter to be dropped")
    timer.cancel()
    assert waiter.recv(12) == b"HTTP/1.1 200"
    assert_quiet(site)


def test_unread_replies_take_bounded_memory(site, connect):
    run = site.client.submit("echo", ["x" * 6_000_000])
    run.wait()
    until(lambda: not connections(site))
    for _ in range(14):
        assert connect(site, request(site, f"GET /api/runs/{run.id}")).recv(12) == b"HTTP/1.1 200"
    until(lambda: len(connections(site)) < 10, timeout_s=20)


def test_healthz_learns_that_a_slow_scheduler_is_not_a_dead_one(site, monkeypatch):
    monkeypatch.setattr(health, "_LEAST_TIMEOUT_S", 0.05)
    monkeypatch.setattr(health, "_ASK_EVERY_S", 0)
    probe, status = health.Probe(AsyncClient(site.project.home)), AsyncClient.status

    async def slow_status(client):
        await asyncio.sleep(0.15)
        return await status(client)

    async def watch():
        assert await probe.fault() == "the scheduler does not answer"
        deadline = time.monotonic() + TIMEOUT_S
        while await probe.fault():
            assert time.monotonic() < deadline
            await asyncio.sleep(0.01)

    monkeypatch.setattr(AsyncClient, "status", slow_status)
    asyncio.run(watch())
