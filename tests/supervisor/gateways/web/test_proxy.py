"""The gateway behind nginx, under a prefix."""

import html
import re
from urllib.parse import urljoin

import pytest

from support.nginx import LOCATIONS

WORKING = [prefix for prefix in LOCATIONS if prefix != "kept-unnamed"]
FORWARDING_HOST = ["deep/http-host", "forwarded-host", "api", "kept"]


@pytest.fixture(scope="module")
def run(site):
    return site.client.submit_many("echo", [[1], [2]], delay="1d")[1]


@pytest.mark.parametrize("prefix", WORKING)
def test_every_link_stays_under_the_prefix(site, nginx, run, prefix):
    root, links = f"{nginx}/{prefix}/", set()
    for path in ("", "ui/jobs", "ui/runs?state=scheduled", f"ui/runs/{run.id}", "ui/no/such/page"):
        found = re.findall(
            r'(?:href|action|data-post|data-output|data-root)="(?!data:)([^"]*)"',
            site.http.get(root + path).text,
        )
        links |= {urljoin(root + path, html.unescape(link)) for link in found}
    assert {root, f"{root}ui/runs/{run.id}", f"{root}ui/actions/cancel"} <= links
    assert all(re.fullmatch(rf"{root}(\?.*|ui/.*|api/.*)?", link) for link in links), links

    stored = site.http.post(f"{root}api/runs", json={"job": "echo"})
    assert stored.url.join(stored.headers["location"]) == f"{root}api/runs/{stored.json()['id']}"
    first = site.http.get(f"{root}api/runs?limit=1")
    assert str(first.url.join(first.links["next"]["url"])).startswith(f"{root}api/runs?limit=1&before=")
    document = site.http.get(f"{root}api/openapi.json")
    assert str(document.url.join(document.json()["servers"][0]["url"])).rstrip("/") == root.rstrip("/")
    assert site.anonymous.get(f"{root}healthz").status_code == 200
    assert site.anonymous.get(f"{root}api/runs").status_code == 401


@pytest.mark.parametrize("prefix", WORKING)
def test_our_origin_is_let_in_or_told_what_to_forward_and_no_other_is(site, nginx, prefix):
    url = f"{nginx}/{prefix}/api/jobs/yearly/enable"
    response = site.http.post(url, headers={"Origin": nginx})
    assert response.status_code == (200 if prefix in FORWARDING_HOST else 403)
    assert response.is_success or "proxy_set_header Host $http_host" in response.json()["error"]
    as_the_dashboard = {"Rota-Host": nginx.removeprefix("http://")}
    assert site.http.post(url, headers=as_the_dashboard | {"Origin": nginx}).status_code == 200
    for origin in ("http://example.com", "http://127.0.0.1:1", "null", "http://"):
        assert site.http.post(url, headers=as_the_dashboard | {"Origin": origin}).status_code == 403
    assert site.http.post(url, headers=as_the_dashboard | {"Sec-Fetch-Site": "same-site"}).status_code == 403


def test_another_origin_gets_no_leave_to_send_the_headers_that_name_the_host(site):
    preflight = {"Origin": "http://example.com", "Access-Control-Request-Method": "POST"}
    preflight["Access-Control-Request-Headers"] = "rota-host,x-forwarded-host"
    for http in (site.http, site.anonymous):
        response = http.options("/api/runs", headers=preflight)
        assert response.status_code in (401, 403)
        assert not [name for name in response.headers if name.startswith("access-control")]


def test_a_default_port_in_host_is_the_same_origin(site):
    headers = {"Origin": "https://jobs.test", "Host": "Jobs.test:443"}
    assert site.http.post("/api/jobs/yearly/enable", headers=headers).status_code == 200


def test_a_prefix_that_is_neither_stripped_nor_named_is_explained(site, nginx):
    for http in (site.http, site.anonymous):
        assert "X-Forwarded-Prefix" in http.get(f"{nginx}/kept-unnamed/").json()["error"]
    assert "proxy" not in site.http.get(f"{nginx}/bare/api/runs/999999").json()["error"]


@pytest.mark.parametrize("prefix", ["//example.com", "/\\example.com", "http://example.com", '/"><b>', "/.."])
def test_a_prefix_that_is_no_plain_path_is_ignored(site, prefix):
    page = site.http.get("/ui/jobs", headers={"X-Forwarded-Prefix": prefix}).text
    assert 'data-root="../"' in page
