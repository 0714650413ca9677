"""What the dashboard's buttons do, and say that they did."""

import os

from support.nodes import until


def press(site, action, status=200, /, once="", **body):
    response = site.http.post(f"/ui/actions/{action}", params={"once": once}, json=body)
    assert response.status_code == status, response.text
    return response.json()


def test_a_press_that_is_sent_again_counts_once(site):
    once = os.urandom(16).hex()
    first, again = (press(site, "trigger", once=once, job="pid") for _ in range(2))
    (run,) = site.client.runs(job="pid")
    assert first == again
    assert (first["message"], first["link_text"]) == (f"Triggered pid: run {run.id}.", f"Open run {run.id}")


def test_a_run_that_has_moved_on_is_left_alone(site):
    run = site.client.submit("flaky", ["moved"])
    run.wait()
    shown = {"id": run.id, "state": "failed", "attempts": 1}
    site.project.open_gate("moved")
    run.retry().wait()
    assert "nothing was changed" in press(site, "retry", 400, **shown)["error"]
    assert "had already ended (succeeded)" in press(site, "cancel", 400, id=run.id)["error"]


def test_a_trigger_says_when_it_made_no_run_or_one_that_cannot_start(site):
    press(site, "switch", group="yearly", enabled=False)
    assert "made no run" in press(site, "trigger", 400, group="yearly")["error"]
    assert "Paused job yearly" in press(site, "pause", kind="job", name="yearly", paused=True)["message"]
    assert "Nothing was changed" in press(site, "pause", kind="job", name="yearly", paused=True)["message"]
    assert press(site, "trigger", job="yearly")["message"].endswith("while job yearly is paused.")


def test_a_bulk_retry_names_a_shortfall_and_a_pause_and_a_pause_names_an_unknown_key(site):
    runs = site.client.submit_many("flaky", [["short"]] * 3, key="short")
    runs[-1].wait()
    asked = press(site, "change-many", action="retry", where={"key": "short"})
    assert "No run had" in press(site, "pause", kind="key", name="short*", paused=True)["message"]
    assert "No run had" not in press(site, "pause", kind="key", name="short", paused=True)["message"]
    runs[0].retry()
    assert press(site, "change-many", **asked["body"])["message"] == (
        "Retried 2 runs. The other 1 had moved on since the count. Nothing starts while key short is paused."
    )
    assert site.client.cancel_many(key="short") == 3
    for key in ("short", "short*"):
        site.client.resume(key=key)


def test_a_job_that_is_enabled_while_it_ends_is_shown_so(site):
    job = site.client.add_job("slow", method="held", args=["slow"], cron="0 0 1 1 *")
    job.trigger()
    site.project.await_mark("start slow")
    assert "left to end" in press(site, "switch", job="slow", enabled=False)["message"]
    assert "disabled, still ending" in site.page("/ui/job?name=slow")
    assert "once the current occurrence" in press(site, "switch", job="slow", enabled=True)["message"]
    assert "enabled, ending first" in site.page("/ui/jobs?name=slow")
    site.project.open_gate("slow")
    until(lambda: job.status == "active")


def test_cancelling_a_list_counts_first_and_spares_what_came_since(site):
    runs = site.client.submit_many("echo", [[]] * 3, key="list", delay="1d")
    asked = press(site, "change-many", action="cancel", where={"key": "list"})
    assert asked["question"] == "Cancel 3 unfinished runs?"
    late = site.client.submit("echo", key="list", delay="1d")
    assert runs[0].info().state == "scheduled"
    runs[0].cancel()
    assert press(site, "change-many", **asked["body"])["message"].startswith("Cancelled 2 runs. The other 1")
    assert late.info().state == "scheduled"
    assert (
        "is left to retry" in press(site, "change-many", 400, action="retry", where={"key": "list"})["error"]
    )
    assert "needs a filter" in press(site, "change-many", 400, action="cancel", where={})["error"]


def test_the_form_gives_a_program_text_and_an_untyped_function_json(site):
    def submitted(job, **fields):
        press(site, "submit", job=job, **fields)
        return site.client.runs(job=job)[0]

    assert submitted("greet", **{"argument name": "7"}).kwargs == {"name": "7"}
    assert submitted("echo", **{"argument value": "7"}).kwargs == {"value": 7}
    timer = submitted("echo", delay="2300-01-01T00:00:00Z", unique="once", key="mine")
    assert (timer.kwargs, timer.due.year, timer.key) == ({}, 2300, "mine")
    assert "Submitted nothing" in press(site, "submit", job="echo", unique="once")["message"]
    assert "no longer has" in press(site, "submit", 400, job="echo", **{"argument gone": "1"})["error"]


def test_a_service_is_restarted_only_where_its_owner_allows_it(site):
    assert "remote_restart" in press(site, "restart", 403, name="locked", is_confirmed=True)["error"]
