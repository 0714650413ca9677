"""The dashboard's buttons and forms in headless Chromium. test_actions.py has more of what they answer."""

import re
from datetime import UTC, datetime

from playwright.sync_api import expect

from support.browsers import button, refresh, visit, watched_page
from support.clusters import Nodes
from support.nodes import until
from support.sites import CONFIG

CLICK_RETRY_AS_IT_APPEARS = """new MutationObserver((_, observer) => {
  const retry = document.getElementById("Retry ");
  if (retry) observer.disconnect(), retry.click();
}).observe(document.body, { childList: true, subtree: true })"""


def test_a_double_click_cancels_a_timer_once_and_starting_it_early_asks(page, site):
    run = site.client.submit("echo", delay="30d")
    visit(page, f"/ui/runs/{run.id}")
    # The second click comes just as Retry takes the place of Cancel.
    page.evaluate(CLICK_RETRY_AS_IT_APPEARS)
    button(page, "Cancel").click()
    expect(page.locator("#toast")).to_contain_text(f"Cancelled run {run.id}.")
    expect(button(page, "Retry")).to_be_enabled()
    expect(page.locator("#question")).to_be_hidden()
    button(page, "Retry").focus()
    page.keyboard.press("Enter")
    expect(page.locator("#question")).to_contain_text(re.compile("Its time comes only in (30d|29d23h)"))
    page.keyboard.press("Enter")
    expect(page.locator("#question")).to_be_hidden()
    assert run.info().state == "cancelled"
    button(page, "Retry").click()
    button(page, "Start it now").click()
    expect(page.locator("#toast")).to_contain_text("back in line")
    assert run.wait().state == "succeeded"


def test_a_double_click_triggers_once_and_the_message_leads_to_the_run(page, site):
    visit(page, "/ui/jobs")
    row = page.locator("tr", has_text="yearly")
    button(row, "Disable").dblclick(delay=50)
    expect(row.locator(".pill")).to_have_text("disabled")
    button(row, "Trigger").dblclick(delay=50)
    page.locator("#toast a").click()
    expect(page.locator("h1")).to_have_text(re.compile(r"#\d+ yearly"))
    assert len(site.client.runs(job="yearly")) == 1
    assert site.client.job("yearly").status == "inactive"


def test_a_lost_answer_is_not_taken_for_success_or_failure(page, site):
    run = site.client.submit("echo", delay="1d")
    visit(page, f"/ui/runs/{run.id}")
    page.route("**/actions/**", lambda route: (route.fetch(), route.abort()), times=1)
    button(page, "Cancel").click()
    expect(page.locator("#toast")).to_contain_text("It is not known whether this was done")
    expect(page.locator(".title .pill")).to_have_text("cancelled")


def test_a_cause_is_retried_after_its_count_and_takes_no_later_failure(page, site):
    for run in site.client.submit_many("flaky", [["bank"]] * 3):
        run.wait()
    visit(page, "/ui/failures")
    group = page.locator(".groups li", has_text="ConnectionError")
    expect(group).to_contain_text("3 failed")
    button(group, "Retry…").click()
    expect(page.locator("#question h2")).to_have_text("Retry 3 failed runs?")
    late = site.client.submit("flaky", ["bank"]).wait()
    site.project.open_gate("bank")
    button(page, "Retry 3 runs").click()
    expect(page.locator("#toast")).to_contain_text("Retried 3 runs.")
    until(lambda: len(site.client.runs("succeeded", "flaky")) == 3)
    assert [run.id for run in site.client.runs("failed", "flaky")] == [late.id]


def test_groups_keep_their_order_under_a_resting_pointer(page, site):
    site.client.add_job("exits", command=["sh", "-c", "exit {status}"], params=["status"])
    for status in (3, 4):
        site.client.submit("exits", [status]).wait()
    visit(page, "/ui/job?name=exits")
    places = page.locator(".groups li code")
    page.locator(".groups li").last.hover()
    for status in (3, 5):
        site.client.submit("exits", [status]).wait()
    expect(places).to_have_text([f"exit status {status}" for status in (4, 3, 5)], timeout=30_000)
    page.mouse.move(0, 0)
    refresh(page)
    expect(places).to_have_text([f"exit status {status}" for status in (5, 3, 4)])


def test_the_form_submits_typed_values_and_never_shows_the_secret(page, site):
    visit(page, "/ui/job?name=bill")
    page.get_by_label("invoice.customer").fill("seven")
    page.get_by_label("card").fill("4242-4242")
    page.get_by_label(re.compile("^\\s*at ")).fill("1970-01-02T09:00")
    page.get_by_label("plan").select_option("b")
    page.get_by_label("tags").fill("[1, 2]")
    expect(page.get_by_label("card")).to_have_attribute("type", "password")
    site.client.submit("bill", [{"customer": 1}, "x", datetime.now(UTC)]).wait()
    refresh(page)
    button(page, "Submit").click()
    expect(page.locator("#toast")).to_contain_text("Not done: invoice.customer must be a whole number.")
    page.get_by_label("invoice.customer").fill("7")
    button(page, "Submit").click()
    expect(page.locator("#toast")).to_contain_text("Submitted run")
    expect(page.get_by_label("card")).to_have_value("")
    run = site.client.run(site.client.runs(job="bill")[0].id)
    assert run.result() == [7, "none", 9, 86400, "b", [1, 2]]
    page.locator("#toast a").click()
    expect(page.locator("#arguments")).to_contain_text("[secret]")
    assert "4242" not in page.content()


def test_a_workflow_is_woken_and_sent_its_message(page, site):
    run = site.client.submit("flow", ["3d"])
    until(lambda: "sleeps" in run.why())
    visit(page, f"/ui/runs/{run.id}")
    expect(page.locator(".heading button")).to_have_text(["Wake now…", "Cancel"])
    button(page, "Wake now…").click()
    button(page, "Start it now").click()
    until(lambda: "message" in run.why())
    refresh(page)
    page.get_by_label("Value").fill('{"plan": "pro"}')
    button(page, "Send").click()
    assert run.result() == {"plan": "pro"}


def test_a_late_yes_to_waking_a_workflow_does_not_end_its_next_wait(page, site):
    run = site.client.submit("naps")
    until(lambda: "sleeps" in run.why())
    first = run.info().due
    visit(page, f"/ui/runs/{run.id}")
    button(page, "Wake now…").click()
    expect(page.locator("#question")).to_be_visible()
    run.reschedule(delay=0)
    until(lambda: run.info().due > first)
    button(page, "Start it now").click()
    expect(page.locator("#toast")).to_contain_text("is due at another time by now; nothing was changed")
    assert run.info().due > first


def test_a_button_stays_under_a_resting_pointer_when_a_problem_comes_and_goes(page, site):
    visit(page, "/ui/job?name=flaky")
    pause = button(page, "Pause")
    config = site.project.folder / "rota.toml"
    sound = config.read_text()
    for text, banners in (("grace = ", 1), (sound, 0)):
        page.evaluate("scrollTo(0, 0)")
        pause.hover()
        before = pause.bounding_box()
        config.write_text(text)
        site.project.rota("reload", code=banners)
        refresh(page)
        expect(page.locator("#problems")).to_have_count(banners)
        assert abs(pause.bounding_box()["y"] - before["y"]) < 1


def test_a_key_is_paused_and_resumed(page, site):
    visit(page, "/ui/waiting")
    page.get_by_label("What to pause").select_option("key")
    page.get_by_label("Its name").fill("user:5 ")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_contain_text("Paused key user:5.")
    runs = site.client.submit_many("double", [[5]] * 3)
    refresh(page)
    button(page.locator("#keys"), "Resume").click()
    assert [run.result() for run in runs] == [10] * 3
    expect(page.locator("#pauses")).to_contain_text("Nothing is paused.")


def test_a_service_is_restarted_and_its_output_followed(page, site):
    def pids():
        return [one.pid for service in site.client.status().services[:1] for one in service.instances]

    (before,) = pids()
    visit(page, "/ui/services?name=clock")
    expect(page.locator(".terminal")).to_contain_text(f"up {before}")
    button(page, "Restart…").click()
    button(page, "Restart it").click()
    after = until(lambda: next((pid for pid in pids() if pid not in (before, None)), None))
    expect(page.locator(".terminal > span", has_text=re.compile(rf"up ({before}|{after})\b"))).to_have_text(
        [re.compile(f"up {before}"), re.compile(f"up {after}")]
    )
    with page.expect_download() as download:
        button(page, "Download").click()
    assert download.value.path().read_bytes() == site.client.service_output("clock")


def test_a_run_on_another_node_is_followed_cancelled_and_retried(browser, projects, tmp_path, postgres):
    nodes = Nodes(projects, tmp_path, postgres)
    code = """
    @app.job
    def far():
        print("on", where(), flush=True)
        rota.current().progress(3, 4)
        await_gate("more")
        print("more", flush=True)
        await_gate("end")
    """
    nodes.serve(["b"], code)
    (front,) = nodes.serve(["a"], "", CONFIG)
    url = until(lambda: re.search(r"dashboard is at (\S+)/ ", front.log), "the gateway")[1]
    run = front.client.submit("far")
    with watched_page(browser, url, (front.home / "token").read_text().strip()) as page:
        visit(page, f"/ui/runs/{run.id}")
        expect(page.locator(".terminal > span")).to_have_text(["on b"])
        expect(page.locator("#facts")).to_contain_text("3 / 4")
        nodes.open_gate("more")
        expect(page.locator(".terminal > span")).to_have_text(["on b", "more"])
        button(page, "Cancel").click()
        expect(page.locator(".title .pill")).to_have_text("cancelled")
        nodes.open_gate("end")
        button(page, "Retry").click()
        until(lambda: run.info().state == "succeeded")
        refresh(page)
        expect(page.locator(".terminal > span:not(.note)")).to_have_text(["on b", "more"] * 2)
        expect(page.locator(".terminal .note")).to_have_count(2)
        visit(page, "/ui/timeline")
        expect(page.locator(".lanes li", has=page.locator(f"#bar-{run.id}"))).to_contain_text("default on ")
