"""Callers who are slow, leave early or say odd things."""

import asyncio
import socket

import httpx
import psutil

from rota_supervisor.gateways.web.api import json_bodies
from rota_supervisor.gateways.web.app import create_app
from support.nodes import until


def test_a_body_that_stalls_is_answered_408(site, monkeypatch):
    monkeypatch.setattr(json_bodies, "_BODY_TIMEOUT_S", 0.05)

    async def stalling():
        yield b"{"
        await asyncio.Event().wait()

    async def post():
        transport = httpx.ASGITransport(create_app(site.project.home))
        async with httpx.AsyncClient(transport=transport, headers=site.http.headers) as http:
            return await http.post(f"{site.url}/api/runs", content=stalling())

    response = asyncio.run(post())
    assert response.status_code == 408
    assert "did not arrive" in response.json()["error"]


def test_a_caller_who_leaves_during_a_wait_leaves_the_run_and_nothing_else(site):
    gateway, url = psutil.Process(site.client.status().gateways[0].pid), httpx.URL(site.url)
    body = '["left"]'
    head = f"Host: x\r\nAuthorization: Bearer {site.token}\r\nContent-Length: {len(body)}"
    with socket.create_connection((url.host, url.port)) as caller:
        caller.sendall(f"POST /api/jobs/held/trigger?wait HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        site.project.await_mark("start left")
    until(lambda: not any(link.raddr for link in gateway.net_connections("tcp")), "its socket to close")
    site.project.open_gate("left")
    site.project.await_mark("end left")
    assert "Traceback" not in site.project.log


def test_a_callers_own_words_do_not_make_a_403(site):
    site.api("POST /runs", {"job": "echo", "kwargs": {"only the node's owner may": 1}}, status=400)
