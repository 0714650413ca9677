"""Submits and the dashboard, under real web servers."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from support.django_sites import browse
from support.nodes import TIMEOUT_S, until

ROOT = "/ops/rota"


@pytest.fixture(scope="module")
def gunicorn(site):
    options = ["--preload", "--workers=3", "--bind=fd://{fd}", "--no-control-socket"]
    return site.serve_web("gunicorn", *options, "conf.servers:wsgi")


@pytest.fixture(scope="module")
def uvicorn(site):
    return site.serve_web("uvicorn", "--fd={fd}", "--no-access-log", "conf.servers:asgi")


@pytest.fixture(params=["gunicorn", "uvicorn"])
def url(request):
    return request.getfixturevalue(request.param)


def change_user(site, name, column, value):
    with psycopg.connect(site.postgres.url()) as connection:
        connection.execute(f"update auth_user set {column} = %s where username = %s", [value, name])


def csrf_header(http):
    return dict(re.findall(r'data-csrf-header="(.+?)" data-csrf-token="(.+?)"', http.get(f"{ROOT}/").text))


def test_forked_workers_each_get_their_own_answers(gunicorn):
    http, pids = browse(gunicorn), set()

    def all_have_answered():
        answers = list(threads.map(lambda n: http.get(f"/echo/{n}").json(), range(12)))
        assert [answer["value"] for answer in answers] == list(range(12))
        pids.update(answer["pid"] for answer in answers)
        return len(pids) == 3

    with ThreadPoolExecutor(6) as threads:
        until(all_have_answered)


def test_a_request_submits_only_if_it_commits(site, url):
    http, before = browse(url), len(site.client.runs(job="read"))
    assert [http.get(f"/add/{text}").status_code for text in ("doomed", "kept")] == [500, 200]
    runs = site.client.runs(job="read")
    assert (len(runs) - before, site.client.run(runs[0].id).result(TIMEOUT_S)) == (1, "kept")


def test_only_active_staff_get_in(site, url):
    login = f"/admin/login/?next={ROOT}/ui/runs%3Fstate%3Dfailed"
    paths = ["/ui/runs?state=failed", "/api/status", "/metrics", "/healthz"]
    for user, column, page_status in (("leaver", "is_active", 302), ("demoted", "is_staff", 403)):
        change_user(site, user, column, True)
        http = browse(url, user)
        assert [http.get(ROOT + path).status_code for path in paths] == [200] * 4
        change_user(site, user, column, False)
        assert [http.get(ROOT + path).status_code for path in paths] == [page_status, 403, 403, 403]
    assert browse(url).get(ROOT + paths[0]).headers["location"] == login


def test_a_post_needs_the_pages_token_and_origin(site, url):
    http, run = browse(url, "staff"), site.client.submit("echo", delay="1d")
    cancel, token = f"{ROOT}/api/runs/{run.id}/cancel", csrf_header(http)
    for headers in ({}, token | {"Origin": "http://other.test"}, token | {"Sec-Fetch-Site": "same-site"}):
        assert http.post(cancel, headers=headers).status_code == 403
    assert http.put(f"{ROOT}/api/jobs/sh", json={"command": "true"}, headers=token).status_code == 403
    assert run.info().state == "scheduled"
    assert http.post(cancel, headers=token | {"Origin": url}).is_success
    assert run.info().state == "cancelled"


def test_links_stay_under_any_prefix(url):
    http = browse(url, "staff")
    for root in (ROOT, "/acme/gr%C3%B6%C3%9Fe"):
        page = http.get(f"{root}/ui/jobs", headers={"X-Forwarded-For": "192.0.2.1"})
        links = re.findall(r'(?:href|data-post)="(?!data:)([^"]*)"', page.text)
        assert len(links) > 5
        assert all(link.startswith(f"{root}/") for link in links)
        assert "script-src 'sha256-" in page.headers["content-security-policy"]


def test_a_long_poll_holds_up_no_other_request(site, uvicorn):
    http, body = browse(uvicorn, "staff"), {"job": "echo", "args": ["late"], "delay": "1d", "key": "polled"}
    with ThreadPoolExecutor() as threads:
        poll = threads.submit(http.post, f"{ROOT}/api/runs?wait", json=body, headers=csrf_header(http))
        (waiting,) = until(lambda: site.client.runs(key="polled"))
        assert http.get(f"{ROOT}/ui/runs/{waiting.id}").is_success
        site.client.run(waiting.id).reschedule()
        assert poll.result().json()["result"] == "late"


def test_in_a_browser_a_button_works_and_an_ended_session_leads_to_the_login(site, uvicorn):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed (on Debian: apt install chromium)")
    run = site.client.submit("echo", delay="1d")
    with sync_playwright() as playwright:
        options = ["--disable-background-networking", "--no-proxy-server"]
        page = playwright.chromium.launch(executable_path=chromium, args=options).new_page()
        page.goto(f"{uvicorn}{ROOT}/ui/runs/{run.id}")
        page.fill("[name=username]", "browser")
        page.fill("[name=password]", "secret")
        page.click("[type=submit]")
        page.get_by_role("button", name="Cancel").click()
        assert run.wait(TIMEOUT_S).state == "cancelled"
        page.context.clear_cookies()
        page.wait_for_url("**/admin/login/**")
