"""The dashboard in headless Chromium: signing in, refreshing, and showing things."""

import functools
import os
import re
import signal
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

from playwright.sync_api import expect

from support.browsers import button, refresh, sign_in, visit, watched_page
from support.nginx import PROXY_NAME
from support.sites import HOSTILE

FOCUSED_LINK = "document.activeElement.getAttribute('href')"
FOCUSED_TOP = "Math.round(document.activeElement.getBoundingClientRect().top)"
CUT_OFF_ON_A_PHONE = """[...document.querySelectorAll("main :is(a, button, .pill)")]
  .filter((one) => one.getBoundingClientRect().right > 360).map((one) => one.outerHTML)"""


def test_it_works_under_a_prefix_of_which_the_proxy_says_nothing(browser, site, nginx):
    # By a name, because to a loopback address the browser would vouch for its origin with Sec-Fetch-Site.
    root = f"{nginx.replace('127.0.0.1', PROXY_NAME)}/bare/"
    run = site.client.submit("chatty", ["proxied"])
    with watched_page(browser, root) as page:
        page.goto(f"{root}ui/jobs")
        sign_in(page, site.token)
        page.get_by_role("link", name="Runs", exact=True).dblclick()
        expect(page.locator("h1")).to_have_text("Runs")
        page.get_by_label("Search").fill(f"#{run.id}")
        page.keyboard.press("Enter")
        expect(page.locator("#output pre")).to_have_text("first line\n")
        button(page, "Cancel").click()
        expect(page.locator("#toast a")).to_have_attribute("href", f"{root}ui/runs/{run.id}")
        assert run.wait().state == "cancelled"
        page.get_by_role("link", name="Overview").click()
        page.reload()
        expect(page.locator("h1")).to_have_text("Overview")
        assert page.url == root


def test_signing_in_and_out_also_while_the_node_is_out_of_reach(blank_page, site):
    page = blank_page
    page.goto("/ui/jobs")
    sign_in(page, "wrong")
    expect(page.locator("#toast")).to_contain_text("That is not this node's token.")
    page.context.set_offline(True)
    sign_in(page, f" {site.token} ")
    expect(page.locator("#outage")).to_contain_text("No connection")
    page.context.set_offline(False)
    button(page, "Try again").click()
    expect(page.locator("h1")).to_have_text("Jobs")
    assert (page.context.cookies(), page.url) == ([], f"{site.url}/ui/jobs")

    page.route(
        "**/ui/jobs",
        lambda route: route.abort() if route.request.resource_type == "fetch" else route.fallback(),
    )
    page.reload()
    expect(page.locator("#outage")).to_contain_text("No connection")
    page.unroute_all()
    expect(page.locator("h1")).to_have_text("Jobs")

    page.context.set_offline(True)
    refresh(page)
    expect(page.locator(".connection")).to_have_text("No connection", use_inner_text=True)
    expect(page.locator("#outage")).to_contain_text("This page is from")
    button(page, "Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in")
    assert "yearly" not in page.content()
    assert page.evaluate("localStorage.length") == 0


def test_it_is_not_live_while_the_scheduler_does_not_answer(page, site):
    visit(page, "/")
    scheduler = site.client.status().scheduler.pid
    os.kill(scheduler, signal.SIGSTOP)
    try:
        page.evaluate("void load()")
        expect(page.locator(".connection")).to_have_text("Waiting", use_inner_text=True)
    finally:
        os.kill(scheduler, signal.SIGCONT)
    expect(page.locator(".connection")).to_contain_text("Live", use_inner_text=True)


def test_focus_selection_and_typing_stay_with_their_item_through_a_refresh(page, site):
    runs = site.client.submit_many("echo", [[]] * 53, key="many", delay="1d")
    visit(page, "/ui/runs?key=many")
    page.get_by_label("Unique name").fill("half typ")
    chosen = page.locator(f"#run-{runs[30].id} a").first
    chosen.focus()
    page.evaluate("getSelection().selectAllChildren(document.activeElement)")
    before = page.evaluate(FOCUSED_TOP)
    for count, is_gone in ((5, False), (60, True)):
        newest = site.client.submit_many("echo", [[]] * count, key="many", delay="1d")[-1]
        refresh(page)
        expect(page.locator("tbody tr").first).to_have_id(f"run-{newest.id}")
        assert page.evaluate(FOCUSED_LINK) == f"/ui/runs/{runs[30].id}"
        assert page.evaluate("String(getSelection())").strip() == f"#{runs[30].id} echo"
        assert page.locator("[data-gone]").count() == is_gone
        assert page.evaluate(FOCUSED_TOP) == before
    expect(page.get_by_label("Unique name")).to_have_value("half typ")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(f"#{runs[30].id} echo")


def test_a_focused_bar_stays_its_run_and_back_returns_to_it(page, site):
    def run_some():
        return [site.client.submit("double", [user]).wait() for user in (10, 2)]

    first = run_some()[0]
    visit(page, "/ui/timeline?by=key")
    page.locator(f"#bar-{first.id}").focus()
    later = run_some()[1]
    refresh(page)
    expect(page.locator(f"#bar-{later.id}")).to_be_attached()
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(f"#{first.id} double")
    page.go_back()
    expect(page.locator(f"#bar-{first.id}")).to_be_focused()
    expect(page.locator(".lanes .tag", has_text="user:")).to_have_text(["user:2", "user:10"])


def test_every_view_of_the_runs_is_an_address_and_back_keeps_the_place(page, site):
    runs = site.client.submit_many("echo", [[]] * 53, key="far", at="2300-01-01T00:00Z")
    visit(page, "/ui/runs?state=scheduled")
    page.get_by_label("Since").fill("2300-01-01 8:59")
    page.get_by_label("Key").fill("far ")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Since")).to_have_value("2300-01-01 08:59:00")
    assert page.url.endswith("?state=scheduled&key=far+&since=2299-12-31T23%3A59%3A00Z")
    page.get_by_text("Older").click()
    expect(page.locator("tbody tr")).to_have_count(3)
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(50)
    page.locator(f"#run-{runs[10].id} a").first.focus()
    before = page.evaluate(FOCUSED_TOP)
    page.keyboard.press("Enter")
    # The node is in New York and the browser in Tokyo.
    expect(page.locator("#why")).to_contain_text("is not due until 1 Jan 2300, 09:00:00 (in ")
    expect(page.locator("[id='fact Due'] dd")).to_have_text(re.compile(r"1 Jan 2300, 09:00:00 in \d+d"))
    expect(page.locator("footer")).to_contain_text("Asia/Tokyo")
    page.go_back()
    expect(page.locator(f"#run-{runs[10].id} a").first).to_be_focused()
    assert page.evaluate(FOCUSED_TOP) == before


def test_a_search_goes_on_to_the_oldest_run_by_itself(page, site):
    run = site.client.submit("flaky", ["a needle"]).wait()
    # The first answer is made to look as one does that ran out of time.
    page.route(
        lambda url: "error=" in url and "whole" not in url,
        lambda route: route.fulfill(
            body='<div id="page"><nav>x</nav><main><a href="runs?error=needle&whole=1" data-continues>'
        ),
    )
    visit(page, "/ui/runs")
    page.get_by_label("Error has").fill("needle")
    page.keyboard.press("Enter")
    expect(page.locator(f"#run-{run.id}")).to_be_visible()
    assert page.url.endswith("/ui/runs?error=needle")


def test_output_is_shown_as_a_terminal_shows_it_with_attempts_apart(page, site, tmp_path):
    bar = "".join(f"\r{done:3}%" for done in range(101))
    codes = "\x1b]0;title\x07\x1b[1;31mred\x1b[0m <b>é\nold line\n\x1b[1A\x1b[2Knew\n"
    parts = [f"top\n{bar}\n", codes[:14], "gate split", codes[14:], "filler\n" * 10_000, "gate end", "end"]
    run = site.client.submit("prints", parts)
    visit(page, f"/ui/runs/{run.id}")
    lines = page.locator(".terminal > span")
    expect(lines).to_have_text(["top", "100%"])
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.terminal > span'))")
    site.project.open_gate("split")
    expect(lines).to_have_count(10_004)
    assert page.evaluate(
        "[String(getSelection()).trim(), document.querySelector('.terminal').scrollTop]"
    ) == ["top", 0]
    expect(page.locator(".terminal .colour-1.bold")).to_have_text("red")
    site.project.open_gate("end")
    run.wait()
    refresh(page)
    expect(page.locator(".terminal .note")).to_have_text(["Attempt 1", "Attempt 2"])
    once = "top\n100%\nred <b>é\nnew\n" + "filler\n" * 10_000 + "end\n"
    assert page.locator(".terminal").text_content() == f"Attempt 1\n{once}Attempt 2\n{once}"
    with page.expect_download() as download:
        button(page, "Download").click()
    assert download.value.path().read_bytes().decode() == run.output()


def test_of_a_long_output_the_end_is_shown_and_the_rest_is_owned_up_to(page, site):
    run = site.client.submit("broken", ["x" * 999 + "\n" + ("y" * 999 + "\n") * 300 + "the end"])
    run.wait()
    visit(page, f"/ui/runs/{run.id}")
    notes = ["103,000 bytes are left out here. Download has them.", "Attempt 1", "Attempt 2"]
    expect(page.locator(".terminal .note")).to_have_text(notes)
    expect(page.locator(".terminal > span").last).to_have_text("the end")


def test_users_text_stays_text_and_every_page_fits_a_phone(page, site):
    long_key = HOSTILE + "k" * 200
    site.client.add_job(HOSTILE, method="broken", group=HOSTILE)
    run = site.client.submit(HOSTILE, [HOSTILE + "\u202e" + "w" * 300], key=long_key, unique=HOSTILE)
    run.wait()
    site.client.pause(job=HOSTILE)
    page.set_viewport_size({"width": 360, "height": 740})
    visit(page, "/ui/runs")
    for path in (
        "/",
        "/ui/failures",
        "/ui/waiting",
        "/ui/timeline?by=key",
        f"/ui/find?{urlencode({'q': HOSTILE})}",
        f"/ui/jobs?{urlencode({'group': HOSTILE})}",
        f"/ui/job?{urlencode({'name': HOSTILE})}",
        f"/ui/runs?{urlencode({'job': HOSTILE, 'key': long_key})}",
        f"/ui/runs/{run.id}",
    ):
        page.evaluate("go", path)
        expect(page.locator("main")).to_contain_text(HOSTILE[-20:] if "timeline" in path else HOSTILE[:20])
        assert page.locator("main img, main script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        assert page.evaluate(CUT_OFF_ON_A_PHONE) == [], path
    expect(page.locator("#error")).to_contain_text("Traceback")
    expect(page.locator("#output")).to_contain_text(HOSTILE + "\\u202e")
    page.locator("#attempts summary").click()
    refresh(page)
    expect(page.locator("#attempts pre")).to_be_visible()


def test_dark_follows_the_system(page):
    visit(page, "/")
    ground = "getComputedStyle(document.body).backgroundColor.match(/\\d+/g).map(Number)"
    assert min(page.evaluate(ground)) > 200
    page.emulate_media(color_scheme="dark")
    assert max(page.evaluate(ground)) < 50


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
