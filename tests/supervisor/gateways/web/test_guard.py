"""Who gets in, and what even they cannot do."""

import re
import socket

import pytest

from rota_protocol.messages.work import ONE_OFF_JOB
from support.nodes import TIMEOUT_S

PAGES = ["/", "/ui/timeline", "/ui/jobs", "/ui/runs", "/ui/runs/1", "/metrics"]
PAGES += ["/ui/failures", "/ui/waiting", "/ui/find?q=1", "/ui/job?name=yearly", "/ui/services"]
ACTIONS = ["/ui/actions/cancel", "/ui/actions/trigger"]


@pytest.fixture(scope="module")
def routes(site):
    """Every route of the API, aimed at a run and a job that exist."""
    run = site.client.submit("echo", delay="1d")
    return [
        (method.upper(), path.replace("{id}", str(run.id)).replace("{name}", "yearly"))
        for path, methods in site.api("GET /openapi.json")["paths"].items()
        for method in methods
    ]


def snapshot(site):
    return site.client.runs(), site.client.jobs()


def test_only_healthz_is_open(site, routes):
    before = snapshot(site)
    for method, path in [
        *routes,
        *(("POST", path) for path in ACTIONS),
        *(("GET", path) for path in [*PAGES, "/docs", "/healthz/", "/api/healthz"]),
    ]:
        response = site.anonymous.request(method, path)
        assert (response.status_code, response.headers["www-authenticate"]) == (401, 'Bearer realm="rota"'), (
            path
        )
        assert "yearly" not in response.text
    assert snapshot(site) == before
    assert site.anonymous.get("/healthz").json() == {"status": "ok"}


def test_only_the_whole_token_in_its_header_admits(site):
    token = site.token
    for shown in (
        "Bearer",
        f"Bearer {token[:-1]}",
        f"Bearer {token}x",
        token,
        f"Basic {token}",
        b"Bearer \xe9",
    ):
        assert site.anonymous.get("/api/status", headers={"Authorization": shown}).status_code == 401
    assert site.anonymous.get(f"/?token={token}", headers={"Cookie": f"token={token}"}).status_code == 401
    assert site.anonymous.get("/api/status", headers={"Authorization": f"bearer  {token}"}).status_code == 200


def test_no_get_changes_anything(site, routes):
    before = snapshot(site)
    for path in [*PAGES, *ACTIONS, *(path for _, path in routes)]:
        assert site.http.get(path).status_code in (200, 404, 405)
    assert snapshot(site) == before


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://example.com"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}],
    ids=str,
)
def test_another_origin_is_refused_even_with_the_token(site, routes, headers):
    before = snapshot(site)
    for method, path in [*routes, ("OPTIONS", "/api/runs")]:
        response = site.http.request(method, path, headers=headers)
        assert response.status_code == 403
        assert "access-control-allow-origin" not in response.headers
    assert snapshot(site) == before


def test_our_own_origin_and_a_link_from_elsewhere_are_let_in(site):
    assert site.http.post("/api/jobs/yearly/enable", headers={"Origin": site.url}).status_code == 200
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    response = site.http.get("/", headers=link)
    assert response.status_code == 200
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
    assert site.http.post("/api/jobs/yearly/disable", headers=link).status_code == 403


@pytest.mark.parametrize("name", ["new", "greet", "echo"])
@pytest.mark.parametrize(
    "option",
    [
        {"command": ["true"]},
        {"command": None},
        {"env": {"A": "b"}},
        {"cwd": "/"},
        {"params": ["a"]},
        {"next_delay": "os:getpid"},
    ],
    ids=str,
)
def test_nobody_can_choose_the_code_that_runs(site, name, option):
    before = site.client.jobs()
    options = option | ({"method": "greet"} if name == "new" else {})
    assert "only the node's owner" in site.api(f"PUT /jobs/{name}", options, 403)["error"]
    assert site.client.jobs() == before


def test_nor_by_a_one_off_program_a_method_or_the_owners_added_job(site):
    site.api("POST /runs", {"job": ONE_OFF_JOB, "kwargs": {"argv": ["true"], "cwd": "/"}}, 403)
    site.api(f"POST /jobs/{ONE_OFF_JOB}/trigger", [{"argv": ["true"], "cwd": "/"}], 404)
    for method in (ONE_OFF_JOB, "os:getpid", "os.getpid"):
        assert "method names no job" in site.api("PUT /jobs/new", {"method": method}, 400)["error"]
    site.api("POST /runs", {"job": "greet", "kwargs": {"name": "a", "argv": ["true"]}}, 400)
    site.client.add_job("owned", command="true")
    site.api("PUT /jobs/owned", {"method": "echo"}, 403)
    site.api("DELETE /jobs/owned", status=403)


def test_a_declared_program_can_be_run_and_its_arguments_stay_text(site):
    run = site.api("POST /runs?wait", {"job": "greet", "kwargs": {"name": "$(echo a); {name}"}}, 201)
    assert site.http.get(f"/api/runs/{run['id']}/output").text == "$(echo a); {name}\n"


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 1000000000\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n100001\r\n" + b" " * 0x100001,
    ],
    ids=["declared", "chunked"],
)
def test_a_large_body_is_refused_before_its_end(site, rest):
    with socket.create_connection(("127.0.0.1", site.http.base_url.port), TIMEOUT_S) as stream:
        stream.sendall(
            f"POST /api/runs HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {site.token}\r\n".encode()
        )
        stream.sendall(rest)
        assert re.match(rb"HTTP/1.1 413", stream.recv(1000))
