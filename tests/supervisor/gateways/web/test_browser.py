"""The dashboard in headless Chromium."""

import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from support.nginx import PROXY_NAME
from support.nodes import TIMEOUT_S, until
from support.sites import HOSTILE

expect.set_options(timeout=TIMEOUT_S * 1000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed (on Debian: apt install chromium)")
    options = ["--disable-background-networking", "--no-proxy-server"]
    options.append(f"--host-resolver-rules=MAP {PROXY_NAME} 127.0.0.1")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=options)


@pytest.fixture
def blank_page(browser, site):
    """Fails the test for a script's error, a dialog, a breach of the content policy, or a request elsewhere."""
    context = browser.new_context(base_url=site.url, timezone_id="Asia/Tokyo", locale="en-GB")
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message))
    page.on("request", lambda request: request.url.startswith(site.url) or faults.append(request))
    yield page
    context.close()
    assert faults == []


@pytest.fixture
def page(blank_page, site):
    blank_page.goto("/")
    sign_in(blank_page, site.token)
    expect(blank_page.locator("h1")).to_have_text("Overview")
    return blank_page


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def visit(page, path):
    page.goto(path)
    expect(page.locator("nav")).to_be_visible()


def test_it_works_under_a_prefix_of_which_the_proxy_says_nothing(browser, site, nginx):
    # By a name, because to a loopback address the browser would vouch for its origin with Sec-Fetch-Site.
    root = f"{nginx.replace('127.0.0.1', PROXY_NAME)}/bare/"
    run = site.client.submit("echo", delay="1d")
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{root}ui/jobs")
        sign_in(page, site.token)
        page.get_by_role("link", name="Runs", exact=True).dblclick()
        page.locator(f'a[href="/bare/ui/runs/{run.id}"]').first.click()
        page.get_by_role("button", name="Cancel").click()
        until(lambda: run.info().state == "cancelled")
        page.get_by_role("link", name="Overview").click()
        page.reload()
        expect(page.locator("h1")).to_have_text("Overview")
        assert page.url == root


def test_signing_in_and_out(blank_page, site):
    page = blank_page
    page.goto("/ui/jobs")
    sign_in(page, "wrong")
    expect(page.locator("#toast")).to_have_text("That is not this node's token.")
    sign_in(page, f" {site.token} ")
    expect(page.locator("h1")).to_have_text("Jobs")
    page.reload()
    expect(page.locator("h1")).to_have_text("Jobs")
    assert (page.context.cookies(), page.url) == ([], f"{site.url}/ui/jobs")
    page.get_by_text("Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in")
    assert page.evaluate("localStorage.length") == 0


def test_a_run_is_followed_live_then_cancelled_and_retried(page, site):
    run = site.client.submit("chatty", ["live"])
    expect(page.locator("#processes")).to_contain_text("3 / 4")
    page.locator("#processes").get_by_text("chatty").click()
    expect(page.locator("#output pre")).to_have_text("first line\n")
    site.project.open_gate("live-more")
    expect(page.locator("#output pre")).to_have_text("first line\nsecond line\n")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".title .pill")).to_have_text("cancelled")
    site.project.open_gate("live")
    page.get_by_role("button", name="Retry").click()
    expect(page.locator(".title .pill")).to_have_text("succeeded")
    assert run.info().state == "succeeded"


def test_the_buttons_of_a_job(page, site):
    page.locator("nav").get_by_text("Jobs").click()
    row, job = page.locator("tr", has_text="yearly"), site.client.job("yearly")
    row.get_by_text("Disable").click()
    expect(row).to_contain_text("inactive")
    assert job.status == "inactive"
    row.get_by_text("Enable").click()
    expect(row).to_contain_text("next in")
    row.get_by_text("Trigger").click()
    assert until(lambda: site.client.runs("succeeded", "yearly"))[0].result == "happy"
    page.locator("tr", has_text="double").get_by_text("Trigger").click()
    expect(page.locator("#toast")).to_contain_text("missing 'user_id'")


def test_the_buttons_of_a_group(page, site):
    group = "a/b & é?#"
    job = site.client.add_job("member", method="echo", group=group)
    page.locator("nav").get_by_text("Jobs").click()
    page.get_by_role("link", name=group).click()
    for button, status in (("Disable all", "inactive"), ("Enable all", "active")):
        page.get_by_text(button).click()
        expect(page.locator("#toast")).to_have_text(f"{button.split()[0]}d group {group}.")
        assert job.status == status
    page.get_by_text("Trigger all").click()
    assert until(lambda: site.client.runs("succeeded", "member"))
    job.remove()


def test_filters_paging_history_and_typing_through_an_update(page, site):
    runs = site.client.submit_many("echo", [[]] * 53, key="many", at="2300-01-01T00:00Z")
    visit(page, "/ui/runs?state=scheduled")
    page.get_by_label("Key").fill("many")
    newer = site.client.submit("echo", delay="1d")
    expect(page.locator(f"#run-{newer.id}")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator(f"#run-{newer.id}")).to_have_count(0)
    page.get_by_text("Older").click()
    expect(page.locator("tbody tr")).to_have_count(3)
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(50)
    page.locator(f"#run-{runs[-1].id} a").first.click()
    expect(page.locator("#why")).to_contain_text("is not due until")
    expect(page.locator(".facts time")).to_have_text("1 Jan 2300, 09:00:00")


def test_users_text_stays_text_and_every_page_fits_a_phone(page, site):
    site.client.add_job(HOSTILE, method="broken", group=HOSTILE)
    run = site.client.submit(HOSTILE, [HOSTILE + "\u202e" + "w" * 300], key=HOSTILE, unique=HOSTILE)
    run.wait()
    page.set_viewport_size({"width": 360, "height": 740})
    for path in (
        "/",
        "/ui/timeline?by=key",
        f"/ui/jobs?{urlencode({'group': HOSTILE})}",
        f"/ui/runs?{urlencode({'job': HOSTILE, 'key': HOSTILE})}",
        f"/ui/runs/{run.id}",
    ):
        visit(page, path)
        expect(page.locator("main")).to_contain_text(HOSTILE)
        assert page.locator("main img, main script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    expect(page.locator("#error")).to_contain_text("Traceback")
    expect(page.locator("#output")).to_contain_text("\\u202e")
    page.locator("#attempts summary").click()
    page.evaluate("load()")
    expect(page.locator("#attempts pre")).to_be_visible()


def test_dark_follows_the_system_and_a_lost_connection_shows(page):
    ground = "getComputedStyle(document.body).backgroundColor.match(/\\d+/g).map(Number)"
    assert min(page.evaluate(ground)) > 200
    page.emulate_media(color_scheme="dark")
    assert max(page.evaluate(ground)) < 50
    page.context.set_offline(True)
    expect(page.get_by_text("No connection")).to_be_visible()
    page.context.set_offline(False)
    expect(page.get_by_text("Live", exact=True)).to_be_visible()


def test_a_page_from_another_port_can_do_nothing(browser, site, tmp_path):
    """Even if the browser signs each request by itself, as it does with the cookies of a mounting app."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page = browser.new_page(extra_http_headers={"Authorization": f"Bearer {site.token}"})
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        other.shutdown()
    page.set_content(
        f'<form method="post" action="{site.url}/api/jobs/pid/trigger"><button>Go</button></form>'
    )
    with page.expect_response("**/trigger") as answer:
        page.get_by_text("Go").click()
    assert answer.value.status == 403
    assert site.client.runs(job="pid") == []
    page.close()
