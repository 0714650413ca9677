"""The app inside a user's own."""

import asyncio
import re

import httpx
import pytest
from fastapi import FastAPI, HTTPException
from fastapi.responses import RedirectResponse

import rota
from rota.web import create_app
from rota_supervisor.store.sqlite.store import SqliteStore


@pytest.fixture
def node():
    app = rota.App()
    app.job(name="add")(lambda a, b: a + b)
    with rota.testing.Node(app) as node:
        yield node


def mounted(**options):
    host = FastAPI()
    host.mount("/admin/rota", options.pop("app", None) or create_app(**options))

    async def call(method, path, **given):
        transport = httpx.ASGITransport(host, raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport, base_url="http://shop.test") as http:
            return await http.request(method, f"/admin/rota{path}", **given)

    return lambda *request, **given: asyncio.run(call(*request, **given))


def is_staff(request):
    return request.cookies.get("user") == "staff"


async def is_staff_async(request):
    return is_staff(request)


@pytest.mark.parametrize("authorize", [is_staff, is_staff_async])
def test_the_hosts_own_check_decides(node, authorize):
    call, staff, body = mounted(authorize=authorize), {"Cookie": "user=staff"}, {"job": "add", "args": [1, 2]}
    assert call("POST", "/api/runs", json=body).status_code == call("GET", "/").status_code == 403
    assert (
        call("POST", "/api/runs", json=body, headers=staff | {"Origin": "http://x.test"}).status_code == 403
    )
    assert call("PUT", "/api/jobs/sh", json={"command": "true"}, headers=staff).status_code == 403
    assert node.client.runs() == []
    location = call("POST", "/api/runs", json=body, headers=staff).headers["location"]
    assert location == "/admin/rota/api/runs/1"
    assert call("GET", "/api/runs/1", headers=staff).json()["result"] == 3
    assert call("GET", "/healthz").status_code == 200


def test_a_check_may_redirect_and_one_that_breaks_admits_nobody(node):
    def to_login(request):
        raise HTTPException(303, headers={"Location": "/login"})

    response = mounted(authorize=to_login)("GET", "/")
    assert (response.status_code, response.headers["location"]) == (303, "/login")
    assert mounted(authorize=lambda request: RedirectResponse("/login"))("GET", "/").status_code == 403
    response = mounted(authorize=lambda request: 1 / 0)("GET", "/api/status")
    assert (response.status_code, response.json()["error"][:14]) == (500, "internal error")


def test_without_a_check_it_wants_the_token_and_without_a_token_admits_nobody(tmp_path):
    call = mounted(home=tmp_path)
    for shown in ("Bearer", "Bearer None"):
        assert call("GET", "/api/openapi.json", headers={"Authorization": shown}).status_code == 401
    (tmp_path / "token").write_text("secret\n")
    document = call("GET", "/api/openapi.json", headers={"Authorization": "Bearer secret"}).json()
    assert document["servers"] == [{"url": "/admin/rota"}]


def test_every_link_stays_under_the_mount(node):
    call = mounted(authorize=lambda request: True, endpoint="/")
    node.client.submit("add", [1, "two"], key="k").wait()
    assert call("GET", "/runs/1").json()["state"] == "failed"
    for path in ("/", "/ui/jobs", "/ui/runs", "/ui/runs/1"):
        links = set(re.findall(r'(?:href|data-post)="(/[^"]*)"', call("GET", path).text))
        assert len(links) > 4
        assert all(link.startswith("/admin/rota/") for link in links)


def test_one_app_holds_replies_on_one_event_loop_after_another(site):
    call = mounted(home=site.project.home, authorize=lambda request: True)
    for _ in range(2):
        assert (
            call("POST", "/api/runs?wait", json={"job": "echo", "delay": "50ms"}).json()["state"]
            == "succeeded"
        )


def test_a_store_that_takes_no_runs_is_the_nodes_fault_and_not_the_requests(node, monkeypatch):
    monkeypatch.setattr(
        SqliteStore, "refusal", property(lambda _: "the disk is full", lambda *_: None), raising=False
    )
    call = mounted(authorize=lambda request: True)
    response = call("POST", "/api/runs", json={"job": "add", "args": [1, 2]})
    assert (response.status_code, response.json()["error"]) == (503, "the disk is full")
    assert call("POST", "/api/runs", json={"job": "add"}).status_code == 400
    assert "the disk is full" in call("GET", "/").text


def test_with_no_node_the_answer_is_503(tmp_path):
    app = create_app(tmp_path, authorize=lambda request: True)
    app.state.client.timeout = 0.05
    call = mounted(app=app)
    response = call("POST", "/api/runs", json={"job": "add"})
    assert (response.status_code, response.json()["maybe_stored"]) == (503, False)
    page = call("GET", "/")
    assert (page.status_code, "no node is running" in page.text) == (503, True)


def test_only_host_names_our_origin_because_the_host_app_may_grant_preflights(node):
    headers = {"Origin": "http://x.test", "X-Forwarded-Host": "x.test", "Rota-Host": "x.test"}
    response = mounted(authorize=lambda request: True)("GET", "/api/status", headers=headers)
    assert (response.status_code, "must forward the Host header" in response.text) == (403, True)
