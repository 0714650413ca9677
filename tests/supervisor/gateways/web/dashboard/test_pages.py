"""What the pages say. test_browser.py has how they behave."""

import html
import re

from rota_supervisor.gateways.web.dashboard import refresh_pace
from support import browsers
from support.nodes import until
from support.sites import Site


def text_of(site, path, status=200):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", site.page(path, status))).split())


def buttons(site, path):
    return re.findall(r"<button[^>]*data-post[^>]*>([^<]*)", site.page(path))


def test_every_page_of_a_new_node_says_that_there_is_nothing(project):
    site = Site(project, browsers.CODE, browsers.CONFIG)
    for path, words in {
        "/": "No runs yet",
        "/ui/failures": "There is no failed run",
        "/ui/waiting": "Nothing is paused",
        "/ui/runs": "No run matches",
        "/ui/timeline?by=key": "No attempt of a run with a key",
        "/ui/find?q=xyzzy": "No run has this as its id",
        "/ui/job?name=echo": "No run of it in the history has ended",
    }.items():
        assert words in text_of(site, path)
    assert buttons(site, "/ui/runs") == []


def test_a_paused_run_slows_no_refresh_and_a_column_of_the_chart_lists_its_failures(project):
    site = Site(project)
    site.client.submit("broken").wait()
    site.client.pause(job="echo")
    site.client.submit("echo")
    assert not refresh_pace.has_backlog(site.client.status())
    link = until(lambda: re.search(r'href="[^"]*(/runs\?state=failed&amp;since=[^"]*)"', site.page("/")))[1]
    assert "broken" in text_of(site, f"/ui{html.unescape(link)}")


def test_pages_that_cannot_be_shown_say_why(site):
    assert "there is no run 999999" in site.page("/ui/runs/999999", 404)
    assert "did you mean" in site.page("/ui/runs?state=faild", 400)
    assert 'value="soon"' in site.page("/ui/runs?since=soon", 400)
    assert "window" in site.page("/?window=1y", 400)
    assert "did you mean 'yearly'" in text_of(site, "/ui/job?name=yearli", 404)
    assert "did you mean 'clock'" in text_of(site, "/ui/services?name=clok", 404)


def test_a_name_is_trimmed_and_a_wrong_one_gets_those_that_come_near(site):
    plain, spaced = (site.client.submit("yearly", key=key, delay="1d") for key in ("order:17", "tight "))
    assert f"#{plain.id} " in text_of(site, "/ui/runs?job=yearly+&key=+order:17")
    assert f"#{spaced.id} " in text_of(site, "/ui/runs?key=tight+")
    assert "come near: job yearly" in text_of(site, "/ui/runs?job=year")
    assert "come near: key order:17" in text_of(site, "/ui/runs?key=order:1")
    assert re.findall(r'<tr id="job (\w+)', site.page("/ui/jobs?name=+EAR")) == ["yearly"]


def test_one_search_finds_ids_jobs_keys_unique_names_and_errors(site):
    run = site.client.submit("flaky", ["gateway 502"], key="k-one", unique="u-one").wait()
    for query, section in {run.id: "id", "k-one": "key", "u-one": "unique", "GATEWAY+502": "error"}.items():
        assert f'<tr id="{section}-{run.id}"' in site.page(f"/ui/find?q={query}")
    assert 'id="job flaky"' in site.page("/ui/find?q=flak")


def test_the_latest_failures_are_those_that_ended_last(site):
    timer = site.client.submit("flaky", ["timer"], delay="1d")
    for run in site.client.submit_many("flaky", [["later"]] * 6):
        run.wait()
    timer.reschedule().wait()
    assert re.findall(r'id="failure-(\d+)', site.page("/"))[0] == str(timer.id)


def test_only_buttons_that_can_do_something_are_offered(site):
    site.client.add_job("slow-retry", method="flaky", retries=1, backoff="1h", group="off", enabled=False)
    backing_off = site.client.submit("slow-retry", ["x"])
    timer, done = site.client.submit("echo", delay="1d"), site.client.submit("pid").wait()
    site.client.submit("flaky", ["never"]).wait()
    until(lambda: backing_off.info().error)
    for path, expected in {
        f"/ui/runs/{timer.id}": ["Run now…", "Cancel"],
        f"/ui/runs/{backing_off.id}": ["Retry now", "Cancel"],
        f"/ui/runs/{done.id}": [],
        "/ui/runs?job=pid": [],
        "/ui/runs?job=echo&state=scheduled": ["Cancel all…"],
        "/ui/runs?job=slow-retry&state=scheduled": ["Retry all…", "Cancel all…"],
        "/ui/runs?state=failed": ["Retry all…"],
        "/ui/job?name=yearly": ["Trigger", "Disable", "Pause"],
        "/ui/job?name=echo": ["Trigger", "Pause"],
        "/ui/job?name=double": ["Pause"],
        "/ui/jobs?group=off": ["Enable all", "Enable", "Pause"],
        "/ui/services?name=clock": ["Restart…"],
        "/ui/services?name=locked": [],
    }.items():
        assert buttons(site, path) == expected, path
    assert "remote_restart = true" in site.page("/ui/services?name=locked")
    assert "retried" in re.search(rf'<a id="bar-{backing_off.id}-[^>]*>', site.page("/ui/timeline"))[0]
    backing_off.cancel()
    assert "Took" not in text_of(site, f"/ui/runs/{backing_off.id}")


def test_a_jobs_page_has_its_schedule_in_words_its_options_and_no_secret(site):
    site.client.add_job("digest", command="mail -p hunter2", env={"KEY": "hunter2"}, cron="30 9 * * 1-5")
    page = site.page("/ui/job?name=digest")
    assert "At 09:30, on Monday to Friday (America/New_York)" in text_of(site, "/ui/job?name=digest")
    firings = re.findall(r'datetime="([^"]*)" data-clock="weekday"', page)
    assert (len(firings), firings[0]) == (5, site.client.job("digest").next_due.isoformat())
    assert "hunter2" not in page
    assert "limit bank 1 at once retries 2 timeout 1m30s secret card" in text_of(site, "/ui/job?name=bill")


def test_what_holds_work_back_names_the_line_and_its_holder(site):
    holder = site.start("line", key="busy")
    waiting = site.client.submit_many("echo", [[]] * 3, key="busy")
    assert f"busy 3 waiting held by #{holder.id} held , running" in text_of(site, "/ui/waiting")
    assert f'runs/{holder.id}">run {holder.id}</a>' in site.page(f"/ui/runs/{waiting[0].id}")
    site.project.open_gate("line")
    waiting[-1].wait()


def test_a_workflow_is_a_tree_down_to_its_grandchildren(site):
    run = site.client.submit("flow")
    until(lambda: "message" in run.why())
    tree = re.sub(r"#\d+ | [\d.]+m?s\b", "", text_of(site, f"/ui/runs/{run.id}"))
    assert 'first step done "41"' in tree
    assert re.search(
        r"many gather 9 runs succeeded .* and 3 more inner call .* leaf call .* nap sleep slept", tree
    )
    assert "paid receive waits for paid" in tree
    assert site.page(f"/ui/runs?parent={run.id}").count('<tr id="run-') == 10


def test_the_timeline_finds_keyed_work_behind_much_other_and_says_what_it_leaves_out(site):
    keyed = site.client.submit("double", [1]).wait()
    for run in site.client.submit_many("echo", [[]] * 700)[-20:]:
        run.wait()
    assert f"#{keyed.id} double (user:1): succeeded" in site.page("/ui/timeline?by=key")
    assert "more ran than can be drawn" in site.page("/ui/timeline")


def test_large_values_are_cut_and_the_far_future_is_shown(site):
    run = site.client.submit("broken", ["x" * 500_000], at="9999-01-01T00:00Z")
    page = site.page(f"/ui/runs/{run.id}")
    assert len(page) < 50_000
    assert "9999-01-01" in page


def test_a_failed_reload_is_a_problem_on_every_page(project):
    site = Site(project)
    project.write("raise RuntimeError('bad deploy')", '[web]\nlisten = "127.0.0.1:0"')
    project.rota("reload", code=1)
    assert "bad deploy" in until(lambda: "1 problem" in (page := site.page("/")) and page)
    assert 'class="pill active"' not in site.page("/")
    assert "bad deploy" in site.page("/ui/runs")
